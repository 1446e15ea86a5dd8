package sglang

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const abortTimeout = time.Second

func (e *engine) Prefill(ctx context.Context, attempt *batonv1.Attempt, offer func(driver.Handoff)) (driver.Outcome, error) {
	// The engine counts up from the number for the sequences of a batch, within 63 bits.
	at := &room{Host: e.bootstrapHost, Port: e.server.BootstrapPort, Number: 1 + rand.Int64N(1<<62)}
	c, err := e.newCall(attempt, stage.Prefill, at)
	if err != nil {
		return driver.Outcome{}, err
	}
	handoff, _ := json.Marshal(at) // it has only a string and numbers
	offer(handoff)
	if e.full(attempt) {
		return driver.Outcome{}, nil
	}
	if attempt.GetForward() != nil {
		return e.forward(ctx, c, func(*batonv1.AttemptEvent) error { return nil })
	}
	var reply output
	if err = e.client.Call(ctx, c.request(), &reply); err == nil {
		err = reply.Meta.failure()
	}
	if err != nil {
		return driver.Outcome{}, e.giveUp(ctx, c, err)
	}
	outcome := reply.Meta.outcome(c.role)
	if attempt.GetSampling().GetPromptLogprobs() {
		outcome.PromptLogprobs, err = reply.Meta.promptLogprobs()
	}
	return outcome, err
}

func (e *engine) Generate(ctx context.Context, attempt *batonv1.Attempt, handoff driver.Handoff, emit func(*batonv1.AttemptEvent) error) (driver.Outcome, error) {
	if e.full(attempt) {
		return driver.Outcome{Result: batonv1.Result_RESULT_LENGTH}, nil
	}
	c, err := e.generateCall(attempt, handoff)
	if err != nil {
		return driver.Outcome{}, err
	}
	if attempt.GetForward() != nil {
		return e.forward(ctx, c, emit)
	}
	s := &stream{attempt: attempt, role: c.role, incremental: e.server.Incremental, emit: emit}
	if err := e.follow(ctx, c, s); errors.Is(err, errStopToken) {
		e.abort(ctx, c)
	} else if err != nil {
		return driver.Outcome{}, e.giveUp(ctx, c, err)
	}
	return s.outcome, nil
}

func (e *engine) generateCall(attempt *batonv1.Attempt, handoff driver.Handoff) (*call, error) {
	if handoff == nil {
		return e.newCall(attempt, stage.Unified, nil)
	}
	at, err := parseRoom(handoff)
	if err != nil {
		return nil, err
	}
	return e.newCall(attempt, stage.Decode, at)
}

// Release has nothing to do: the prefill engine's call is still open, and is aborted when it is given up.
func (e *engine) Release(context.Context, driver.Handoff) error { return nil }

// full reports that an answer has come too close to the context's end to be resumed. The engine
// takes no prompt within a few tokens of that end.
func (e *engine) full(attempt *batonv1.Attempt) bool {
	length := len(attempt.GetTokens())
	return attempt.GetForward() == nil && length > int(attempt.GetPromptLength()) && e.server.LongestPrompt > 0 && length > e.server.LongestPrompt
}

func (e *engine) follow(ctx context.Context, c *call, s *stream) error {
	response, err := e.client.Open(ctx, c.request())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := driver.ReadEvents(ctx, response.Body, s.take); err != nil {
		return err
	}
	if s.outcome.Result == batonv1.Result_RESULT_UNSPECIFIED {
		return fmt.Errorf("%w: its stream ended early", driver.ErrUnreachable)
	}
	return nil
}

func (e *engine) forward(ctx context.Context, c *call, emit func(*batonv1.AttemptEvent) error) (driver.Outcome, error) {
	outcome := driver.Outcome{}
	forwarding := driver.Forwarding{Request: c.request(), HideUsage: c.hideUsage, Emit: emit}
	if c.path == generatePath { // the other routes tell no times, and report an abort as an error
		forwarding.Inspect = func(data []byte) error {
			var reply output
			_ = json.Unmarshal(data, &reply) // a batch is a list, and is passed on unread
			outcome = reply.Meta.outcome(c.role)
			return reply.Meta.failure()
		}
	}
	if err := e.client.Forward(ctx, forwarding); err != nil {
		return driver.Outcome{}, e.giveUp(ctx, c, err)
	}
	outcome.Result = batonv1.Result_RESULT_REPLIED
	return outcome, nil
}

func (c *call) request() driver.Request { return driver.Request{Path: c.path, Body: c.body} }

// giveUp makes sure that the engine has dropped a call, and says what its error means.
func (e *engine) giveUp(ctx context.Context, c *call, err error) error {
	switch status := driver.StatusOf(err); {
	case status == 0:
		e.abort(ctx, c)
	case status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %s", driver.ErrBusy, err.Error())
	case status >= http.StatusInternalServerError && c.role != stage.Unified:
		return fmt.Errorf("%w: %s", driver.ErrTransfer, err.Error())
	}
	return err
}

// abort is needed because the engine takes seconds to notice that a silent call's connection has closed.
func (e *engine) abort(ctx context.Context, c *call) {
	if c.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	// An engine that does not answer has died with its requests, or will see the closed connection.
	_ = e.client.Call(ctx, driver.Request{Path: "/abort_request", Body: map[string]string{"rid": c.id}}, nil)
}
