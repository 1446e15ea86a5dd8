// Package failover decides how a sequence goes on when its workers do not.
//
// An [Attempt] is told of its streams' events. It says which tokens to take, when to close
// the streams, and who is to blame. Its [Sequence] then says whether, when and where to try
// again. Neither has a clock, a goroutine or I/O, so package relay drives them with real
// streams, and the tests with seeded schedules of faults.
package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
)

const (
	// Budget is how many attempts in a row may fail without adding a token.
	Budget = 5
	// TotalBudget is how many may fail in all.
	TotalBudget = 32

	// suspectAfter is how many workers may die under a sequence that gets no further
	// before it is put on trial.
	suspectAfter = 2
	// clearedAfter new tokens show that a sequence survives both its prefill and a decode step.
	clearedAfter = 2

	firstBackoff = 25 * time.Millisecond
	maxBackoff   = time.Second
	// maxAvoided covers the last two pairs. Older failures are worth another try.
	maxAvoided = 4
)

// The reasons to give up.
var (
	ErrBudget   = errors.New("the retry budget is spent")
	ErrPatience = errors.New("no worker took it within --failover-timeout")
	ErrPoison   = errors.New("workers keep dying under this request, even when it is tried alone")
	ErrRejected = errors.New("the worker refused the request")
	ErrReplied  = errors.New("a forwarded reply cannot go on elsewhere once it has begun")
)

// Plan is how to make the next attempt.
type Plan struct {
	Backoff time.Duration
	Avoid   []string
	// Alone puts the sequence on trial, because it may be what kills the workers.
	Alone bool
}

// Sequence follows the attempts at one choice.
type Sequence struct {
	promptLength int
	patience     time.Duration
	// length counts the prompt and the tokens taken: promptLength <= length.
	length int
	plan   Plan
	// replied says that a piece of a reply has been taken, after which there is no other attempt.
	replied bool

	// fruitless counts the attempts that have ended since the last new token, and failures
	// those of them that spend the budget: failures <= fruitless.
	fruitless, failures int
	// backedOff sums the backoffs since the last new token.
	backedOff time.Duration
	// deaths lists the workers that have died since an attempt last took clearedAfter tokens.
	deaths []string
	// totalFailures is never reset.
	totalFailures int
}

// New starts a sequence that holds only its prompt. Patience is how long it may back off
// without getting a token.
func New(promptLength int, patience time.Duration) *Sequence {
	return &Sequence{promptLength: promptLength, length: promptLength, patience: patience}
}

// Begin starts an attempt, after every stream of the one before has been let go.
func (s *Sequence) Begin(route placement.Route, now time.Time) *Attempt {
	return &Attempt{sequence: s, route: route, onTrial: s.plan.Alone, lastEvent: now}
}

// Replied reports that the sequence is a forwarded request whose reply has begun. It cannot be resumed.
func (s *Sequence) Replied() bool { return s.replied }

// Resume returns the plan that follows a suspended attempt.
func (s *Sequence) Resume(suspended *Attempt) Plan {
	s.credit(suspended)
	s.plan = Plan{Avoid: s.plan.Avoid, Alone: len(s.deaths) == suspectAfter}
	return s.plan
}

// credit renews the budgets that an attempt's tokens have earned.
func (s *Sequence) credit(ended *Attempt) {
	if ended.taken > 0 {
		s.fruitless, s.failures, s.backedOff = 0, 0, 0
	}
	if ended.taken >= clearedAfter {
		s.deaths = nil
	}
}

// Suspects lists the workers whose deaths Retry is about to hold against the sequence. It is
// empty while there are too few to matter, so that a plain failover waits for no inquiry.
func (s *Sequence) Suspects(failed *Attempt) []string {
	if s.replied || !failed.loss.mayHaveDied || failed.taken >= clearedAfter || len(s.deaths)+1 < suspectAfter {
		return nil
	}
	return append(slices.Clone(s.deaths), failed.loss.Worker)
}

// Retry returns the plan that follows a failed attempt, or why there is none. Alive lists
// the suspects that have turned out not to be dead.
func (s *Sequence) Retry(failed *Attempt, alive ...string) (Plan, error) {
	fault := failed.loss.Fault
	if s.replied {
		return Plan{}, ErrReplied
	}
	if fault == Rejected {
		return Plan{}, ErrRejected
	}
	s.credit(failed)
	s.fruitless++
	s.backedOff += s.backoff()
	if fault != Declined {
		s.failures++
		s.totalFailures++
	}
	if failed.loss.mayHaveDied {
		s.deaths = append(s.deaths, failed.loss.Worker)
	}
	s.deaths = slices.DeleteFunc(s.deaths, func(worker string) bool { return slices.Contains(alive, worker) })
	switch {
	case len(s.deaths) > suspectAfter:
		return Plan{}, ErrPoison
	case s.failures >= Budget || s.totalFailures >= TotalBudget:
		return Plan{}, ErrBudget
	case s.backedOff > s.patience:
		return Plan{}, ErrPatience
	}
	s.plan = Plan{Backoff: s.backoff(), Avoid: s.avoid(failed), Alone: len(s.deaths) == suspectAfter}
	return s.plan, nil
}

// backoff lets the first retry go at once.
func (s *Sequence) backoff() time.Duration {
	if s.fruitless == 1 {
		return 0
	}
	return min(firstBackoff<<min(s.fruitless-2, 8), maxBackoff)
}

// avoid blames one worker when it is clear which, and else the pair.
func (s *Sequence) avoid(failed *Attempt) []string {
	route, loss := failed.route, failed.loss
	avoid := slices.Clone(s.plan.Avoid)
	if route.Prefill != "" && (loss.Role == stage.Prefill || loss.Fault == Broken) {
		avoid = append(avoid, route.Prefill)
	}
	if loss.Role == stage.Decode || loss.Fault == Broken {
		avoid = append(avoid, route.Decode)
	}
	return avoid[max(0, len(avoid)-maxAvoided):]
}
