package placement

import (
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// A pass lets the first maxChoosy requests that it holds wait for the worker that suits
	// them best. Later ones take any that is free, and after maxExamined it stops.
	maxChoosy   = 16
	maxExamined = 96
	minQuota    = 4
	// A pass that leaves requests held is not repeated for this long for each, up to half a tick.
	pausePerRequest = 0.002
)

// pass is the state of the latency policy's walk over the queue.
type pass struct {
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

	order             []*request
	kept              expendable
	prefills, decodes []*worker
}

// placeByLatency plans the queue afresh, and dispatches the requests whose turn has come.
// A request stays here until its worker can start it soon. Sent earlier it would hold decode
// pages while it waits, could not move to another worker, and could not be overtaken.
func (p *Placer) placeByLatency() {
	overflows := len(p.arrived) > 0 && len(p.held) > p.cfg.MaxQueued
	if p.now < p.pass.notBefore && !overflows && !slices.ContainsFunc(p.arrived, (*request).pinned) {
		return
	}
	p.pass.queueSeconds = p.triage(p.survey())
	p.pass.waiting, p.pass.decodesFull = 0, false
	for _, r := range p.inOrder() {
		if !p.consider(r) {
			break
		}
	}
	p.refuseLate()
	p.dropDecided()
	p.pass.notBefore = p.now + min(pausePerRequest*float64(len(p.held)), TickInterval.Seconds()/2)
}

// consider dispatches, refuses or keeps r, and reports whether the pass goes on.
func (p *Placer) consider(r *request) bool {
	decodes := r.suitable(p.pass.decodes[:0], p.decodes, p.hasRoom)
	prefills := r.suitable(p.pass.prefills[:0], p.prefills, (*worker).canPrefill)
	p.pass.decodes, p.pass.prefills = decodes, prefills
	if len(decodes) == 0 {
		if !slices.ContainsFunc(p.decodes, r.couldRunOn) {
			return true
		}
	} else if to, ok := p.choose(r, prefills, decodes); ok {
		p.admit(r, to)
		return true
	}
	if p.pass.waiting++; p.pass.waiting == 1 {
		p.pass.decodesFull, p.obstacle = len(decodes) == 0, p.diagnose(r, prefills, decodes)
	}
	// Smaller requests would take the pages that an overdue one waits for.
	blocks := r.standing <= overdue && len(decodes) == 0
	return !blocks && p.pass.waiting < maxExamined
}

// diagnose names what r is held for, given the workers that suit it.
func (p *Placer) diagnose(r *request, prefills, decodes []*worker) stage.Cause {
	// An idle prefill worker's pages are held by transfers.
	clogged := func(w *worker) bool { return w.backlog.tokens == 0 && !w.hasPagesFor(r) }
	switch {
	case len(decodes) > 0 && slices.ContainsFunc(prefills, clogged):
		return stage.Link
	case len(decodes) > 0:
		return stage.PrefillCompute
	case slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.canDecode(r) && !w.hasPagesFor(r) }):
		return stage.DecodePages
	}
	return stage.BatchSlots
}

func (r *request) couldRunOn(w *worker) bool {
	return w.ready && w.Features.Covers(r.Needs) && r.Tokens+r.MaxNewTokens <= int(w.Capacity.GetMaxSequenceTokens())
}

// hasRoom reports that a decode worker can take r without making it or others wait.
func (p *Placer) hasRoom(w *worker, r *request) bool {
	switch {
	case !w.canDecode(r):
		return false
	case r.Resumed:
		return true
	case w.sequences() >= int(w.Capacity.GetMaxRunningRequests()) || !w.hasPagesFor(r):
		return false
	case r.standing == overdue || w.sequences() == 0 || !w.tooSlowFor(r):
		return true
	}
	// Waiting does not help a request that would be too slow even alone.
	return w.decodeCosts().dot(terms{1, 1, float64(r.Tokens)}) > r.SLO.TPOT.Seconds()
}
