package worker

import (
	"context"
	"errors"
	"io"

	"github.com/baton-serving/baton/internal/cluster/member"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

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
		if err := member.SendInPieces(event, a.send); err != nil {
			return err
		}
	}
}
