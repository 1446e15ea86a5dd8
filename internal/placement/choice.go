package placement

import (
	"math"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// workWeight makes a second of computing count for more than one of waiting, since it
	// also delays every request behind. It is why a request waits for a cached prefix.
	workWeight = 2
	// lead is how long before a worker is free its next request is sent: a tick, a report's
	// delay and the handshake.
	lead = 0.05
	// jitter is the share of a score within which workers take turns.
	jitter = 0.05
	// favour scales the score of a routing key's worker, or of one that is due to be measured.
	favour = 0.6
	// A local prefill must beat the split by this factor and by lead.
	localMargin = 1.25
	// harmPrice is the most TPOT misses that a local prefill of average length may be
	// expected to cause, when the queue is one TTFT limit long.
	harmPrice = 0.2
)

// option is a worker that could compute a prompt.
type option struct {
	w      *worker
	cached int
	// start and compute are the planned wait and the prefill's own time.
	start, compute float64
	score          float64
}

// choose returns r's route, or reserves time on the worker that it is to wait for.
func (p *Placer) choose(r *request, prefills, decodes []*worker) (route, bool) {
	if reason, local := p.mustRunLocally(r, prefills, decodes); local {
		best, _ := p.rank(r, decodes)
		if best.w == nil || !p.startsSoon(r, best) {
			return p.wait(best)
		}
		return route{best.w, best.w, best.cached, reason}, true
	}
	best, second := p.rank(r, prefills)
	ready := best.w != nil && p.startsSoon(r, best)
	if !p.cfg.AlwaysSplit && !r.pinned() {
		if to, ok := p.relieve(r, best, ready, decodes); ok {
			return to, true
		}
	}
	if !ready {
		return p.wait(best)
	}
	// A slow link can make the runner-up the better pair.
	decode, penalty := p.pair(r, best, decodes)
	if second.w != nil && second.score < best.score+penalty && p.startsSoon(r, second) {
		if other, otherPenalty := p.pair(r, second, decodes); second.score+otherPenalty < best.score+penalty {
			best, decode = second, other
		}
	}
	return route{best.w, decode, best.cached, r.reasonFor(best)}, true
}

func (p *Placer) wait(o option) (route, bool) {
	if o.w != nil {
		o.w.plan.reserved += o.compute
	}
	return route{}, false
}

// rank returns the two best workers for r's prefill.
func (p *Placer) rank(r *request, workers []*worker) (best, second option) {
	best.score, second.score = math.Inf(1), math.Inf(1)
	choosy := p.pass.waiting < maxChoosy
	for _, w := range workers {
		o := option{w: w, start: w.backlog.remaining(p.now) + w.plan.reserved}
		if o.start >= second.score || !choosy && !p.startsSoon(r, o) {
			continue
		}
		p.price(r, &o)
		if !choosy && r.standing == onTime && r.misses(p.now+o.start+o.compute) {
			continue
		}
		if o.score < best.score {
			best, second = o, best
		} else if o.score < second.score {
			second = o
		}
	}
	return best, second
}

// price fills in an option whose worker and start are set.
func (p *Placer) price(r *request, o *option) {
	w := o.w
	o.cached = w.cachedTokens(r)
	o.compute = w.plan.prefillPace * p.fleet.fastest.dot(prefillSizes(o.cached, r.Tokens, w.chunkTokens()))
	own := workWeight * o.compute * p.tieBreak(r, w)
	if w.plan.probe || w == r.homePrefill || w == r.homeDecode {
		own *= favour
	}
	o.score = o.start + own
	if r.standing == onTime && r.misses(p.now+o.start+o.compute) {
		o.score += p.horizon(r)
	}
	if w.Role == stage.Decode {
		o.score += w.harm(p.now, r, o.compute)*p.horizon(r) + w.stepTime(r)*float64(w.sequences())
	}
}

// tieBreak is a factor just over 1 that is highest for the worker used last. Its random part
// makes routers with the same view take their turns in different orders.
func (p *Placer) tieBreak(r *request, w *worker) float64 {
	recency := 0.0
	if w.lastPlaced > 0 {
		recency = 1 / float64(1+p.placed-w.lastPlaced)
	}
	return 1 + jitter*(recency+0.05*r.chance(w))
}

// horizon is r's TTFT limit, or the wait that stands in for one. It is also the score of one miss.
func (p *Placer) horizon(r *request) float64 {
	if r.SLO.TTFT > 0 {
		return r.SLO.TTFT.Seconds()
	}
	return stretch * p.fleet.meanWork()
}

// startsSoon reports that it is time to send r to the option's worker. A fixed cost for each
// step lengthens the lead, so that short prompts still share steps.
func (p *Placer) startsSoon(r *request, o option) bool {
	w := o.w
	open := w.plan.reserved == 0 && w.plan.taken < p.pass.quota
	return r.pinned() || open && o.start <= lead+w.overhead.value+2*w.prefillCosts()[0] && w.hasPagesFor(r)
}

// relieve finds a decode worker that should compute r's prompt itself: one that is clearly
// sooner than split, and whose streams can bear the stall. The longer the queue, the more
// harm a relief is worth.
func (p *Placer) relieve(r *request, split option, ready bool, decodes []*worker) (to route, found bool) {
	alternative := split.start + split.compute
	if !ready {
		alternative = max(alternative, p.pass.queueSeconds)
	}
	if alternative <= lead || split.w != nil && split.w.plan.probe && ready {
		return to, false
	}
	pressure := min(1, alternative/p.horizon(r))
	least := harmPrice * pressure * r.work / p.fleet.meanWork()
	for _, w := range decodes {
		o := option{w: w, start: w.backlog.remaining(p.now)}
		if o.start > lead || r.work >= w.plan.harmful || w.tooSlowFor(r) {
			continue
		}
		o.cached = w.cachedTokens(r)
		ttft := w.timeToFirstToken(p.now, r, o.cached)
		if localMargin*ttft+lead > alternative || r.standing == onTime && r.misses(p.now+ttft) {
			continue
		}
		stall := w.prefillCosts().dot(prefillSizes(o.cached, r.Tokens, w.chunkTokens()))
		// The second term sends a harmless prefill where it is quickest.
		if harm := w.harm(p.now, r, stall) + 1e-3*ttft/alternative*pressure; harm < least {
			least, to, found = harm, route{w, w, o.cached, PrefillBusy}, true
		} else if !found {
			w.plan.harmful = r.work
		}
	}
	if found && 2*to.cached >= r.Tokens {
		to.reason = PrefixHit
	}
	return to, found
}

// pair returns the best decode worker for a prefill, and what it adds to the option's score.
// Each worker's step time is weighed by the streams that share it, which spreads requests
// in proportion to speed. A slow link or a local prefill under way delays the second token.
func (p *Placer) pair(r *request, from option, decodes []*worker) (best *worker, penalty float64) {
	tokens := max(1, min(p.fleet.lengths.mean, float64(r.MaxNewTokens)))
	least := math.Inf(1)
	for _, w := range decodes {
		step := w.plan.decodePace * p.fleet.decode.current.dot(w.stepSizes(r))
		tail := w.transferTail(p.now, r, from.w, from.compute)
		stall := max(tail, w.backlog.remaining(p.now)-from.start-from.compute)
		risk := p.fleet.risk(r, 1, stall, step)
		score := (step + stall/tokens) * float64(w.sequences()+1) * (1 + risk) * p.tieBreak(r, w)
		if w == r.homeDecode {
			score *= favour
		}
		// A held prefix saves pages and bytes, and lets the next turn be prefilled there.
		score *= 1 - (1-favour)*float64(w.cachedTokens(r))/float64(max(r.Tokens, 1))
		if best == nil || score < least {
			least, best, penalty = score, w, tail*(1+workWeight)
		}
	}
	return best, penalty
}

func (r *request) reasonFor(o option) Reason {
	switch {
	case o.w.ID == r.Follows.Prefill:
		return Sibling
	case r.standing == overdue:
		return Overdue
	case r.standing == late:
		return Late
	case 2*o.cached >= r.Tokens:
		return PrefixHit
	case o.w == r.homePrefill:
		return RoutingKey
	case o.w.plan.probe:
		return Probe
	}
	return Soonest
}
