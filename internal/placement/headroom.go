package placement

import (
	"math"
	"slices"
)

// A place in the queue is no help while another team's long answers hold every slot or page,
// or its long prompts fill every step. This file keeps room for the teams that ask for little.

const (
	// headroomShare is the part of a worker's slots, pages and TPOT limit that is left for light teams.
	headroomShare = 0.1
	// A team is light while it holds less than lightShare of what its weight entitles it to.
	lightShare = 0.75
	// A team that has waited for standingSeconds on end is not light. It gets its share by
	// taking turns, and headroom would give it more.
	standingSeconds = 1
	// maxBurst is the longest queue with which a light team goes ahead of its turn.
	maxBurst = 8
	// promptFade is the time, in seconds, over which a team's use of the prefill workers is judged.
	promptFade = 5
	// Until a team has minAnswers, its answers are taken to run to their bound, or to maxGuessedTokens.
	minAnswers       = 16
	maxGuessedTokens = 4096
	// leastGrowthShare is the part of that bound which a worker's scheduler sets aside in any case.
	leastGrowthShare = 0.1
)

// weigh finds the teams that must leave room for light ones, at decode and at prefill.
func (l *lane) weigh(now float64) {
	keep := math.Exp((l.faded - now) / promptFade)
	l.faded = now
	var weight, placed, tokens, prompts float64
	for _, t := range l.teams {
		t.recentPrompts *= keep
		weight += t.weight
		placed += float64(t.placed)
		tokens += float64(t.placedTokens)
		prompts += t.recentPrompts
	}
	if len(l.teams) < 2 {
		return
	}
	isLight := func(t *team, share float64) bool { return share < lightShare*t.weight/weight }
	standing := func(t *team) bool { return t.waits && now-t.waitingSince > standingSeconds }
	lightAtDecode := func(t *team) bool {
		return isLight(t, max(float64(t.placed)/max(placed, 1), float64(t.placedTokens)/max(tokens, 1))) && !standing(t)
	}
	lightAtPrefill := func(t *team) bool {
		return isLight(t, t.recentPrompts/max(prompts, 1)) && (len(t.held) <= maxBurst || !standing(t))
	}

	anyAtDecode := slices.ContainsFunc(l.teams, lightAtDecode)
	anyAtPrefill := slices.ContainsFunc(l.teams, lightAtPrefill)
	for _, t := range l.teams {
		t.plan.light = lightAtDecode(t)
		t.plan.heavy = anyAtDecode && !t.plan.light
		t.plan.yields = anyAtPrefill && !lightAtPrefill(t) && now-t.lastWaited < promptFade
	}
	anyYields := slices.ContainsFunc(l.teams, func(t *team) bool { return t.plan.yields })
	for _, t := range l.teams {
		t.plan.goesFirst = anyYields && t.plan.light && lightAtPrefill(t) && len(t.held) <= maxBurst
	}
}

// usableSlots is the slots of a worker that r may fill.
func (w *worker) usableSlots(r *request) int {
	if !r.team.plan.heavy {
		return w.slots()
	}
	return lessHeadroom(w.slots())
}

// lessHeadroom takes at least one away, and leaves at least one.
func lessHeadroom(count int) int { return max(1, count-max(1, int(headroomShare*float64(count)))) }

// leavesHeadroom reports that the pages and the steps of w stay clear of their limits, even
// when r and the answers that are there have grown to their likely lengths.
func (w *worker) leavesHeadroom(r *request) bool {
	if w.sequences() == 0 {
		return true
	}
	growth := w.likelyGrowth() + r.likelyGrowth()
	pages := float64(w.kvTokens()+r.Tokens-w.cachedTokens(r)) + growth
	if pages > (1-headroomShare)*float64(w.Capacity.GetKvTokens()) {
		return false
	}
	batch := w.load.batch().with(r)
	batch.context += growth / 2
	return !w.slowerThan(batch, (1-headroomShare)*w.stats.slo.TPOT.Seconds())
}

// likelyGrowth sums over this router's streams, each of them once in a pass.
func (w *worker) likelyGrowth() float64 {
	for _, stream := range w.requests[w.plan.growthCounted:] {
		w.plan.growth += stream.likelyGrowth()
	}
	w.plan.growthCounted = len(w.requests)
	return w.plan.growth
}

// likelyGrowth is how many more tokens r is taken to need pages for. It errs on the high side.
func (r *request) likelyGrowth() float64 {
	bound := float64(min(r.MaxNewTokens-r.generated, maxGuessedTokens))
	if r.team.answers < minAnswers {
		return max(0, bound)
	}
	return max(0, r.expected-float64(r.generated), leastGrowthShare*bound)
}

// keepWorkerFor picks the decode worker that is nearest to having room for r, so that smaller
// requests do not take its pages as they come free. The other workers stay open.
func (p *Placer) keepWorkerFor(r *request) {
	if !r.class.urgent() && len(p.online.teams) == 1 {
		return // it would be kept from nobody
	}
	var best *worker
	for _, w := range p.decodes {
		if w.plan.keptFor == nil && w.couldDecode(r) && (best == nil || w.freeTokens() > best.freeTokens()) {
			best = w
		}
	}
	if best != nil {
		best.plan.keptFor = r
		if r.class.urgent() {
			r.team.plan.kept++
		}
	}
}

func (w *worker) freeTokens() int { return int(w.Capacity.GetKvTokens()) - w.kvTokens() }

// keptFrom reports that w is kept for a request which r may not pass. Another team may pass it
// until that team's lead is what the request would cost, and a light team may pass a heavy one's.
func (w *worker) keptFrom(r *request) bool {
	first := w.plan.keptFor
	switch {
	case first == nil:
		return false
	case first.team == r.team || first.Resumed:
		return first.class.urgent()
	case first.team.plan.heavy && r.team.plan.light:
		return false
	}
	return r.team.lead > first.team.lead+first.cost()
}
