package vllm

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
)

// nixl is NixlConnector, and any other whose prefill engine answers with the decode engine's
// kv_transfer_params.
type nixl struct{}

func (nixl) newTransfer(string) *transfer {
	return &transfer{
		params: json.RawMessage(`{"do_remote_decode":true,"do_remote_prefill":false}`),
		handoff: func(reply *prefillReply) (driver.Handoff, error) {
			if !reply.held().Ready {
				return nil, fmt.Errorf("%w: the prefill engine's reply has no kv_transfer_params", driver.ErrTransfer)
			}
			return driver.Handoff(reply.Params), nil
		},
	}
}

func (nixl) deliveryTime() time.Duration { return 0 }

// needsRelease errs towards yes. If the blocks are free already, the prefill engine only logs the notice.
func (nixl) needsRelease(ctx context.Context, c *call, _ error) bool {
	dropped := c.accepted && ctx.Err() != nil // the scheduler has the request, and frees the blocks as it drops it
	return !dropped
}
