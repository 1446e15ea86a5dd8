package tokenizer

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
)

func TestSectionsDoNotChangeTheResult(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"e", "er", "the", "é", "e\u0301", "\u0323", "한", "\u1161", "\U0001F600", "ﬁ", strings.Repeat("\u0301", 40), strings.Repeat("e", 90)}
	families := loadFamilies(t)
	for range 2 {
		var word string
		for len(word) < 3*sectionBytes {
			word += strings.Repeat(parts[random.IntN(len(parts))], 1+random.IntN(30))
		}
		for _, name := range []string{"smollm2", "gemma3", "no-fallback"} {
			m := merger{bpe: families[name].model, most: noLimits}
			symbols, _ := m.appendSymbols(nil, word, false)
			if !slices.Equal(m.encode(nil, word), m.mergeLong(symbols)) {
				t.Errorf("%s merges a long word differently in sections", name)
			}
		}
		if composeText(word, norm.NFKC, norm.NFKD) != composeSection(word, norm.NFKC, norm.NFKD) {
			t.Error("a long text is normalized differently in sections")
		}
	}
}

func TestEncodeAtMostGivesUpOnlyPastItsLimits(t *testing.T) {
	tok := mustLoad(t, patched(t, "bytes", map[string]any{"normalizer": map[string]any{"type": "NFKC"}}))
	const text = "so many <|im_end|> words"
	want := tok.Encode(text, true)
	if _, err := tok.EncodeAtMost(text, true, len(want)-1); !errors.Is(err, ErrTooManyTokens) {
		t.Errorf("a token too many gave %v", err)
	}
	if got, err := tok.EncodeAtMost(text, true, len(want)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	for unit, mention := range map[string]string{" ": "a word", "\u0301": "a run of marks", "\ufdfa": "normalization"} {
		if _, err := tok.encodeWithin(strings.Repeat(unit, 300_000), false, limits{tokens: 1 << 30, run: 100_000, growth: 100_000}); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("a run of %q gave %v", unit, err)
		}
	}
}
