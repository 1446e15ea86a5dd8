package driver

import (
	"context"
	"time"
)

// ReadOnceBegun is Read for a reply that must not be lost. If ctx ends after the reply has begun,
// the rest still has grace to come.
func (c *Client) ReadOnceBegun(ctx context.Context, r Request, grace time.Duration) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	calling, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	hangUp := func() { cancel(context.Cause(ctx)) }

	stop := context.AfterFunc(ctx, hangUp)
	response, err := c.Open(calling, r)
	stop()
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	stop = context.AfterFunc(ctx, func() { time.AfterFunc(grace, hangUp) })
	defer stop()
	return readWhole(calling, response.Body)
}
