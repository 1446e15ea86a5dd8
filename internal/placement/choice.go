package placement

import (
	"math"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// dispatchAhead is how long before a worker is free its next request is sent: a tick, a
	// report's delay and the handshake.
	dispatchAhead = 0.05
	// dispatchAheadSteps adds the fixed cost of that many steps, so that short prompts still share steps.
	dispatchAheadSteps = 2
)

// route is a candidate placement. The two workers are the same for a local prefill.
type route struct {
	prefiller, decode *worker
	// cached is the length of the prefix that prefiller holds.
	cached int
	reason Reason
}

func localRoute(w *worker, cached int, reason Reason) route {
	return route{prefiller: w, decode: w, cached: cached, reason: reason}
}

func (to route) local() bool { return to.prefiller == to.decode }

// option is a worker that could compute a prompt. A nil worker is no option, with an infinite score.
type option struct {
	worker *worker
	// cached is the length of the prefix that it holds.
	cached int
	// wait is the time until the prefill could start, and compute the time that it then takes.
	wait, compute float64
	// handoff is the time from the end of the prefill to the first token.
	handoff float64
	// queue is the part of the wait that is the worker's backlog, and reserved the part for
	// more urgent requests that are held.
	queue    queueing
	reserved float64
	score    float64
}

func (o *option) firstTokenAt(now float64) float64 { return now + o.wait + o.compute + o.handoff }

// choose returns r's route, or reserves time on the worker that it is to wait for.
func (p *Placer) choose(r *request, prefills, decodes []*worker) (to route, found bool) {
	if locals, reason := p.mustRunLocally(r, prefills, decodes); len(locals) > 0 {
		best, _ := p.bestTwo(r, locals)
		switch {
		case !p.startsSoon(r, best):
			p.reserve(r, best)
		case !p.sparesStreams(r, best):
			return localRoute(best.worker, best.cached, reason), true
		case r.class != late:
			p.reserve(r, best) // or shorter prompts would use up the streams' lead as it grows
		}
		return route{}, false
	}

	best, second := p.bestTwo(r, prefills)
	splitStartsSoon := p.startsSoon(r, best)
	if !p.cfg.AlwaysSplit && !r.pinned() {
		if to, found := p.chooseLocal(r, best, splitStartsSoon, decodes); found {
			return to, true
		}
	}
	if !splitStartsSoon {
		p.reserve(r, best)
		return route{}, false
	}
	return p.chooseSplit(r, best, second, decodes), true
}

// chooseSplit adds a decode worker to the best prefill, or to the second best if a slow link
// makes that the better pair.
func (p *Placer) chooseSplit(r *request, best, second option, decodes []*worker) route {
	decode, penalty := p.chooseDecode(r, best, decodes)
	if second.score < best.score+penalty && p.startsSoon(r, second) {
		secondDecode, secondPenalty := p.chooseDecode(r, second, decodes)
		if second.score+secondPenalty < best.score+penalty {
			best = second
			decode = secondDecode
		}
	}
	return route{prefiller: best.worker, decode: decode, cached: best.cached, reason: r.reasonFor(best)}
}

// reserve keeps less urgent requests off the option's worker for the rest of the pass.
func (p *Placer) reserve(r *request, o option) {
	if o.worker == nil {
		return
	}
	o.worker.plan.reserved += o.compute
	// An overdue request lets others pass only while its own turn is far off.
	if o.queue.passes || r.class == overdue && o.queue.seconds() <= p.stats.slo.patience()/2 {
		o.worker.plan.reservedToPass += o.compute
	}
}

// newOption has all but the compute and the score. A prompt that passes a long one also passes
// those that wait for the end of that.
func (p *Placer) newOption(r *request, w *worker) option {
	o := option{worker: w, cached: w.cachedTokens(r), reserved: w.plan.reserved}
	o.queue = w.plannedQueueing(p.now, r, o.cached)
	if o.queue.passes {
		o.reserved = w.plan.reservedToPass
	}
	o.wait = o.queue.seconds() + o.reserved + w.offlineStepLeft()
	if w.Role == stage.Prefill {
		o.handoff = p.stats.usualHandoffTime(r)
	}
	return o
}

// bestTwo returns the two options with the lowest prefill scores.
func (p *Placer) bestTwo(r *request, workers []*worker) (best, second option) {
	best.score = math.Inf(1)
	second.score = math.Inf(1)
	mayWait := r.team.plan.waiting < maxWaitingForBest && !r.team.plan.goesFirst
	for _, w := range workers {
		if w.lacksState() && w.backlog.idle() && !r.pinned() {
			continue // its score would show no wait, though transfers hold all its slots
		}
		// The shortest prompt of r's priority bounds the wait from below, and a score is at least the wait.
		least := w.queueingAt(p.now, w.rankOf(r, 0), r.team)
		if least.seconds() >= second.score || !mayWait && !r.pinned() && least.ahead > w.soon() {
			continue
		}
		o := p.newOption(r, w)
		if !mayWait && !p.startsSoon(r, o) {
			continue
		}
		o.compute = w.plan.prefillSlowdown * p.stats.fastestCosts.seconds(prefillBetween(o.cached, r.Tokens, w.chunkTokens()))
		if !mayWait && r.becomesLate(o.firstTokenAt(p.now)) {
			continue
		}
		o.score = p.prefillScore(r, &o)
		if o.score < best.score {
			second = best
			best = o
		} else if o.score < second.score {
			second = o
		}
	}
	return best, second
}

// startsSoon reports that it is time to send r to the option's worker.
func (p *Placer) startsSoon(r *request, o option) bool {
	w := o.worker
	switch {
	case w == nil:
		return false
	case r.Resumed || r.Alone:
		return true
	case r.pinned() && (len(p.online.teams) == 1 || r.isPrefixHit(o.cached)):
		return true // a sibling's prompt is computed already
	case o.reserved != 0 || w.plan.dispatched >= p.pass.quota:
		return false
	}
	// A step that r would pass is not waited for here: its end is too hard to foresee.
	return o.queue.ahead+o.reserved <= w.soon() && w.hasPagesFor(r)
}

// soon is how long before w runs out of prompts it is sent the next.
func (w *worker) soon() float64 {
	return dispatchAhead + w.overhead.value + dispatchAheadSteps*w.prefillCosts().step + w.joinTime()
}

// chooseDecode returns the worker with the lowest decode score after a prefill, and what
// the link between the two adds to that prefill's score.
func (p *Placer) chooseDecode(r *request, prefill option, decodes []*worker) (best *worker, penalty float64) {
	var bestScore, bestTail float64
	for _, w := range decodes {
		tail := w.transferTail(p.now, r, prefill.worker, prefill.compute)
		score := p.decodeScore(r, w, &prefill, tail)
		if best == nil || score < bestScore {
			best = w
			bestScore = score
			bestTail = tail
		}
	}
	// The tail is weighed once as a wait and once as work.
	return best, bestTail * (1 + computeWeight)
}

// isPrefixHit reports that at least half of the prompt is cached.
func (r *request) isPrefixHit(cached int) bool { return 2*cached >= r.Tokens }

func (r *request) reasonFor(o option) Reason {
	switch {
	case r.Alone:
		return Trial
	case o.worker.ID == r.Follows.Prefill:
		return Sibling
	case r.class == overdue:
		return Overdue
	case r.class == late:
		return Late
	case r.isPrefixHit(o.cached):
		return PrefixHit
	case o.worker == r.keyedPrefill:
		return RoutingKey
	case o.worker.plan.probe:
		return Probe
	}
	return Soonest
}
