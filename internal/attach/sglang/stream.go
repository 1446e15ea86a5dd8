package sglang

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// errStopToken ends a stream that the engine would go on with: under ignore_eos it ignores every stop token.
var errStopToken = errors.New("a stop token came")

// stream turns the events of /generate into an attempt's.
type stream struct {
	attempt     *batonv1.Attempt
	role        stage.Role
	incremental bool
	emit        func(*batonv1.AttemptEvent) error

	tokens, logprobs, top cursor
	begun                 bool
	outcome               driver.Outcome
}

func (s *stream) take(event driver.Event) error {
	data := event.Data()
	if len(data) == 0 {
		return nil
	}
	var out output
	if err := json.Unmarshal(data, &out); err != nil {
		return fmt.Errorf("%w: %w", driver.ErrMalformed, err)
	}
	if out.Error != nil {
		return driver.EventError(data)
	}
	if err := out.Meta.failure(); err != nil {
		return err
	}
	next, err := s.read(&out)
	if err != nil {
		return err
	}
	stopped := s.attempt.GetIgnoreEos() && s.cutAtStop(next)
	if len(next.Tokens) > 0 {
		s.begun = true
		if err := s.emit(next); err != nil {
			return err
		}
	}
	if !stopped && out.Meta.Finish == nil {
		return nil
	}
	s.outcome = out.Meta.outcome(s.role)
	s.outcome.Result = batonv1.Result_RESULT_STOP
	if stopped {
		return errStopToken
	}
	if out.Meta.Finish.Type == "length" {
		s.outcome.Result = batonv1.Result_RESULT_LENGTH
	}
	return nil
}

// read returns what is new in an event.
func (s *stream) read(out *output) (event *batonv1.AttemptEvent, err error) {
	if !s.incremental {
		out.Tokens = s.tokens.advance(out.Tokens)
		out.Meta.Logprobs, out.Meta.Top = s.logprobs.advance(out.Meta.Logprobs), s.top.advance(out.Meta.Top)
	}
	event = &batonv1.AttemptEvent{}
	if err := decodeList(out.Tokens, &event.Tokens); err != nil {
		return nil, err
	}
	sampling := s.attempt.GetSampling()
	if sampling.GetLogprobs() {
		if event.Logprobs, err = parseLogprobs(out.Meta.Logprobs, out.Meta.Top); err != nil {
			return nil, err
		}
	}
	if s.begun {
		return event, nil
	}
	if cached := out.Meta.Cached; cached != nil {
		event.Usage = &batonv1.Usage{CachedTokens: uint32(*cached)}
	}
	if sampling.GetPromptLogprobs() && s.role == stage.Unified {
		event.PromptLogprobs, err = out.Meta.promptLogprobs()
	}
	return event, err
}

// cutAtStop ends an event with its first stop token, and reports whether it has one.
func (s *stream) cutAtStop(event *batonv1.AttemptEvent) bool {
	at := slices.IndexFunc(event.Tokens, func(token int32) bool { return slices.Contains(s.attempt.GetStopTokens(), token) })
	if at < 0 {
		return false
	}
	event.Tokens = event.Tokens[:at+1]
	event.Logprobs = event.Logprobs[:min(at+1, len(event.Logprobs))]
	return true
}

// cursor follows a JSON list that each event repeats with more elements. Going by bytes spares
// decoding the old elements, which would cost the square of an answer's length.
type cursor struct {
	// seen is the length of the last list, without its closing bracket.
	seen int
}

// advance returns a list of the new elements, or nothing.
func (c *cursor) advance(list json.RawMessage) json.RawMessage {
	from := max(1, c.seen)
	if len(list) <= from+1 || list[0] != '[' {
		return nil
	}
	c.seen = len(list) - 1
	return append([]byte{'['}, bytes.TrimPrefix(list[from:], []byte(","))...)
}
