// Package scheduler decides what an engine computes next. It is a pure state machine
// over integers: requests, cancels and finished steps go in, and batches come out. It has
// no clock, goroutine or lock, so the simulator drives the same code as the engine.
//
// A sequence is computed up to one position and needed up to another, so a prefill, a
// chunk of one, a decode step and a speculative step are all an [Entry] in a [Batch].
package scheduler

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

var (
	// ErrQueueFull refuses a sequence while Config.MaxQueued are queued.
	ErrQueueFull = errors.New("the queue is full")
	// ErrTooLong refuses a sequence that would not fit in empty pools.
	ErrTooLong = errors.New("the sequence can never fit")
)

// Config sets the budgets. All but the optional ones must be positive.
type Config struct {
	PageSize int
	Groups   []kvcache.Group
	// StateSlots, unless 0, is the size of the pool of recurrent state. A sequence with pages has one slot.
	StateSlots int
	// SnapshotInterval, unless 0, replaces DefaultSnapshotInterval.
	SnapshotInterval int
	// LongAfter, unless 0, is the limit of LongRoPE: see [Sequence.Long].
	LongAfter int
	// StepTokens bounds a batch, and PrefillTokens, unless 0, the prefill within it.
	StepTokens, PrefillTokens int
	MaxRunning                int
	// MaxQueued bounds the sequences in states Prealloc and Waiting. Offline ones do not
	// count against an online one.
	MaxQueued int
	// LogitRows, unless 0, bounds the rows of a batch that are sampled.
	LogitRows int
	// MaxDraft bounds Sequence.Draft.
	MaxDraft int
	// Pipelined says that Schedule may be called while one batch is unfinished.
	Pipelined bool
	// InOrder models another engine, which serves first come, first served: no sequence passes
	// another of its Priority, every chunk is whole, and Offline and Yields are cleared.
	InOrder bool
	// Unmixed models one whose running sequences sit out every step that has prompt tokens.
	Unmixed bool
	// OnChange, unless nil, is called when a sequence's State or Obstacle has changed.
	// It must not call the scheduler.
	OnChange func(*Sequence)
}

// Scheduler is not safe for concurrent use.
type Scheduler struct {
	config Config
	cache  *kvcache.Cache
	groups []group
	state  statePool
	// widestWindow is the most positions that a token attends to.
	widestWindow int

	online, offline class
	// parked has the sequences in states Transfer and Inflight.
	parked    []*Sequence
	committed []*Sequence // by urgency; imported, and waiting for a slot
	running   []*Sequence

	batches    [2]Batch
	scheduled  int // batches ever returned
	unfinished int

	// prefills has the prefills under way that the batch being filled has not served, by turn.
	prefills []*Sequence
	// skips counts the batches in a row that had no chunk of the oldest online prefill.
	skips int
	// withheld says that offline work sits this step out, so that it can then be retracted.
	withheld bool

	arrivals uint64
	// epoch changes whenever the set of pages that a lookup would share may have grown.
	epoch uint64
	// reserve is the share of their remaining tokens, in thousandths, that admission
	// expects sequences to generate.
	reserve  int
	tallies  tallies // of both classes
	counters Counters
}

// class is the online sequences, or the offline ones.
type class struct {
	offline bool
	// queue has the sequences that never had pages, by turn. Local prefills and
	// imports share it because they compete for the same pages.
	queue     []*Sequence
	retracted []*Sequence // by age
	tallies   tallies
}

// waits reports that some sequence of the class has no pages.
func (c *class) waits() bool { return len(c.queue)+len(c.retracted) > 0 }

func (s *Scheduler) classOf(q *Sequence) *class {
	if q.Offline {
		return &s.offline
	}
	return &s.online
}

// New returns a scheduler with empty pools.
func New(config Config) *Scheduler {
	if config.PrefillTokens == 0 {
		config.PrefillTokens = config.StepTokens
	}
	if config.LogitRows == 0 {
		config.LogitRows = config.StepTokens
	}
	// Every running sequence must be able to decode in every step.
	config.MaxRunning = min(config.MaxRunning, config.StepTokens, config.LogitRows)
	s := &Scheduler{config: config, state: newStatePool(config), reserve: initialReserve, epoch: 1}
	s.cache = kvcache.New(config.PageSize, config.Groups, config.StateSlots)
	s.offline.offline = true
	for _, pool := range config.Groups {
		s.groups = append(s.groups, s.newGroup(pool))
		s.widestWindow = max(s.widestWindow, cmp.Or(pool.Window, math.MaxInt))
	}
	return s
}

// MaxRunning is the most sequences in a batch, given all the budgets.
func (s *Scheduler) MaxRunning() int { return s.config.MaxRunning }

// FirstPage is the index of the first page of a group that the token at position attends to.
func (s *Scheduler) FirstPage(group, position int) int { return s.cache.FirstPage(group, position) }

// Subscribe follows the prefix cache.
func (s *Scheduler) Subscribe() *kvcache.Feed { return s.cache.Subscribe() }

// FlushCache drops every prefix that no sequence is using.
func (s *Scheduler) FlushCache() {
	s.cache.Flush()
	s.epoch++
}

// Add queues a sequence with 0 < Length < MaxLength. One with role Decode may get its
// pages before Add returns.
func (s *Scheduler) Add(q *Sequence) error {
	if q.Role == Prefill {
		q.MaxLength = q.Length + 1
	}
	if s.config.InOrder {
		q.Offline, q.Yields = false, false
	}
	if q.MaxLength > s.MaxLength() {
		return ErrTooLong
	}
	ahead := &s.online.tallies
	if q.Offline {
		ahead = &s.tallies
	}
	if ahead[Prealloc].sequences+ahead[Waiting].sequences >= s.config.MaxQueued {
		return ErrQueueFull
	}
	s.arrivals++
	q.arrival, q.firstLength = s.arrivals, q.Length
	s.setRope(q)
	counts := make([]int, 2*len(s.groups))
	q.charged, q.quote.shared = counts[:len(s.groups)], counts[len(s.groups):]
	c := s.classOf(q)
	if q.Role == Decode {
		c.queue = insert(c.queue, q, compareTurn)
		s.move(q, Prealloc)
		s.grant()
		return nil
	}
	s.quote(q)
	q.missing = q.Length - q.quote.match.Position
	q.size = s.sizeClass(q, q.missing)
	c.queue = insert(c.queue, q, compareTurn)
	s.move(q, Waiting)
	return nil
}

// Commit reports that a sequence in state Transfer has its KV, and adds its first token.
func (s *Scheduler) Commit(q *Sequence) {
	s.parked = remove(s.parked, q)
	s.tally(q, -1)
	q.done, q.launched, q.prefillEnd = q.Length, q.Length, q.Length
	q.Length++
	s.tally(q, +1)
	s.offer(q)
	q.importedState()
	switch {
	case q.Length == q.MaxLength:
		s.end(q)
	case q.outgrown():
		s.requeue(q, NoBudget)
	default:
		s.committed = insert(s.committed, q, compareUrgency)
		q.obstacle = NoBudget
		s.move(q, Waiting)
	}
	s.grant()
}

// Remove ends a sequence in any state. Nothing outside the scheduler's batches may be
// using its pages; they are freed once the last batch that includes it has finished.
func (s *Scheduler) Remove(q *Sequence) {
	if q.state == Ended {
		return
	}
	list := s.listOf(q)
	*list = remove(*list, q)
	s.end(q)
	s.grant()
}

func (s *Scheduler) listOf(q *Sequence) *[]*Sequence {
	switch {
	case q.state == Running:
		return &s.running
	case q.state == Retracted:
		return &s.classOf(q).retracted
	case q.state == Transfer || q.state == Inflight:
		return &s.parked
	case q.lease != nil:
		return &s.committed
	}
	return &s.classOf(q).queue
}

func (s *Scheduler) end(q *Sequence) {
	s.move(q, Ended)
	if q.lease != nil && q.steps == 0 {
		s.release(q)
	}
}

func (s *Scheduler) move(q *Sequence, state State) {
	s.tally(q, -1)
	q.state, q.paused = state, false
	s.tally(q, +1)
	s.notify(q)
}

// block records an obstacle. Every wait ends with a wait for the next step, so that
// one does not replace a more telling obstacle.
func (s *Scheduler) block(q *Sequence, obstacle Obstacle) {
	if obstacle != NoBudget && obstacle != q.obstacle {
		q.obstacle = obstacle
		s.notify(q)
	}
}

func (s *Scheduler) notify(q *Sequence) {
	if s.config.OnChange != nil {
		s.config.OnChange(q)
	}
}

func insert(list []*Sequence, q *Sequence, compare func(a, b *Sequence) int) []*Sequence {
	index, _ := slices.BinarySearchFunc(list, q, compare)
	return slices.Insert(list, index, q)
}

func remove(list []*Sequence, q *Sequence) []*Sequence {
	index := slices.Index(list, q)
	return slices.Delete(list, index, index+1)
}
