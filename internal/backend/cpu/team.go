package cpu

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	// pollFor is how long a waiting thread keeps its core to itself. Most waits within a step are shorter.
	pollFor = 20 * time.Microsecond
	// parkAfter spans the gap between steps, and the time that another process takes to pass a
	// token on. A thread that parks lets its core sleep, and is then often woken onto its partner's.
	parkAfter = 2 * time.Millisecond
)

// job is an operation made of items that may run in any order, on any thread.
type job interface {
	run(s *scratch, from, to int)
}

// pastime is what a thread does while it waits for the others, in short turns counted from 0.
type pastime func(s *seat, turn int) (more bool)

// scratch is the working memory of one thread.
type scratch struct {
	attention attentionScratch
	scan      scanScratch
	sampler   sampler
	expansion expansion
	halves    []uint16
	floats    []float32
}

// sized returns n elements of *buffer, which it replaces if that is too short.
func sized[T any](buffer *[]T, n int) []T {
	if cap(*buffer) < n {
		*buffer = make([]T, n)
	}
	return (*buffer)[:n]
}

// team runs jobs on the calling goroutine and its helpers. Each member is dealt one run of
// the items, so that it reads memory in one stream and meets the same rows from one job to
// the next. When that is done it takes from the ends of the others' runs, the nearest first.
// A job ends when its items are done, not when every helper has turned up, so a helper that
// has lost its core delays nobody unless it holds an item.
type team struct {
	*layout
	members []*member // the first is the caller
	pastime pastime
	stopped atomic.Bool
	exited  sync.WaitGroup

	// job changes only while no item is claimed, and is read only after a claim.
	job      job
	division division

	_      [cacheLine]byte
	undone atomic.Int64
	_      [cacheLine]byte
}

type member struct {
	unclaimed share
	// summoned tells a helper that was dealt nothing that others have items to take.
	summoned atomic.Bool
	parked   atomic.Bool
	wakeUp   chan struct{}
	_        [cacheLine]byte
	scratch  scratch
}

// share is a run of items, with both ends in one word so that either can be claimed.
type share struct{ ends atomic.Uint64 }

func packEnds(from, to int) uint64 { return uint64(from)<<32 | uint64(to) }

func (s *share) empty() bool {
	ends := s.ends.Load()
	return uint32(ends>>32) == uint32(ends)
}

// claim takes some items from one end, or none if none is left. Claims shrink as the run
// drains, so that the threads finish together.
func (s *share) claim(front bool) (from, to int) {
	for {
		ends := s.ends.Load()
		first, end := int(ends>>32), int(uint32(ends))
		count := ceilDiv(end-first, 8)
		switch {
		case count == 0:
			return 0, 0
		case front && s.ends.CompareAndSwap(ends, packEnds(first+count, end)):
			return first, first + count
		case !front && s.ends.CompareAndSwap(ends, packEnds(first, end-count)):
			return end - count, end
		}
	}
}

func newTeam(l *layout, p pastime) *team {
	t := &team{layout: l, pastime: p}
	for range l.seats {
		t.members = append(t.members, &member{wakeUp: make(chan struct{}, 1)})
	}
	for i := 1; i < t.size(); i++ {
		t.exited.Go(func() { t.help(i) })
	}
	return t
}

func (t *team) help(index int) {
	defer t.seats[index].home.Bind()()
	helper := t.members[index]
	for !t.stopped.Load() {
		if helper.summoned.Load() {
			helper.summoned.Store(false)
		}
		t.work(index)
		t.await(index, func() bool { return !helper.unclaimed.empty() || helper.summoned.Load() || t.stopped.Load() })
	}
}

func (t *team) size() int { return len(t.members) }

// run does the items of j.
func (t *team) run(j job, items int) {
	threads := min(t.size(), items)
	if threads <= 1 {
		t.runAlone(j, items)
		return
	}
	t.job = j
	t.undone.Store(int64(items))
	for i, m := range t.members[:threads] {
		m.deal(part(backend.Span{Count: items}, i, threads))
	}
	t.finish()
}

// runSharded is run with each rank's items dealt to its own threads.
func (t *team) runSharded(j shardedJob, items int) {
	if t.ranks() == 1 || min(t.size(), items) <= 1 {
		t.run(j, items)
		return
	}
	t.division.reset(j, t.ranks())
	t.job = &t.division
	t.undone.Store(int64(items))
	for i, m := range t.members {
		seat := &t.seats[i]
		run := seat.run(t.division.of(seat.ranks))
		if run.Count == 0 && items >= t.size() { // as when a token's experts are all on other ranks
			m.summoned.Store(true)
			m.wake()
		} else if run.Count > 0 {
			m.deal(run)
		}
	}
	t.finish()
}

func (m *member) deal(items backend.Span) {
	m.unclaimed.ends.Store(packEnds(items.First, items.End()))
	m.wake()
}

// finish does the caller's part of a job that has been dealt, and waits for the rest.
func (t *team) finish() {
	t.work(0)
	t.await(0, func() bool { return t.undone.Load() == 0 })
}

func (t *team) runAlone(j job, items int) {
	if items > 0 {
		j.run(&t.members[0].scratch, 0, items)
	}
}

// runRows does a job whose items are rows of cols elements, with little work on each.
func (t *team) runRows(j job, rows, cols int) {
	const worthSharing = 8 << 10 // elements
	if rows*cols < worthSharing {
		t.runAlone(j, rows)
		return
	}
	t.run(j, rows)
}

// work does one member's own items, and then what is left in its rank, on its node, and anywhere.
// Reading another node's memory is slow, but not as slow as waiting.
func (t *team) work(index int) {
	seat, done, searched := &t.seats[index], 0, 0
	for _, threads := range [...]backend.Span{seat.crew, seat.neighbours, {Count: t.size()}} {
		if threads.Count > searched {
			done, searched = done+t.drain(index, threads), threads.Count
		}
	}
	if done > 0 && t.undone.Add(int64(-done)) == 0 {
		t.members[0].wake()
	}
}

// drain has a member do the unclaimed items of some threads, of which it is one, and counts them.
func (t *team) drain(index int, threads backend.Span) (done int) {
	m := t.members[index]
	for i := range threads.Count {
		owner := t.members[threads.First+(index-threads.First+i)%threads.Count]
		for {
			from, to := owner.unclaimed.claim(owner == m)
			if from == to {
				break
			}
			t.job.run(&m.scratch, from, to)
			done += to - from
		}
	}
	return done
}

func (t *team) close() {
	t.stopped.Store(true)
	for _, helper := range t.members[1:] {
		helper.wake()
	}
	t.exited.Wait()
}

// await returns once ready holds. Whoever makes it hold must then call wake.
func (t *team) await(index int, ready func() bool) {
	for turn := 0; !ready(); turn++ {
		if !t.pastime(&t.seats[index], turn) {
			break
		}
	}
	m := t.members[index]
	for !spin(ready) {
		m.parked.Store(true)
		if ready() && m.parked.CompareAndSwap(true, false) {
			return
		}
		<-m.wakeUp
	}
}

func (m *member) wake() {
	if m.parked.Load() && m.parked.CompareAndSwap(true, false) {
		m.wakeUp <- struct{}{}
	}
}

func spin(ready func() bool) bool {
	if ready() {
		return true
	}
	for start := time.Now(); !ready(); {
		switch waited := time.Since(start); {
		case waited > parkAfter:
			return false
		case waited > pollFor:
			yield()
		}
	}
	return true
}
