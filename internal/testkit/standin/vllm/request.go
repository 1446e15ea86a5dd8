package vllm

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const (
	maxLogprobs = 20
	maxChoices  = 16384
	maxStops    = 4
	maxSalt     = 128
	// A temperature below greedyBelow is 0.
	greedyBelow = 1e-5
)

// common has the fields of every request that the engine computes.
type common struct {
	Model            string  `json:"model" is:"nullable"`
	User             *string `json:"user"`
	RequestID        string  `json:"request_id"`
	Priority         int64   `json:"priority"`
	CacheSalt        *string `json:"cache_salt"`
	AddSpecialTokens bool    `json:"add_special_tokens"`

	TruncatePromptTokens *int    `json:"truncate_prompt_tokens" is:"unmodelled"`
	TruncationSide       *string `json:"truncation_side" is:"unmodelled"`
}

// options has the fields that completions and chat share.
type options struct {
	common
	Stream        bool `json:"stream" is:"nullable"`
	StreamOptions *struct {
		IncludeUsage         bool `json:"include_usage"`
		ContinuousUsageStats bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`
	MaxTokens *int `json:"max_tokens"`
	MinTokens int  `json:"min_tokens"`

	Temperature     *float64          `json:"temperature"`
	TopK            *int              `json:"top_k"`
	Seed            *int64            `json:"seed"`
	LogitBias       map[int32]float64 `json:"logit_bias"`
	AllowedTokenIDs []int32           `json:"allowed_token_ids"`
	// These are checked, and change no token.
	TopP              float64 `json:"top_p" is:"nullable"`
	MinP              float64 `json:"min_p" is:"nullable"`
	PresencePenalty   float64 `json:"presence_penalty" is:"nullable"`
	FrequencyPenalty  float64 `json:"frequency_penalty" is:"nullable"`
	RepetitionPenalty float64 `json:"repetition_penalty" is:"nullable"`
	LengthPenalty     float64 `json:"length_penalty"`

	Stop                       stringOrList `json:"stop"`
	StopTokenIDs               []int32      `json:"stop_token_ids"`
	IgnoreEOS                  bool         `json:"ignore_eos"`
	IncludeStopStrInOutput     bool         `json:"include_stop_str_in_output"`
	SkipSpecialTokens          bool         `json:"skip_special_tokens"`
	SpacesBetweenSpecialTokens bool         `json:"spaces_between_special_tokens"`

	PromptLogprobs         *int            `json:"prompt_logprobs"`
	ReturnTokenIDs         bool            `json:"return_token_ids" is:"nullable"`
	ReturnTokensAsTokenIDs bool            `json:"return_tokens_as_token_ids" is:"nullable"`
	ResponseFormat         *responseFormat `json:"response_format"`
	StructuredOutputs      *constraint     `json:"structured_outputs"`
	KVTransferParams       *transferParams `json:"kv_transfer_params"`
	SessionID              *string         `json:"session_id"`
	StreamInterval         *int            `json:"stream_interval"`

	UseBeamSearch            bool     `json:"use_beam_search" is:"unmodelled"`
	BadWords                 []string `json:"bad_words" is:"unmodelled"`
	LogprobTokenIDs          []int32  `json:"logprob_token_ids" is:"unmodelled"`
	Watermarking             *bool    `json:"watermarking" is:"unmodelled"`
	ThinkingTokenBudget      *int     `json:"thinking_token_budget" is:"unmodelled"`
	RepetitionDetection      object   `json:"repetition_detection" is:"unmodelled"`
	RoutedExpertsPromptStart int      `json:"routed_experts_prompt_start" is:"unmodelled"`
	ReturnTokenOffsets       *bool    `json:"return_token_offsets" is:"unmodelled"`
	MMPayload                string   `json:"mm_payload" is:"unmodelled"`
	ReturnMMKwargs           *bool    `json:"return_mm_kwargs" is:"unmodelled"`
	ECTransferParams         object   `json:"ec_transfer_params" is:"unmodelled"`
	Xargs                    object   `json:"vllm_xargs" is:"unmodelled"`
}

func defaultOptions() options {
	return options{TopP: 1, RepetitionPenalty: 1, SkipSpecialTokens: true}
}

// vLLM checks a request in three places, and what follows differs. After checkSchema fails, a
// prefill engine keeps the request's KV. After checkSampling fails, it is told to free it.
// checkForEngine runs when a stream has begun.

func (c *common) checkSalt() error {
	switch salt := c.CacheSalt; {
	case salt == nil:
	case *salt == "":
		return badParameter("cache_salt", nil, "Parameter 'cache_salt' must be a non-empty string if provided.")
	case utf8.RuneCountInString(*salt) > maxSalt || strings.ContainsAny(*salt, "@/\\\x00"):
		return badParameter("cache_salt", nil, `Parameter 'cache_salt' must be at most 128 characters and must not contain '@', '/', '\\', or NUL.`)
	}
	return nil
}

func (o *options) checkSchema() error {
	promptLogprobs := valueOr(o.PromptLogprobs, 0)
	switch {
	case o.StreamOptions != nil && !o.Stream:
		return badParameter("stream_options", nil, "Stream options can only be defined when `stream=True`.")
	case promptLogprobs < -1:
		return badParameter("prompt_logprobs", promptLogprobs, "`prompt_logprobs` must be a positive value or -1.")
	case promptLogprobs != 0 && o.Stream:
		return badParameter("prompt_logprobs", nil, "`prompt_logprobs` are not available when `stream=True`.")
	case len(o.Stop) > maxStops:
		return schemaError(fieldError{"too_long", "body.stop", fmt.Sprintf("List should have at most %d items after validation", maxStops)})
	case valueOr(o.StreamInterval, 1) < 1:
		return schemaError(fieldError{"greater_than_equal", "body.stream_interval", "Input should be greater than or equal to 1"})
	}
	if err := o.checkConstraint(); err != nil {
		return err
	}
	return o.checkSalt()
}

func (o *options) checkSampling(model *standin.Model, n, maxTokens int) error {
	temperature := o.temperature(model)
	switch {
	case n < 1:
		return badRequest("n must be at least 1, got %d.", n)
	case n > maxChoices:
		return badRequest("n must be at most %d, got %d.", maxChoices, n)
	case o.PresencePenalty < -2 || o.PresencePenalty > 2:
		return badRequest("presence_penalty must be in [-2, 2], got %v.", o.PresencePenalty)
	case o.FrequencyPenalty < -2 || o.FrequencyPenalty > 2:
		return badRequest("frequency_penalty must be in [-2, 2], got %v.", o.FrequencyPenalty)
	case o.RepetitionPenalty <= 0:
		return badRequest("repetition_penalty must be greater than zero, got %v.", o.RepetitionPenalty)
	case temperature < 0:
		return badParameter("temperature", temperature, "temperature must be non-negative, got %v.", temperature)
	case temperature > 2:
		return badParameter("temperature", temperature, "temperature must be in [0, 2], got %v.", temperature)
	case o.TopP <= 0 || o.TopP > 1:
		return badParameter("top_p", o.TopP, "top_p must be in (0, 1], got %v.", o.TopP)
	case valueOr(o.TopK, 0) < -1:
		return badRequest("top_k must be 0 (disable), or at least 1, got %d.", *o.TopK)
	case o.MinP < 0 || o.MinP > 1:
		return badRequest("min_p must be in [0, 1], got %v.", o.MinP)
	case maxTokens < 1:
		return badParameter("max_tokens", maxTokens, "max_tokens must be at least 1, got %d.", maxTokens)
	case o.MinTokens < 0:
		return badRequest("min_tokens must be greater than or equal to 0, got %d.", o.MinTokens)
	case o.MinTokens > maxTokens:
		return badRequest("min_tokens must be less than or equal to max_tokens=%d, got %d.", maxTokens, o.MinTokens)
	case slices.Contains(o.Stop, ""):
		return badRequest("stop cannot contain an empty string.")
	case n > 1 && temperature < greedyBelow:
		return badRequest("n must be 1 when using greedy sampling, got %d.", n)
	}
	return nil
}

func (o *options) checkForEngine(model *standin.Model, logprobs *int) error {
	tooMany := func(count *int) bool { return count != nil && (*count == -1 || *count > maxLogprobs) }
	switch {
	case tooMany(logprobs):
		return badParameter("logprobs", *logprobs, "Requested sample logprobs of %d, which is greater than max allowed: %d", *logprobs, maxLogprobs)
	case tooMany(o.PromptLogprobs):
		return badParameter("prompt_logprobs", *o.PromptLogprobs, "Requested prompt logprobs of %d, which is greater than max allowed: %d", *o.PromptLogprobs, maxLogprobs)
	case o.AllowedTokenIDs != nil && len(o.AllowedTokenIDs) == 0:
		return badParameter("allowed_token_ids", "[]", "allowed_token_ids is not None and empty!")
	}
	lists := map[string][]int32{
		"stop_token_ids": o.StopTokenIDs, "allowed_token_ids": o.AllowedTokenIDs, "logit_bias": slices.Collect(maps.Keys(o.LogitBias)),
	}
	for name, ids := range lists {
		for _, id := range ids {
			if id < 0 || int(id) >= model.Vocabulary {
				return badParameter(name, []int32{id}, "token_id(s) [%d] in %s contain out-of-vocab token ids. Vocabulary size: %d", id, name, model.Vocabulary)
			}
		}
	}
	return nil
}

func checkTokens(model *standin.Model, ids []int32) error {
	if len(ids) == 0 {
		return badRequest("The decoder prompt cannot be empty")
	}
	if highest := slices.Max(ids); int(highest) >= model.Vocabulary {
		return badRequest("Token id %d is out of vocabulary", highest)
	}
	return nil
}

func (s *Server) checkPromptLength(length int) error {
	if context := s.engine.Limits.Context; length > context {
		return badParameter("input_tokens", length, "This model's maximum context length is %d tokens. "+
			"However, your prompt contains %d input tokens, which exceeds this limit even without any output tokens.", context, length)
	}
	return nil
}

func (o *options) temperature(model *standin.Model) float64 {
	return valueOr(o.Temperature, valueOr(model.Generation.Temperature, 1))
}

// sampling is that of a request's choice. Each has the next seed.
func (o *options) sampling(model *standin.Model, choice int) standin.Sampling {
	seed := rand.Uint64()
	if given := valueOr(o.Seed, -1); given != -1 {
		seed = uint64(given) + uint64(choice)
	}
	return standin.Sampling{
		Random: o.temperature(model) >= greedyBelow, Seed: seed, TopK: valueOr(o.TopK, valueOr(model.Generation.TopK, 0)),
		MinTokens: o.MinTokens, IgnoreEOS: o.IgnoreEOS, StopIDs: o.StopTokenIDs, Bias: o.LogitBias, Allowed: o.AllowedTokenIDs,
	}
}

func valueOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

// isSet reports that a raw field is there, and is not null.
func isSet(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }
