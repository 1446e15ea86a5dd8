package api

import (
	"encoding/json"
	"math"

	"github.com/baton-serving/baton/internal/grammar"
)

// ParseChat reads the body of POST /v1/chat/completions. Like the other parsers it
// returns only errors of type *Error, and a request that points into body.
func ParseChat(body []byte) (*Request, error) {
	f := readFields(body)
	r := &Request{Format: Chat, Input: readConversation(f), Tools: readToolUse(f)}
	r.readMaxTokens(f, f.either("max_completion_tokens", "max_tokens"), math.MaxInt32)
	r.readOpenAI(f)
	r.SplitReasoning = f.boolean("separate_reasoning", true)
	r.Logprobs = f.boolean("logprobs", false)
	r.TopLogprobs = or(f.integer("top_logprobs", 0, maxTopLogprobs), 0)
	if r.TopLogprobs > 0 && !r.Logprobs {
		f.invalid("top_logprobs", "needs logprobs to be true")
	}
	f.refuse("echo", "functions", "audio", "web_search_options", "reasoning_effort", "verbosity",
		"thinking", "thinking_token_budget")
	if !f.boolean("include_reasoning", true) {
		f.fail(Unsupported("include_reasoning", "include_reasoning false"))
	}
	if call := string(f.get("function_call")); call != `"none"` && call != `"auto"` {
		f.refuse("function_call")
	}
	if modalities := f.array("modalities"); modalities != nil && (modalities.count() != 1 || string(modalities.first()) != `"text"`) {
		f.refuse("modalities")
	}
	return r.complete(f)
}

// ParseCompletion reads the body of POST /v1/completions.
func ParseCompletion(body []byte) (*Request, error) {
	f := readFields(body)
	r := &Request{Format: Completion, Input: Input{Field: "prompt", AddSpecial: f.boolean("add_special_tokens", true)}}
	r.Prompts, r.Batch = readPrompts(f, "prompt")
	r.readMaxTokens(f, f.either("max_tokens", "max_completion_tokens"), completionMaxTokens)
	r.readOpenAI(f)
	// Some clients send the chat call's booleans here.
	if logprobs := string(f.get("logprobs")); logprobs == "true" || logprobs == "false" {
		r.Logprobs = logprobs == "true"
	} else if top := f.integer("logprobs", 0, maxTopLogprobs); top != nil {
		r.Logprobs, r.TopLogprobs = true, *top
	}
	r.Echo = f.boolean("echo", false)
	r.PromptLogprobs = r.Echo && r.Logprobs
	f.refuse("suffix")
	return r.complete(f)
}

func (r *Request) readOpenAI(f fields) {
	r.readServing(f)
	r.readSampling(f)
	r.IncludeUsage = f.object("stream_options").boolean("include_usage", false) && r.Stream
	r.Schema, r.SchemaField = readResponseFormat(f.object("response_format")), "response_format"
	if bestOf := or(f.integer("best_of", 1, math.MaxInt32), 1); bestOf != 1 && bestOf != r.N {
		f.fail(Unsupported("best_of", "best_of other than n"))
	}
	if penalty, _ := f.get("length_penalty").float(); penalty != 1 {
		f.refuse("length_penalty")
	}
	f.refuse("guided_json", "guided_regex", "guided_choice", "guided_grammar", "guided_whitespace_pattern",
		"structured_outputs", "json_schema", "use_beam_search", "truncate_prompt_tokens", "allowed_token_ids", "bad_words",
		"logits_processors", "prompt_logprobs", "logprob_token_ids", "repetition_detection", "return_tokens_as_token_ids", "kv_transfer_params")
}

func readResponseFormat(f fields) json.RawMessage {
	if len(f.values) == 0 {
		return nil
	}
	switch f.oneOf("type", "text", "json_object", "json_schema") {
	case "json_object":
		return json.RawMessage(grammar.AnyObject)
	case "json_schema":
		f.require("json_schema")
		spec := f.object("json_schema")
		spec.require("schema")
		return json.RawMessage(spec.get("schema"))
	}
	return nil
}

// Tokenize is the body of POST /tokenize.
type Tokenize struct {
	Model string
	Input
	// Ignored is as in Request.
	Ignored string
}

// ParseTokenize reads the body of POST /tokenize.
func ParseTokenize(body []byte) (*Tokenize, error) {
	f := readFields(body)
	r := &Tokenize{Model: f.text("model", maxNameBytes)}
	if f.has("messages") {
		r.Input = readConversation(f)
	} else {
		if !f.has("prompt") {
			f.invalid("prompt", "or messages is required")
		}
		r.Input = Input{
			Field:      "prompt",
			Prompts:    []Prompt{{Text: f.text("prompt", math.MaxInt)}},
			AddSpecial: f.boolean("add_special_tokens", true),
		}
	}
	f.noteUnread()
	r.Ignored = Clip(f.verdict.ignored)
	return finish(f, r)
}

// Detokenize is the body of POST /detokenize.
type Detokenize struct {
	Model  string
	Tokens []int32
}

// ParseDetokenize reads the body of POST /detokenize.
func ParseDetokenize(body []byte) (*Detokenize, error) {
	f := readFields(body)
	f.require("tokens")
	return finish(f, &Detokenize{Model: f.text("model", maxNameBytes), Tokens: f.tokens("tokens", f.get("tokens"))})
}
