package engine

import (
	"context"
	"io"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// outbox tracks what a job's reader has not seen. The step loop only appends plain
// values to it; messages are built on the reader's goroutine.
type outbox struct {
	ready chan struct{}
	// What has been sent: so many tokens and spans, the open stage, and the result.
	tokens, spans int
	open          stage.Span
	closed        bool

	prompt, generated scores
	// spare is the reader's, and takes turns with generated.
	spare    scores
	relayed  *batonv1.AttemptEvent // the first token as a prefill worker sent it
	transfer *batonv1.Transfer
}

// scores are the logprobs of consecutive tokens.
type scores struct {
	chosen []float32
	// The alternatives of token i end at top[ends[i]].
	top  []backend.TokenLogprob
	ends []int
}

func (s *scores) add(row backend.Sampled) {
	s.chosen = append(s.chosen, row.Logprob)
	s.top = append(s.top, row.Top...)
	s.ends = append(s.ends, len(s.top))
}

// drain appends the scores to messages and empties them.
func (s *scores) drain(messages []*batonv1.Logprobs) []*batonv1.Logprobs {
	start := 0
	for i, end := range s.ends {
		message := &batonv1.Logprobs{Logprob: s.chosen[i]}
		for _, top := range s.top[start:end] {
			message.TopTokens = append(message.TopTokens, top.Token)
			message.TopLogprobs = append(message.TopLogprobs, top.Logprob)
		}
		messages, start = append(messages, message), end
	}
	*s = scores{chosen: s.chosen[:0], top: s.top[:0], ends: s.ends[:0]}
	return messages
}

// Next waits for what has happened since the last call: tokens, stages, the result.
// The prompt's logprobs come with the first token. After the event with a result it
// returns io.EOF. One goroutine at a time may call it.
func (j *Job) Next(ctx context.Context) (*batonv1.AttemptEvent, error) {
	for {
		event, prompt, err := j.collect()
		if err != nil {
			return nil, err
		}
		if event != nil {
			event.Logprobs = j.outbox.spare.drain(event.Logprobs)
			event.PromptLogprobs = prompt.drain(event.PromptLogprobs)
			return event, nil
		}
		select {
		case <-j.outbox.ready:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// collect takes the news, if any. It leaves the new tokens' scores in the outbox's spare.
func (j *Job) collect() (event *batonv1.AttemptEvent, prompt scores, err error) {
	j.engine.mu.Lock()
	defer j.engine.mu.Unlock()
	o := &j.outbox
	tokens, spans, open := j.tokens()[o.tokens:], j.timeline.Spans()[o.spans:], j.timeline.Open()
	switch {
	case o.closed:
		return nil, prompt, io.EOF
	case j.err != nil && len(tokens) == 0:
		return nil, prompt, j.err
	case len(tokens)+len(spans) == 0 && open == o.open && !j.over():
		return nil, prompt, nil
	}
	event = &batonv1.AttemptEvent{Position: uint32(o.tokens), Tokens: slices.Clone(tokens), Transfer: o.transfer, Result: j.result}
	if len(tokens) > 0 && o.tokens == j.arrived {
		event.CachedTokens = uint32(j.sequence.Cached())
		prompt, o.prompt = o.prompt, scores{}
		if o.relayed != nil {
			event.CachedTokens = o.relayed.GetCachedTokens()
			event.Logprobs = slices.Clip(o.relayed.GetLogprobs())
			event.PromptLogprobs = o.relayed.GetPromptLogprobs()
		}
	}
	for _, span := range spans {
		event.Spans = append(event.Spans, span.Proto())
	}
	if open != o.open && open.Stage != "" {
		event.Open = open.Proto()
	}
	o.tokens += len(tokens)
	o.spans += len(spans)
	o.open, o.transfer, o.closed = open, nil, j.result != batonv1.Result_RESULT_UNSPECIFIED
	o.generated, o.spare = o.spare, o.generated
	return event, prompt, nil
}
