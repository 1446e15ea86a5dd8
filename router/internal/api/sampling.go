package api

import (
	"math"
	"slices"
	"strconv"
)

// Sampling holds what the client said; nil leaves the choice to the model's defaults.
type Sampling struct {
	Temperature, TopP, MinP, RepetitionPenalty *float64
	TopK                                       *int
	PresencePenalty, FrequencyPenalty          *float64
	Seed                                       *uint64
	LogitBias                                  map[int32]float32
	LogitBiasField                             string
}

// The names of an option start with the one that vLLM's and SGLang's OpenAI routes read.
var (
	choicesNames     = []string{"n", "n_cmpl", "num_return_sequences"}
	repetitionNames  = []string{"repetition_penalty", "repeat_penalty"}
	seedNames        = []string{"seed", "sampling_seed", "random_seed"}
	minTokensNames   = []string{"min_tokens", "min_new_tokens"}
	stopNames        = []string{"stop", "stop_sequences"}
	keepStopNames    = []string{"include_stop_str_in_output", "no_stop_trim"}
	topLogprobsNames = []string{"top_logprobs", "n_probs", "top_n_tokens"}
)

// readSampling reads the options that all formats share, in each server's spelling.
func (r *Request) readSampling(f fields) {
	choices := f.spelling(choicesNames...)
	r.N = or(f.integer(choices, 1, maxChoices), 1)
	if sequences := len(r.Prompts) * r.N; sequences > maxSequences {
		f.invalid(choices, "times the number of prompts is %d, and the limit is %d", sequences, maxSequences)
	}
	r.Sampling = Sampling{
		Temperature:       f.number("temperature", 0, 2),
		TopP:              f.number("top_p", 0, 1),
		MinP:              f.number("min_p", 0, 1),
		RepetitionPenalty: f.number(f.spelling(repetitionNames...), 0.01, 100),
		TopK:              f.integer("top_k", -1, math.MaxInt32),
		PresencePenalty:   f.number("presence_penalty", -2, 2),
		FrequencyPenalty:  f.number("frequency_penalty", -2, 2),
		Seed:              readSeed(f, f.spelling(seedNames...)),
		LogitBias:         readLogitBias(f),
		LogitBiasField:    f.path("logit_bias"),
	}
	// As in TGI, any option of the sampler turns it on again.
	if s := &r.Sampling; !f.boolean("do_sample", true) && s.Temperature == nil && s.TopP == nil && s.TopK == nil {
		s.Temperature = new(0.0)
	}
	minimum := f.spelling(minTokensNames...)
	r.MinTokens, r.MinTokensField = or(f.integer(minimum, 0, or(r.MaxTokens, math.MaxInt32)), 0), f.path(minimum)
	r.Stop = readStops(f, f.spelling(stopNames...))
	r.StopTokens, r.StopTokensField = readStopTokens(f), f.path("stop_token_ids")
	r.IgnoreEOS = f.boolean("ignore_eos", false)
	r.KeepStop = f.boolean(f.spelling(keepStopNames...), false)
	r.SkipSpecial = f.boolean("skip_special_tokens", true)
	r.readConstraint(f)
	r.refuseOptions(f)
}

// readMaxTokens reads the limit on the answer. Of the names in ranked, the first that is given
// overrides the others, as it does on the API's own server.
func (r *Request) readMaxTokens(f fields, otherwise int, ranked ...string) {
	names := []string{f.either(ranked...)}
	for _, name := range []string{"max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens"} {
		if !slices.Contains(ranked, name) {
			names = append(names, name)
		}
	}
	r.DefaultMaxTokens = otherwise
	for _, name := range []string{"n_predict", "num_predict"} {
		if most := f.integer(name, -2, math.MaxInt32); or(most, 0) < 0 { // llama.cpp's and Ollama's "no limit"
			r.DefaultMaxTokens = math.MaxInt32
		} else {
			names = append(names, name)
		}
	}
	name := f.spelling(names...)
	r.MaxTokens, r.MaxTokensField = f.integer(name, 0, math.MaxInt32), f.path(name)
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

func readStops(f fields, name string) []string {
	list := f.get(name)
	switch {
	case list == nil:
		return nil
	case list.isString():
		list = append(append(value("["), list...), ']')
	case !list.isArray():
		f.mistyped(name, "a string or an array of strings", list)
		return nil
	}
	if count := list.count(); count > maxStops {
		f.invalid(name, "has %d strings, and the limit is %d", count, maxStops)
		return nil
	}
	var stops []string
	for _, element := range list.elements() {
		if !element.isString() {
			f.invalid(name, "must hold only strings, not %s", element.describe())
		} else if stop := element.text(); len(stop) > maxStopBytes {
			f.invalid(name, "has a string of %d bytes, and the limit is %d", len(stop), maxStopBytes)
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
