package vllm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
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

var (
	// prefillParams asks an engine to keep a prompt's blocks for another.
	prefillParams = json.RawMessage(`{"do_remote_decode":true,"do_remote_prefill":false}`)
	// nothingHeld is the handoff that leaves the prompt to the decode engine. Any other is the
	// prefill engine's kv_transfer_params.
	nothingHeld = driver.Handoff("{}")
)

func paramsOf(handoff driver.Handoff) json.RawMessage {
	if len(handoff) == 0 || bytes.Equal(handoff, nothingHeld) {
		return nil
	}
	return json.RawMessage(handoff)
}

func (e *engine) Prefill(ctx context.Context, attempt *batonv1.Attempt, offer func(driver.Handoff)) (driver.Outcome, error) {
	request, err := e.prefillRequest(attempt)
	if err != nil {
		return driver.Outcome{}, err
	}
	if request == nil {
		offer(nothingHeld)
		return driver.Outcome{}, nil
	}
	// Once it answers, the engine holds blocks that cannot be freed without the reply.
	data, err := e.client.ReadOnceBegun(ctx, *request, cleanupTimeout)
	if err != nil {
		return driver.Outcome{}, classify(err)
	}
	var head struct {
		Params json.RawMessage `json:"kv_transfer_params"`
		figures
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return driver.Outcome{}, fmt.Errorf("%w: %w", driver.ErrMalformed, err)
	}
	var held struct {
		Ready  bool `json:"do_remote_prefill"`
		Cached *int `json:"remote_prefill_cached_tokens"`
	}
	if json.Unmarshal(head.Params, &held) != nil || !held.Ready {
		return driver.Outcome{}, fmt.Errorf("%w: the prefill engine's reply has no kv_transfer_params", driver.ErrTransfer)
	}
	offer(driver.Handoff(head.Params))
	outcome := head.ofPrefill()
	if outcome.CachedTokens == nil {
		outcome.CachedTokens = held.Cached
	}
	return outcome, nil
}

// prefillRequest is nil for an attempt that cannot use another engine's KV.
func (e *engine) prefillRequest(attempt *batonv1.Attempt) (*driver.Request, error) {
	if attempt.GetForward() != nil {
		f, err := e.newForwarded(attempt)
		if err != nil || !f.splits() {
			return nil, err
		}
		return f.prefillRequest(), nil
	}
	// vLLM counts on the decode engine to compute such a prompt again. For a recurrent model, the
	// state that the prefill engine keeps is then one token too far on.
	if attempt.GetSampling().GetPromptLogprobs() {
		return nil, nil
	}
	body := e.newCompletion(attempt, prefillParams)
	body.MaxTokens = 1
	return &driver.Request{Path: completionsPath, Body: body, Header: header(attempt)}, nil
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

// abandon sees to the prefill engine's blocks after a call that failed before its first output,
// and returns the call's error.
func (e *engine) abandon(ctx context.Context, c *call, err error) error {
	switch {
	case driver.StatusOf(err) >= http.StatusInternalServerError:
		// This is all that vLLM says of a read that failed.
		return fmt.Errorf("%w: %w", driver.ErrTransfer, err)
	case c.accepted && ctx.Err() != nil:
		// The scheduler has the request, and frees the blocks as it drops it.
		e.wakeSoon()
	default:
		// If the engine has freed them already, its peer only logs the second notice.
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = e.Release(cleanup, driver.Handoff(c.params)) // the lease remains
	}
	return err
}

// wakeSoon makes sure of a step after the latest release. The first notice to a prefill engine
// waits for a handshake, and is sent only in the step after that, which an idle engine never takes.
func (e *engine) wakeSoon() { e.wake.Reset(handshakeTime) }

func (e *engine) wakeNow() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	_ = e.Probe(ctx) // an engine that is too busy for it takes steps anyway
}
