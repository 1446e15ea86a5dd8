package engine

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Check returns an error that wraps [ErrInvalid] if the engine could never run the
// attempt in any role. Generate and Reserve also need room for all of max_tokens.
func (e *Engine) Check(attempt *batonv1.Attempt) error {
	length, prompt := len(attempt.GetTokens()), int(attempt.GetPromptLength())
	switch {
	case prompt == 0 || prompt > length:
		return invalid("prompt_length must be from 1 to the %d tokens sent, and is %d", length, prompt)
	case length >= e.maxLength:
		return invalid("the prompt has %d tokens, and this worker holds %d with the answer", length, e.maxLength)
	case int(attempt.GetMaxTokens()) <= length-prompt:
		return invalid("max_tokens is %d, and %d tokens are generated already", attempt.GetMaxTokens(), length-prompt)
	}
	if err := e.checkTokens("the prompt", attempt.GetTokens()); err != nil {
		return err
	}
	if err := e.checkTokens("stop_token_ids", attempt.GetStopTokens()); err != nil {
		return err
	}
	if err := e.checkTokens("logit_bias", slices.Collect(maps.Keys(attempt.GetSampling().GetLogitBias()))); err != nil {
		return err
	}
	return checkSampling(attempt.GetSampling())
}

func (e *Engine) checkAnswerFits(attempt *batonv1.Attempt) error {
	if finalLength(attempt) > e.maxLength {
		return invalid("the prompt's %d tokens and max_tokens %d exceed the %d that this worker holds",
			attempt.GetPromptLength(), attempt.GetMaxTokens(), e.maxLength)
	}
	return nil
}

// finalLength is the length at which an answer ends if no stop token comes first.
func finalLength(attempt *batonv1.Attempt) int {
	return int(attempt.GetPromptLength()) + int(attempt.GetMaxTokens())
}

func (e *Engine) checkTokens(field string, tokens []int32) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= e.config.Limits.Vocab {
			return invalid("%s has token %d, outside the vocabulary of %d", field, token, e.config.Limits.Vocab)
		}
	}
	return nil
}

func checkSampling(s *batonv1.Sampling) error {
	const finite, tiny = math.MaxFloat32, math.SmallestNonzeroFloat32
	type bounds struct {
		field, want      string
		value, low, high float32
	}
	fields := []bounds{
		{"temperature", "finite and not negative", s.GetTemperature(), 0, finite},
		{"top_p", "above 0 and at most 1", s.GetTopP(), tiny, 1},
		{"min_p", "from 0 to 1", s.GetMinP(), 0, 1},
		{"repetition_penalty", "finite and above 0", s.GetRepetitionPenalty(), tiny, finite},
		{"presence_penalty", "finite", s.GetPresencePenalty(), -finite, finite},
		{"frequency_penalty", "finite", s.GetFrequencyPenalty(), -finite, finite},
	}
	for _, bias := range s.GetLogitBias() {
		fields = append(fields, bounds{"logit_bias", "finite", bias, -finite, finite})
	}
	for _, f := range fields {
		if inRange := f.value >= f.low && f.value <= f.high; !inRange { // NaN is in no range
			return invalid("%s must be %s, and is %v", f.field, f.want, f.value)
		}
	}
	if s.GetTopLogprobs() > backend.MaxTopLogprobs {
		return invalid("top_logprobs must be at most %d, and is %d", backend.MaxTopLogprobs, s.GetTopLogprobs())
	}
	return nil
}
