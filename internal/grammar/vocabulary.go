package grammar

import (
	"bytes"
	"math"
	"slices"
	"sync"
	"unicode/utf8"
)

// maxPlainChars is the length up to which plain tokens have masks made in advance.
const maxPlainChars = 24

// Tokenizer is what a Vocabulary is made from.
type Tokenizer interface {
	Bytes(id int32) []byte
	IsSpecial(id int32) bool
}

// Vocabulary is a model's tokens, arranged for computing masks.
//
// Nearly all tokens are plain: whole characters that a JSON string takes unescaped. Inside
// a free string those are allowed by length alone, and only the few others are tried.
type Vocabulary struct {
	text      []byte
	start     []uint32 // offsets into text; special tokens have none
	endTokens []int32  // of a reply that names none

	all, notPlain     trie
	plain             [maxPlainChars + 1]bitset // the plain tokens of at most so many characters
	ordinary, special bitset                    // Each has only tokens that have text.
	longest           int

	// holders are made when free text first needs them, for the last byte of what ends it.
	holders [256]func() tokenSet
}

type tokenSet struct {
	set  bitset
	trie trie
}

type bitset []uint32

func (s bitset) add(id int32)      { s[id/32] |= 1 << (id % 32) }
func (s bitset) remove(id int32)   { s[id/32] &^= 1 << (id % 32) }
func (s bitset) has(id int32) bool { return s[id/32]&(1<<(id%32)) != 0 }

func (s bitset) addAll(t bitset) {
	for i := range s {
		s[i] |= t[i]
	}
}

func (s bitset) removeAll(t bitset) {
	for i := range s {
		s[i] &^= t[i]
	}
}

// NewVocabulary arranges the size tokens that a model has logits for. It keeps no
// reference to the tokenizer.
func NewVocabulary(t Tokenizer, size int, endTokens []int32) *Vocabulary {
	v := &Vocabulary{start: make([]uint32, 1, size+1)}
	v.ordinary, v.special = make(bitset, (size+31)/32), make(bitset, (size+31)/32)
	var ids []int32
	for id := range int32(size) {
		if slices.Contains(endTokens, id) {
			v.endTokens = append(v.endTokens, id)
		}
		switch text := t.Bytes(id); {
		case len(text) == 0 || len(text) > math.MaxUint16:
		case t.IsSpecial(id):
			v.special.add(id)
		default:
			v.ordinary.add(id)
			v.text, ids, v.longest = append(v.text, text...), append(ids, id), max(v.longest, len(text))
		}
		v.start = append(v.start, uint32(len(v.text)))
	}
	slices.SortFunc(ids, func(a, b int32) int { return bytes.Compare(v.bytes(a), v.bytes(b)) })
	v.all = v.newTrie(ids)

	for n := range v.plain {
		v.plain[n] = make(bitset, len(v.ordinary))
	}
	for _, id := range ids {
		if text := v.bytes(id); isPlain(text) {
			for n := utf8.RuneCount(text); n <= maxPlainChars; n++ {
				v.plain[n].add(id)
			}
		}
	}
	v.notPlain = v.newTrie(slices.DeleteFunc(ids, v.plain[maxPlainChars].has))
	for b := range v.holders {
		v.holders[b] = sync.OnceValue(func() tokenSet { return v.findHolders(byte(b)) })
	}
	return v
}

// holding returns the ordinary tokens that hold a byte.
func (v *Vocabulary) holding(b byte) tokenSet { return v.holders[b]() }

func (v *Vocabulary) findHolders(b byte) tokenSet {
	set := make(bitset, len(v.ordinary))
	var ids []int32
	for _, node := range v.all {
		if node.token >= 0 && bytes.IndexByte(v.bytes(node.token), b) >= 0 {
			set.add(node.token)
			ids = append(ids, node.token)
		}
	}
	return tokenSet{set, v.newTrie(ids)}
}

func isPlain(text []byte) bool {
	return utf8.Valid(text) && !slices.ContainsFunc(text, func(b byte) bool { return b < ' ' || b == '"' || b == '\\' })
}

func (v *Vocabulary) has(id int32) bool { return id >= 0 && int(id) < len(v.start)-1 }

func (v *Vocabulary) bytes(id int32) []byte { return v.text[v.start[id]:v.start[id+1]] }

// trie is a tree of tokens' bytes, flattened in the order of a depth-first walk.
type trie []trieNode

type trieNode struct {
	b     byte
	depth uint16 // the bytes before b
	token int32  // the one that ends here, or -1
	after int32  // the index past the node's subtree
}

// newTrie takes tokens in the order of their bytes.
func (v *Vocabulary) newTrie(ids []int32) trie {
	var t trie
	var path []int // the nodes of the previous token
	leave := func(depth int) {
		for _, i := range path[depth:] {
			t[i].after = int32(len(t))
		}
		path = path[:depth]
	}
	for _, id := range ids {
		// The last byte always gets a node of its own, since two tokens may have one text.
		text, shared := v.bytes(id), 0
		for shared < min(len(path), len(text)-1) && t[path[shared]].b == text[shared] {
			shared++
		}
		leave(shared)
		for depth := shared; depth < len(text); depth++ {
			path = append(path, len(t))
			t = append(t, trieNode{b: text[depth], depth: uint16(depth), token: -1})
		}
		t[len(t)-1].token = id
	}
	leave(0)
	return slices.Clone(t)
}
