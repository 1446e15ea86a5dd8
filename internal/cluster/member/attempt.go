package member

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// CheckFeatures declines an attempt that needs more than the worker has.
func CheckFeatures(has, needed feature.Set) error {
	if missing := has.Missing(needed); len(missing) > 0 {
		return status.Errorf(codes.FailedPrecondition, "the worker lacks the features %q", missing)
	}
	return nil
}

// Admit counts an attempt until dismiss is called, or returns the status that declines it. The
// node may end the attempt through cancel, with the status for its stream.
func (n *Node) Admit(spec *batonv1.Attempt, cancel context.CancelCauseFunc) (dismiss func(), err error) {
	a := &admission{spec: spec, cancel: cancel}
	if err := n.state.admit(a); err != nil {
		return nil, err
	}
	return func() { n.state.dismiss(a) }, nil
}

// EndStatus is the status for the stream of an attempt whose context has ended.
func EndStatus(ctx context.Context) error {
	if cause, ok := status.FromError(context.Cause(ctx)); ok {
		return cause.Err()
	}
	return status.FromContextError(ctx.Err()).Err()
}

// AwaitIdle waits until the node has no attempt. It is for a node that admits none.
func (n *Node) AwaitIdle(ctx context.Context) error {
	return n.state.await(ctx, func() bool { return len(n.state.attempts) == 0 })
}

// SetStalled takes the worker out of service or puts it back, and returns the number of attempts that this ends.
func (n *Node) SetStalled(stalled bool) (ended int) {
	n.state.update(func() {
		if n.state.stalled = stalled; stalled {
			ended = n.state.endAttempts(errStalled)
		}
	})
	return ended
}

// memberDelay is how much sooner than this worker a router may learn of a new member.
const memberDelay = 3 * time.Second

// FindPrefill looks up the worker that a request names. Only an address that the cluster's
// membership gives is ever dialled, never one from a request.
func (n *Node) FindPrefill(ctx context.Context, id string) (discovery.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, memberDelay)
	defer cancel()
	member, err := n.View.Await(ctx, id)
	if err != nil {
		return member, fmt.Errorf("prefill worker %q is not a member of the cluster: %w", id, err)
	}
	return member, nil
}

// LogprobsPerMessage keeps a message near 600 KB with 20 alternatives for each token. In one
// message, those of a long prompt would pass gRPC's limit.
const LogprobsPerMessage = 4096

// SendInPieces sends the leading logprobs of a large event in events of their own. It changes the event.
func SendInPieces(event *batonv1.AttemptEvent, send func(*batonv1.AttemptEvent) error) error {
	const n = LogprobsPerMessage
	for len(event.PromptLogprobs) > n {
		if err := send(&batonv1.AttemptEvent{Position: event.Position, PromptLogprobs: event.PromptLogprobs[:n]}); err != nil {
			return err
		}
		event.PromptLogprobs = event.PromptLogprobs[n:]
	}
	for len(event.Logprobs) > n {
		err := send(&batonv1.AttemptEvent{
			Position: event.Position, Tokens: event.Tokens[:n], Logprobs: event.Logprobs[:n],
			PromptLogprobs: event.PromptLogprobs, CachedTokens: event.CachedTokens,
		})
		if err != nil {
			return err
		}
		event.Position, event.Tokens, event.Logprobs = event.Position+n, event.Tokens[n:], event.Logprobs[n:]
		event.PromptLogprobs, event.CachedTokens = nil, 0
	}
	return send(event)
}
