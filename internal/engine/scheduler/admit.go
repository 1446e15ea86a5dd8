package scheduler

import (
	"slices"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

const (
	// maxOvertaken is how many later arrivals may get pages ahead of a sequence that
	// does not fit. After that the queue waits for it, so a large one is not starved.
	maxOvertaken = 16
	// maxPassed is how many admissions the oldest queued sequence waits through, however
	// long it is and whatever its priority, before it goes to the front.
	maxPassed = 16
	// lookahead is how many sequences one pass may look up in vain.
	lookahead = 32
)

// quote is the outcome of looking a queued sequence up in the prefix cache.
type quote struct {
	epoch uint64
	// match is valid only until the cache is next used.
	match kvcache.Match
	// shared is, for each group, how many of the matched pages are in use already.
	shared []int
}

func (s *Scheduler) quote(q *Sequence) {
	q.quote.epoch, q.quote.match = s.epoch, s.lookup(q)
	for g, group := range s.groups {
		if group.Window == 0 {
			q.quote.shared[g] = s.cache.Shared(q.quote.match, g)
		}
	}
}

// imports reports that a sequence without pages will have its KV sent, not computed.
func (q *Sequence) imports() bool { return q.Role == Decode && q.state != Retracted }

func (s *Scheduler) lookup(q *Sequence) kvcache.Match {
	switch {
	case q.imports():
		return s.cache.LookupAt(&q.Key, q.Length)
	case q.Score:
		return s.cache.Lookup(&q.Key, 0)
	}
	return s.cache.Lookup(&q.Key, q.Length-1) // the last token's logits are needed
}

// freeSlots is negative when paused sequences have come back to a full batch.
func (s *Scheduler) freeSlots() int {
	return s.config.MaxRunning - s.tallies[Running].sequences + s.tallies[Running].paused
}

// hasSlot reports that q needs no slot yet, or that one is free or can be taken for it.
func (s *Scheduler) hasSlot(q *Sequence) bool {
	if q.Offline {
		return q.imports() || s.freeSlots() > 0
	}
	return q.imports() || s.freeSlots()+s.tallies[Running].displaceable > 0
}

// seatCommitted moves imported sequences, which have their pages, into slots.
func (s *Scheduler) seatCommitted() {
	for len(s.committed) > 0 {
		q := s.committed[0]
		if s.freeSlots() > 0 {
			s.committed = slices.Delete(s.committed, 0, 1)
			s.running = append(s.running, q)
			s.move(q, Running)
		} else if q.Offline || !s.displace(holdsSlot) {
			break
		}
	}
	for _, q := range s.committed {
		s.block(q, NoSlot)
	}
}

// grant gives pages to sequences in state Prealloc, without waiting for the next step.
func (s *Scheduler) grant() {
	if s.online.tallies[Prealloc].sequences > 0 {
		s.admit(&Batch{}, &s.online)
	}
	if s.offline.tallies[Prealloc].sequences > 0 {
		s.admit(&Batch{}, &s.offline)
	}
}

// admit gives pages to a class's queued sequences, and puts those that compute here into b.
func (s *Scheduler) admit(b *Batch, c *class) {
	if !c.waits() {
		return
	}
	s.measureSpare(c)
	closed := c.offline && s.online.waits()
	if !closed {
		s.readmit(b, c)
	}
	closed = closed || len(c.retracted) > 0 // new arrivals would take the pages that these wait for
	if len(c.queue) == 0 {
		return
	}
	oldest := slices.MinFunc(c.queue, compareAge)
	kept, misses := c.queue[:0], 0
	for _, q := range c.queue {
		s.addChunksAheadOf(b, q)
		quoted := q.quote.epoch == s.epoch
		switch {
		case !s.hasSlot(q):
			s.block(q, NoSlot)
		case !s.canHaveState(q):
			s.block(q, NoState)
		case closed:
			s.block(q, NoPages)
		case !q.imports() && !b.takes(q, q.missing):
			if q.obstacle == NoState {
				s.state.promised++
			}
		case misses >= lookahead:
		case !s.canHavePages(q):
			s.block(q, NoPages)
			if !quoted { // or it was refused without a lookup
				misses++
			}
		case s.prefixUnderWay(q), !s.displaceFor(q):
			misses++
		default:
			s.start(b, q)
			oldest.passed++
			closed = overtake(kept)
			continue
		}
		closed = closed || q.starving() || s.config.InOrder
		kept = append(kept, q)
	}
	clear(c.queue[len(kept):])
	c.queue = kept
	s.promote(c, oldest)
}

// readmit restarts a class's retracted sequences, oldest first.
func (s *Scheduler) readmit(b *Batch, c *class) {
	for len(c.retracted) > 0 {
		q := c.retracted[0]
		if !s.canHaveState(q) {
			s.block(q, NoState)
			return
		}
		if !s.hasSlot(q) || !b.hasRoomForPrefill() || !s.canHavePages(q) || !s.displaceFor(q) {
			return
		}
		c.retracted = slices.Delete(c.retracted, 0, 1)
		s.start(b, q)
	}
}

// promote moves the oldest queued sequence to the front if it has been passed enough. It
// does not while an older prefill is under way: the queue could close until that had ended.
func (s *Scheduler) promote(c *class, oldest *Sequence) {
	if oldest.lease != nil || oldest.passed < maxPassed || oldest.promoted {
		return
	}
	if q := s.oldestPrefill(c); q == nil || q.arrival > oldest.arrival {
		oldest.promoted = true
		c.queue = insert(remove(c.queue, oldest), oldest, compareTurn)
	}
}

func (q *Sequence) starving() bool { return q.overtaken >= maxOvertaken }

// overtake records that a sequence was admitted ahead of others, and reports whether
// one of them has now waited long enough.
func overtake(ahead []*Sequence) (starving bool) {
	for _, q := range ahead {
		if q.obstacle != NoBudget {
			q.overtaken++
			starving = starving || q.starving()
		}
	}
	return starving
}

// measureSpare finds the room that is left for a class once the admitted have grown as
// expected. Online admission leaves none for offline work to grow into.
func (s *Scheduler) measureSpare(c *class) {
	s.measureState()
	for g := range s.groups {
		group := &s.groups[g]
		group.spare, group.displaceable, group.pinned = s.room(g), 0, 0
		for _, list := range [...][]*Sequence{s.running, s.committed, s.parked} {
			for _, q := range list {
				if c.offline || !q.Offline {
					group.spare -= s.growth(q, g, s.expected(q))
				}
				if q.displaceable() {
					group.displaceable += q.charged[g]
				} else if q.Offline {
					group.pinned += q.charged[g]
				}
			}
		}
	}
}

// expected is how many tokens admission expects a sequence to need KV for.
func (s *Scheduler) expected(q *Sequence) int {
	remaining := min(q.MaxLength-q.Length, reserveHorizon)
	return min(q.MaxLength-1, q.Length+1+remaining*s.reserve/1000)
}

// initialCharge is what a sequence is charged on admission.
func (s *Scheduler) initialCharge(q *Sequence, g int) int {
	if q.imports() {
		return min(s.cache.PagesFor(q.Length), s.groups[g].decodeQuota)
	}
	return min(s.cache.PagesFor(q.Length), s.groups[g].prefillQuota)
}

// price is what admitting a sequence takes from a group's spare pages.
func (s *Scheduler) price(q *Sequence, g int) int {
	return max(s.initialCharge(q, g), s.growth(q, g, s.expected(q))) - q.quote.shared[g]
}

// fits reports whether q can be admitted, and if so leaves it with a fresh quote. One
// from this epoch is enough to refuse it, which spares a full pool a lookup each step.
func (s *Scheduler) fits(q *Sequence) bool {
	if q.quote.epoch == s.epoch && !s.affordable(q) {
		return false
	}
	s.quote(q)
	return s.affordable(q)
}

func (s *Scheduler) affordable(q *Sequence) bool {
	for g := range s.groups {
		if s.price(q, g) > s.groups[g].spare {
			return false
		}
	}
	return true
}

// prefixUnderWay reports that a running prefill is about to offer the first page that q
// lacks, or a later snapshot. Waiting for it is what lets the choices of one request share a
// prefill. A prefill that takes its turn after q's would hold q up, and does not count.
func (s *Scheduler) prefixUnderWay(q *Sequence) bool {
	if q.imports() || q.Score {
		return false
	}
	match := q.quote.match
	nextPage := match.Branch + s.config.PageSize
	return slices.ContainsFunc(s.running, func(other *Sequence) bool {
		// comes reports that other will soon have computed its first tokens.
		comes := func(tokens int) bool {
			return other.done < tokens && tokens <= other.prefillEnd && (other.launched >= tokens || !passes(q, other))
		}
		if nextPage < q.Length && comes(nextPage) && s.sharePrefix(q, other, nextPage) {
			return true
		}
		branch := other.recurrent.branch
		return match.Position < branch && branch <= match.Branch && comes(branch+1) && s.sharePrefix(q, other, branch)
	})
}

// sharePrefix reports that two sequences have the same pages up to end.
func (s *Scheduler) sharePrefix(a, b *Sequence, end int) bool {
	page := end/s.config.PageSize - 1
	return page < min(len(a.Key.Hashes), len(b.Key.Hashes)) && a.Key.Hash(page) == b.Key.Hash(page)
}

// start gives a sequence that fits its pages.
func (s *Scheduler) start(b *Batch, q *Sequence) {
	for g := range s.groups {
		s.groups[g].spare -= s.price(q, g)
		if q.Offline && q.pins() {
			s.groups[g].pinned += s.initialCharge(q, g)
		}
	}
	if q.Offline && q.pins() {
		s.state.pinned++
	}
	q.promoted = false
	match := q.quote.match
	q.lease = s.cache.Acquire(match, q.MaxLength)
	s.epoch++
	s.startState(q, match)
	for g := range s.groups {
		s.charge(q, g, s.initialCharge(q, g))
	}
	if q.imports() {
		for g := range s.groups {
			s.cache.Grow(q.lease, g, q.Length)
		}
		s.parked = append(s.parked, q)
		s.move(q, Transfer)
		return
	}
	if q.state == Waiting {
		q.cached = match.Position
		s.counters.QueriedTokens += uint64(q.Length)
		s.counters.CachedTokens += uint64(q.cached)
	}
	s.tally(q, -1)
	q.done, q.launched, q.prefillEnd, q.missing = match.Position, match.Position, q.Length, q.Length-match.Position
	s.tally(q, +1)
	s.running = append(s.running, q)
	s.move(q, Running)
	s.addChunk(b, q)
}
