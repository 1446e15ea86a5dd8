package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/fleet"
)

const (
	// linger is how long streams are read after the last token. Letting them end brings in
	// the last stages, and lets the workers keep their KV connection.
	linger = time.Second
	// secondOpinion is how long a failed transfer waits for the other worker's stream,
	// which tells a broken link from a dead or draining peer.
	secondOpinion = 100 * time.Millisecond
)

// attempt reads the streams of one attempt, the decode worker's on the caller's goroutine.
type attempt struct {
	*Sequence
	lease   *fleet.Lease
	message *batonv1.Attempt
	cancel  context.CancelFunc

	mu          sync.Mutex
	onTrial     bool
	taken       int
	transferred bool
	lastEvent   time.Time
	done        bool
	lost        *loss
	closing     *time.Timer
}

// side is one worker's part in an attempt.
type side struct {
	*fleet.Endpoint
	role           stage.Role
	promptLogprobs []*batonv1.Logprobs
}

func (a *attempt) run(request context.Context) (*loss, error) {
	ctx, cancel := context.WithCancel(request)
	defer cancel()
	a.cancel, a.lastEvent = cancel, time.Now()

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
	a.lease.Release(a.taken, a.done)
	switch {
	case a.done:
		return nil, nil
	case request.Err() != nil:
		return nil, context.Cause(request)
	}
	a.lost.generated = a.taken
	return a.lost, nil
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
	reached := err == nil
	var result batonv1.Result
	for received := R(new(Response)); err == nil; {
		if err = stream.RecvMsg(received); err == nil {
			result = max(result, received.GetEvent().GetResult())
			err = a.take(from, received.GetEvent())
		}
	}
	if errors.Is(err, io.EOF) {
		if result != 0 && from.role == stage.Prefill && a.handedOff(result) {
			return
		}
		err = errors.New("its stream ended early")
	}
	if attemptCtx.Err() == nil {
		a.fail(from, err, reached)
	}
}

// handedOff reports whether the attempt can go on after a prefill stream that ended with result.
func (a *attempt) handedOff(result batonv1.Result) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.done || result == batonv1.Result_RESULT_HANDED_OFF
}

func (a *attempt) take(from *side, event *batonv1.AttemptEvent) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.lastEvent = now
	if len(event.GetSpans()) > 0 || event.GetOpen() != nil || event.GetTransfer() != nil {
		a.observe(from, event)
	}
	if a.done || a.lost != nil {
		return nil
	}
	from.promptLogprobs = append(from.promptLogprobs, event.GetPromptLogprobs()...)
	if len(event.GetTokens()) > 0 {
		if err := a.takeTokens(from, event, now); err != nil {
			return err
		}
	}
	// A worker whose pool is too small for the rest may end a sequence short of its limit.
	if event.GetResult() == batonv1.Result_RESULT_LENGTH && from.role == stage.Decode && !a.done && len(a.generated) > 0 {
		a.Sink.Ended()
		a.finish(linger)
	}
	return nil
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

func (a *attempt) takeTokens(from *side, event *batonv1.AttemptEvent, now time.Time) error {
	if err := a.check(from, event); err != nil {
		return err
	}
	tokens, logprobs := event.GetTokens(), event.GetLogprobs()
	skip, err := a.state.Take(from.role, int(event.GetPosition()), len(tokens))
	if err != nil || skip == len(tokens) {
		return err
	}
	if tokens = tokens[skip:]; a.message.GetSampling().GetLogprobs() {
		logprobs = logprobs[skip:]
	} else {
		logprobs = nil
	}
	if a.taken == 0 {
		a.lease.FirstToken(int(event.GetCachedTokens()))
	}
	if len(a.generated) == 0 {
		a.Sink.Begin(Prefill{Route: a.lease.Route, Cached: int(event.GetCachedTokens()), Logprobs: from.promptLogprobs})
	}
	a.taken += len(tokens)
	a.generated = append(a.generated, tokens...)
	if a.onTrial && a.state.Cleared() {
		a.onTrial = false
		a.lease.Cleared()
	}
	switch a.Sink.Tokens(tokens, logprobs, now) {
	case Complete:
		a.finish(linger)
	case Cut:
		a.finish(0)
	case More:
	}
	return nil
}

// check keeps a faulty worker's event from the client.
func (a *attempt) check(from *side, event *batonv1.AttemptEvent) error {
	for _, token := range event.GetTokens() {
		if token < 0 || uint32(token) >= a.Pool.Model.GetVocabSize() {
			return errors.New("it sent a token outside the vocabulary")
		}
	}
	sampling := a.message.GetSampling()
	if sampling.GetLogprobs() {
		if err := checkLogprobs(event.GetLogprobs(), len(event.GetTokens())); err != nil {
			return err
		}
	}
	if sampling.GetPromptLogprobs() && len(a.generated) == 0 {
		return checkLogprobs(from.promptLogprobs, len(a.Prompt)-1)
	}
	return nil
}

func checkLogprobs(all []*batonv1.Logprobs, want int) error {
	if len(all) != want {
		return fmt.Errorf("it sent %d logprobs in place of %d", len(all), want)
	}
	for _, logprobs := range all {
		if len(logprobs.GetTopTokens()) != len(logprobs.GetTopLogprobs()) {
			return errors.New("it sent top tokens without their logprobs")
		}
	}
	return nil
}

func (a *attempt) finish(grace time.Duration) {
	a.done = true
	a.closeIn(grace)
}

func (a *attempt) closeIn(grace time.Duration) {
	if grace == 0 {
		a.cancel()
	} else if a.closing == nil {
		a.closing = time.AfterFunc(grace, a.cancel)
	}
}

// fail handles the end of a stream that the router did not cancel.
func (a *attempt) fail(from *side, err error, reached bool) {
	lost := &loss{role: from.role, worker: from.ID, fault: classify(err), message: status.Convert(err).Message(), lastSign: time.Now()}
	if cause := context.Cause(from.Session); cause != nil {
		lost.fault, lost.message = failover.Lost, cause.Error()
	}
	var lastReport time.Time
	if lost.fault == failover.Lost {
		lastReport = from.Lost(errors.New(lost.message))
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.done || !a.state.Needs(from.role) {
		return
	}
	if lost.fault == failover.Lost {
		if lost.lastSign = a.lastEvent; lastReport.After(a.lastEvent) {
			lost.lastSign = lastReport
		}
		if !reached {
			lost.fault = failover.Declined // it was gone before it could see this request
		}
	}
	first := a.lost == nil
	if first || a.lost.fault == failover.Broken && lost.fault != failover.Broken {
		a.lost = lost
	}
	if first && status.Code(err) == codes.Aborted && a.lease.Prefill != nil {
		a.closeIn(secondOpinion)
	} else {
		a.closeIn(0)
	}
}

func classify(err error) failover.Fault {
	switch status.Code(err) {
	case codes.Unavailable, codes.Canceled:
		return failover.Lost
	case codes.FailedPrecondition, codes.ResourceExhausted:
		return failover.Declined
	case codes.InvalidArgument:
		return failover.Rejected
	}
	return failover.Broken
}
