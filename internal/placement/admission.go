package placement

import (
	"cmp"
	"slices"
	"time"
)

const maxRetryAfter = time.Minute

// refuse ends a held request. Wait is the time until the same request might fare better.
func (p *Placer) refuse(r *request, reason Reason, wait float64) {
	r.decided = true
	delete(p.requests, r.ID)
	p.refusingSince = cmp.Or(p.refusingSince, p.now)
	p.demand.unserved(p.now, r, &p.fleet)
	retryAfter := min(max(duration(wait).Round(time.Second), time.Second), maxRetryAfter)
	p.decisions = append(p.decisions, Decision{ID: r.ID, Refused: true, RetryAfter: retryAfter, Reason: reason, WaitedFor: p.obstacle})
}

// boundQueue refuses the newest arrivals that the queue has no room for.
func (p *Placer) boundQueue() {
	excess := len(p.held) - p.cfg.MaxQueued
	if excess <= 0 {
		return
	}
	for _, r := range slices.Backward(p.arrived) {
		if excess > 0 && !r.decided && r.refusable() {
			p.refuse(r, QueueFull, p.pass.queueSeconds)
			excess--
		}
	}
	p.dropDecided()
}

// refuseLate refuses the requests that triage has given up on, and that no spare worker has taken.
func (p *Placer) refuseLate() {
	for _, r := range p.held {
		if !r.decided && r.SLO.TTFT > 0 && (r.standing == late || r.standing == overdue) && p.enforces(r) {
			p.refuse(r, MissTTFT, p.pass.queueSeconds)
		}
	}
}

// admit dispatches r on a route, unless admission is enforced and the route would miss a
// limit. Every policy ends here, so all have the same early refusal.
func (p *Placer) admit(r *request, to route) {
	switch {
	case !p.enforces(r):
		p.dispatch(r, to)
	case r.misses(p.now + to.prefill.timeToFirstToken(p.now, r, to.cached)/plannedShare):
		p.refuse(r, MissTTFT, to.prefill.backlog.remaining(p.now))
	case to.decode.tooSlowFor(r):
		p.refuse(r, MissTPOT, 0)
	default:
		p.dispatch(r, to)
	}
}

// enforces reports that r may be refused on a prediction. Refusals measure nothing, so
// one bad spell could shut an idle cluster for good: after a while of nothing but
// refusals, one request is let through to measure it again.
func (p *Placer) enforces(r *request) bool {
	shut := p.refusingSince > 0 && p.now-p.refusingSince > staleSeconds && len(p.requests) == len(p.held)
	return p.cfg.Enforce && r.refusable() && p.fleet.prefill.measured() && (!shut || !p.fleet.plausible(r))
}

// plausible reports that r could meet its limits if the fleet were much faster than its long-run average.
func (f *fleet) plausible(r *request) bool {
	const faster = 4
	within := func(costs *fit, sizes terms, limit time.Duration) bool {
		return limit == 0 || !costs.settled() || costs.shape.dot(sizes) < faster*limit.Seconds()
	}
	return within(&f.prefill, prefillSizes(r.bestCached, r.Tokens, f.chunkTokens), r.SLO.TTFT) &&
		within(&f.decode, terms{1, 1, float64(r.Tokens)}, r.SLO.TPOT)
}

// tooSlowFor reports that decode steps here would be longer than r's TPOT limit.
func (w *worker) tooSlowFor(r *request) bool {
	return r.SLO.TPOT > 0 && r.MaxNewTokens > 1 && w.fleet.decode.measured() && w.stepTime(r) > r.SLO.TPOT.Seconds()
}
