package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// Admission leaves room for a share of what the admitted may still generate. The share,
// in thousandths, falls with every decode step and jumps when it has proved too low.
const (
	initialReserve = 500
	minReserve     = 100
	maxReserve     = 1000
	reserveDecay   = 1
	reserveJump    = 200
	// reserveHorizon caps the tokens counted, since max_tokens is often just the context.
	reserveHorizon = 4096
)

// group is the accounting of one pool.
//
// Under full attention a sequence takes the pages of its whole prompt on admission. Under
// a window it takes and drops pages as it goes, and dropping a shared page frees nothing,
// so it is charged a quota instead, as if it shared none. Either way an admitted prefill
// can always finish, and only decoding can run out of pages.
type group struct {
	kvcache.Group
	// The most pages that a sequence is charged while it prefills, and afterwards.
	prefillQuota, decodeQuota int
	// charged sums the sequences' quotas under a window.
	charged int
	// spare is what the current admission pass may still give away.
	spare int
	// What that pass found offline sequences to be charged: those that can be retracted, and the others.
	displaceable, pinned int
}

func (s *Scheduler) newGroup(pool kvcache.Group) group {
	if pool.Window == 0 {
		return group{Group: pool, prefillQuota: math.MaxInt, decodeQuota: math.MaxInt}
	}
	steps := 1
	if s.config.Pipelined {
		steps = 2
	}
	decode := min(pool.Pages, s.windowPages(pool, steps+s.config.MaxDraft))
	prefill := min(pool.Pages, s.windowPages(pool, steps*s.config.PrefillTokens))
	return group{Group: pool, prefillQuota: max(prefill, decode), decodeQuota: decode}
}

// windowPages is the most pages that a run of new tokens attends to, wherever it starts.
func (s *Scheduler) windowPages(pool kvcache.Group, tokens int) int {
	return s.cache.PagesFor(pool.Window+tokens-2) + 1
}

// MaxLength is the longest sequence that the pools can hold.
func (s *Scheduler) MaxLength() int {
	length := math.MaxInt
	for _, pool := range s.config.Groups {
		if pool.Window == 0 || pool.Pages < s.windowPages(pool, 1) {
			length = min(length, pool.Pages*s.config.PageSize)
		}
	}
	return length
}

// room is how many pages of a group are not charged to anyone.
func (s *Scheduler) room(g int) int {
	if s.groups[g].Window == 0 {
		return s.cache.Available(g)
	}
	return s.groups[g].Pages - s.groups[g].charged
}

// growth is how many more pages a sequence must be charged to decode up to tokens.
func (s *Scheduler) growth(q *Sequence, g, tokens int) int {
	if tokens <= q.charged[g]*s.config.PageSize {
		return 0
	}
	return max(0, min(s.cache.PagesFor(tokens), s.groups[g].decodeQuota)-q.charged[g])
}

// claim charges a decoding sequence for tokens, if every group has the room.
func (s *Scheduler) claim(q *Sequence, tokens int) bool {
	for g := range s.groups {
		if s.growth(q, g, tokens) > s.room(g) {
			return false
		}
	}
	for g := range s.groups {
		s.charge(q, g, q.charged[g]+s.growth(q, g, tokens))
	}
	return true
}

func (s *Scheduler) charge(q *Sequence, g, pages int) {
	if s.groups[g].Window == 0 {
		s.cache.Grow(q.lease, g, pages*s.config.PageSize)
	} else {
		s.groups[g].charged += pages - q.charged[g]
	}
	q.charged[g] = pages
}

// reach is the position up to which a sequence can be launched within its charges.
func (s *Scheduler) reach(q *Sequence) int {
	pages := math.MaxInt
	for g := range s.groups {
		pages = min(pages, s.cache.FirstPage(g, q.done)+q.charged[g])
	}
	return pages * s.config.PageSize
}

// slide drops the pages that have left the window, and after the prefill its larger quota.
func (s *Scheduler) slide(q *Sequence) {
	s.cache.Slide(q.lease, q.done)
	for g := range s.groups {
		if quota := s.groups[g].decodeQuota; q.done >= q.prefillEnd && q.charged[g] > quota {
			s.charge(q, g, quota)
		}
	}
}

func (s *Scheduler) offer(q *Sequence) {
	s.cache.Offer(q.lease, &q.Key, q.done)
	s.epoch++
}

// release gives up a sequence's pages, leaving what they hold in the prefix cache.
func (s *Scheduler) release(q *Sequence) {
	s.offer(q)
	s.leaveState(q)
	for g := range s.groups {
		s.charge(q, g, 0)
	}
	if q.Offline && q.state == Ended {
		s.cache.ReleaseCold(q.lease) // or bulk work would flush the prefixes of online work
	} else {
		s.cache.Release(q.lease)
	}
	q.lease = nil
}

// lacksPages reports that not every running sequence can take its next decode step.
func (s *Scheduler) lacksPages() bool {
	for g := range s.groups {
		room := s.room(g)
		if room >= len(s.running) {
			continue
		}
		for _, q := range s.running {
			if q.decodable() {
				room -= s.growth(q, g, q.launched+1)
			}
		}
		if room < 0 {
			return true
		}
	}
	return false
}

// relieve takes pages from the least urgent sequences until the rest can go on. If
// transfers hold what is missing, the oldest waits for them to end.
func (s *Scheduler) relieve() {
	for s.lacksPages() {
		q := s.victim()
		if q == nil {
			return
		}
		// Offline work that makes way must not make online admission more careful.
		if !q.Offline || s.online.tallies[Running].sequences == 0 {
			s.reserve = min(maxReserve, s.reserve+reserveJump)
		}
		s.retract(q)
		s.seatCommitted()
	}
}

// retract takes the slot and the pages of a sequence that is in no launched step.
func (s *Scheduler) retract(q *Sequence) {
	list := s.listOf(q)
	*list = remove(*list, q)
	if q.Offline {
		s.counters.OfflineRetracted++
	} else {
		s.counters.RetractedSequences++
		s.counters.RetractedTokens += uint64(q.done)
	}
	s.requeue(q, NoPages)
}

// requeue releases a sequence that is in no list, and queues it to be computed again.
func (s *Scheduler) requeue(q *Sequence, obstacle Obstacle) {
	if q.lost = max(q.lost, q.done); q.done >= q.prefillEnd {
		q.lost = q.Length
	}
	s.release(q)
	s.setRope(q)
	s.tally(q, -1)
	q.missing = q.Length
	s.tally(q, +1)
	c := s.classOf(q)
	c.retracted = insert(c.retracted, q, compareAge)
	q.obstacle = obstacle
	s.move(q, Retracted)
}

// victim is the least urgent sequence that may be retracted. The oldest of the more urgent
// class never is, which guarantees progress, and nor is a prefill that another worker reads.
func (s *Scheduler) victim() *Sequence {
	candidates := slices.DeleteFunc(slices.Concat(s.running, s.committed), func(q *Sequence) bool { return q.Role == Prefill })
	if len(candidates) < 2 {
		return nil
	}
	spared := slices.MinFunc(candidates, func(a, b *Sequence) int { return cmp.Or(trueLast(a.Offline, b.Offline), compareAge(a, b)) })
	return slices.MaxFunc(remove(candidates, spared), compareUrgency)
}
