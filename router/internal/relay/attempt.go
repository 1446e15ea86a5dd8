package relay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/output"
)

// attempt reads the streams of one attempt, the decode worker's on the caller's goroutine,
// and does as its core says.
type attempt struct {
	*Sequence
	lease        *fleet.Lease
	message      *batonv1.Attempt
	closeStreams context.CancelFunc

	mu   sync.Mutex
	core *failover.Attempt
	// source is set with the attempt's first token.
	source *output.Source
	// began says that the attempt gave the sequence its first token, and usage is its latest count.
	began       bool
	usage       *batonv1.Usage
	transferred bool
	closing     *time.Timer
}

// side is one worker's part in an attempt.
type side struct {
	*fleet.Endpoint
	role           stage.Role
	promptLogprobs []*batonv1.Logprobs
}

// run returns when both streams have ended, and reports whether the answer is whole.
func (a *attempt) run(ctx context.Context) (whole bool) {
	ctx, a.closeStreams = context.WithCancel(ctx)
	defer a.closeStreams()

	var prefill sync.WaitGroup
	if worker := a.lease.Prefill; worker != nil {
		prefill.Go(func() {
			defer a.lease.PrefillEnded()
			follow(ctx, a, &side{Endpoint: worker, role: stage.Prefill}, worker.Client.Prefill, &batonv1.PrefillRequest{Attempt: a.message})
		})
	}
	worker := a.lease.Decode
	follow(ctx, a, &side{Endpoint: worker, role: stage.Decode}, worker.Client.Decode,
		&batonv1.DecodeRequest{Attempt: a.message, PrefillWorkerId: a.lease.Route.Prefill})
	prefill.Wait()

	if a.closing != nil {
		a.closing.Stop()
	}
	whole = a.core.State() == failover.Complete || a.core.State() == failover.Cut
	a.lease.Release(a.core.Taken(), whole)
	return whole
}

type response[T any] interface {
	*T
	GetEvent() *batonv1.AttemptEvent
}

// follow reads one worker's stream to its end.
func follow[Request, Response any, R response[Response]](
	attemptCtx context.Context, a *attempt, from *side,
	call func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error), req *Request,
) {
	ctx, cancel := context.WithCancel(attemptCtx)
	defer cancel()
	defer context.AfterFunc(from.Session, cancel)()

	stream, err := call(ctx, req)
	neverOpened := err != nil
	for received := R(new(Response)); err == nil; {
		if err = stream.RecvMsg(received); err == nil {
			err = a.take(from, received.GetEvent())
		}
	}
	if attemptCtx.Err() == nil {
		a.ended(from, failover.StreamEnd{
			Role: from.role, Err: err, GivenUp: context.Cause(from.Session), Silent: from.Silent(), NeverOpened: neverOpened, At: time.Now(),
		})
	}
}

func (a *attempt) take(from *side, event *batonv1.AttemptEvent) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if len(event.GetSpans()) > 0 || event.GetOpen() != nil || event.GetTransfer() != nil {
		a.observe(from, event)
	}
	if usage := event.GetUsage(); usage != nil {
		if a.usage = usage; a.began {
			a.Sink.Counted(usage)
		}
	}
	from.promptLogprobs = append(from.promptLogprobs, event.GetPromptLogprobs()...)
	if err := a.check(from, event); err != nil {
		return err
	}
	ending := a.engineEnding(from, event)
	if a.source == nil && (a.core.Adds(event) || ending != "") {
		if !a.lease.FirstToken() {
			a.suspend()
			return nil
		}
		a.source = &output.Source{SystemFingerprint: a.lease.SystemFingerprint(), WeightVersion: a.lease.Decode.Revision.Model.GetWeightVersion()}
	}
	up, err := a.core.Take(from.role, event, now)
	if err != nil {
		return err
	}
	if up.Cleared {
		a.lease.Cleared()
	}
	progress := More
	if up.Tokens > 0 {
		progress = a.deliver(from, event, up.Tokens, now)
	}
	switch {
	case progress == Cut:
		a.finish(failover.Cut)
	case progress == Complete:
		a.finish(failover.Complete)
	case up.Last:
		a.Sink.Ended(output.Length)
		a.finish(failover.Complete)
	case ending != "":
		a.Sink.Ended(ending)
		a.finish(failover.Complete)
	case progress == Full:
		a.full = true
		a.suspend()
	}
	return nil
}

// engineEnding is how an attached engine ends the answer with this event, if it does. It may know
// stop tokens that the router does not, and another engine would stop at them too.
func (a *attempt) engineEnding(from *side, event *batonv1.AttemptEvent) output.Finish {
	if from.role != stage.Decode || !from.Revision.Attached() || a.core.State() != failover.Running {
		return ""
	}
	switch event.GetResult() {
	case batonv1.Result_RESULT_STOP:
		return output.Stop
	case batonv1.Result_RESULT_LENGTH:
		return output.Length
	}
	return ""
}

func (a *attempt) observe(from *side, event *batonv1.AttemptEvent) {
	spans, transfer := a.Timeline.report(from.ID, event), event.GetTransfer()
	if a.transferred {
		transfer = nil // both ends report it
	}
	if len(spans) > 0 || transfer != nil {
		a.transferred = a.transferred || transfer != nil
		a.lease.Observe(spans, transfer)
	}
}

// deliver gives the sink the last count tokens of an event.
func (a *attempt) deliver(from *side, event *batonv1.AttemptEvent, count int, now time.Time) Progress {
	skip := len(event.GetTokens()) - count
	tokens := event.GetTokens()[skip:]
	var logprobs []*batonv1.Logprobs
	if a.message.GetSampling().GetLogprobs() {
		logprobs = event.GetLogprobs()[skip:]
	}
	if len(a.generated) == 0 {
		cached := cmp.Or(a.usage.GetCachedTokens(), event.GetCachedTokens())
		a.Sink.Begin(Prefill{Route: a.lease.Route, Cached: int(cached), Logprobs: from.promptLogprobs})
		a.began, from.promptLogprobs = true, nil
	}
	a.generated = append(a.generated, tokens...)
	if a.Placement.OpenEnded {
		a.Ticket.Needs(a.PromptLength + len(a.generated) + 1)
	}
	return a.Sink.Tokens(a.source, tokens, logprobs, now)
}

func (a *attempt) suspend() {
	a.core.Suspend()
	a.closeInTime()
}

func (a *attempt) finish(how failover.State) {
	a.core.Finish(how)
	a.closeInTime()
}

// ended handles the end of a stream that the router did not close.
func (a *attempt) ended(from *side, end failover.StreamEnd) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if from.Paused() || a.lease.Paused() {
		a.suspend()
		return
	}
	if end.Fault() == failover.Lost {
		end.LastReport = from.Lost(errors.New(end.Message()))
	}
	a.core.StreamEnded(end)
	a.closeInTime()
}

// closeInTime closes the streams when the grace of the core's state has run out.
func (a *attempt) closeInTime() {
	switch state := a.core.State(); {
	case state == failover.Running:
	case state.Grace() == 0:
		a.closeStreams()
	case a.closing == nil:
		a.closing = time.AfterFunc(state.Grace(), a.closeStreams)
	}
}
