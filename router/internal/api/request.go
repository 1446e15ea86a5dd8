package api

import (
	"encoding/json"
	"math"
	"strconv"
)

// The limits of a request, whatever the model.
const (
	maxChoices     = 128
	maxSequences   = 2048
	maxStops       = 64
	maxStopBytes   = 16 << 10
	maxStopTokens  = 1024
	maxTopLogprobs = 20
	maxNameBytes   = 1024
)

// The lengths of an answer whose request sets none.
const completionMaxTokens, generateMaxTokens = 16, 128

// Format is the dialect that a request came in, and that its reply takes.
type Format int

// The formats.
const (
	Chat Format = iota
	Completion
	Generate // SGLang's native call
)

// Request asks for N choices of each prompt.
type Request struct {
	Format Format
	// ID is the client's name for the request, where the body has one.
	ID    string
	Model string
	// Adapter is the LoRA adapter that Model stands for, once the server has looked that up.
	Adapter string
	Input
	// Batch says that the prompts came as a list.
	Batch bool
	N     int

	// MaxTokens is the client's limit. Without one the answer runs to DefaultMaxTokens or
	// to the end of the context, whichever is nearer.
	MaxTokens        *int
	MaxTokensField   string
	DefaultMaxTokens int
	MinTokens        int
	MinTokensField   string
	Stop             []string
	StopTokens       []int32
	IgnoreEOS        bool
	Sampling         Sampling
	CacheSalt        string
	Priority         int64
	// Offline work runs only on spare capacity.
	Offline bool
	// RoutingKey is the body's name for a session. A header's takes precedence.
	RoutingKey string

	Tools ToolUse
	// The answer must fit the JSON Schema, match the whole of Regex, or be one of Choices.
	// At most one of them is set, and SchemaField is where the client put it.
	Schema      json.RawMessage
	Regex       string
	Choices     []string
	SchemaField string

	// ReasoningBudget is the most tokens of reasoning, after which the answer must begin.
	ReasoningBudget      *int
	ReasoningBudgetField string
	// HideReasoning leaves the reasoning out of the reply. It is still generated and counted.
	HideReasoning bool

	Stream, IncludeUsage bool
	KeepStop             bool
	SkipSpecial          bool
	SplitReasoning       bool
	Echo                 bool
	Logprobs             bool
	TopLogprobs          int
	// PromptLogprobs asks for those of the prompt, from position PromptLogprobsFrom on.
	PromptLogprobs     bool
	PromptLogprobsFrom int
	// LogprobText adds each token's text to SGLang's logprobs.
	LogprobText                   bool
	ReturnTokenIDs, ReturnTimings bool

	// Ignored names a field that Baton passes over, and that may change an attached engine's answer.
	Ignored string
	// Forward is set only by ParseForward.
	Forward *Forward
}

// Constrained reports whether the answer must fit a schema, a regular expression or a choice.
func (r *Request) Constrained() bool { return r.Schema != nil || r.Regex != "" || r.Choices != nil }

// Input is a conversation, or else prompts.
type Input struct {
	// Field is where the client put it.
	Field        string
	Conversation *Conversation
	Prompts      []Prompt
	// AddSpecial lets the tokenizer add its own tokens, such as BOS, to text.
	AddSpecial bool
}

// Prompt is token ids, or else text.
type Prompt struct {
	Text   string
	Tokens []int32
}

// Sampling holds what the client said; nil leaves the choice to the model's defaults.
type Sampling struct {
	Temperature, TopP, MinP, RepetitionPenalty *float64
	TopK                                       *int
	PresencePenalty, FrequencyPenalty          *float64
	Seed                                       *uint64
	LogitBias                                  map[int32]float32
}

// readSampling reads the options that all formats spell alike.
func (r *Request) readSampling(f fields) {
	r.N = or(f.integer("n", 1, maxChoices), 1)
	r.Sampling = Sampling{
		Temperature:       f.number("temperature", 0, 2),
		TopP:              f.number("top_p", 0, 1),
		MinP:              f.number("min_p", 0, 1),
		RepetitionPenalty: f.number("repetition_penalty", 0.01, 100),
		TopK:              f.integer("top_k", -1, math.MaxInt32),
		PresencePenalty:   f.number("presence_penalty", -2, 2),
		FrequencyPenalty:  f.number("frequency_penalty", -2, 2),
		Seed:              readSeed(f, f.either("seed", "sampling_seed")),
		LogitBias:         readLogitBias(f),
	}
	r.MaxTokensField = f.prefix + r.MaxTokensField
	minimum := f.either("min_tokens", "min_new_tokens")
	r.MinTokens, r.MinTokensField = or(f.integer(minimum, 0, or(r.MaxTokens, math.MaxInt32)), 0), f.prefix+minimum
	r.Stop = readStops(f)
	r.StopTokens = readStopTokens(f)
	r.IgnoreEOS = f.boolean("ignore_eos", false)
	r.KeepStop = f.boolean(f.either("include_stop_str_in_output", "no_stop_trim"), false)
	r.SkipSpecial = f.boolean("skip_special_tokens", true)
	if sequences := len(r.Prompts) * r.N; sequences > maxSequences {
		f.invalid("n", "times the number of prompts is %d, and the limit is %d", sequences, maxSequences)
	}
	f.refuse("regex", "ebnf", "structural_tag", "stop_regex", "custom_params", "beam_width", "watermark")
}

func (r *Request) readMaxTokens(f fields, name string, otherwise int) {
	r.MaxTokens, r.MaxTokensField, r.DefaultMaxTokens = f.integer(name, 0, math.MaxInt32), name, otherwise
}

// readServing reads the top-level options that all formats share.
func (r *Request) readServing(f fields) {
	r.readEnvelope(f)
	r.ReturnTokenIDs = f.boolean("return_token_ids", false)
	r.ReturnTimings = f.boolean("return_timings", false)
	f.refuse("lora_path", "lora_id", "lora_request", "session_params", "custom_logit_processor",
		"return_hidden_states", "return_routed_experts", "input_embeds", "prompt_embeds")
}

// readEnvelope reads the options that say how the router is to treat a request.
func (r *Request) readEnvelope(f fields) {
	r.ID = f.text(f.either("request_id", "rid"), maxNameBytes)
	r.Model = f.text("model", maxNameBytes)
	r.Stream = f.boolean("stream", false)
	r.CacheSalt = f.text("cache_salt", maxNameBytes)
	if extra := f.text("extra_key", maxNameBytes); r.CacheSalt == "" {
		r.CacheSalt = extra
	} else if extra != "" {
		f.invalid("extra_key", "and cache_salt are one option: give either")
	}
	r.Priority = int64(or(f.integer("priority", math.MinInt, math.MaxInt), 0))
	if f.has("service_tier") {
		r.Offline = f.oneOf("service_tier", "auto", "default", "flex", "scale", "priority", "fast") == "flex"
	}
}

// readSeed takes any 64-bit integer, signed or not.
func readSeed(f fields, name string) *uint64 {
	v := f.get(name)
	if v == nil {
		return nil
	}
	if seed, ok := v.int(); ok {
		return new(uint64(seed))
	}
	seed, err := strconv.ParseUint(string(v), 10, 64)
	if err != nil {
		f.mistyped(name, "a 64-bit integer", v)
	}
	return &seed
}

func readStops(f fields) []string {
	list := f.get("stop")
	switch {
	case list == nil:
		return nil
	case list.isString():
		list = append(append(value("["), list...), ']')
	case !list.isArray():
		f.mistyped("stop", "a string or an array of strings", list)
		return nil
	}
	if count := list.count(); count > maxStops {
		f.invalid("stop", "has %d strings, and the limit is %d", count, maxStops)
		return nil
	}
	var stops []string
	for _, element := range list.elements() {
		if !element.isString() {
			f.invalid("stop", "must hold only strings, not %s", element.describe())
		} else if stop := element.text(); len(stop) > maxStopBytes {
			f.invalid("stop", "has a string of %d bytes, and the limit is %d", len(stop), maxStopBytes)
		} else if stop != "" {
			stops = append(stops, stop)
		}
	}
	return stops
}

func readStopTokens(f fields) []int32 {
	list := f.array("stop_token_ids")
	if list == nil {
		return nil
	}
	if count := list.count(); count > maxStopTokens {
		f.invalid("stop_token_ids", "has %d ids, and the limit is %d", count, maxStopTokens)
		return nil
	}
	return f.tokens("stop_token_ids", list)
}

func readLogitBias(f fields) map[int32]float32 {
	const maxEntries = 1024
	v := f.get("logit_bias")
	if v == nil {
		return nil
	}
	if !v.isObject() {
		f.mistyped("logit_bias", "an object", v)
		return nil
	}
	if count := v.count() / 2; count > maxEntries {
		f.invalid("logit_bias", "has %d entries, and the limit is %d", count, maxEntries)
		return nil
	}
	biases := map[int32]float32{}
	for key, member := range v.members() {
		id, err := strconv.ParseUint(key, 10, 31)
		if err != nil {
			f.invalid("logit_bias", "has the key %q, which is not a token id", Clip(key))
		}
		bias, ok := member.float()
		if !ok || math.Abs(bias) > 100 {
			f.invalid("logit_bias", "values must be numbers from -100 to 100, not %s", member.describe())
		}
		biases[int32(id)] = float32(bias)
	}
	return biases
}

// readPrompts reads a string, token ids, or a list of either.
func readPrompts(f fields, name string) (prompts []Prompt, batch bool) {
	f.require(name)
	v := f.get(name)
	read := func(name string, v value) Prompt {
		if v.isString() {
			return Prompt{Text: v.text()}
		}
		if !v.isArray() {
			f.mistyped(name, "a string or an array of token ids", v)
		}
		return Prompt{Tokens: f.tokens(name, v)}
	}
	if !v.isArray() || v.first() == nil || v.first().isNumber() {
		return []Prompt{read(name, v)}, false
	}
	if count := v.count(); count > maxSequences {
		f.invalid(name, "has %d prompts, and the limit is %d", count, maxSequences)
		return nil, true
	}
	for i, element := range v.elements() {
		prompts = append(prompts, read(indexed(name, i), element))
	}
	return prompts, true
}

func indexed(name string, i int) string { return name + "[" + strconv.Itoa(i) + "]" }

// complete ends the reading of a request that generates.
func (r *Request) complete(f fields) (*Request, error) {
	if !f.failed() {
		f.noteUnread()
		r.Ignored = Clip(f.verdict.ignored)
	}
	return finish(f, r)
}

func finish[T any](f fields, result *T) (*T, error) {
	if f.failed() {
		return nil, f.verdict.mistake
	}
	return result, nil
}
