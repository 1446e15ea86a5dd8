package sglang

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const maxStops = 32

// options are the sampling parameters that every route has under one name.
type options struct {
	Stop              oneOrMany[string]  `json:"stop"`
	StopTokenIDs      []int32            `json:"stop_token_ids"`
	StopRegex         oneOrMany[string]  `json:"stop_regex"`
	Temperature       float64            `json:"temperature"`
	TopP              float64            `json:"top_p"`
	TopK              int                `json:"top_k"`
	MinP              float64            `json:"min_p"`
	FrequencyPenalty  float64            `json:"frequency_penalty"`
	PresencePenalty   float64            `json:"presence_penalty"`
	RepetitionPenalty float64            `json:"repetition_penalty"`
	N                 int                `json:"n"`
	Regex             string             `json:"regex"`
	EBNF              string             `json:"ebnf"`
	IgnoreEOS         bool               `json:"ignore_eos"`
	SkipSpecialTokens bool               `json:"skip_special_tokens"`
	NoStopTrim        bool               `json:"no_stop_trim"`
	LogitBias         map[string]float64 `json:"logit_bias"`
	CustomParams      object             `json:"custom_params"`
}

func defaultOptions() options {
	return options{Temperature: 1, TopP: 1, TopK: -1, RepetitionPenalty: 1, N: 1, SkipSpecialTokens: true}
}

// params is /generate's sampling_params.
type params struct {
	options
	// MaxNewTokens is nil for the rest of the context.
	MaxNewTokens  *int   `json:"max_new_tokens"`
	MinNewTokens  int    `json:"min_new_tokens"`
	SamplingSeed  *int64 `json:"sampling_seed"`
	JSONSchema    string `json:"json_schema"`
	StructuralTag string `json:"structural_tag"`

	// These are accepted, and do nothing here.
	SpacesBetweenSpecialTokens bool   `json:"spaces_between_special_tokens"`
	StreamInterval             int    `json:"stream_interval"`
	BeamWidth                  int    `json:"beam_width"`
	Watermark                  object `json:"watermark"`
	UseRemainingContext        bool   `json:"use_remaining_context"`
}

// parseParams refuses unknown keys, which SGLang does only here.
func parseParams(data json.RawMessage) (params, error) {
	p := params{options: defaultOptions(), MaxNewTokens: new(128)}
	if len(data) == 0 {
		return p, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p); err != nil {
		return p, fmt.Errorf("sampling_params: %s", strings.ReplaceAll(strings.TrimPrefix(err.Error(), "json: "), `"`, "`"))
	}
	return p, nil
}

func (p *params) maxTokens() int {
	if p.MaxNewTokens == nil {
		return math.MaxInt
	}
	return *p.MaxNewTokens
}

// greedy also holds with a temperature, if only one token is left to draw from.
func (p *params) greedy() bool { return p.Temperature < 1e-6 || p.TopK == 1 }

func (p *params) check(vocabulary int) error {
	grammars := 0
	for _, grammar := range []string{p.JSONSchema, p.Regex, p.EBNF, p.StructuralTag} {
		grammars += min(len(grammar), 1)
	}
	for _, rule := range []struct {
		holds       bool
		name, bound string
		value       any
	}{
		{p.N >= 1, "n", "an integer >= 1", p.N},
		{p.Temperature >= 0, "temperature", "a non-negative finite number", p.Temperature},
		{p.TopP > 0 && p.TopP <= 1, "top_p", "in (0, 1]", p.TopP},
		{p.MinP >= 0 && p.MinP <= 1, "min_p", "in [0, 1]", p.MinP},
		{p.greedy() || p.TopK == -1 || p.TopK >= 1, "top_k", "-1 (disable) or at least 1", p.TopK},
		{math.Abs(p.FrequencyPenalty) <= 2, "frequency_penalty", "in [-2, 2]", p.FrequencyPenalty},
		{math.Abs(p.PresencePenalty) <= 2, "presence_penalty", "in [-2, 2]", p.PresencePenalty},
		{p.RepetitionPenalty > 0 && p.RepetitionPenalty <= 2, "repetition_penalty", "in (0, 2]", p.RepetitionPenalty},
		{p.maxTokens() >= 0, "max_new_tokens", "at least 0", p.maxTokens()},
		{p.MinNewTokens >= 0 && p.MinNewTokens <= p.maxTokens(), "min_new_tokens", "in [0, max_new_tokens]", p.MinNewTokens},
		{len(p.Stop.values) <= maxStops, "the number of stop strings", "at most 32", len(p.Stop.values)},
		{grammars <= 1, "the number of json_schema, regex, ebnf and structural_tag", "at most 1", grammars},
	} {
		if !rule.holds {
			return fmt.Errorf("%s must be %s, got %v", rule.name, rule.bound, rule.value)
		}
	}
	for key := range p.LogitBias {
		if id, err := strconv.Atoi(key); err != nil || id < 0 || id >= vocabulary {
			return fmt.Errorf("logit_bias must have keys in [0, %d], got %s", vocabulary-1, key)
		}
	}
	return nil
}

// sampling is for the core. Its error is that of a grammar which does not compile.
func (p *params) sampling(model *standin.Model) (standin.Sampling, error) {
	sampling := standin.Sampling{
		Random: !p.greedy(), Seed: rand.Uint64(), TopK: p.TopK,
		MinTokens: p.MinNewTokens, IgnoreEOS: p.IgnoreEOS, Bias: map[int32]float64{},
	}
	if p.SamplingSeed != nil {
		sampling.Seed = uint64(*p.SamplingSeed)
	}
	if !p.IgnoreEOS { // it covers the request's own stop tokens too
		sampling.StopIDs = p.StopTokenIDs
	}
	for key, bias := range p.LogitBias {
		id, _ := strconv.Atoi(key) // checked
		sampling.Bias[int32(id)] = bias
	}
	example, err := p.example()
	if example != "" {
		sampling.Script = model.Tokenizer.Encode(example, false)
	}
	return sampling, err
}

// example is the output under a grammar: a value that fits a schema, the literal start of a
// regular expression's first alternative, or an EBNF grammar's first string.
func (p *params) example() (string, error) {
	switch {
	case p.JSONSchema != "":
		if !json.Valid([]byte(p.JSONSchema)) {
			return "", errors.New("json_schema is not JSON")
		}
		return string(standin.Example(json.RawMessage(p.JSONSchema))), nil
	case p.Regex != "":
		if _, err := regexp.Compile(p.Regex); err != nil {
			return "", err
		}
		return regexp.MustCompile(`[\w ]+`).FindString(p.Regex), nil
	case p.EBNF != "":
		_, rest, _ := strings.Cut(p.EBNF, `"`)
		literal, _, _ := strings.Cut(rest, `"`)
		return literal, nil
	}
	return "", nil
}
