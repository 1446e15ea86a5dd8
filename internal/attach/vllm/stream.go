package vllm

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// reply is a whole reply to a completion, or an event of its stream.
type reply struct {
	Choices []choice `json:"choices"`
	Error   any      `json:"error"`
	figures
}

type choice struct {
	Tokens       []int32  `json:"token_ids"`
	Logprobs     logprobs `json:"logprobs"`
	FinishReason string   `json:"finish_reason"`
}

// stream generates on the token path.
func (e *engine) stream(ctx context.Context, c *call) (batonv1.Result, error) {
	body := e.streamedCompletion(c.attempt, c.params)
	response, err := e.client.Open(ctx, driver.Request{Path: completionsPath, Body: body, Header: header(c.attempt)})
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	c.accepted = true
	r := &tokenReader{call: c, echo: body.Echo}
	err = driver.ReadEvents(ctx, response.Body, r.read)
	switch {
	case r.result != batonv1.Result_RESULT_UNSPECIFIED: // at worst, the figures are lost
		return r.result, nil
	case err == nil:
		return 0, fmt.Errorf("%w: its stream ended before the answer did", driver.ErrUnreachable)
	}
	return 0, err
}

// tokenReader turns a completion's events into an attempt's.
type tokenReader struct {
	*call
	// echo says that the next logprobs begin with the prompt's.
	echo   bool
	result batonv1.Result
}

func (r *tokenReader) read(event driver.Event) error {
	data := event.Data()
	if len(data) == 0 {
		return nil
	}
	var chunk reply
	if err := json.Unmarshal(data, &chunk); err != nil {
		return fmt.Errorf("%w: %w", driver.ErrMalformed, err)
	}
	if chunk.Error != nil {
		return driver.EventError(data)
	}
	if len(chunk.Choices) == 0 {
		r.figures = chunk.figures
		return nil
	}
	choice := &chunk.Choices[0]
	result, err := resultOf(choice.FinishReason)
	if err != nil {
		return err
	}
	if len(choice.Tokens) > 0 {
		if err := r.pass(choice); err != nil {
			return err
		}
	}
	r.result = result
	return nil
}

func (r *tokenReader) pass(choice *choice) (err error) {
	r.answered = true
	event, first := &batonv1.AttemptEvent{Tokens: choice.Tokens}, 0
	if r.echo {
		r.echo, first = false, len(r.attempt.GetTokens())
		if event.PromptLogprobs, err = choice.Logprobs.ofPrompt(r.attempt); err != nil {
			return err
		}
	}
	if s := r.attempt.GetSampling(); s.GetLogprobs() {
		if event.Logprobs, err = choice.Logprobs.between(first, first+len(choice.Tokens), s); err != nil {
			return err
		}
	}
	return r.emit(event)
}

func resultOf(finishReason string) (batonv1.Result, error) {
	switch finishReason {
	case "":
		return batonv1.Result_RESULT_UNSPECIFIED, nil
	case "stop":
		return batonv1.Result_RESULT_STOP, nil
	case "length":
		return batonv1.Result_RESULT_LENGTH, nil
	case "abort":
		return 0, errAborted
	}
	return 0, fmt.Errorf("the engine ended the request with the reason %q", finishReason)
}
