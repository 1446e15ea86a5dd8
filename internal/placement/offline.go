package placement

import (
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
)

const (
	// A worker takes slots and pages back from offline work, but not time. So offline work may
	// lengthen a decode step only up to offlineTPOTShare of the TPOT limit, which leaves the rest
	// for online arrivals and stalls. With no limit, it may make a step offlineSlowdown times as long.
	offlineTPOTShare = 0.7
	offlineSlowdown  = 1.3
	// That bound is strict, so it always allows unnoticedSeconds, and ends after
	// unlimitedQuietSeconds with no online work.
	unnoticedSeconds      = 0.002
	unlimitedQuietSeconds = 10
	// maxOfflineHarm is the most TPOT misses that an offline local prefill may be expected to cause.
	maxOfflineHarm = 0.002
	// With no limit to judge harm by, offlineStallShare is the most of a worker's time that goes to
	// offline prefills which take its steps past offlineSlowdown.
	offlineStallShare = 0.15
	// A worker cuts offline prompts into these parts of a chunk: alone, and beside online streams.
	offlineChunkShare       = 1.0 / 4
	offlineSharedChunkShare = 1.0 / 16
	// An attached worker takes nothing back and cuts nothing short. So offline work gets only
	// firmOfflineShare of its slots and pages, and of the TTFT limit of a prompt that comes next.
	firmOfflineShare = 0.5
)

// placeOffline gives offline requests what is spare. Each team's go in order, under every policy.
func (p *Placer) placeOffline() {
	if p.offline.held() == 0 || p.online.waits() || p.onlineArrivalIsHeld() || !p.offlinePasses.allow(p.now, p.offline.held()) {
		return
	}
	p.offline.startPass(p.now)
	p.offline.takeTurns(p.now, p.considerOffline)
	p.dropDecided()
}

// onlineArrivalIsHeld reports that an online request has come that no pass has seen yet.
func (p *Placer) onlineArrivalIsHeld() bool { return p.unplanned && p.online.held() > 0 }

func (p *Placer) considerOffline(r *request) outcome {
	prefills, decodes := p.candidates(r, p.hasSpareFor)
	if len(decodes) == 0 && !p.anyFits(r) {
		return p.awaitNewWorker(r)
	}
	if len(decodes) > 0 {
		if to, found := p.routeOffline(r, prefills, decodes); found {
			p.dispatch(r, to)
			return decided
		}
	}
	if p.online.held() == 0 {
		p.obstacle = p.diagnose(r, prefills, decodes)
	}
	return teamWaiting
}

// expectsOnline reports that there is online work, or was lately.
func (p *Placer) expectsOnline() bool { return p.now < p.lastOnline+activeSeconds }

// hasSpareFor reports that a decode worker has a slot, pages and time that no online request is likely to want.
func (p *Placer) hasSpareFor(w *worker, r *request) bool {
	sequences := w.sequences() + w.offline.sequences()
	switch {
	case !w.canDecode(r) || w.offline.reported.outOfPages:
		return false
	case sequences == 0:
		return true
	}
	slots, pages := w.usableSlots(r), int(w.Capacity.GetKvTokens())
	switch {
	case w.attached() && p.expectsOnline():
		slots, pages = min(slots, int(firmOfflineShare*float64(w.slots()))), int(firmOfflineShare*float64(pages))
	case w.attached() || p.expectsOnline():
		// What is taken back must be computed again.
		slots, pages = min(slots, lessHeadroom(w.slots())), lessHeadroom(pages)
	}
	pageSize := float64(w.Capacity.GetPageSize())
	growth := float64(w.sequences())*(p.stats.answers.mean/2+pageSize) + float64(w.offline.sequences()+1)*(r.expected/2+pageSize)
	needed := w.kvTokens() + w.offline.kvTokens() + r.Tokens - w.cachedTokens(r) + int(growth)
	return sequences < slots && needed <= pages && !w.slowerThan(w.batch().with(r), p.offlineStepLimit(w))
}

// offlineStepLimit is the longest that offline work may make the steps of w, or 0 for no limit.
func (p *Placer) offlineStepLimit(w *worker) float64 {
	switch {
	case !p.expectsOnline():
		return 0
	case p.stats.slo.TPOT > 0:
		// The streams lose the time that goes to online prompts as well.
		return offlineTPOTShare * p.stats.slo.TPOT.Seconds() * max(minSpareShare, 1-w.prefillShare)
	case p.now > p.lastOnline+unlimitedQuietSeconds:
		return 0
	}
	batch := w.load.batch()
	if batch.sequences == 0 {
		batch = singleSequence(p.stats.meanPromptTokens)
	}
	step := w.decodeCosts().seconds(batch)
	return max(offlineSlowdown*step, step+unnoticedSeconds)
}

// routeOffline prefers a prefill worker, and else takes a decode worker whose streams can bear the prompt.
func (p *Placer) routeOffline(r *request, prefills, decodes []*worker) (to route, found bool) {
	locals, reason := p.mustRunLocally(r, prefills, decodes)
	if len(locals) == 0 {
		if w := p.soonestForOffline(r, prefills); w != nil {
			decode := lowest(r, decodes, func(w *worker) float64 { return w.stepTimeWith(r) })
			return route{prefiller: w, decode: decode, cached: w.cachedTokens(r), reason: Soonest}, true
		}
		if p.cfg.AlwaysSplit || r.Follows != (Route{}) {
			return route{}, false
		}
		locals, reason = decodes, PrefillBusy
	}
	w := p.soonestForOffline(r, locals)
	if w == nil {
		return route{}, false
	}
	cached := w.cachedTokens(r)
	if p.stats.slo.TPOT == 0 && p.stallsStreams(w, r) {
		w.nextOfflineStall = p.now + w.prefillTime(cached, r.Tokens)/offlineStallShare
	}
	return localRoute(w, cached, reason), true
}

// soonestForOffline picks among the workers that are about to run out of prompts, or returns nil.
func (p *Placer) soonestForOffline(r *request, workers []*worker) (best *worker) {
	bestScore := math.Inf(1)
	for _, w := range workers {
		wait := w.backlog.remaining(p.now) + w.averageTokensTime(w.offlinePendingTokens())
		if wait > w.soon() || !w.computes(r) {
			continue
		}
		compute := w.prefillTime(w.cachedTokens(r), r.Tokens)
		if score := wait + computeWeight*compute; score < bestScore && p.canSparePrefill(w, r, wait+compute) {
			best, bestScore = w, score
		}
	}
	return best
}

func (w *worker) offlinePendingTokens() int {
	tokens := w.offline.reported.pendingTokens
	for _, unseen := range w.offline.unseen {
		tokens += unseen.Tokens - unseen.cached
	}
	return tokens
}

// blocksOnline reports that an offline prompt of so many seconds would leave online ones no worker
// that starts them in time.
func (p *Placer) blocksOnline(w *worker, seconds float64) bool {
	if !w.attached() || !p.expectsOnline() || seconds <= firmOfflineShare*p.missCost() {
		return false
	}
	peers := p.decodes
	if w.Role == stage.Prefill {
		peers = p.prefills
	}
	return !slices.ContainsFunc(peers, func(peer *worker) bool { return peer != w && peer.ready && peer.offlinePendingTokens() == 0 })
}

// canSparePrefill reports that w has the pages for an offline prompt, and that online work can bear the stall.
func (p *Placer) canSparePrefill(w *worker, r *request, stall float64) bool {
	if p.blocksOnline(w, stall) {
		return false
	}
	if w.Role == stage.Prefill {
		held := w.kvTokens() + w.offline.kvTokens()
		hasState := w.stateSlots() == 0 || w.sequences()+w.reported.inflight+w.offline.sequences() < w.stateSlots()
		return held == 0 || hasState && held+r.Tokens <= int(w.Capacity.GetKvTokens())
	}
	return !p.stallsStreams(w, r) || p.now >= w.nextOfflineStall && w.harm(p.now, stall) <= maxOfflineHarm
}

// stallsStreams reports that a chunk of r's prompt would take online streams' steps past offlineStepLimit.
func (p *Placer) stallsStreams(w *worker, r *request) bool {
	if w.sequences() == 0 {
		return false
	}
	chunk := min(r.Tokens, int(offlineSharedChunkShare*float64(w.chunkTokens())))
	if w.attached() {
		chunk = r.Tokens
	}
	stalledStep := w.stepTimeWith(r) + w.prefillCosts().seconds(prefillBetween(r.Tokens-chunk, r.Tokens, w.chunkTokens()))
	return stalledStep > p.offlineStepLimit(w)
}

// offlineStepLeft is how long an online prompt is likely to wait here for a chunk of an offline one.
// An attached worker finishes the whole prompt first.
func (w *worker) offlineStepLeft() float64 {
	if w.attached() {
		return w.averageTokensTime(w.offlinePendingTokens())
	}
	tokens := w.offline.reported.pendingTokens
	if tokens == 0 || !w.backlog.idle() {
		return 0
	}
	share := offlineChunkShare
	if w.reported.running > 0 {
		share = offlineSharedChunkShare
	}
	return w.averageTokensTime(min(tokens, int(share*float64(w.chunkTokens())))) / 2
}
