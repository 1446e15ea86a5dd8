// Package vllm is the driver for vLLM's OpenAI server.
//
// A split request is two calls in series. The prefill engine is asked for one token, and then holds
// the prompt's blocks on a lease. The decode engine gets the whole request with kv_transfer_params
// that name the blocks, reads them, and so frees them. Where those parameters come from depends on
// the engines' connector.
package vllm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	completionsPath = "/v1/completions"
	chatPath        = "/v1/chat/completions"
	responsesPath   = "/v1/responses"
	messagesPath    = "/v1/messages"
)

type engine struct {
	client *driver.Client
	info   driver.Info
	// connector is not used if the engine serves unsplit.
	connector connector
	// probe is the smallest request that the engine serves.
	probe driver.Request
	// priorities says that a priority other than 0 is accepted, if only to be ignored.
	priorities bool
	// wake makes the engine take a step. See wakeSoon.
	wake *time.Timer
}

func (e *engine) Info() driver.Info { return e.info }

func (e *engine) Probe(ctx context.Context) error {
	return classify(e.client.Call(ctx, e.probe, nil))
}

func (e *engine) Generate(ctx context.Context, attempt *batonv1.Attempt, handoff driver.Handoff, emit func(*batonv1.AttemptEvent) error) (driver.Outcome, error) {
	c := &call{attempt: attempt, params: paramsOf(handoff), emit: emit}
	generate := e.generate
	if c.params != nil {
		generate = e.takeOver
	}
	result, err := generate(ctx, c)
	if err != nil {
		return driver.Outcome{}, err
	}
	outcome := c.figures.ofGenerate(len(handoff) > 0)
	outcome.Result = result
	return outcome, nil
}

func (e *engine) generate(ctx context.Context, c *call) (batonv1.Result, error) {
	path := e.stream
	if c.attempt.GetForward() != nil {
		path = e.forward
	}
	result, err := path(ctx, c)
	return result, classify(err)
}

// call is the state of one Generate.
type call struct {
	attempt *batonv1.Attempt
	// params is nil if the engine computes the prompt.
	params json.RawMessage
	emit   func(*batonv1.AttemptEvent) error

	// accepted is set once a stream has the status 200, and answered with the first output.
	accepted, answered bool
	figures            figures
}

func (e *engine) Tokenize(ctx context.Context, sample driver.Sample) ([]int32, error) {
	body := driver.Fields{}
	body.Set("model", e.info.Name)
	if len(sample.Messages) == 0 {
		body.Set("prompt", sample.Text)
	} else {
		body["messages"] = sample.Messages
		if len(sample.Tools) > 0 {
			body["tools"] = sample.Tools
		}
	}
	var reply struct{ Tokens []int32 }
	err := e.client.Call(ctx, driver.Request{Path: "/tokenize", Body: body}, &reply)
	if lacksRoute(err) {
		return nil, fmt.Errorf("the engine has no /tokenize: %w", errors.ErrUnsupported)
	}
	return reply.Tokens, classify(err)
}

func (e *engine) FlushCache(ctx context.Context) error {
	body, err := e.client.Read(ctx, driver.Request{Path: "/reset_prefix_cache", Body: struct{}{}})
	if lacksRoute(err) {
		return fmt.Errorf("vLLM flushes its cache only if it is started with VLLM_SERVER_DEV_MODE=1: %w", errors.ErrUnsupported)
	}
	if err != nil {
		return classify(err)
	}
	reply := struct{ Success bool }{Success: true}
	_ = json.Unmarshal(body, &reply) // older versions send no body
	if !reply.Success {
		return errors.New("vLLM does not flush its cache while requests hold blocks: try again when it is idle")
	}
	return nil
}

// header names an attempt in the engine's log. Both calls of a split attempt have the same id,
// by which NIXL's push mode pairs them.
func header(attempt *batonv1.Attempt) http.Header {
	return http.Header{"X-Request-Id": {attempt.GetId()}}
}
