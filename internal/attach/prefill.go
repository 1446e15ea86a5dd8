package attach

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var errPeerLeft = fmt.Errorf("%w: the decode worker has left", driver.ErrTransfer)

func (s *sidecar) Prefill(req *batonv1.PrefillRequest, stream grpc.ServerStreamingServer[batonv1.PrefillResponse]) error {
	send := func(event *batonv1.AttemptEvent) error { return stream.Send(&batonv1.PrefillResponse{Event: event}) }
	return s.serve(stream.Context(), stage.Prefill, req.GetAttempt(), send, s.handOff)
}

// handOff waits for the decode worker, holding nothing, and then has the prompt computed for it.
func (s *sidecar) handOff(ctx context.Context, a *attempt) error {
	if err := a.send(&batonv1.AttemptEvent{Open: a.open(stage.PrefillBootstrap, stage.Handshake, 0)}); err != nil {
		return err
	}
	peer, err := s.meetings.host(ctx, a.spec.GetId(), a.fingerprint())
	if err != nil {
		return err
	}
	err = a.prefillFor(ctx, peer)

	refusal := a.refusalReply(err)
	switch {
	case refusal != nil:
		// A router reads a forwarded request's reply from the decode worker alone.
		refused, _ := status.New(codes.InvalidArgument, "the prefill engine refuses the request").WithDetails(refusal) // the code is not OK
		peer.end(refused.Err())
	case err != nil:
		peer.end(status.Error(codes.Aborted, member.Printable(err)))
		return err
	default:
		peer.end(nil)
	}
	last := &batonv1.AttemptEvent{Open: &batonv1.Span{}, Result: batonv1.Result_RESULT_HANDED_OFF}
	if span, ok := a.course.afterOutput(nil, a.now()); ok {
		last.Spans = protos(span)
	}
	return a.send(last)
}

// prefillFor returns when the engine holds nothing more for the peer.
func (a *attempt) prefillFor(attemptCtx context.Context, peer *guest) error {
	ctx, cancel := context.WithCancelCause(attemptCtx)
	defer cancel(nil)
	defer context.AfterFunc(peer.Context(), func() { cancel(errPeerLeft) })()

	a.calling()
	if err := a.send(&batonv1.AttemptEvent{Open: a.open(stage.PrefillForward, "", a.course.calledAt)}); err != nil {
		return err
	}
	// A handoff is sent whatever has become of the attempt, since only the peer can free its KV. A
	// peer that has left is noticed through its context.
	var held driver.Handoff
	outcome, err := a.engine.Prefill(ctx, a.spec, func(handoff driver.Handoff) {
		if a.course.serial {
			held = handoff
		} else {
			_ = peer.Send(&batonv1.JoinResponse{Handoff: handoff})
		}
	})
	if err != nil {
		if held != nil {
			_ = peer.Send(&batonv1.JoinResponse{Handoff: held})
		}
		return err
	}
	a.answered(outcome)
	_ = sendComputed(peer, held, outcome)

	event := &batonv1.AttemptEvent{Spans: protos(a.course.untilOutput(a.now())...), Open: &batonv1.Span{}, Transfer: outcome.Transfer}
	if !a.course.serial {
		return a.send(event)
	}
	event.Open = a.open(stage.PrefillTransfer, "", a.course.finishedAt)
	if err := a.send(event); err != nil {
		return err
	}
	// The peer leaves once its engine has the KV. Until then this engine must not be stopped.
	<-ctx.Done()
	if peer.Context().Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// sendComputed ends with the handoff, if that is still to be sent, so that the peer then knows all.
func sendComputed(peer *guest, handoff driver.Handoff, outcome driver.Outcome) error {
	for piece := range slices.Chunk(outcome.PromptLogprobs, member.LogprobsPerMessage) {
		if err := peer.Send(&batonv1.JoinResponse{PromptLogprobs: piece}); err != nil {
			return err
		}
	}
	last := &batonv1.JoinResponse{Handoff: handoff, Computed: true}
	if outcome.CachedTokens != nil {
		last.CachedTokens = uint32(max(0, *outcome.CachedTokens))
	}
	return peer.Send(last)
}
