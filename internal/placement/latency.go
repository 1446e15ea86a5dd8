package placement

import (
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// A pass lets the first maxWaitingForBest requests that it holds of a team wait for the worker
	// that suits them best. Later ones take any that is free, and after maxExamined it stops.
	maxWaitingForBest = 16
	maxExamined       = 96
	minQuota          = 4
	// A pass that leaves requests held is not repeated for this long for each, up to maxPause.
	pausePerRequest = 0.002
	maxPause        = TickInterval / 2
)

// pass is the state of the latency policy's walk over the queue.
type pass struct {
	// notBefore is the earliest time of the next pass, unless an event needs one.
	notBefore float64
	// quota is the most prompts that the pass gives one worker. Without it, the first worker to
	// report after a burst would get all the rest, if they are short.
	quota int
	// diagnosed says that the pass has found what the queue waits for.
	diagnosed bool

	// These are buffers, kept so that a pass does not allocate.
	capacity                  capacity
	onTime                    longestFirst
	prefills, decodes, locals []*worker
}

// placeByLatency plans the queue afresh, and dispatches the requests whose turn has come.
// A request stays here until its worker can start it soon. Sent earlier it would hold decode
// pages while it waits, could not move to another worker, and could not be overtaken.
func (p *Placer) placeByLatency() {
	if !p.passIsDue() {
		return
	}
	p.startPass()
	p.online.takeTurns(p.now, p.consider)
	p.refuseLate()
	p.dropDecided()
	p.pass.notBefore = p.now + min(pausePerRequest*float64(p.online.held()), maxPause.Seconds())
}

func (p *Placer) passIsDue() bool {
	held := p.online.held()
	// What could start at once is not shed from a short queue. A long one has had its passes.
	overflows := p.cfg.MaxQueued < held && held <= maxExamined
	for _, r := range p.arrived {
		// One team's queue does not make another's request wait for a pass.
		firstOfTeam := len(r.team.held) == 1
		if !r.Offline && (r.pinned() || firstOfTeam || overflows) {
			p.pass.notBefore = 0
		}
	}
	return p.now >= p.pass.notBefore && p.onlinePasses.allow(p.now, held)
}

// startPass needs a decode worker that is ready.
func (p *Placer) startPass() {
	prefillers := p.prefills
	if !anyReady(prefillers) {
		prefillers = p.decodes
	}
	p.unplanned = false
	p.online.startPass(p.now)
	p.startPlans(prefillers)
	p.orderTeams(p.measureCapacity(prefillers))
	p.pass.quota = max(minQuota, p.online.held()/countReady(prefillers)+1)
	p.pass.diagnosed = false
}

// consider dispatches, refuses or keeps r.
func (p *Placer) consider(r *request) outcome {
	plan := &r.team.plan
	r.yields = plan.yields && !r.Resumed
	if plan.aside >= maxExamined && p.stats.hasTighterTPOT(r) && r.SLO.TPOT.Seconds() <= plan.asideTPOT && !r.class.urgent() {
		return setAside // as were many with looser limits
	}
	prefills, decodes := p.candidates(r, p.hasRoomFor)
	noRoom := len(decodes) == 0
	switch {
	case !noRoom:
		if to, found := p.choose(r, prefills, decodes); found {
			p.admit(r, to)
			return decided
		}
	case !p.anyFits(r):
		return p.awaitNewWorker(r)
	case p.waitsForOwnLimit(r):
		plan.aside++
		plan.asideTPOT = max(plan.asideTPOT, r.SLO.TPOT.Seconds())
		if !p.pass.diagnosed {
			p.obstacle = stage.BatchSlots
		}
		return setAside
	default:
		p.keepWorkerFor(r)
	}

	if plan.waiting == 0 {
		plan.decodesFull = noRoom
	}
	if !p.pass.diagnosed {
		p.pass.diagnosed = true
		p.obstacle = p.diagnose(r, prefills, decodes)
	}
	if plan.waiting+1 >= maxExamined || plan.kept > 0 && plan.kept == countReady(p.decodes) {
		return teamWaiting
	}
	return waiting
}

func (p *Placer) anyFits(r *request) bool {
	return slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.couldDecode(r) })
}

// awaitNewWorker sets aside a request that no present worker can take.
func (p *Placer) awaitNewWorker(r *request) outcome {
	if p.waitsForPrefillWorker(r) {
		p.obstacle = stage.Worker
	}
	return setAside
}

// waitsForOwnLimit reports that r, which has no room, would have some under the router's TPOT limit.
func (p *Placer) waitsForOwnLimit(r *request) bool {
	return p.stats.hasTighterTPOT(r) && slices.ContainsFunc(p.decodes, func(w *worker) bool {
		return w.hasRoomUnder(r, p.stats.slo.TPOT.Seconds())
	})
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
	case p.stateIsTheLimit(r):
		return stage.StateSlots
	case slices.ContainsFunc(p.decodes, lacksOnlyPages):
		return stage.DecodePages
	}
	return stage.BatchSlots
}

// hasRoomFor reports that a decode worker can take r without making it or others wait. A
// request's own TPOT limit counts only if it is tighter than the router's, since all share the step.
func (p *Placer) hasRoomFor(w *worker, r *request) bool {
	switch {
	case w.stats.hasTighterTPOT(r):
		return w.hasRoomUnder(r, r.SLO.TPOT.Seconds())
	case r.team.plan.light && len(r.team.held) <= maxBurst && !p.cfg.Enforce:
		// Where batches are small, the headroom in a step is a sequence or two. The heavy teams
		// make up for this one by waiting. Under enforce it would be refused, so it waits itself.
		return w.hasRoomUnder(r, 0)
	}
	return w.hasRoomUnder(r, w.stats.slo.TPOT.Seconds())
}

// hasRoomUnder is hasRoomFor, for a limit on the time of a step. Zero is no limit.
func (w *worker) hasRoomUnder(r *request, stepLimit float64) bool {
	offlineSequences, _ := w.firmOffline()
	switch {
	case !w.canDecode(r) || w.keptFrom(r):
		return false
	case r.Resumed:
		return true
	case w.sequences()+offlineSequences >= w.usableSlots(r) || !w.hasPagesFor(r):
		return false
	case r.team.plan.heavy && !w.leavesHeadroom(r):
		return false
	case r.class == overdue || r.MaxNewTokens <= 1 || w.sequences() == 0 || !w.slowerThan(w.load.batch().with(r), stepLimit):
		return true
	}
	// Waiting does not help a request that would be too slow even alone.
	return w.slowerThan(singleSequence(float64(r.Tokens)), stepLimit)
}
