// Package relay runs one sequence on the workers: it places an attempt, passes its tokens
// on, and when the attempt is lost makes another that goes on from the next token. The
// decisions are package failover's; the streams and the clock are here.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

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
	Pool   *fleet.Pool
	Prompt []int32
	// Attempt and Placement have all but what changes from one attempt to the next. The
	// page hashes are the prompt's.
	Attempt   *batonv1.Attempt
	Placement placement.Request
	Arrived   time.Time
	// Patience is how long workers may go on declining the sequence.
	Patience time.Duration
	Sink     Sink
	Timeline *Timeline
	Metrics  *metrics.Model
	Log      *slog.Logger

	state     *failover.Sequence
	generated []int32
	// The arithmetic of the workers that gave the first token. Where the two differ, no
	// later attempt can repeat them: it prefills what the first one decoded.
	prefillArithmetic, arithmetic string
}

// Run returns when the sink has all of the sequence, or with an *api.Error or the cause of ctx.
func (s *Sequence) Run(ctx context.Context) error {
	defer func() { s.Timeline.enter("", time.Now()) }()
	s.state = failover.New(len(s.Prompt))
	var plan failover.Plan
	var backedOff time.Duration // since the last new token
	for first := true; ; first = false {
		lost, err := s.try(ctx, plan, first)
		if lost == nil {
			return err
		}
		if lost.generated > 0 {
			backedOff = 0
		}
		plan, err = s.state.Fail(lost.role, lost.fault)
		if backedOff += plan.Backoff; err == nil && backedOff > s.Patience {
			err = errors.New("no worker took it within --failover-timeout")
		}
		if err != nil {
			return lost.final(err)
		}
		s.Metrics.ObserveFailover(lost.fault.String())
		s.Log.Info("failing over", "request", s.Attempt.GetRequestId(), "worker", lost.worker,
			"reason", lost.fault.String(), "error", lost.message, "alone", plan.Alone)
		s.Timeline.enter(stage.Failover, lost.lastSign)
		s.Timeline.blame(stage.Worker)
		select {
		case <-time.After(plan.Backoff):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// try makes one attempt. It returns a loss, or else how the sequence ended.
func (s *Sequence) try(ctx context.Context, plan failover.Plan, first bool) (*loss, error) {
	message := s.nextAttempt()
	req := s.Placement
	req.ID, req.Resumed, req.Avoid, req.Alone, req.Arithmetic = message.GetId(), !first, plan.Avoid, plan.Alone, s.arithmetic
	req.Tokens, req.MaxNewTokens = len(message.GetTokens()), int(message.GetMaxTokens())-len(s.generated)
	if !first {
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
	if len(s.generated) == 0 {
		s.arithmetic = lease.Decode.Arithmetic
		s.prefillArithmetic = prefiller(lease).Arithmetic
	}
	changed := lease.Decode.Arithmetic != s.arithmetic || prefiller(lease).Arithmetic != s.arithmetic || s.prefillArithmetic != s.arithmetic
	s.Timeline.dispatch(lease.Decision, changed && len(s.generated) > 0, time.Now())
	s.state.Begin(lease.Route)
	return (&attempt{Sequence: s, lease: lease, message: message, onTrial: plan.Alone}).run(ctx)
}

func prefiller(lease *fleet.Lease) *fleet.Endpoint {
	if lease.Prefill != nil {
		return lease.Prefill
	}
	return lease.Decode
}

func (s *Sequence) nextAttempt() *batonv1.Attempt {
	message := proto.CloneOf(s.Attempt)
	message.Id, message.Tokens, message.PromptLength = rand.Text(), s.Prompt, uint32(len(s.Prompt))
	if len(s.generated) > 0 {
		message.Tokens = slices.Concat(s.Prompt, s.generated)
		message.Sampling.PromptLogprobs = false
	}
	return message
}

// loss is how an attempt failed.
type loss struct {
	role      stage.Role
	worker    string
	fault     failover.Fault
	message   string
	lastSign  time.Time
	generated int
}

// final is the client's error when no attempt follows.
func (l *loss) final(why error) error {
	switch {
	case errors.Is(why, failover.ErrRejected):
		return api.Errorf(http.StatusBadRequest, "invalid_value", "%s", l.message)
	case errors.Is(why, failover.ErrPoison):
		return api.Errorf(http.StatusInternalServerError, "request_kills_workers", "%v; the last was %s: %s", why, l.worker, l.message)
	}
	return api.Errorf(http.StatusServiceUnavailable, "failover_exhausted", "the request failed and %v; the last error was from %s: %s", why, l.worker, l.message)
}
