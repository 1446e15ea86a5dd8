package api

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/zeebo/xxh3"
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
const CompletionMaxTokens, GenerateMaxTokens = 16, 128

// Format is the dialect that a request came in, and that its reply takes.
type Format int

// The formats.
const (
	Chat Format = iota
	Completion
	Generate // SGLang's native call
	Responses
	Messages // Anthropic's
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
	StopTokensField  string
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
	// Response is set only by ParseResponses.
	Response *Response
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

// readServing reads the top-level options that all formats share.
func (r *Request) readServing(f fields) {
	r.readEnvelope(f)
	r.ReturnTokenIDs = f.boolean("return_token_ids", false)
	r.ReturnTimings = f.boolean("return_timings", false)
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
	r.RoutingKey = readRoutingKey(f)
	r.Priority = int64(or(f.integer("priority", math.MinInt, math.MaxInt), 0))
	if f.has("service_tier") {
		r.Offline = f.oneOf("service_tier", "auto", "default", "flex", "scale", "priority", "fast", "ultrafast", "standard_only") == "flex"
	}
}

// readRoutingKey takes the first key that is given, since they name different things. A key is
// only a hint, so none is refused.
func readRoutingKey(f fields) string {
	const mostBytes = 256
	var key string
	for _, name := range []string{"routing_key", "prompt_cache_key", "session_id"} {
		if v := f.get(name); key == "" && v.isString() {
			key = v.text()
		}
	}
	if len(key) > mostBytes {
		return strconv.FormatUint(xxh3.HashString(key), 16)
	}
	return key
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
