package text

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/hf/pyjson"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
)

// Generation is how the model's authors ask for it to be sampled. A nil field is one
// that they left open.
type Generation struct {
	Temperature       *float64 `json:"temperature"`
	TopP              *float64 `json:"top_p"`
	MinP              *float64 `json:"min_p"`
	RepetitionPenalty *float64 `json:"repetition_penalty"`
	TopK              *int     `json:"top_k"` // 0 keeps all

	// EOS holds, in order, every token that any of the files says ends a reply. They often
	// disagree, and a missed one makes the model talk past its turn.
	EOS []int32 `json:"-"`
}

func (f folder) generation(t *tokenizer.Tokenizer, eosToken string) (Generation, error) {
	g, err := f.sampling()
	if err != nil {
		return g, err
	}
	for _, name := range []string{generationFile, configFile} {
		ids, err := f.endTokens(name)
		if err != nil {
			return g, err
		}
		g.EOS = append(g.EOS, ids...)
	}
	if id, ok := t.ID(eosToken); ok && eosToken != "" {
		g.EOS = append(g.EOS, id)
	}
	// In Harmony a call ends the turn too, which some of gpt-oss's folders do not say.
	if id, ok := t.ID("<|call|>"); ok && eosToken == "<|return|>" {
		g.EOS = append(g.EOS, id)
	}
	// A config that was never filled in keeps its class's default, which no token may have.
	g.EOS = slices.DeleteFunc(g.EOS, func(id int32) bool { return id < 0 || int(id) >= t.Size() })
	slices.Sort(g.EOS)
	g.EOS = slices.Compact(g.EOS)
	return g, nil
}

// sampling holds the defaults to what a worker's sampler takes, so that no request fails on one.
func (f folder) sampling() (g Generation, err error) {
	var file map[string]any
	if err := f.decode(generationFile, &file); err != nil {
		return g, err
	}
	read := func(key, want string, valid func(float64) bool) *float64 {
		value, isNumber := file[key].(float64)
		if isNumber && valid(value) {
			return &value
		}
		if file[key] != nil && err == nil {
			err = fmt.Errorf("%s: %s must be %s, not %.80s", generationFile, key, want, pyjson.Show(file[key]))
		}
		return nil
	}
	const tiny, huge = math.SmallestNonzeroFloat32, math.MaxFloat32
	within := func(low, high float64) func(float64) bool {
		return func(value float64) bool { return value >= low && value <= high }
	}
	g.Temperature = read("temperature", "a finite number of at least 0", within(0, huge))
	g.TopP = read("top_p", "above 0 and at most 1", within(tiny, 1))
	g.MinP = read("min_p", "from 0 to 1", within(0, 1))
	g.RepetitionPenalty = read("repetition_penalty", "a finite number above 0", within(tiny, huge))
	isCount := func(value float64) bool { return value == math.Trunc(value) && value <= math.MaxInt32 }
	if topK := read("top_k", fmt.Sprint("a whole number of at most ", math.MaxInt32), isCount); topK != nil {
		g.TopK = new(int(max(*topK, 0)))
	}
	return g, err
}

// endTokens reads eos_token_id, which is one id or a list. A vision model may keep it under text_config.
func (f folder) endTokens(name string) ([]int32, error) {
	var file struct {
		EOS  json.RawMessage `json:"eos_token_id"`
		Text struct {
			EOS json.RawMessage `json:"eos_token_id"`
		} `json:"text_config"`
	}
	if err := f.decode(name, &file); err != nil {
		return nil, err
	}
	if isNull(file.EOS) {
		file.EOS = file.Text.EOS
	}
	if isNull(file.EOS) {
		return nil, nil
	}
	var ids []int32
	if json.Unmarshal(file.EOS, &ids) == nil {
		return ids, nil
	}
	var id int32
	if json.Unmarshal(file.EOS, &id) != nil {
		return nil, fmt.Errorf("%s: eos_token_id must be a token id or a list of them, not %.80s", name, pyjson.Show(file.EOS))
	}
	return []int32{id}, nil
}
