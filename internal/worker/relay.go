package worker

import (
	"context"
	"errors"
	"io"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// logprobsPerMessage keeps a message near 600 KB with 20 alternatives for each token. In one
// message, those of a long prompt would pass gRPC's limit.
const logprobsPerMessage = 4096

// Relay sends the job's events to the router until the last. It shows each to peek, unless
// that is nil. It returns when ctx ends even if the router does not read, so that nothing but
// the stream itself waits for a slow router.
func (a *Attempt) Relay(ctx context.Context, peek func(*batonv1.AttemptEvent)) error {
	result := make(chan error, 1)
	a.relaying.Go(func() { result <- a.relay(ctx, peek) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (a *Attempt) relay(ctx context.Context, peek func(*batonv1.AttemptEvent)) error {
	for {
		event, err := a.job.Next(ctx)
		if errors.Is(err, io.EOF) {
			a.delivered = true
			return nil
		}
		if err != nil {
			return err
		}
		if peek != nil {
			peek(event)
		}
		if err := sendInPieces(event, a.send); err != nil {
			return err
		}
	}
}

// sendInPieces sends the leading logprobs of a large event in events of their own. It changes the event.
func sendInPieces(event *batonv1.AttemptEvent, send func(*batonv1.AttemptEvent) error) error {
	const n = logprobsPerMessage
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
