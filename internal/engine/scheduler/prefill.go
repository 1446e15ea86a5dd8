package scheduler

import (
	"cmp"
	"math/bits"
	"slices"
)

const (
	// maxSkips is how many steps in a row may go to other prefills than the oldest.
	maxSkips = 3
	// A token past shallowDepth costs the step's budget in proportion to what it attends
	// to, up to maxDepthCost times as much, so that late chunks take as long as early ones.
	shallowDepth = 16384
	maxDepthCost = 16
	// A token of a sequence that yields costs the budget this many times as much.
	yieldingCost = 8
)

// SizeClass ranks a prefill that has tokens left to compute: 0 for one chunk, 1 for two, 2
// for up to four, and so on. A prefill passes those of its priority in a larger class, so
// prompts of like length keep their order.
func SizeClass(tokens, chunk int) int { return bits.Len(uint(max(tokens-1, 0) / chunk)) }

func (s *Scheduler) sizeClass(q *Sequence, tokens int) int {
	switch {
	case s.config.InOrder:
		return 0
	case q.Offline:
		return 0 // nobody waits for it, and passing would leave more prefills half done
	case q.Score:
		return SizeClass(tokens, min(s.config.PrefillTokens, s.config.LogitRows))
	}
	return SizeClass(tokens, s.config.PrefillTokens)
}

// compareTurn is the order in which sequences get pages and a step's prefill budget.
func compareTurn(a, b *Sequence) int {
	return cmp.Or(trueLast(b.promoted, a.promoted), compareClaim(a, b), compareAge(a, b))
}

func compareClaim(a, b *Sequence) int {
	return cmp.Or(trueLast(a.Offline, b.Offline), cmp.Compare(a.Priority, b.Priority), trueLast(a.Yields, b.Yields), cmp.Compare(a.size, b.size))
}

// passes reports that a goes before b whatever their ages.
func passes(a, b *Sequence) bool { return compareClaim(a, b) < 0 }

func (q *Sequence) prefilling(c *class) bool {
	return q.Offline == c.offline && q.launched < q.prefillEnd && !q.paused
}

// oldestPrefill is the oldest of a class's prefills under way, or nil.
func (s *Scheduler) oldestPrefill(c *class) (oldest *Sequence) {
	for _, q := range s.running {
		if q.prefilling(c) && (oldest == nil || q.arrival < oldest.arrival) {
			oldest = q
		}
	}
	return oldest
}

// addOnlinePrefills lets prefills take their turns, but gives the oldest its share of the steps.
func (s *Scheduler) addOnlinePrefills(b *Batch) {
	oldest := s.oldestPrefill(&s.online)
	s.rankPrefills(&s.online)
	if oldest == nil {
		s.addPrefills(b, &s.online)
		return
	}
	before := oldest.launched
	if s.skips >= maxSkips {
		s.prefills = remove(s.prefills, oldest)
		s.addChunk(b, oldest)
	}
	s.addPrefills(b, &s.online)
	if oldest.launched > before {
		s.skips = 0
	} else if b.PrefillTokens > 0 {
		s.skips++
	}
}

// rankPrefills fills s.prefills with a class's prefills under way.
func (s *Scheduler) rankPrefills(c *class) {
	for _, q := range s.running {
		if q.prefilling(c) {
			q.size = s.sizeClass(q, q.prefillEnd-q.launched)
			s.prefills = insert(s.prefills, q, compareTurn)
		}
	}
}

// addPrefills gives the budget to s.prefills and the class's queue, merged by turn.
func (s *Scheduler) addPrefills(b *Batch, c *class) {
	s.admit(b, c)
	s.addChunksAheadOf(b, nil)
}

// addChunksAheadOf serves those of s.prefills whose turn comes before next's, or all if it is nil.
func (s *Scheduler) addChunksAheadOf(b *Batch, next *Sequence) {
	for len(s.prefills) > 0 && (next == nil || compareTurn(s.prefills[0], next) < 0) {
		q := s.prefills[0]
		s.prefills = slices.Delete(s.prefills, 0, 1)
		if b.takes(q, q.prefillEnd-q.launched) {
			s.addChunk(b, q)
		}
	}
}

func (b *Batch) hasRoomForPrefill() bool { return b.hasRoom() && b.prefill > 0 }

// takes reports that the batch has room for a prefill with so many tokens left. One that has
// been passed joins only to finish: its chunk would hold up the prefill that passed it.
func (b *Batch) takes(q *Sequence, left int) bool {
	if q.Yields && !q.Offline && b.awaited {
		return false
	}
	return b.hasRoomForPrefill() && (q.arrival > b.youngest || left*q.tokenCost() <= b.prefill)
}

// tokenCost shrinks the chunks of a sequence that yields. Offline chunks are small already.
func (q *Sequence) tokenCost() int {
	if q.Yields && !q.Offline {
		return yieldingCost
	}
	return 1
}

// depth is what a token at position costs the prefill budget, in units of 1/shallowDepth.
func (s *Scheduler) depth(position int) int {
	if s.config.InOrder {
		return shallowDepth
	}
	return min(max(min(position, s.widestWindow), shallowDepth), maxDepthCost*shallowDepth)
}

func (s *Scheduler) addChunk(b *Batch, q *Sequence) {
	depth := s.depth(q.launched) * q.tokenCost()
	affordable := max(1, b.prefill*shallowDepth/depth)
	count := min(min(q.prefillEnd, s.reach(q))-q.launched, b.tokens, affordable)
	if count <= 0 || !b.hasRoomForPrefill() {
		return
	}
	entry := Entry{Sequence: q, Start: q.launched, Len: count}
	if q.Score {
		entry.Len = min(count, b.rows)
		entry.Rows = entry.Len
	}
	if entry.Samples = entry.Start+entry.Len == q.prefillEnd; entry.Samples {
		entry.Rows = max(entry.Rows, 1)
	} else {
		b.PartialChunks++
	}
	if entry.Len == affordable {
		b.prefill = 0 // what rounding leaves is not worth starting another prefill
	} else {
		b.prefill -= entry.Len * depth / shallowDepth
	}
	b.awaited = b.awaited || !q.Yields
	b.youngest = max(b.youngest, q.arrival)
	b.PrefillTokens += entry.Len
	b.PrefillPairs += entry.Len*entry.Start + entry.Len*(entry.Len+1)/2
	s.add(b, entry)
}
