package placement

import (
	"cmp"
	"math"
	"math/bits"
)

// A worker computes prompts by priority, then those that yield last, then by size class, and then by
// age. It decides anew after every chunk.
// So a short prompt waits for one chunk of a long one, and not for all of it.
// This file repeats that rule of the scheduler's, which the router may not import.

const (
	// Past fullChunkDepth, a prompt's chunks shrink with their position, down to leastChunkShare.
	fullChunkDepth  = 16384
	leastChunkShare = 1.0 / 16
	// yieldingChunkShare is the part of that which a prompt that yields gets.
	yieldingChunkShare = 1.0 / 8
	// To be sent past another, a prompt must save passingFactor times its own prefill, and
	// passingLimitShare of its TTFT limit.
	passingFactor     = 16
	passingLimitShare = 0.25
)

// rank is a prompt's place in a worker's order of prefills.
type rank struct {
	priority int64
	yields   bool
	// sizeClass is 0 for up to one chunk, 1 for two, 2 for up to four, and so on.
	sizeClass int
}

func (a rank) compare(b rank) int {
	return cmp.Or(cmp.Compare(a.priority, b.priority), trueFirst(!a.yields, !b.yields), cmp.Compare(a.sizeClass, b.sizeClass))
}

func (a rank) passesBySize(b rank) bool { return a.priority == b.priority && a.yields == b.yields }

func sizeClass(tokens, chunk int) int { return bits.Len(uint(max(tokens-1, 0) / chunk)) }

// plainRank ranks a prompt with that many tokens left. All are equal on a worker that takes them in order.
func (w *worker) plainRank(priority int64, tokens int) rank {
	if !w.reorders {
		return rank{}
	}
	return rank{priority: priority, sizeClass: sizeClass(tokens, w.chunkTokens())}
}

func (w *worker) rankOf(r *request, tokens int) rank {
	result := w.plainRank(r.Priority, tokens)
	result.yields = w.reorders && r.yields
	return result
}

// chunkAt is the most tokens of a prompt that one step computes from a position on.
func (w *worker) chunkAt(position int, yields bool) int {
	if !w.reorders {
		return w.chunkTokens()
	}
	share := max(leastChunkShare, fullChunkDepth/float64(max(position, fullChunkDepth)))
	if yields {
		share *= yieldingChunkShare
	}
	return max(1, int(share*float64(w.chunkTokens())))
}

// queueing is what a new prompt waits for at one worker.
type queueing struct {
	// ahead is the time for the prompts that go before it.
	ahead float64
	// passes says that it goes before another. If that one has the current step, step is the rest of it.
	passes bool
	step   float64
}

func (q queueing) seconds() float64 { return q.ahead + q.step }

// queueingAt is the wait of a new prompt of that rank. Being short does not let it pass the
// prompt of a team that has been served less, or it could take three steps in four from that team.
func (w *worker) queueingAt(now float64, newcomer rank, from *team) queueing {
	b := &w.backlog
	q := queueing{ahead: b.remaining(now)}
	if b.idle() {
		return q
	}
	var passedSeconds float64
	if b.othersSeconds > 0 && newcomer.compare(b.othersRank) < 0 {
		q.passes = true
		passedSeconds = b.othersSeconds
	}
	passesStep := b.stepping == nil && q.passes
	for _, r := range b.requests {
		if r.pending == 0 || newcomer.compare(w.rankOf(r, r.pending)) >= 0 {
			continue
		}
		if from != nil && from.lead > r.team.lead && newcomer.passesBySize(w.rankOf(r, r.pending)) {
			return queueing{ahead: b.remaining(now)}
		}
		q.passes = true
		passedSeconds += r.pendingSeconds
		passesStep = passesStep || r == b.stepping
	}
	thisStep := math.Abs(b.stepStart + b.stepSeconds - now)
	switch {
	case passesStep:
		q.step = thisStep
		q.ahead = max(0, b.seconds-passedSeconds)
	case q.passes:
		q.ahead = max(thisStep, q.ahead-passedSeconds)
	}
	return q
}

// queueingFor is r's wait if it is sent to w now.
func (w *worker) queueingFor(now float64, r *request, cached int) queueing {
	return w.queueingAt(now, w.rankOf(r, r.Tokens-cached), nil)
}

// plannedQueueing is the wait that r is planned with. Passing breaks the promise to the prompt
// that is passed, so it is kept for a prompt that is short beside the wait that it saves.
func (w *worker) plannedQueueing(now float64, r *request, cached int) queueing {
	newcomer := w.rankOf(r, r.Tokens-cached)
	if w.reorders && !r.isShortBeside(w.backlog.remaining(now)) {
		newcomer.sizeClass = math.MaxInt
	}
	return w.queueingAt(now, newcomer, r.team)
}

func (r *request) isShortBeside(wait float64) bool {
	return wait > max(passingFactor*r.work, passingLimitShare*r.SLO.TTFT.Seconds())
}
