package text

import (
	"encoding/json"
	"fmt"
	"slices"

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
	var g Generation
	if err := f.decode(generationFile, &g); err != nil {
		return g, err
	}
	if err := g.check(); err != nil {
		return g, fmt.Errorf("%s: %w", generationFile, err)
	}
	if g.TopK != nil {
		*g.TopK = max(*g.TopK, 0)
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
	// A config that was never filled in keeps its class's default, which no token may have.
	g.EOS = slices.DeleteFunc(g.EOS, func(id int32) bool { return id < 0 || int(id) >= t.Size() })
	slices.Sort(g.EOS)
	g.EOS = slices.Compact(g.EOS)
	return g, nil
}

func (g *Generation) check() error {
	switch {
	case g.Temperature != nil && *g.Temperature < 0:
		return fmt.Errorf("temperature must be at least 0, not %v", *g.Temperature)
	case g.TopP != nil && (*g.TopP <= 0 || *g.TopP > 1):
		return fmt.Errorf("top_p must be above 0 and at most 1, not %v", *g.TopP)
	case g.MinP != nil && (*g.MinP < 0 || *g.MinP > 1):
		return fmt.Errorf("min_p must be from 0 to 1, not %v", *g.MinP)
	case g.RepetitionPenalty != nil && *g.RepetitionPenalty <= 0:
		return fmt.Errorf("repetition_penalty must be above 0, not %v", *g.RepetitionPenalty)
	}
	return nil
}

// endTokens reads eos_token_id, which is one id or a list.
func (f folder) endTokens(name string) ([]int32, error) {
	var file struct {
		EOS json.RawMessage `json:"eos_token_id"`
	}
	if err := f.decode(name, &file); err != nil || len(file.EOS) == 0 {
		return nil, err
	}
	var ids []int32
	if json.Unmarshal(file.EOS, &ids) == nil {
		return ids, nil
	}
	var id int32
	if json.Unmarshal(file.EOS, &id) != nil {
		oneLine, _ := json.Marshal(file.EOS) // it came from JSON
		return nil, fmt.Errorf("%s: eos_token_id must be a token id or a list of them, not %.80s", name, oneLine)
	}
	return []int32{id}, nil
}
