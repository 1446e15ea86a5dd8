package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// cleanupTimeout bounds what is still done for a request whose context has ended.
	cleanupTimeout = 2 * time.Second
	// handshakeTime is what two engines are given to meet.
	handshakeTime = 2 * time.Second
)

// connector is the part of a handoff that depends on the engine's KV connector.
type connector interface {
	// newTransfer prepares the first call, to a route. It is nil if that cannot be split.
	newTransfer(path string) *transfer
	// deliveryTime is how long the second call goes on at least, even if it is cancelled.
	deliveryTime() time.Duration
	// needsRelease reports whether to free the blocks after a second call that ended without output.
	needsRelease(ctx context.Context, c *call, err error) bool
}

// transfer is one prompt's way from the prefill engine.
type transfer struct {
	// params and header ask the engine to keep the prompt's blocks for another.
	params json.RawMessage
	header http.Header
	// mustNotStop says that they are kept only if the answer ends by its length.
	mustNotStop bool
	// handoff makes the decode engine's kv_transfer_params.
	handoff func(*prefillReply) (driver.Handoff, error)
}

// nothingHeld is the handoff that leaves the prompt to the decode engine. Any other is that
// engine's kv_transfer_params.
var nothingHeld = driver.Handoff("{}")

func paramsOf(handoff driver.Handoff) json.RawMessage {
	if len(handoff) == 0 || bytes.Equal(handoff, nothingHeld) {
		return nil
	}
	return json.RawMessage(handoff)
}

// prefillReply is the answer to a first call, on any route.
type prefillReply struct {
	Params json.RawMessage `json:"kv_transfer_params"`
	figures

	// Each route says in one of these how the answer ended.
	Choices []struct {
		FinishReason string `json:"finish_reason"`
	} `json:"choices"`
	Status     string `json:"status"`
	StopReason string `json:"stop_reason"`
}

func (r *prefillReply) endedByLength() bool {
	if len(r.Choices) > 0 {
		return r.Choices[0].FinishReason == "length"
	}
	return r.Status == "incomplete" || r.StopReason == "max_tokens"
}

// heldBlocks is the part of a reply's kv_transfer_params that is not opaque.
type heldBlocks struct {
	Ready  bool `json:"do_remote_prefill"`
	Cached *int `json:"remote_prefill_cached_tokens"`
}

func (r *prefillReply) held() (held heldBlocks) {
	_ = json.Unmarshal(r.Params, &held) // anything else names no blocks
	return held
}

func (e *engine) Prefill(ctx context.Context, attempt *batonv1.Attempt, offer func(driver.Handoff)) (driver.Outcome, error) {
	request, t, err := e.prefillRequest(attempt)
	if err != nil {
		return driver.Outcome{}, err
	}
	if t == nil {
		offer(nothingHeld)
		return driver.Outcome{}, nil
	}
	maps.Copy(request.Header, t.header)
	// Once it answers, the engine holds blocks that cannot be freed without the reply.
	data, err := e.client.ReadOnceBegun(ctx, request, cleanupTimeout)
	if err != nil {
		return driver.Outcome{}, classify(err)
	}
	var reply prefillReply
	if err := json.Unmarshal(data, &reply); err != nil {
		return driver.Outcome{}, fmt.Errorf("%w: %w", driver.ErrMalformed, err)
	}
	handoff, err := t.handoff(&reply)
	if err != nil {
		return driver.Outcome{}, err
	}
	offer(handoff)
	outcome := reply.ofPrefill()
	if outcome.CachedTokens == nil {
		outcome.CachedTokens = reply.held().Cached
	}
	return outcome, nil
}

// prefillRequest returns no transfer for an attempt that cannot use another engine's KV.
func (e *engine) prefillRequest(attempt *batonv1.Attempt) (driver.Request, *transfer, error) {
	if attempt.GetForward() != nil {
		f, err := e.newForwarded(attempt)
		if err != nil || !f.splits() {
			return driver.Request{}, nil, err
		}
		t := e.connector.newTransfer(f.Path)
		if t != nil {
			f.prefillFor(t)
		}
		return f.Request, t, nil
	}
	// vLLM counts on the decode engine to compute such a prompt again. For a recurrent model, the
	// state that the prefill engine keeps is then one token too far on.
	if attempt.GetSampling().GetPromptLogprobs() {
		return driver.Request{}, nil, nil
	}
	t := e.connector.newTransfer(completionsPath)
	body := e.newCompletion(attempt, t.params) // it has no stops
	body.MaxTokens = 1
	return driver.Request{Path: completionsPath, Body: body, Header: header(attempt)}, t, nil
}

// Release sends the decode engine a request that it must refuse. vLLM then tells the prefill
// engine to free the blocks. A prefill engine cannot tell that to itself.
func (e *engine) Release(ctx context.Context, handoff driver.Handoff) error {
	params := paramsOf(handoff)
	if params == nil || e.info.Role == stage.Prefill {
		return nil
	}
	// The length gets it refused by an engine that accepts any name.
	refused := &completion{Model: "baton-releases-kv", Prompt: []int32{0}, MaxTokens: math.MaxInt32, Params: params}
	err := e.client.Call(ctx, driver.Request{Path: completionsPath, Body: refused}, nil)
	e.wakeSoon()
	if status := driver.StatusOf(err); status == http.StatusNotFound || status == http.StatusBadRequest {
		return nil
	}
	return classify(err)
}

// takeOver makes the second call, and sees to the prefill engine's blocks if that has no output.
func (e *engine) takeOver(ctx context.Context, c *call) (batonv1.Result, error) {
	if ctx.Err() != nil {
		e.abandon(ctx, c)
		return 0, context.Cause(ctx)
	}
	calling, stop := lastingAtLeast(ctx, e.connector.deliveryTime())
	defer stop()
	result, err := e.generate(calling, c)
	switch {
	case err == nil || c.answered:
	case driver.StatusOf(err) >= http.StatusInternalServerError:
		// This is all that vLLM says of a read that failed.
		err = fmt.Errorf("%w: %w", driver.ErrTransfer, err)
	case e.connector.needsRelease(ctx, c, err):
		e.abandon(ctx, c)
	default:
		e.wakeSoon()
	}
	return result, err
}

// lastingAtLeast returns a context that ends with ctx, but not before some time has passed.
func lastingAtLeast(ctx context.Context, least time.Duration) (_ context.Context, stop func()) {
	earliest := time.Now().Add(least)
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, func() {
		time.AfterFunc(time.Until(earliest), func() { cancel(context.Cause(ctx)) })
	})
	return lasting, func() {
		detach()
		cancel(nil)
	}
}

// abandon frees the blocks of a call whose context may have ended.
func (e *engine) abandon(ctx context.Context, c *call) {
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = e.Release(cleanup, driver.Handoff(c.params)) // the lease remains
}

// wakeSoon makes sure of a step after the latest release. The first notice to a prefill engine
// waits for a handshake, and is sent only in the step after that, which an idle engine never takes.
func (e *engine) wakeSoon() { e.wake.Reset(handshakeTime) }

func (e *engine) wakeNow() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	_ = e.Probe(ctx) // an engine that is too busy for it takes steps anyway
}
