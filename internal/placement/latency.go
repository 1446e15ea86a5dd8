package placement

import (
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// A pass lets the first maxWaitingForBest requests that it holds wait for the worker that
	// suits them best. Later ones take any that is free, and after maxExamined it stops.
	maxWaitingForBest = 16
	maxExamined       = 96
	minQuota          = 4
	// A pass that leaves requests held is not repeated for this long for each, up to maxPause.
	pausePerRequest = 0.002
	maxPause        = TickInterval / 2
)

// pass is the state of the latency policy's walk over the queue.
type pass struct {
	// notBefore is the earliest time of the next pass, unless an arrival needs one.
	notBefore float64
	// queueSeconds is the time that the fleet needs for all held requests.
	queueSeconds float64
	// quota is the most prompts that the pass gives one worker. Without it, the first worker to
	// report after a burst would get all the rest, if they are short.
	quota int
	// waiting counts the requests that the pass has left held so far.
	waiting int
	// decodesFull says that the most urgent request found no room on any decode worker.
	decodesFull bool

	// These are buffers, kept so that a pass does not allocate.
	order             []*request
	onTime            longestFirst
	prefills, decodes []*worker
}

// placeByLatency plans the queue afresh, and dispatches the requests whose turn has come.
// A request stays here until its worker can start it soon. Sent earlier it would hold decode
// pages while it waits, could not move to another worker, and could not be overtaken.
func (p *Placer) placeByLatency() {
	if !p.passIsDue() {
		return
	}
	p.startPass()
	for _, r := range p.dispatchOrder() {
		goOn := p.consider(r)
		if !goOn {
			break
		}
	}
	p.refuseLate()
	p.dropDecided()
	p.pass.notBefore = p.now + min(pausePerRequest*float64(len(p.held)), maxPause.Seconds())
}

func (p *Placer) passIsDue() bool {
	overflows := len(p.arrived) > 0 && len(p.held) > p.cfg.MaxQueued
	return p.now >= p.pass.notBefore || overflows || slices.ContainsFunc(p.arrived, (*request).pinned)
}

// startPass needs a decode worker that is ready.
func (p *Placer) startPass() {
	prefillers := p.prefills
	if !anyReady(prefillers) {
		prefillers = p.decodes
	}
	p.startPlans(prefillers)
	// This reads decodesFull as the last pass left it.
	capacity := p.measureCapacity(prefillers)
	p.pass.queueSeconds = p.estimateWork(capacity)
	p.classify(capacity)
	p.pass.quota = max(minQuota, len(p.held)/countReady(prefillers)+1)
	p.pass.waiting = 0
	p.pass.decodesFull = false
}

// consider dispatches, refuses or keeps r, and reports whether the pass goes on.
func (p *Placer) consider(r *request) (goOn bool) {
	prefills, decodes := p.candidates(r, (*worker).hasRoomFor)
	noRoom := len(decodes) == 0
	if noRoom && !slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.couldDecode(r) }) {
		return true // it waits for a new worker, and so holds up nobody
	}
	if !noRoom {
		to, found := p.choose(r, prefills, decodes)
		if found {
			p.admit(r, to)
			return true
		}
	}
	p.pass.waiting++
	if p.pass.waiting == 1 {
		p.pass.decodesFull = noRoom
		p.obstacle = p.diagnose(r, prefills, decodes)
	}
	if noRoom && r.class.urgent() {
		return false // smaller requests would take the pages that it waits for
	}
	return p.pass.waiting < maxExamined
}

// diagnose names what r is held for, given its candidates.
func (p *Placer) diagnose(r *request, prefills, decodes []*worker) stage.Cause {
	// An idle prefill worker's pages are held by transfers.
	heldByTransfers := func(w *worker) bool { return w.backlog.idle() && !w.hasPagesFor(r) }
	lacksOnlyPages := func(w *worker) bool { return w.canDecode(r) && !w.hasPagesFor(r) }
	switch {
	case len(decodes) > 0 && slices.ContainsFunc(prefills, heldByTransfers):
		return stage.Link
	case len(decodes) > 0:
		return stage.PrefillCompute
	case slices.ContainsFunc(p.decodes, lacksOnlyPages):
		return stage.DecodePages
	}
	return stage.BatchSlots
}

// hasRoomFor reports that a decode worker can take r without making it or others wait.
func (w *worker) hasRoomFor(r *request) bool {
	switch {
	case !w.canDecode(r):
		return false
	case r.Resumed:
		return true
	case w.sequences() >= w.slots() || !w.hasPagesFor(r):
		return false
	case r.class == overdue || w.sequences() == 0 || !w.tooSlowFor(r):
		return true
	}
	// Waiting does not help a request that would be too slow even alone.
	return w.decodeCosts().seconds(singleSequence(float64(r.Tokens))) > r.SLO.TPOT.Seconds()
}
