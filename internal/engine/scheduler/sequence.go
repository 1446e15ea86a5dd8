package scheduler

import (
	"cmp"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// Role says which part of a request a worker runs.
type Role uint8

// The roles, with the states that they pass through.
const (
	Local   Role = iota // Waiting, Running, Ended
	Prefill             // Waiting, Running, Inflight, Ended
	Decode              // Prealloc, Transfer, Waiting, Running, Ended
)

// State is the queue that a sequence is in.
type State uint8

// The states.
const (
	Ended     State = iota // also before Add
	Prealloc               // needs pages to import its prompt into
	Transfer               // has them, and waits for Commit
	Waiting                // to be scheduled for the first time
	Running                // in the batch
	Retracted              // has lost its pages
	Inflight               // has its first token, and holds its pages until Remove
	stateCount
)

// Obstacle is what keeps a queued sequence out of the batch.
type Obstacle uint8

// The obstacles.
const (
	NoBudget Obstacle = iota // tokens in a step, or the step that is running
	NoSlot
	NoPages
	NoState // a slot of recurrent state; NoSlot is a place in the batch
)

// Sequence is one request. Its driver sets the exported fields and passes it to Add.
type Sequence struct {
	Role Role
	// Key.Tokens, unless nil, must be kept up to date before each Finish and Commit.
	Key kvcache.Key
	// Length is the number of tokens so far. The scheduler advances it.
	Length int
	// Resumed is how many of the tokens at Add are the answer of an earlier attempt.
	Resumed int
	// MaxLength is the Length at which the sequence ends. Add sets it for role Prefill.
	MaxLength int
	// Priority orders the queue, lowest first.
	Priority int64
	// Offline work runs on what the other sequences leave, whatever their Priority.
	Offline bool
	// Yields marks the work of a client that is over its share. It goes after the other work of its
	// Priority, and its prompt is computed in small chunks, so that nobody waits long for one.
	Yields bool
	// Score asks for logits at every position of the prompt, which rules out the cache.
	Score bool
	// Draft is how many guessed tokens may follow the last one in the next step.
	Draft int
	// Owner is the driver's.
	Owner any

	state    State
	obstacle Obstacle
	arrival  uint64
	// overtaken counts the later arrivals that got pages while this one could not.
	overtaken int
	// passed counts the admissions while this one was the oldest in its queue. After
	// maxPassed it is promoted to the front, until it is admitted.
	passed   int
	promoted bool
	// size is the SizeClass of its prefill, as of when it was queued or last ranked.
	size int
	// paused is set from Pause until Resume, and only in state Running.
	paused bool

	lease *kvcache.Lease
	// charged is, for each group, how many pages are set aside for the sequence.
	charged []int
	quote   quote
	// recurrent is set anew whenever the sequence gets pages.
	recurrent recurrentState
	// firstLength is the Length at Add.
	firstLength int
	// ropeLimit is the Length beyond which the KV so far is of no use.
	ropeLimit int

	// KV is written up to done, and launched steps will write it up to launched.
	// Positions before prefillEnd are prefill, and those before lost were here before.
	done, launched, prefillEnd, lost int
	// steps is the number of launched steps that include the sequence, and unsampled
	// the number of tokens that they are sure to add.
	steps, unsampled int
	// missing is the number of tokens whose KV is still to be prefilled here.
	missing int
	cached  int
}

// State returns the queue that the sequence is in.
func (q *Sequence) State() State { return q.state }

// Obstacle returns what a queued sequence is waiting for.
func (q *Sequence) Obstacle() Obstacle { return q.obstacle }

// Cached is the number of tokens that the prefix cache supplied on first admission.
func (q *Sequence) Cached() int { return q.cached }

// Pages is a group's page table while the sequence has pages. Its entries never change.
func (q *Sequence) Pages(group int) []int32 { return q.lease.Pages(group) }

// Lacking is the part of a group's page table that a sequence in state Transfer must
// import, and the index at which that starts.
func (q *Sequence) Lacking(group int) (first int, pages []int32) {
	first = q.lease.Matched(group)
	return first, q.lease.Pages(group)[first:]
}

// decodable reports that the sequence's next step is a single token, known or pending.
// A step that checks a draft leaves launched past Length, so the next must wait for it.
func (q *Sequence) decodable() bool {
	length := q.Length + q.unsampled
	return !q.paused && q.launched >= q.prefillEnd && q.launched < length && length < q.MaxLength && length <= q.ropeLimit
}

// compareUrgency orders sequences by class, by priority, and then by age.
func compareUrgency(a, b *Sequence) int {
	return cmp.Or(trueLast(a.Offline, b.Offline), cmp.Compare(a.Priority, b.Priority), trueLast(a.Yields, b.Yields), compareAge(a, b))
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return +1
	}
	return -1
}

func compareAge(a, b *Sequence) int { return cmp.Compare(a.arrival, b.arrival) }
