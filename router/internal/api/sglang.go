package api

import "math"

// ParseGenerate reads the body of SGLang's POST /generate.
func ParseGenerate(body []byte) (*Request, error) {
	f := readOptions(body)
	if f.has("text") == f.has("input_ids") {
		f.invalid("text", "or input_ids is required, and only one of them")
	}
	r := &Request{Format: Generate, Input: Input{Field: f.either("text", "input_ids"), AddSpecial: true}}
	r.Prompts, r.Batch = readPrompts(f, r.Field)
	for _, prompt := range r.Prompts {
		// Taking "1 2 3" for text, or [1, 2, 3] for ids, would hide the client's mistake.
		if isText := prompt.Tokens == nil; isText && r.Field == "input_ids" {
			f.invalid("input_ids", "must hold token ids: send a string as text")
		} else if !isText && r.Field == "text" {
			f.invalid("text", "must be a string or a list of strings: send token ids as input_ids")
		}
	}
	r.readServing(f)

	f.object("sampling_params") // which readOptions has merged in, if it is an object
	r.readMaxTokens(f, GenerateMaxTokens, "max_new_tokens", "max_tokens")
	r.readSampling(f)

	r.Logprobs = f.boolean("return_logprob", false)
	r.LogprobText = f.boolean("return_text_in_logprobs", false)
	top := or(f.integer("top_logprobs_num", 0, maxTopLogprobs), 0)
	from := or(f.integer("logprob_start_len", -1, math.MaxInt32), -1)
	if r.Logprobs {
		r.TopLogprobs, r.PromptLogprobs, r.PromptLogprobsFrom = top, from >= 0, max(0, from)
	}
	f.refuse("suffix", "echo", "tools")
	refuseBudget(f)
	return r.complete(f)
}
