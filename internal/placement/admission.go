package placement

import (
	"cmp"
	"slices"
	"time"
)

const (
	minRetryAfter = time.Second
	maxRetryAfter = time.Minute
	// A request is hopeless if it would miss a limit on a fleet this many times faster.
	hopelessFactor = 4
)

// refuse ends a held request. Wait is the time until the same request might fare better.
func (p *Placer) refuse(r *request, reason Reason, wait float64) {
	r.state = dropped
	delete(p.requests, r.ID)
	p.decided = append(p.decided, r)
	if !p.pause.on && !r.Offline {
		p.refusingSince = cmp.Or(p.refusingSince, p.now)
		if p.stats.showsDemand(r, reason) {
			p.stats.addPrompt(r)
			p.demand.addRequest(p.now, r, &p.stats)
		}
	}
	p.decisions = append(p.decisions, Decision{
		ID:         r.ID,
		Refused:    true,
		RetryAfter: min(max(duration(wait).Round(time.Second), minRetryAfter), maxRetryAfter),
		Reason:     reason,
		WaitedFor:  p.obstacle,
	})
}

// refuseLate refuses the requests that classify has given up on, and that no spare worker has taken.
func (p *Placer) refuseLate() {
	if !p.cfg.Enforce {
		return
	}
	for _, t := range p.online.teams {
		for _, r := range t.plan.order {
			willMiss := r.SLO.TTFT > 0 && (r.class == late || r.class == overdue)
			if r.state == held && willMiss && p.enforces(r) {
				p.refuse(r, MissTTFT, t.plan.queueSeconds)
			}
		}
	}
}

// admit dispatches r on a route, unless admission is enforced and the route would miss a
// limit. Every policy ends here, so all have the same early refusal.
func (p *Placer) admit(r *request, to route) {
	switch {
	case !p.enforces(r):
		p.dispatch(r, to)
	case r.misses(p.now + to.timeToFirstToken(p.now, r)/dueShare):
		p.refuse(r, MissTTFT, to.prefiller.queueingFor(p.now, r, to.cached).seconds())
	case to.decode.tooSlowFor(r):
		p.refuse(r, MissTPOT, 0)
	default:
		p.dispatch(r, to)
	}
}

// enforces reports that r may be refused on a prediction.
func (p *Placer) enforces(r *request) bool {
	if !p.cfg.Enforce || !r.refusable() || !p.stats.prefill.measured() {
		return false
	}
	// Refusals measure nothing, so one bad spell could shut an idle cluster for good. After a
	// while of nothing but refusals, one request is let through to measure it again.
	onlyRefusing := p.refusingSince > 0 && p.now-p.refusingSince > staleSeconds
	if onlyRefusing && !slices.ContainsFunc(p.online.teams, func(t *team) bool { return t.placed > 0 }) {
		return p.stats.hopeless(r)
	}
	return true
}

// hopeless reports that r would miss a limit even alone, on a fleet that is much faster than
// its long-run average.
func (s *fleetStats) hopeless(r *request) bool {
	farOver := func(model *fit, seconds float64, limit time.Duration) bool {
		return limit != 0 && model.settled() && seconds >= hopelessFactor*limit.Seconds()
	}
	ttft := s.prefill.longRunCosts().seconds(s.leastPrefill(r))
	tpot := s.decode.longRunCosts().seconds(singleSequence(float64(r.Tokens)))
	return farOver(&s.prefill.fit, ttft, r.SLO.TTFT) || farOver(&s.decode.fit, tpot, r.SLO.TPOT)
}
