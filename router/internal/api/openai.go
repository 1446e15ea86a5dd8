package api

import "math"

// ParseChat reads the body of POST /v1/chat/completions. Like the other parsers it
// returns only errors of type *Error, and a request that points into body.
func ParseChat(body []byte) (*Request, error) { return readChat(readOptions(body)) }

func readChat(f fields) (*Request, error) {
	r := &Request{Format: Chat, Input: readConversation(f), Tools: readToolUse(f)}
	r.readMaxTokens(f, math.MaxInt32, "max_completion_tokens", "max_tokens")
	r.readOpenAI(f)
	r.readReasoning(f)
	r.Logprobs = f.boolean("logprobs", false)
	r.readTopLogprobs(f)
	f.refuse("echo", "functions", "audio", "web_search_options", "allowed_tools", "input_ids", "task")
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
	f := readOptions(body)
	r := &Request{Format: Completion, Input: Input{Field: "prompt", AddSpecial: f.boolean("add_special_tokens", true)}}
	r.Prompts, r.Batch = readPrompts(f, "prompt")
	r.readMaxTokens(f, CompletionMaxTokens, "max_tokens", "max_completion_tokens")
	r.readOpenAI(f)
	// Some clients send the chat call's booleans here.
	if logprobs := string(f.get("logprobs")); logprobs == "true" || logprobs == "false" {
		r.Logprobs = logprobs == "true"
	} else if top := f.integer("logprobs", 0, maxTopLogprobs); top != nil {
		r.Logprobs, r.TopLogprobs = true, *top
	}
	r.readTopLogprobs(f)
	r.Echo = f.boolean("echo", false)
	r.PromptLogprobs = r.Echo && r.Logprobs
	f.refuse("suffix", "tools")
	refuseBudget(f)
	return r.complete(f)
}

func (r *Request) readOpenAI(f fields) {
	r.readServing(f)
	r.readSampling(f)
	r.IncludeUsage = f.object("stream_options").boolean("include_usage", false) && r.Stream
	if usage := f.values["usage"]; usage.isObject() && f.object("usage").boolean("include", false) { // OpenRouter's
		r.IncludeUsage = r.Stream
	}
}

// readTopLogprobs reads OpenAI's count, and llama.cpp's and TGI's, which need no logprobs beside them.
func (r *Request) readTopLogprobs(f fields) {
	name := f.spelling(topLogprobsNames...)
	switch top := or(f.integer(name, 0, maxTopLogprobs), 0); {
	case top == 0:
	case r.TopLogprobs > 0 && r.TopLogprobs != top:
		f.conflict(name, f.path("logprobs"))
	case name == "top_logprobs" && !r.Logprobs && r.Format == Chat:
		f.invalid(name, "needs logprobs to be true")
	default:
		r.Logprobs, r.TopLogprobs = true, top
	}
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
	f := readOptions(body)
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
