package placement

import "github.com/baton-serving/baton/internal/observe/stage"

const (
	// computeWeight makes a second of computing count for more than one of waiting, since it
	// also delays every request behind. It is why a request waits for a cached prefix.
	computeWeight = 2
	// preferenceFactor scales the score of a worker that is preferred.
	preferenceFactor = 0.6
	// tieShare is the share of a score within which workers take turns, and tieRandomness
	// the share of that which is random.
	tieShare      = 0.05
	tieRandomness = 0.05
)

// prefillScore is the first formula of the package comment. It needs all else in the option.
func (p *Placer) prefillScore(r *request, o *option) float64 {
	w := o.worker
	preference := 1.0
	if w.plan.probe || w == r.keyedPrefill || w == r.keyedDecode {
		preference = preferenceFactor
	}
	var miss, interference float64
	if r.becomesLate(o.firstTokenAt(p.now)) {
		miss = r.SLO.TTFT.Seconds()
	}
	if w.Role == stage.Decode {
		harm := w.harm(p.now, o.compute) + w.riskAfterPassing(p.now, r, o.queue)
		interference = harm*p.missCost() + w.stepTimeWith(r)*float64(w.sequences())
	}
	return o.wait + computeWeight*o.compute*p.tieBreak(r, w)*preference + miss + interference
}

// decodeScore is the second formula of the package comment. Weighing a worker's step by the
// streams that share it spreads requests in proportion to speed.
func (p *Placer) decodeScore(r *request, w *worker, prefill *option, transferTail float64) float64 {
	step := w.plan.decodeSlowdown * p.stats.decode.costs().seconds(w.batch().with(r))
	backlogLeft := w.backlog.remaining(p.now) - prefill.wait - prefill.compute
	stall := max(transferTail, backlogLeft)
	tokens := max(1, p.stats.expectedTokens(r))
	streams := float64(w.sequences() + 1)
	risk := p.riskOfStall(r, w, prefill, stall, step)
	preference := 1.0
	if w == r.keyedDecode {
		preference = preferenceFactor
	}
	// A held prefix saves pages and bytes, and lets the next turn be prefilled there.
	cache := 1 - (1-preferenceFactor)*float64(w.heldTokens(r))/float64(max(r.Tokens, 1))
	return (step + stall/tokens) * streams * (1 + risk) * p.tieBreak(r, w) * preference * cache
}

// riskOfStall is the chance that a stall on a decode worker makes r miss a limit. It holds up the
// second token, or on an attached worker the first.
func (p *Placer) riskOfStall(r *request, w *worker, prefill *option, stall, step float64) float64 {
	switch {
	case !w.attached():
		return p.stats.tpotRisk(p.stats.ownLimits(r, step), 1, stall, step)
	case stall > 0 && r.becomesLate(prefill.firstTokenAt(p.now)+stall):
		return 1
	}
	return 0
}

// tieBreak is a factor just over 1 that is highest for the worker used last. Its random part
// makes routers with the same view take their turns in different orders.
func (p *Placer) tieBreak(r *request, w *worker) float64 {
	recency := 0.0
	if w.lastPlaced > 0 {
		recency = 1 / float64(1+p.placed-w.lastPlaced)
	}
	return 1 + tieShare*(recency+tieRandomness*r.random(w))
}

// missCost is the score of another request's missed limit: the router's TTFT limit, or the wait that stands in for one.
func (p *Placer) missCost() float64 {
	if p.stats.slo.TTFT > 0 {
		return p.stats.slo.TTFT.Seconds()
	}
	return unlimitedDueFactor * p.stats.meanWork()
}
