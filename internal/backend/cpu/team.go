package cpu

import (
	"sync"
	"sync/atomic"
	"time"
)

// spinFor is how long a thread polls before it parks. It spans the gaps between
// the operations of a step, yet gives a shared core back well within a time slice.
const spinFor = 100 * time.Microsecond

// job is an operation made of items that may run in any order, on any thread.
type job interface {
	run(s *scratch, from, to int)
}

// scratch is the working memory of one thread.
type scratch struct {
	attention attentionScratch
	sampler   sampler
	halves    []uint16
}

// sized returns n elements of *buffer, which it replaces if that is too short.
func sized[T any](buffer *[]T, n int) []T {
	if cap(*buffer) < n {
		*buffer = make([]T, n)
	}
	return (*buffer)[:n]
}

// team runs jobs on the calling goroutine and its helpers. A job ends when its
// items are done, not when every helper has turned up, so a helper that has lost
// its core delays nobody unless it holds an item.
type team struct {
	leader  *member
	helpers []*member
	stopped atomic.Bool
	exited  sync.WaitGroup

	// These change only while no item is claimed, and are read only after a claim.
	job   job
	items int

	_         [cacheLine]byte
	unclaimed atomic.Int64
	maxClaim  atomic.Int64
	_         [cacheLine]byte
	undone    atomic.Int64
	_         [cacheLine]byte
}

type member struct {
	parked  atomic.Bool
	wakeUp  chan struct{}
	_       [cacheLine]byte
	scratch scratch
}

func newTeam(threads int) *team {
	t := &team{leader: &member{wakeUp: make(chan struct{}, 1)}}
	for range threads - 1 {
		t.helpers = append(t.helpers, &member{wakeUp: make(chan struct{}, 1)})
	}
	for _, helper := range t.helpers {
		t.exited.Go(func() {
			for !t.stopped.Load() {
				t.work(helper)
				helper.await(func() bool { return t.unclaimed.Load() > 0 || t.stopped.Load() })
			}
		})
	}
	return t
}

func (t *team) size() int { return len(t.helpers) + 1 }

// run does the items of j, at most maxClaim at a time on each thread.
func (t *team) run(j job, items, maxClaim int) {
	if items <= 1 || len(t.helpers) == 0 {
		t.runAlone(j, items)
		return
	}
	t.job, t.items = j, items
	t.maxClaim.Store(int64(maxClaim))
	t.undone.Store(int64(items))
	t.unclaimed.Store(int64(items))
	for _, helper := range t.helpers[:min(len(t.helpers), items-1)] {
		helper.wake()
	}
	t.work(t.leader)
	t.leader.await(func() bool { return t.undone.Load() == 0 })
}

func (t *team) runAlone(j job, items int) {
	if items > 0 {
		j.run(&t.leader.scratch, 0, items)
	}
}

// runRows does a job whose items are rows of cols elements, with little work on each.
func (t *team) runRows(j job, rows, cols int) {
	const worthSharing = 8 << 10 // elements
	if rows*cols < worthSharing {
		t.runAlone(j, rows)
		return
	}
	t.run(j, rows, rows)
}

// work claims items until none is left. Claims shrink as the job drains: long runs
// stream well from memory, and short ones let the threads finish together.
func (t *team) work(m *member) {
	for {
		left := t.unclaimed.Load()
		if left == 0 {
			return
		}
		claim := max(1, min(left/int64(2*t.size()), t.maxClaim.Load()))
		if !t.unclaimed.CompareAndSwap(left, left-claim) {
			continue
		}
		from := t.items - int(left)
		t.job.run(&m.scratch, from, from+int(claim))
		if t.undone.Add(-claim) == 0 && m != t.leader {
			t.leader.wake()
		}
	}
}

func (t *team) close() {
	t.stopped.Store(true)
	for _, helper := range t.helpers {
		helper.wake()
	}
	t.exited.Wait()
}

// await returns once ready holds. Whoever makes it hold must then call wake.
func (m *member) await(ready func() bool) {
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
	for start := time.Now(); time.Since(start) < spinFor; {
		if ready() {
			return true
		}
	}
	return false
}
