package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// baseline picks one of the workers of a role. The rules are other routers', with their
// defaults. All get the exact prefix index and count placements that no report has
// acknowledged yet, which is at least as much as their originals know.
type baseline func(r *request, workers []*worker) *worker

func newBaseline(policy string) baseline {
	switch policy {
	case "round-robin":
		return roundRobin
	case "least-load":
		return leastLoad
	case "cache-aware":
		return cacheAware
	case "kv-cost":
		return kvCost
	case "weighted":
		return weighted
	}
	return nil
}

// placeByRule dispatches every request at once, unless no decode worker has a slot for it.
// Teams take turns at the slots.
func (p *Placer) placeByRule() {
	if !p.onlinePasses.allow(p.now, p.online.held()) {
		return
	}
	p.obstacle = stage.BatchSlots
	if slices.ContainsFunc(p.decodes, (*worker).hasFewerSlotsThanBatch) {
		p.obstacle = stage.StateSlots
	}
	p.unplanned = false
	p.online.startPass(p.now)
	p.online.takeTurns(p.now, p.considerByRule)
	p.dropDecided()
}

func (p *Placer) considerByRule(r *request) outcome {
	prefills, decodes := p.candidates(r, (*worker).canDecode)
	switch {
	case len(decodes) > 0:
		to := p.routeByRule(r, prefills, decodes)
		to.cached = to.prefiller.cachedTokens(r)
		p.admit(r, to)
		return decided
	case p.enforces(r) && r.misses(p.now):
		p.refuse(r, MissTTFT, 0)
		return decided
	case !p.anyFits(r):
		return p.awaitNewWorker(r)
	case !slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.ready && w.hasSlot(r) }):
		return teamWaiting
	}
	return waiting
}

func (p *Placer) routeByRule(r *request, prefills, decodes []*worker) route {
	if locals, reason := p.mustRunLocally(r, prefills, decodes); len(locals) > 0 {
		w := p.baseline(r, locals)
		return route{prefiller: w, decode: w, reason: reason}
	}
	if p.cfg.Policy == "kv-cost" {
		return p.routeByKVCost(r, prefills, decodes)
	}
	return route{prefiller: p.baseline(r, prefills), decode: p.baseline(r, decodes), reason: Rule}
}

// routeByKVCost leaves a prefill on the decode worker if little of the prompt is missing there.
func (p *Placer) routeByKVCost(r *request, prefills, decodes []*worker) route {
	const (
		localTokens  = 2048
		localPercent = 70
	)
	decode := lowest(r, decodes, func(w *worker) float64 { return float64(w.kvTokens()) })
	uncached := r.Tokens - decode.cachedTokens(r)
	short := uncached < localTokens && 100*uncached < localPercent*r.Tokens
	if short && decode.computes(r) && !p.cfg.AlwaysSplit && !r.pinned() {
		return route{prefiller: decode, decode: decode, reason: PrefixHit}
	}
	return route{prefiller: kvCost(r, prefills), decode: decode, reason: Rule}
}

// lowest breaks ties at random.
func lowest(r *request, workers []*worker, score func(*worker) float64) (best *worker) {
	least := math.Inf(1)
	for _, w := range workers {
		s := score(w)
		if best == nil || s < least || (s == least && r.random(w) < r.random(best)) {
			best = w
			least = s
		}
	}
	return best
}

// roundRobin takes the worker whose turn was longest ago.
func roundRobin(_ *request, workers []*worker) *worker {
	return slices.MinFunc(workers, func(a, b *worker) int { return cmp.Compare(a.lastPlaced, b.lastPlaced) })
}

func leastLoad(r *request, workers []*worker) *worker {
	return lowest(r, workers, func(w *worker) float64 { return float64(len(w.requests)) })
}

// cacheAware is the rule of SGLang's gateway.
func cacheAware(r *request, workers []*worker) *worker {
	const (
		// Loads are out of balance when they differ by both of these.
		imbalanceRequests = 64
		imbalancePercent  = 150
		// A match counts when it is more of the prompt than this.
		matchPercent = 30
	)
	idlest := leastLoad(r, workers)
	least := len(idlest.requests)
	most := 0
	for _, w := range workers {
		most = max(most, len(w.requests))
	}
	if most-least > imbalanceRequests && 100*most > imbalancePercent*least {
		return idlest
	}
	// Among equal matches, the less loaded.
	holder := lowest(r, workers, func(w *worker) float64 {
		return float64(len(w.requests))/float64(most+1) - float64(w.cachedTokens(r))
	})
	if 100*holder.cachedTokens(r) > matchPercent*r.Tokens {
		return holder
	}
	return idlest
}

// kvCost is the rule of NVIDIA Dynamo, in tokens where that counts blocks.
func kvCost(r *request, workers []*worker) *worker {
	return lowest(r, workers, func(w *worker) float64 {
		cost := w.backlog.tokens + r.Tokens - w.cachedTokens(r)
		if w.Role == stage.Decode {
			cost += w.kvTokens()
		}
		return float64(cost)
	})
}

// weighted is the rule of llm-d.
func weighted(r *request, workers []*worker) *worker {
	const (
		matchWeight = 3
		queueWeight = 2
		freeWeight  = 2
	)
	shortest, longest := math.MaxInt, 0
	for _, w := range workers {
		shortest = min(shortest, w.queued())
		longest = max(longest, w.queued())
	}
	return lowest(r, workers, func(w *worker) float64 {
		matched := float64(w.cachedTokens(r)) / float64(max(r.Tokens, 1))
		queue := float64(longest-w.queued()) / float64(max(longest-shortest, 1))
		free := max(0, 1-float64(w.kvTokens())/float64(max(w.Capacity.GetKvTokens(), 1)))
		return -(matchWeight*matched + queueWeight*queue + freeWeight*free)
	})
}
