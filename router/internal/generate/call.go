package generate

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/otel"
	"github.com/baton-serving/baton/router/internal/output"
	"github.com/baton-serving/baton/router/internal/relay"
	"github.com/baton-serving/baton/router/internal/reply"
	"github.com/baton-serving/baton/router/internal/tenant"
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
	// Tenant is nil if the caller belongs to no team.
	Tenant *tenant.Tenant
	// Arrived is when the body had been read.
	Arrived time.Time
}

// Receiver is where a request's answer goes. Different choices call it concurrently.
type Receiver interface {
	// Take must neither block nor keep the delta. Once it reports that it is full, that
	// choice gives its workers back until AwaitRoom returns.
	Take(delta *output.Delta) (full bool)
	// AwaitRoom returns when the receiver is not full, or with the cause of ctx.
	AwaitRoom(ctx context.Context) error
}

// Call is one request on its way.
type Call struct {
	// Plan may be replaced, under mu, until the receiver gets its first delta.
	*Plan
	replan    func() (*Plan, error)
	replanned bool
	// ticket and fail are those of the present plan.
	ticket *fleet.Ticket
	fail   context.CancelCauseFunc
	terms  terms
	permit *tenant.Permit

	service   *Service
	origin    Origin
	tokenized time.Time
	model     *metrics.Model
	recorder  *metrics.Request
	// timeline is that of the first choice.
	timeline *relay.Timeline
	receiver Receiver
	replies  ReplyReceiver

	// generated counts the tokens of all choices, and reasoned those of them that are reasoning.
	generated, reasoned atomic.Int64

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

// NewCall prepares to run a plan. Replan makes another from the client's request, if the plan's
// revision is replaced before there is a token.
func (s *Service) NewCall(plan *Plan, origin Origin, replan func() (*Plan, error)) *Call {
	c := &Call{Plan: plan, replan: replan, service: s, origin: origin, tokenized: time.Now(), model: s.Metrics.Model(plan.Revision.Model.GetName())}
	c.terms, c.timeline = termsOf(plan.Request, origin), c.newTimeline()
	return c
}

func (c *Call) newTimeline() *relay.Timeline {
	return relay.NewTimeline(c.service.RouterID, c.origin.Arrived, c.tokenized)
}

// Choices counts the choices of all prompts.
func (c *Call) Choices() int { return len(c.prompts) * c.Request.N }

// Run generates every choice. The answer goes to one of the receivers, as the final plan has it.
// The error is an *api.Error, an *EngineRefusal or the cause of ctx.
func (c *Call) Run(ctx context.Context, receiver Receiver, replies ReplyReceiver) error {
	c.receiver, c.replies = receiver, replies
	c.recorder = c.model.Begin(metrics.Arrival{
		Streaming: c.Request.Stream, RoutingKey: c.terms.routingKey, TraceID: c.origin.Trace.ID(), CustomLabels: c.origin.CustomLabels,
		Tenant: c.origin.Tenant.Name(), Offline: c.Request.Offline,
	})
	file := c.service.History.Begin(c)
	var err error
	if c.permit, err = c.origin.Tenant.Admit(time.Now(), c.demand()); err == nil {
		err = c.runPlans(ctx)
		c.permit.End(time.Now())
	}
	file(c.end(err))
	return err
}

// runPlans follows the plan, and makes another each time that its revision is replaced.
func (c *Call) runPlans(ctx context.Context) error {
	for {
		if c.unenforced != nil {
			c.service.Log.Warn("a request is not held to all that it asks for, as no ready decode worker has the feature "+feature.GrammarRules,
				"id", c.origin.ID, "unenforced", c.unenforced)
		}
		err := c.runChoices(ctx)
		if !errors.Is(err, fleet.ErrSuperseded) {
			return err
		}
		plan, err := c.replan()
		if err != nil {
			return err
		}
		c.mu.Lock()
		c.Plan, c.replanned = plan, true
		c.mu.Unlock()
		c.timeline.Requeue()
	}
}

// runChoices lets the first choice stand for the request at admission, so that a refusal
// comes before any prefill. The other choices of a prompt start when its first choice has
// a token, and so find the prompt in the prefix cache.
func (c *Call) runChoices(ctx context.Context) error {
	c.ticket = c.Revision.Open(c.needs)
	defer c.ticket.Close()
	ctx, c.fail = context.WithCancelCause(ctx)
	defer c.fail(nil)
	if c.Forwarded() {
		return c.runForwarded(ctx)
	}
	if c.Choices() == 1 {
		return c.newLeader(0).run(ctx)
	}
	var prompts errgroup.Group
	prompts.SetLimit(min(c.permit.Prompts(), c.promptsAtOnce()))
	for i := range c.prompts {
		leader := c.newLeader(i)
		prompts.Go(func() error { return leader.runFamily(ctx) })
		if i == 0 {
			select {
			case <-leader.dispatched:
			case <-leader.begun: // it was aborted in the queue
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

// newSequence leaves NewAttempt for the caller to set.
func (c *Call) newSequence(sink relay.Sink, prompt []int32, pages []uint64) *relay.Sequence {
	return &relay.Sequence{
		Revision: c.Revision, Ticket: c.ticket, PromptLength: len(prompt),
		Placement: placement.Request{
			PageHashes: pages, Priority: c.terms.priority, SLO: c.origin.SLO, RoutingKey: c.terms.routingKey,
			Tenant: c.origin.Tenant.Name(), Weight: c.origin.Tenant.Weight(),
			Offline: c.Request.Offline, OpenEnded: c.Request.MaxTokens == nil, Admitted: c.replanned,
		},
		Arrived: c.origin.Arrived, Patience: c.service.Patience,
		Sink: sink, Timeline: c.timeline, Metrics: c.model, Log: c.service.Log,
	}
}

// Usage is what the request has used so far.
func (c *Call) Usage() reply.Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return reply.Usage{Prompt: c.promptTokens, Cached: c.cached, Completion: int(c.generated.Load()), Reasoning: int(c.reasoned.Load())}
}
