package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"
)

// maxTokens bounds the tables that a damaged id could otherwise make enormous.
const maxTokens = 1 << 22

// file is tokenizer.json. Its truncation and padding are left out: transformers too
// ignores them unless a call asks for them.
type file struct {
	AddedTokens   []AddedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
	Model         modelFile    `json:"model"`
}

type modelFile struct {
	Type                    string           `json:"type"`
	Vocab                   map[string]int32 `json:"vocab"`
	Merges                  mergeRules       `json:"merges"`
	UnkToken                *string          `json:"unk_token"`
	FuseUnk                 bool             `json:"fuse_unk"`
	ByteFallback            bool             `json:"byte_fallback"`
	IgnoreMerges            bool             `json:"ignore_merges"`
	Dropout                 float64          `json:"dropout"`
	ContinuingSubwordPrefix string           `json:"continuing_subword_prefix"`
	EndOfWordSuffix         string           `json:"end_of_word_suffix"`
}

// component is any normalizer, pre-tokenizer, post-processor or decoder.
type component struct {
	Type          string       `json:"type"`
	Normalizers   []*component `json:"normalizers,omitempty"`
	PreTokenizers []*component `json:"pretokenizers,omitempty"`
	Processors    []*component `json:"processors,omitempty"`
	Decoders      []*component `json:"decoders,omitempty"`

	Pattern          struct{ String, Regex string } `json:"pattern"`
	Content          string                         `json:"content"`
	Prepend          string                         `json:"prepend"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`
	UseRegex         *bool                          `json:"use_regex"`
	Replacement      string                         `json:"replacement"`
	PrependScheme    string                         `json:"prepend_scheme"`
	Split            *bool                          `json:"split"`
	Start            int                            `json:"start"`
	Stop             int                            `json:"stop"`

	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }                        `json:"special_tokens"`
}

// steps flattens nested sequences.
func (c *component) steps() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var steps []*component
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		steps = append(steps, child.steps()...)
	}
	return steps
}

// prependScheme reads a Metaspace step, whose older spelling is add_prefix_space.
func (c *component) prependScheme() string {
	if !orTrue(c.AddPrefixSpace) {
		return "never"
	}
	return cmp.Or(c.PrependScheme, "always")
}

func orTrue(b *bool) bool { return b == nil || *b }

func unsupported(key string, value any) error {
	return fmt.Errorf("%s %q is not supported", key, fmt.Sprint(value))
}

// Load parses a tokenizer.json file. Extra holds the tokens that the model's other files
// add or mark as special; one with a negative id gets the id that it has, or the next.
func Load(data []byte, extra ...AddedToken) (*Tokenizer, error) {
	var f file
	err := json.Unmarshal(data, &f)
	// Other kinds of model have a vocab of another shape, so their name explains more.
	if f.Model.Type != "" && f.Model.Type != "BPE" {
		return nil, unsupported("model.type", f.Model.Type)
	}
	if err != nil {
		return nil, err
	}

	t := &Tokenizer{}
	if t.normalizers, err = loadNormalizers(f.Normalizer); err != nil {
		return nil, err
	}
	var byteLevel bool
	if t.preTokenizers, byteLevel, err = loadPreTokenizers(f.PreTokenizer); err != nil {
		return nil, err
	}
	if t.model, err = loadBPE(&f.Model, byteLevel); err != nil {
		return nil, err
	}
	added, err := resolveAdded(f.Model.Vocab, f.AddedTokens, extra)
	if err != nil {
		return nil, err
	}
	spellings := t.indexTokens(added)
	if err := t.loadDecoder(f.Decoder, spellings); err != nil {
		return nil, err
	}
	if err := t.loadPostProcessor(f.PostProcessor); err != nil {
		return nil, err
	}
	t.fingerprint = t.hash(&f, added, spellings)
	return t, nil
}

// indexTokens fills the tables of added tokens, and returns each id's spelling.
func (t *Tokenizer) indexTokens(added []AddedToken) []string {
	size := len(t.model.edges)
	for _, token := range added {
		size = max(size, int(token.ID)+1)
	}
	spellings := make([]string, size)
	for spelling, id := range t.model.vocab {
		spellings[id] = spelling
	}
	t.special = make([]bool, size)
	t.addedIDs = make(map[string]int32, len(added))
	for _, token := range added {
		spellings[token.ID] = token.Content
		t.special[token.ID] = token.Special
		t.addedIDs[token.Content] = token.ID
		if token.Normalized {
			spellings[token.ID] = t.normalize(token.Content)
			t.normalizedTokens.add(spellings[token.ID], token)
		} else {
			t.rawTokens.add(token.Content, token)
		}
	}
	return spellings
}

func (t *Tokenizer) loadPostProcessor(c *component) error {
	for _, step := range c.steps() {
		switch step.Type {
		case "ByteLevel": // It only adjusts offsets.
		case "TemplateProcessing":
			if err := t.loadFrame(step); err != nil {
				return fmt.Errorf("post_processor.single: %w", err)
			}
		default:
			return unsupported("post_processor.type", step.Type)
		}
	}
	return nil
}

// loadFrame reads the tokens that go before and after a single text.
func (t *Tokenizer) loadFrame(c *component) error {
	var frame [2][]int32
	side := 0
	for _, item := range c.Single {
		if item.SpecialToken == nil {
			side++
			continue
		}
		token, ok := c.SpecialTokens[item.SpecialToken.ID]
		if !ok || slices.ContainsFunc(token.IDs, func(id int32) bool { return id < 0 || int(id) >= t.Size() }) {
			return fmt.Errorf("%q is not in the vocabulary", item.SpecialToken.ID)
		}
		frame[min(side, 1)] = append(frame[min(side, 1)], token.IDs...)
	}
	if side != 1 {
		return errors.New("the text must appear exactly once")
	}
	t.prefix = append(frame[0], t.prefix...)
	t.suffix = append(t.suffix, frame[1]...)
	return nil
}

func (t *Tokenizer) hash(f *file, added []AddedToken, spellings []string) string {
	h := xxh3.New()
	for _, spelling := range spellings {
		_, _ = h.WriteString(spelling)
		_, _ = h.WriteString(tokenEnd)
	}
	_, _ = h.Write(f.Model.Merges)
	m := &f.Model
	// These types always encode, and a hash takes every write.
	_ = json.NewEncoder(h).Encode([]any{
		added, f.Normalizer.steps(), f.PreTokenizer.steps(), f.Decoder.steps(), t.prefix, t.suffix,
		m.UnkToken, m.FuseUnk, m.ByteFallback, m.IgnoreMerges,
	})
	return fmt.Sprintf("%x", h.Sum128().Bytes())
}
