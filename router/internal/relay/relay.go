// Package relay runs one sequence on the workers: it places an attempt, passes its tokens
// on, and when the attempt is lost makes another that goes on from the next token. The
// decisions are package failover's; the streams and the clock are here.
package relay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/fleet"
)

// Sink receives a sequence. Its methods are never called concurrently, and may block.
type Sink interface {
	// Dispatched is called once, when the sequence first has workers.
	Dispatched()
	// Begin is called once, just before the first tokens.
	Begin(prefill Prefill)
	// Tokens passes on each token once, in order. Logprobs is empty unless they were asked for.
	Tokens(tokens []int32, logprobs []*batonv1.Logprobs, now time.Time) Progress
	// Ended says that the worker has no more tokens, though the sink wanted more.
	Ended()
}

// Prefill is what became of the prompt.
type Prefill struct {
	Route    placement.Route
	Cached   int
	Logprobs []*batonv1.Logprobs
}

// Progress is whether a sink wants more tokens.
type Progress int

// The answers.
const (
	More Progress = iota
	// Complete means that the workers know the sequence is over, too.
	Complete
	// Cut means that they do not, as after a stop string.
	Cut
)

// Sequence is one choice of one prompt.
type Sequence struct {
	Pool         *fleet.Pool
	PromptLength int
	// NewAttempt returns the message of an attempt that goes on after the given tokens.
	NewAttempt func(generated []int32) *batonv1.Attempt
	// Placement has all but what changes from one attempt to the next. The page hashes are
	// the prompt's.
	Placement placement.Request
	Arrived   time.Time
	// Patience is how long workers may go on declining the sequence.
	Patience time.Duration
	Sink     Sink
	Timeline *Timeline
	Metrics  *metrics.Model
	Log      *slog.Logger

	generated []int32
	// arithmetic is that of the workers that gave the first token.
	arithmetic arithmetic
}

// Run returns when the sink has all of the sequence, or with an *api.Error or the cause of ctx.
func (s *Sequence) Run(ctx context.Context) error {
	defer func() { s.Timeline.enter("", time.Now()) }()
	core := failover.New(s.PromptLength, s.Patience)
	var plan failover.Plan
	for first := true; ; first = false {
		message := s.NewAttempt(s.generated)
		lease, err := s.place(ctx, message, plan, first)
		if err != nil {
			return err
		}
		a := &attempt{Sequence: s, lease: lease, message: message, core: core.Begin(lease.Route, time.Now())}
		if a.run(ctx) {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		loss := a.core.Loss()
		if plan, err = core.Retry(a.core); err != nil {
			return finalError(loss, err)
		}
		s.Metrics.ObserveFailover(loss.Fault.String())
		s.Log.Info("failing over", "request", message.GetRequestId(), "worker", loss.Worker,
			"reason", loss.Fault.String(), "error", loss.Message, "alone", plan.Alone)
		s.Timeline.enter(stage.Failover, loss.Since)
		s.Timeline.blame(stage.Worker)
		select {
		case <-time.After(plan.Backoff):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// place waits for an attempt's workers.
func (s *Sequence) place(ctx context.Context, message *batonv1.Attempt, plan failover.Plan, first bool) (*fleet.Lease, error) {
	req := s.Placement
	req.ID = message.GetId()
	req.Tokens = len(message.GetTokens())
	req.MaxNewTokens = int(message.GetMaxTokens()) - len(s.generated)
	req.Needs = message.GetNeededFeatures()
	if !first {
		req.Resumed = true
		req.Avoid, req.Alone = plan.Avoid, plan.Alone
		req.Arithmetic = s.arithmetic.decode
		req.Follows = placement.Route{}
		req.PageHashes = pagehash.Extend(slices.Clip(req.PageHashes), message.GetCacheSalt(), message.GetTokens(), s.Pool.PageSize)
	}
	lease, err := s.Pool.Place(ctx, req, s.Arrived, s.Timeline.blame)
	if err != nil {
		return nil, err
	}
	s.Metrics.ObservePlacement(lease.Prefill == nil, string(lease.Reason))
	if first {
		s.Sink.Dispatched()
	}
	changed := false
	if len(s.generated) == 0 {
		s.arithmetic = arithmeticOf(lease)
	} else {
		changed = !arithmeticOf(lease).repeats(s.arithmetic)
	}
	s.Timeline.dispatch(lease.Decision, changed, time.Now())
	return lease, nil
}

// arithmetic is that of the worker that computes an attempt's prompt, and of its decode worker.
type arithmetic struct{ prefill, decode string }

func arithmeticOf(lease *fleet.Lease) arithmetic {
	return arithmetic{prefill: cmp.Or(lease.Prefill, lease.Decode).Arithmetic, decode: lease.Decode.Arithmetic}
}

// repeats reports whether a later attempt gives the bits of the first. It prefills what
// the first one decoded, so all four must be equal.
func (a arithmetic) repeats(first arithmetic) bool { return a == first && a.prefill == a.decode }

// finalError is the client's error when no attempt follows a loss.
func finalError(loss *failover.Loss, why error) error {
	switch {
	case errors.Is(why, failover.ErrRejected):
		return api.Errorf(http.StatusBadRequest, "invalid_value", "%s", loss.Message)
	case errors.Is(why, failover.ErrPoison):
		return api.Errorf(http.StatusInternalServerError, "request_kills_workers", "%v; the last was %s: %s", why, loss.Worker, loss.Message)
	}
	return api.Errorf(http.StatusServiceUnavailable, "failover_exhausted", "the request failed and %v; the last error was from %s: %s", why, loss.Worker, loss.Message)
}
