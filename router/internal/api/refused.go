package api

import (
	"math"
	"slices"
)

// refusedOptions change the answer on some other server, and Baton has nothing like them.
var refusedOptions = []string{
	// vLLM
	"guided_grammar", "guided_whitespace_pattern", "use_beam_search", "truncate_prompt_tokens", "allowed_token_ids", "bad_words",
	"logits_processors", "prompt_logprobs", "logprob_token_ids", "repetition_detection", "return_tokens_as_token_ids",
	"kv_transfer_params", "lora_request", "prompt_embeds", "multi_modal_data", "watermarking",
	// SGLang
	"ebnf", "structural_tag", "stop_regex", "custom_params", "beam_width", "watermark", "lora_path", "lora_id", "session_params",
	"custom_logit_processor", "return_hidden_states", "return_routed_experts", "input_embeds", "positional_embed_overrides",
	"image_data", "video_data", "audio_data", "token_ids_logprob", "token_ids_logprob_rows", "decision_layout", "bidir_prefix_len",
	// llama.cpp
	"lora", "samplers", "grammar_lazy", "grammar_triggers", "post_sampling_probs", "reasoning_budget_message", "input_prefix", "input_suffix", "input_extra",
	// Ollama and TGI
	"system", "template", "images", "adapter_id", "truncate", "return_full_text", "tool_prompt", "guideline",
	// OpenAI and OpenRouter
	"moderation", "plugins", "deferred_tools",
}

// samplers are those that Baton lacks, each with the values that turn it off. Front ends send
// them all, whatever the server. Their other parameters, such as mirostat_tau, do nothing alone.
var samplers = []struct {
	name string
	off  []float64
}{
	{"length_penalty", []float64{1}},
	{"typical_p", []float64{1}},
	{"tfs_z", []float64{1}},
	{"top_a", []float64{0}},
	{"top_n_sigma", []float64{-1, 0}},
	{"mirostat", []float64{0}},
	{"mirostat_mode", []float64{0}},
	{"dynatemp_range", []float64{0}},
	{"xtc_probability", []float64{0}},
	{"dry_multiplier", []float64{0}},
	{"adaptive_target", []float64{-1}},
	{"min_keep", []float64{0, 1}},
	{"n_indent", []float64{0}},
	{"t_max_predict_ms", []float64{-1, 0}},
	{"no_repeat_ngram_size", []float64{0}},
	{"num_beams", []float64{1}},
}

func (r *Request) refuseOptions(f fields) {
	f.refuse(refusedOptions...)
	if r.Constrained() { // SGLang's constraint then waits for the end of the reasoning
		f.refuse("require_reasoning")
	}
	if f.values["context"].isArray() { // Ollama's earlier tokens; gateways give the name to other things
		f.refuse("context")
	}
	for _, sampler := range samplers {
		f.refuseUnless(sampler.name, sampler.off...)
	}
	if s := r.Sampling; or(s.RepetitionPenalty, 1) != 1 || or(s.PresencePenalty, 0) != 0 || or(s.FrequencyPenalty, 0) != 0 {
		f.refuseUnless("repeat_last_n", -1) // Baton's penalties have no window
		if string(f.get("penalize_newline")) == "false" {
			f.fail(Unsupported(f.path("penalize_newline"), f.path("penalize_newline")+" false"))
		}
	}
	if bestOf := or(f.integer("best_of", 1, math.MaxInt32), 1); bestOf != 1 && bestOf != r.N {
		f.fail(Unsupported(f.path("best_of"), f.path("best_of")+" other than n"))
	}
}

// refuseUnless fails on a field that has none of the values which ask for nothing.
func (f fields) refuseUnless(name string, off ...float64) {
	if number, ok := f.get(name).float(); !ok || !slices.Contains(off, number) {
		f.refuse(name)
	}
}
