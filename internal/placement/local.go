package placement

const (
	// A local prefill must beat the split by this factor, and then by dispatchAhead.
	localMargin = 1.25
	// maxHarm is the most TPOT misses that a local prefill of average length may be expected
	// to cause, when the queue is one TTFT limit long.
	maxHarm = 0.2
	// maxUnsplitHarm is the same for a prompt that has no prefill worker to go to instead, and
	// lastChanceHarm the most for one that would be late if it waited any longer.
	maxUnsplitHarm = 0.05
	lastChanceHarm = 0.5
	// ttftWeight is tiny, so that TTFT only decides between workers where the harm is equal.
	ttftWeight = 1e-3
)

// chooseLocal finds a decode worker that should compute r's prompt itself: one that is clearly
// sooner than the split, and whose streams can bear the stall. The longer the queue, the more
// harm is accepted.
func (p *Placer) chooseLocal(r *request, split option, splitStartsSoon bool, decodes []*worker) (to route, found bool) {
	splitTTFT := split.wait + split.compute
	if !splitStartsSoon {
		splitTTFT = max(splitTTFT, r.team.plan.queueSeconds)
	}
	splitTTFT += split.handoff
	splitIsProbe := splitStartsSoon && split.worker.plan.probe
	if splitTTFT <= dispatchAhead || splitIsProbe {
		return route{}, false
	}
	pressure := min(1, splitTTFT/p.missCost())
	scoreToBeat := maxHarm * pressure * r.work / p.stats.meanWork()
	for _, w := range decodes {
		queue := w.plannedQueueing(p.now, r, 0)
		if !w.computes(r) || queue.ahead > dispatchAhead+w.joinTime() || r.work >= w.plan.harmfulWork || w.tooSlowFor(r) {
			continue
		}
		cached := w.cachedTokens(r)
		ttft := w.timeToFirstToken(p.now, r, cached)
		if localMargin*ttft+dispatchAhead > splitTTFT || r.becomesLate(p.now+ttft) {
			continue
		}
		stall := w.prefillCosts().seconds(prefillBetween(cached, r.Tokens, w.chunkTokens()))
		score := w.harm(p.now, stall) + w.riskAfterPassing(p.now, r, queue) + ttftWeight*ttft/splitTTFT*pressure
		if score < scoreToBeat {
			scoreToBeat = score
			to = localRoute(w, cached, PrefillBusy)
			found = true
		} else if !found {
			w.plan.harmfulWork = r.work
		}
	}
	if found && r.isPrefixHit(to.cached) {
		to.reason = PrefixHit
	}
	return to, found
}

// sparesStreams reports that a prompt with no prefill worker should wait, until the streams on its
// attached worker are far enough ahead of their TPOT limit to bear it. That spends time which the
// prompt's own limit has to spare.
func (p *Placer) sparesStreams(r *request, o option) bool {
	w := o.worker
	if !w.attached() || p.stats.slo.TPOT == 0 || r.pinned() {
		return false
	}
	// One overdue prompt can make all of a worker's streams miss, so it waits a little longer too.
	if p.now >= r.overdueAt+p.missCost() {
		return false
	}
	if len(w.requests) == 0 {
		return false // the lead of other routers' streams is not seen to grow
	}
	pressure := min(1, r.team.plan.queueSeconds/p.missCost())
	bearable := maxUnsplitHarm * pressure * r.work / p.stats.meanWork()
	if r.class == onTime && o.firstTokenAt(p.now)+dispatchAhead >= r.dueAt {
		bearable = max(bearable, lastChanceHarm)
	}
	return w.harm(p.now, o.compute) > bearable
}
