package tokenizer

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"unicode/utf8"
)

const noToken = -1

// bpe is the vocabulary and its merge rules.
type bpe struct {
	vocab           map[string]int32
	longestSpelling int
	merges          mergeTable
	byteLevel       bool
	ignoreMerges    bool // a word that is in the vocabulary is taken whole
	fuseUnknown     bool
	unknown         int32
	byteTokens      [256]int32 // each byte's own token, or its fallback
	asciiTokens     [utf8.RuneSelf]int32

	// joinable has a bit for each pair of bytes that meet at the seam of some merge, and
	// edges has the bytes at the ends of each token's spelling. Nothing merges across any
	// other seam, so a long word falls into short independent runs.
	joinable [1 << 16 / 64]uint64
	edges    []struct{ first, last byte }
}

func loadBPE(f *modelFile, byteLevel bool) (*bpe, error) {
	switch {
	case len(f.Vocab) == 0:
		return nil, errors.New("model.vocab is missing or empty")
	case f.Merges == nil:
		return nil, errors.New("model.merges is missing: only BPE is supported")
	case f.Dropout != 0:
		return nil, unsupported("model.dropout", f.Dropout)
	case f.ContinuingSubwordPrefix != "":
		return nil, unsupported("model.continuing_subword_prefix", f.ContinuingSubwordPrefix)
	case f.EndOfWordSuffix != "":
		return nil, unsupported("model.end_of_word_suffix", f.EndOfWordSuffix)
	}
	m := &bpe{vocab: f.Vocab, byteLevel: byteLevel, ignoreMerges: f.IgnoreMerges, fuseUnknown: f.FuseUnk, unknown: noToken}
	if err := m.indexVocab(); err != nil {
		return nil, err
	}
	if f.UnkToken != nil {
		if m.unknown = m.lookup(*f.UnkToken); m.unknown == noToken {
			return nil, fmt.Errorf("model.unk_token %q is not in the vocabulary", *f.UnkToken)
		}
	}
	for b := range m.byteTokens {
		switch m.byteTokens[b] = noToken; {
		case byteLevel:
			m.byteTokens[b] = m.lookup(string(byteToChar(byte(b))))
		case f.ByteFallback:
			m.byteTokens[b] = m.lookup(fmt.Sprintf("<0x%02X>", b))
		}
		if f.ByteFallback && byteLevel && m.byteTokens[b] == noToken {
			return nil, errors.New("model.byte_fallback is not supported on an incomplete byte-level vocabulary")
		}
	}
	for b := range m.asciiTokens {
		m.asciiTokens[b] = m.lookup(string(rune(b)))
	}
	return m, m.indexMerges(f.Merges)
}

func (m *bpe) lookup(spelling string) int32 {
	if id, ok := m.vocab[spelling]; ok {
		return id
	}
	return noToken
}

func (m *bpe) indexVocab() error {
	var size int32
	for spelling, id := range m.vocab {
		if id < 0 || id >= maxTokens {
			return fmt.Errorf("model.vocab: %q has id %d, outside 0 to %d", spelling, id, maxTokens-1)
		}
		size, m.longestSpelling = max(size, id+1), max(m.longestSpelling, len(spelling))
	}
	m.edges = make([]struct{ first, last byte }, size)
	seen := make([]bool, size)
	for spelling, id := range m.vocab {
		if seen[id] {
			return fmt.Errorf("model.vocab: two tokens have id %d", id)
		}
		if seen[id] = true; spelling != "" {
			m.edges[id].first, m.edges[id].last = spelling[0], spelling[len(spelling)-1]
		}
	}
	return nil
}

func (m *bpe) indexMerges(rules mergeRules) error {
	m.merges = newMergeTable(rules.count())
	var rank int32
	for a, b := range rules.pairs() {
		left, right, merged := m.lookup(a), m.lookup(b), m.lookup(a+b)
		if left == noToken || right == noToken || merged == noToken {
			return fmt.Errorf("model.merges[%d]: %q, %q or their union is not in the vocabulary", rank, a, b)
		}
		m.merges.put(left, right, merge{rank, merged})
		rank++
		seam := m.seam(left, right)
		m.joinable[seam/64] |= 1 << (seam % 64)
	}
	return nil
}

func (m *bpe) seam(left, right int32) uint16 {
	return uint16(m.edges[left].last)<<8 | uint16(m.edges[right].first)
}

func (m *bpe) mayJoin(left, right int32) bool {
	seam := m.seam(left, right)
	return m.joinable[seam/64]&(1<<(seam%64)) != 0
}

// appendSymbols appends the tokens of a word's bytes or characters, before any merge.
// What has no token becomes the unknown token, or vanishes if there is none.
// AfterUnknown carries from one section of a word to the next whether unknowns are being fused.
func (m *bpe) appendSymbols(dst []int32, word string, afterUnknown bool) ([]int32, bool) {
	for i, size := 0, 1; i < len(word); i += size {
		var id int32
		switch b := word[i]; {
		case m.byteLevel:
			id = m.byteTokens[b]
		case b < utf8.RuneSelf:
			id, size = m.asciiTokens[b], 1
		default:
			_, size = utf8.DecodeRuneInString(word[i:])
			id = m.lookup(word[i : i+size])
		}
		if id != noToken {
			dst, afterUnknown = append(dst, id), false
		} else if spelt, ok := m.appendFallback(dst, word[i:i+size]); ok {
			dst, afterUnknown = spelt, false
		} else if m.unknown != noToken && !afterUnknown {
			dst, afterUnknown = append(dst, m.unknown), m.fuseUnknown
		}
	}
	return dst, afterUnknown
}

func (m *bpe) appendFallback(dst []int32, char string) ([]int32, bool) {
	for i := range len(char) {
		if m.byteTokens[char[i]] == noToken {
			return nil, false
		}
		dst = append(dst, m.byteTokens[char[i]])
	}
	return dst, true
}

// merge is what a pair of tokens becomes. The lowest rank is applied first.
type merge struct{ rank, id int32 }

const noRank = math.MaxInt32

// mergeTable is an open-addressed hash table. Nearly all of Encode's time is spent
// looking up pairs, and this takes one cache line for each.
type mergeTable struct {
	slots []mergeSlot
	shift uint
}

type mergeSlot struct {
	key uint64 // 0 when empty
	merge
}

func newMergeTable(n int) mergeTable {
	width := bits.Len(uint(2*n) | 1)
	return mergeTable{make([]mergeSlot, 1<<width), uint(64 - width)}
}

func (t *mergeTable) slot(left, right int32) (*mergeSlot, uint64) {
	key := uint64(left+1)<<32 | uint64(right)
	for i := int(key * 0x9e3779b97f4a7c15 >> t.shift); ; i = (i + 1) & (len(t.slots) - 1) {
		if slot := &t.slots[i]; slot.key == key || slot.key == 0 {
			return slot, key
		}
	}
}

func (t *mergeTable) put(left, right int32, m merge) {
	slot, key := t.slot(left, right)
	*slot = mergeSlot{key, m}
}

func (t *mergeTable) get(left, right int32) merge {
	if slot, _ := t.slot(left, right); slot.key != 0 {
		return slot.merge
	}
	return merge{rank: noRank}
}
