package vllm

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// completion is a request to /v1/completions. Where a pointer is nil, the engine's default applies.
type completion struct {
	Model     string  `json:"model"`
	Prompt    []int32 `json:"prompt"`
	MaxTokens int     `json:"max_tokens"`
	MinTokens int     `json:"min_tokens,omitempty"`
	// IgnoreEOS leaves StopTokens as the only ones that end the answer.
	IgnoreEOS  bool    `json:"ignore_eos,omitempty"`
	StopTokens []int32 `json:"stop_token_ids,omitempty"`

	Seed              *int64            `json:"seed,omitempty"`
	Temperature       *float32          `json:"temperature,omitempty"`
	TopK              *uint32           `json:"top_k,omitempty"`
	TopP              *float32          `json:"top_p,omitempty"`
	MinP              *float32          `json:"min_p,omitempty"`
	RepetitionPenalty *float32          `json:"repetition_penalty,omitempty"`
	PresencePenalty   *float32          `json:"presence_penalty,omitempty"`
	FrequencyPenalty  *float32          `json:"frequency_penalty,omitempty"`
	LogitBias         map[int32]float32 `json:"logit_bias,omitempty"`

	Logprobs *uint32 `json:"logprobs,omitempty"`
	// Echo puts the prompt's logprobs before the answer's. A stream has no other way to get them.
	Echo           bool `json:"echo,omitempty"`
	TokensAsIDs    bool `json:"return_tokens_as_token_ids,omitempty"`
	ReturnTokenIDs bool `json:"return_token_ids,omitempty"`

	Stream        bool            `json:"stream,omitempty"`
	StreamOptions *streamOptions  `json:"stream_options,omitempty"`
	CacheSalt     string          `json:"cache_salt,omitempty"`
	Priority      int64           `json:"priority,omitempty"`
	Params        json.RawMessage `json:"kv_transfer_params,omitempty"`
}

type streamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

// newCompletion has what both calls of an attempt share. The prefill engine gets the sampling
// fields too, so that it refuses a bad one before it has computed anything.
func (e *engine) newCompletion(attempt *batonv1.Attempt, params json.RawMessage) *completion {
	s := attempt.GetSampling()
	return &completion{
		Model:     cmp.Or(attempt.GetAdapter(), e.info.Name),
		Prompt:    attempt.GetTokens(),
		IgnoreEOS: true,
		// vLLM seeds the choices of its own n in this way.
		Seed:              given(s, "seed", int64(s.GetSeed()+uint64(s.GetChoice()))),
		Temperature:       given(s, "temperature", s.GetTemperature()),
		TopK:              given(s, "top_k", s.GetTopK()),
		TopP:              given(s, "top_p", s.GetTopP()),
		MinP:              given(s, "min_p", s.GetMinP()),
		RepetitionPenalty: given(s, "repetition_penalty", s.GetRepetitionPenalty()),
		PresencePenalty:   given(s, "presence_penalty", s.GetPresencePenalty()),
		FrequencyPenalty:  given(s, "frequency_penalty", s.GetFrequencyPenalty()),
		LogitBias:         s.GetLogitBias(),
		CacheSalt:         salt(attempt),
		Priority:          e.priority(attempt),
		Params:            params,
	}
}

func (e *engine) streamedCompletion(attempt *batonv1.Attempt, params json.RawMessage) *completion {
	c := e.newCompletion(attempt, params)
	c.MaxTokens, c.MinTokens = driver.Remaining(attempt)
	c.StopTokens = attempt.GetStopTokens()
	c.ReturnTokenIDs = true
	c.Stream, c.StreamOptions = true, &streamOptions{IncludeUsage: true}
	if s := attempt.GetSampling(); s.GetLogprobs() || s.GetPromptLogprobs() {
		c.Logprobs, c.Echo, c.TokensAsIDs = new(s.GetTopLogprobs()), s.GetPromptLogprobs(), true
	}
	return c
}

func given[T any](s *batonv1.Sampling, field string, value T) *T {
	if s == nil || !driver.Given(s, field) {
		return nil
	}
	return &value
}

func (e *engine) priority(attempt *batonv1.Attempt) int64 {
	if !e.priorities {
		return 0
	}
	return attempt.GetPriority()
}

// salt is the attempt's, or a digest of one that vLLM would refuse, as it would any team's.
func salt(attempt *batonv1.Attempt) string {
	const longest, forbidden = 128, "@/\\\x00"
	s := attempt.GetCacheSalt()
	if len(s) <= longest && !strings.ContainsAny(s, forbidden) && !strings.HasPrefix(s, digestMark) {
		return s
	}
	digest := sha256.Sum256([]byte(s))
	return digestMark + hex.EncodeToString(digest[:])
}

// digestMark starts only the salts that are digests, so that no client can write a team's.
const digestMark = "sha256-"
