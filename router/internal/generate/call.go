package generate

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/otel"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/relay"
	"github.com/baton-serving/baton/router/internal/reply"
)

// maxConcurrent bounds the sequences of one request that are queued or running, so that
// a request that was admitted as one cannot swamp the queue.
const maxConcurrent = 128

// Service is what all calls share.
type Service struct {
	RouterID string
	// Patience is how long workers may go on declining a sequence.
	Patience time.Duration
	Metrics  *metrics.Router
	History  *history.History
	Tracer   *otel.Tracer
	Log      *slog.Logger
}

// Origin is what the HTTP request says besides its body.
type Origin struct {
	ID, Route    string
	Trace        otel.Trace
	RoutingKey   string
	CustomLabels string
	SLO          placement.SLO
	// Arrived is when the body had been read.
	Arrived time.Time
}

// Call is one request on its way.
type Call struct {
	*Plan
	service   *Service
	origin    Origin
	tokenized time.Time
	model     *metrics.Model
	recorder  *metrics.Request
	// timeline is that of the first choice.
	timeline *relay.Timeline
	emit     func(*output.Delta)

	generated atomic.Int64

	mu        sync.Mutex
	ttft      time.Duration
	straggler bool
	cached    int
	finish    output.Finish
	// longest is the choice with the most tokens, and tpot its time for each.
	longest int
	tpot    time.Duration
	ended   time.Time
}

// NewCall prepares to run a plan.
func (s *Service) NewCall(plan *Plan, origin Origin) *Call {
	c := &Call{Plan: plan, service: s, origin: origin, tokenized: time.Now(), model: s.Metrics.Model(plan.Pool.Model.GetName())}
	c.timeline = c.newTimeline()
	return c
}

func (c *Call) newTimeline() *relay.Timeline {
	return relay.NewTimeline(c.service.RouterID, c.origin.Arrived, c.tokenized)
}

// Choices counts the choices of all prompts.
func (c *Call) Choices() int { return len(c.prompts) * c.Request.N }

// Run generates every choice. Emit is called concurrently for different choices, may
// block, and must not keep the delta. The error is an *api.Error or the cause of ctx.
func (c *Call) Run(ctx context.Context, emit func(*output.Delta)) error {
	c.emit = emit
	c.recorder = c.model.Begin(metrics.Arrival{
		Streaming: c.Request.Stream, RoutingKey: c.origin.RoutingKey, TraceID: c.origin.Trace.ID(), CustomLabels: c.origin.CustomLabels,
	})
	file := c.service.History.Begin(c)
	err := c.runChoices(ctx)
	file(c.end(err))
	return err
}

// runChoices lets the first choice stand for the request at admission, so that a refusal
// comes before any prefill. The other choices of a prompt start when its first choice has
// a token, and so find the prompt in the prefix cache.
func (c *Call) runChoices(ctx context.Context) error {
	if c.Choices() == 1 {
		return c.newLeader(0).run(ctx)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var prompts errgroup.Group
	prompts.SetLimit(max(1, maxConcurrent/c.Request.N))
	for i := range c.prompts {
		leader := c.newLeader(i)
		prompts.Go(func() error { return leader.runFamily(ctx, fail) })
		if i == 0 {
			select {
			case <-leader.dispatched:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			_ = prompts.Wait() // they end with the same cause
			return context.Cause(ctx)
		}
	}
	return prompts.Wait()
}

// Usage is what the request has used so far.
func (c *Call) Usage() reply.Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	usage := reply.Usage{Cached: c.cached, Completion: int(c.generated.Load())}
	for _, prompt := range c.prompts {
		usage.Prompt += len(prompt.tokens)
	}
	return usage
}
