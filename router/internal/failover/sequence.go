// Package failover decides how a sequence goes on when its workers do not: which tokens
// to take from an attempt, when the attempt is lost, and whether, when and where to try
// again. It has no clock, goroutine or I/O, so a simulation can drive it.
package failover

import (
	"errors"
	"fmt"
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

// Fault is why a stream ended before its result.
type Fault int

// The faults.
const (
	// Lost means that the worker died, froze, stalled or was cut off.
	Lost Fault = iota
	// Broken means that the KV transfer failed, or that the worker broke the protocol.
	Broken
	// Declined means that the worker is draining, cordoned or full. It spends no budget.
	Declined
	// Rejected means that no worker could serve the request.
	Rejected
)

func (f Fault) String() string {
	return [...]string{"lost", "broken", "declined", "rejected"}[f]
}

// The reasons to give up.
var (
	ErrBudget   = errors.New("the retry budget is spent")
	ErrPoison   = errors.New("workers keep dying under this request, even when it is tried alone")
	ErrRejected = errors.New("the worker refused the request")
)

// Plan is how to make the next attempt.
type Plan struct {
	Backoff time.Duration
	Avoid   []string
	Alone   bool
}

// Sequence follows the attempts at one choice.
type Sequence struct {
	// length counts the prompt and the tokens taken; started is what it was at Begin.
	length, started int
	route           placement.Route
	plan            Plan
	decodeHasKV     bool

	// fruitless counts the attempts that ended since the last new token, failures those
	// of them that spend the budget, and deaths those that lost a worker.
	fruitless, failures, deaths int
	total                       int
}

// New starts a sequence that holds only its prompt.
func New(promptLength int) *Sequence { return &Sequence{length: promptLength} }

// Begin starts an attempt, after every stream of the one before has been let go.
func (s *Sequence) Begin(route placement.Route) {
	s.route, s.started, s.decodeHasKV = route, s.length, false
}

// Take is told of count tokens from one of the attempt's workers, the first at position.
// It returns how many of them to skip, because both workers send the first token.
func (s *Sequence) Take(from stage.Role, position, count int) (skip int, err error) {
	if position > s.length {
		return count, fmt.Errorf("the worker sent position %d while %d is next", position, s.length)
	}
	s.decodeHasKV = s.decodeHasKV || from == stage.Decode
	skip = min(count, s.length-position)
	s.length += count - skip
	return skip, nil
}

// Cleared reports whether the attempt has got far enough to end a trial.
func (s *Sequence) Cleared() bool { return s.length-s.started >= clearedAfter }

// Needs reports whether the attempt is lost without its worker of that role.
func (s *Sequence) Needs(role stage.Role) bool { return role == stage.Decode || !s.decodeHasKV }

// Fail ends the attempt, because of what happened to its worker of that role. It returns
// the plan for the next attempt, or why there is none.
func (s *Sequence) Fail(role stage.Role, fault Fault) (Plan, error) {
	if fault == Rejected {
		return Plan{}, ErrRejected
	}
	if s.length > s.started {
		s.fruitless, s.failures = 0, 0
	}
	if s.Cleared() {
		s.deaths = 0
	}
	s.fruitless++
	if fault != Declined {
		s.failures++
		s.total++
	}
	if fault == Lost {
		s.deaths++
	}
	switch {
	case s.deaths > suspectAfter:
		return Plan{}, ErrPoison
	case s.failures >= Budget || s.total >= TotalBudget:
		return Plan{}, ErrBudget
	}
	s.plan = Plan{Backoff: s.backoff(), Avoid: s.avoid(role, fault), Alone: s.deaths == suspectAfter}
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
func (s *Sequence) avoid(role stage.Role, fault Fault) []string {
	avoid := slices.Clone(s.plan.Avoid)
	if s.route.Prefill != "" && (role == stage.Prefill || fault == Broken) {
		avoid = append(avoid, s.route.Prefill)
	}
	if role == stage.Decode || fault == Broken {
		avoid = append(avoid, s.route.Decode)
	}
	return avoid[max(0, len(avoid)-maxAvoided):]
}
