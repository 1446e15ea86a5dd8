package harness

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
)

// Answer is the first choice of a completion, streamed or not.
type Answer struct {
	Text         string
	Tokens       []int32
	Logprobs     []float64
	FinishReason string
	Usage        Usage
	Timings      Timings
	// Fingerprint is the last system_fingerprint of the reply.
	Fingerprint string
	// Versions is empty unless some tokens came from weights that were updated in place.
	Versions []Version
	// Prompt has the prompt's tokens, if the request set return_token_ids.
	Prompt []int32
}

// Version is the run of an answer's tokens that one version of the weights gave.
type Version struct {
	Version    string
	Start, End int
}

// Usage is what a request was billed.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	Details          struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// Timings is a request's timeline.
type Timings struct {
	TTFT      float64 `json:"ttft_seconds"`
	E2E       float64 `json:"e2e_seconds"`
	Attempts  int
	Forwarded string
	Stages    []struct {
		Stage, Role, Worker string
		Attempt             int
		Seconds             float64
		Derived             bool
	}
	ArithmeticChanged bool `json:"arithmetic_changed"`
}

// Worker is the id of the last worker on which the request was in a stage, if any.
func (t Timings) Worker(stage string) (id string) {
	for _, s := range t.Stages {
		if s.Stage == stage {
			id = s.Worker
		}
	}
	return id
}

// Diff says how the answer differs from want. Logprobs must be equal to the last bit.
func (a Answer) Diff(want Answer) error {
	switch {
	case len(want.Tokens) == 0 || len(want.Logprobs) != len(want.Tokens):
		return fmt.Errorf("the reference has %d tokens and %d logprobs", len(want.Tokens), len(want.Logprobs))
	case !slices.Equal(a.Tokens, want.Tokens):
		return fmt.Errorf("tokens\n got %v\nwant %v", a.Tokens, want.Tokens)
	case !slices.Equal(a.Logprobs, want.Logprobs):
		return fmt.Errorf("logprobs\n got %v\nwant %v", a.Logprobs, want.Logprobs)
	case a.Text != want.Text || a.FinishReason != want.FinishReason:
		return fmt.Errorf("got %q (%s), want %q (%s)", a.Text, a.FinishReason, want.Text, want.FinishReason)
	}
	return nil
}

// Pending is a completion under way.
type Pending struct {
	// Cancel hangs up.
	Cancel func()

	received atomic.Int64
	done     chan struct{}
	answer   Answer
	err      error
}

// Begin posts a completion, or a chat if the request has messages, and reads the reply in the background.
func (c *Client) Begin(ctx context.Context, request JSON) *Pending {
	ctx, cancel := context.WithCancel(ctx)
	p := &Pending{Cancel: cancel, done: make(chan struct{})}
	path := "/v1/completions"
	if request["messages"] != nil {
		path = "/v1/chat/completions"
	}
	go func() {
		defer close(p.done)
		defer cancel()
		var reply io.ReadCloser
		if reply, p.err = c.Do(ctx, http.MethodPost, path, request); p.err != nil {
			return
		}
		defer reply.Close()
		if request["stream"] == true {
			p.err = p.readEvents(reply)
		} else if body, err := io.ReadAll(reply); err != nil {
			p.err = err
		} else {
			p.err = p.add(body)
		}
	}()
	return p
}

// Received is how many tokens have come so far.
func (p *Pending) Received() int { return int(p.received.Load()) }

// Result waits for the end of the reply.
func (p *Pending) Result() (Answer, error) {
	<-p.done
	return p.answer, p.err
}

func (p *Pending) readEvents(reply io.Reader) error {
	lines := bufio.NewReader(reply)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return errors.Join(errors.New("the stream ended without [DONE]"), err)
		}
		data, isData := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data: "))
		if !isData {
			continue
		}
		if string(data) == "[DONE]" {
			_, _ = io.Copy(io.Discard, lines) // so that the connection is used again
			return nil
		}
		if err := p.add(data); err != nil {
			return err
		}
	}
}

func (p *Pending) add(data []byte) error {
	chunk := struct {
		Choices []struct {
			Text           string
			Message, Delta struct{ Content string }
			TokenIDs       []int32   `json:"token_ids"`
			Prompt         []int32   `json:"prompt_token_ids"`
			Versions       []Version `json:"weight_versions"`
			FinishReason   string    `json:"finish_reason"`
			Logprobs       struct {
				TokenLogprobs []float64 `json:"token_logprobs"`
				Content       []struct{ Logprob float64 }
			}
		}
		Usage   *Usage
		Timings *Timings
		Error   JSON

		Fingerprint *string `json:"system_fingerprint"`
	}{Usage: &p.answer.Usage, Timings: &p.answer.Timings, Fingerprint: &p.answer.Fingerprint}
	if err := json.Unmarshal(data, &chunk); err != nil {
		return err
	}
	if chunk.Error != nil {
		return fmt.Errorf("error in the stream: %v", chunk.Error)
	}
	if a := &p.answer; len(chunk.Choices) > 0 {
		choice := chunk.Choices[0]
		a.Text += choice.Text + choice.Message.Content + choice.Delta.Content
		a.Prompt, a.Versions = append(a.Prompt, choice.Prompt...), append(a.Versions, choice.Versions...)
		a.Tokens = append(a.Tokens, choice.TokenIDs...)
		a.Logprobs = append(a.Logprobs, choice.Logprobs.TokenLogprobs...)
		for _, token := range choice.Logprobs.Content {
			a.Logprobs = append(a.Logprobs, token.Logprob)
		}
		a.FinishReason += choice.FinishReason
		p.received.Store(int64(len(a.Tokens)))
	}
	return nil
}
