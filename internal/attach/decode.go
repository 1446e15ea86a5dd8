package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func (s *sidecar) Decode(req *batonv1.DecodeRequest, stream grpc.ServerStreamingServer[batonv1.DecodeResponse]) error {
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.DecodeResponse{Event: event}) }
	role := stage.Decode
	if req.GetPrefillWorkerId() == "" {
		role = stage.Unified
	}
	return s.serve(stream.Context(), role, req.GetAttempt(), send, func(ctx context.Context, a *attempt) error {
		r := &relay{attempt: a, position: uint32(len(a.spec.GetTokens()))}
		main, cause := a.course.main()
		if err := a.send(&batonv1.AttemptEvent{Open: a.open(main, cause, 0)}); err != nil {
			return err
		}
		if role == stage.Unified {
			return r.conclude(r.generate(ctx, nil))
		}
		return s.takeOver(ctx, r, req.GetPrefillWorkerId())
	})
}

// takeOver generates from a prompt that a prefill engine computes.
func (s *sidecar) takeOver(attemptCtx context.Context, r *relay, prefillID string) (err error) {
	ctx, cancel := context.WithCancelCause(attemptCtx)
	defer cancel(nil)
	if r.prefill, err = s.joinPrefill(ctx, r.attempt, prefillID, cancel); err != nil {
		return err
	}
	defer s.cleanups.Go(r.prefill.cleanUp)
	handoff, err := r.prefill.awaitHandoff(ctx)
	if err != nil {
		return r.conclude(driver.Outcome{}, err)
	}
	outcome, err := r.generate(ctx, handoff)
	switch {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case !r.course.begun && driver.StatusOf(err) >= http.StatusInternalServerError && !errors.Is(err, driver.ErrBusy):
		// This may be all that an engine says when its peer has died.
		err = fmt.Errorf("%w: %w", driver.ErrTransfer, err)
	}
	return r.conclude(outcome, err)
}

// relay passes the engine's answer on to the router.
type relay struct {
	*attempt
	// prefill is nil unless the attempt is split.
	prefill *prefill
	// position is that of the next token.
	position uint32
	usage    *batonv1.Usage
	// counted is the most tokens that the usage of a forwarded request has had.
	counted uint32
	// spansSent says that the stages before the first output went with it.
	spansSent bool
}

func (r *relay) generate(ctx context.Context, handoff driver.Handoff) (driver.Outcome, error) {
	r.calling()
	if r.prefill != nil && r.course.serial {
		main, cause := r.course.main()
		// The engine must be called even if the router has gone, as it now answers for the KV.
		_ = r.send(&batonv1.AttemptEvent{Open: r.open(main, cause, r.course.calledAt)})
	}
	return r.engine.Generate(ctx, r.spec, handoff, func(event *batonv1.AttemptEvent) error { return r.emit(ctx, event) })
}

func (r *relay) emit(ctx context.Context, event *batonv1.AttemptEvent) error {
	tokens := len(event.GetTokens())
	event.Position, r.position = r.position, r.position+uint32(tokens)
	if usage := event.GetUsage(); usage != nil {
		r.usage = usage
		usage.CachedTokens = r.cachedTokens(usage.GetCachedTokens())
	}
	if tokens == 0 && event.GetReply() == nil {
		return r.send(event)
	}
	if event.GetReply() != nil {
		most := max(r.counted, r.usage.GetCompletionTokens())
		tokens, r.counted = int(most-r.counted), most
	}
	r.produced(tokens)
	if !r.course.begun {
		if err := r.begin(ctx, event); err != nil {
			return err
		}
	}
	return r.send(event)
}

// begin adds to the first output what comes with it.
func (r *relay) begin(ctx context.Context, event *batonv1.AttemptEvent) error {
	r.course.begin(r.now())
	if r.prefill != nil {
		if r.spec.GetSampling().GetPromptLogprobs() {
			logprobs, err := r.prefill.awaitLogprobs(ctx)
			if err != nil {
				return err
			}
			if len(logprobs) > 0 { // or else the prefill engine has left the prompt to this one
				event.PromptLogprobs = logprobs
			}
		}
		r.prefill.acknowledge()
	}
	event.CachedTokens = r.cachedTokens(r.usage.GetCachedTokens())
	if r.course.answer == streamed {
		// An engine tells its own figures last, and a stop string may cut the stream before that.
		event.Spans, r.spansSent = protos(r.course.untilOutput(r.course.begunAt)...), true
		event.Open = r.open(stage.DecodeForward, "", r.course.begunAt)
	}
	return nil
}

// cachedTokens corrects the engine's count. One that fetches KV takes all of it for cached.
func (r *relay) cachedTokens(engines uint32) uint32 {
	if r.prefill == nil {
		return engines
	}
	if r.course.serial {
		return r.prefill.cachedTokens()
	}
	return cmp.Or(engines, r.prefill.cachedTokens())
}

// conclude sends the last event, unless the attempt has failed.
func (r *relay) conclude(outcome driver.Outcome, err error) error {
	last := &batonv1.AttemptEvent{Position: r.position, Open: &batonv1.Span{}}
	if refusal := r.refusalReply(err); refusal != nil && !r.course.begun {
		last.Reply, last.Result = refusal, batonv1.Result_RESULT_REPLIED
		return r.send(last)
	}
	if err != nil {
		return err
	}
	r.answered(outcome)
	last.Result, last.Transfer = outcome.Result, outcome.Transfer

	cached := r.usage.GetCachedTokens()
	if outcome.CachedTokens != nil {
		cached = uint32(max(0, *outcome.CachedTokens))
	}
	if cached = r.cachedTokens(cached); cached != r.usage.GetCachedTokens() {
		last.Usage = &batonv1.Usage{PromptTokens: r.usage.GetPromptTokens(), CachedTokens: cached, CompletionTokens: r.usage.GetCompletionTokens()}
	}

	// A router lets these replace the derived stages that it has.
	spans := r.course.spans(r.now())
	if r.spansSent && len(outcome.Stages) == 0 {
		spans = spans[len(spans)-1:]
	}
	last.Spans = protos(spans...)
	return r.send(last)
}
