package vllm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// logprobs has an entry for each token of a choice. With echo, those of the prompt come first.
type logprobs struct {
	Chosen []float32 `json:"token_logprobs"`
	// Top has the chosen token too, however unlikely it was.
	Top []map[tokenID]float32 `json:"top_logprobs"`
}

// tokenID is written as "token_id:7".
type tokenID int32

func (t *tokenID) UnmarshalText(text []byte) error {
	digits, found := strings.CutPrefix(string(text), "token_id:")
	id, err := strconv.ParseInt(digits, 10, 32)
	if !found || err != nil {
		return fmt.Errorf("%q is not a token's id", text)
	}
	*t = tokenID(id)
	return nil
}

// ofPrompt leaves out the first token, which has none, and what earlier attempts generated.
func (l *logprobs) ofPrompt(attempt *batonv1.Attempt) ([]*batonv1.Logprobs, error) {
	return l.between(1, int(attempt.GetPromptLength()), attempt.GetSampling())
}

func (l *logprobs) between(from, to int, s *batonv1.Sampling) ([]*batonv1.Logprobs, error) {
	if len(l.Chosen) < to || len(l.Top) < to {
		return nil, fmt.Errorf("%w: it has logprobs for %d of %d tokens", driver.ErrMalformed, min(len(l.Chosen), len(l.Top)), to)
	}
	var all []*batonv1.Logprobs
	for i := from; i < to; i++ {
		entry, top := &batonv1.Logprobs{Logprob: l.Chosen[i]}, l.Top[i]
		ranked := slices.SortedFunc(maps.Keys(top), func(a, b tokenID) int {
			return cmp.Or(cmp.Compare(top[b], top[a]), cmp.Compare(a, b))
		})
		for _, token := range ranked[:min(len(ranked), int(s.GetTopLogprobs()))] {
			entry.TopTokens = append(entry.TopTokens, int32(token))
			entry.TopLogprobs = append(entry.TopLogprobs, top[token])
		}
		all = append(all, entry)
	}
	return all, nil
}
