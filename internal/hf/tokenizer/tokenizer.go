// Package tokenizer implements the BPE tokenizers that a tokenizer.json file describes,
// byte-level and byte-fallback, with the token ids of Hugging Face's tokenizers library.
//
// Text passes through that library's stages: added tokens are cut out, the rest is
// normalized and split into words, and each word is merged. A file that asks for a stage
// which is not implemented here is refused, because ignoring it would change the ids.
package tokenizer

import (
	"strings"
	"sync"
)

// Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct {
	rawTokens        addedMatcher // found before normalization
	normalizedTokens addedMatcher // found after it
	addedIDs         map[string]int32
	normalizers      []func(string) string
	preTokenizers    []preTokenizer
	model            *bpe
	prefix, suffix   []int32 // what addSpecial puts around the text

	decoded      []byte   // every token's bytes, in id order
	decodedStart []uint32 // [Size()+1] offsets into decoded
	special      []bool
	leadingSpace leadingSpace

	fingerprint string
	encoders    sync.Pool
}

// Size returns one more than the highest token id. A model's vocabulary may be padded
// beyond it.
func (t *Tokenizer) Size() int { return len(t.special) }

// Bytes returns what a token adds to the text, which may be part of a character. It is
// empty for an id that has no token. The caller must not change it.
func (t *Tokenizer) Bytes(id int32) []byte {
	if id < 0 || int(id) >= t.Size() {
		return nil
	}
	start, end := t.decodedStart[id], t.decodedStart[id+1]
	return t.decoded[start:end:end]
}

// IsSpecial reports whether a token is a marker, such as end of turn, and not text.
func (t *Tokenizer) IsSpecial(id int32) bool {
	return id >= 0 && int(id) < t.Size() && t.special[id]
}

// ID returns the id of the token that tokenizer.json spells so.
func (t *Tokenizer) ID(token string) (int32, bool) {
	if id, ok := t.addedIDs[token]; ok {
		return id, true
	}
	id, ok := t.model.vocab[token]
	return id, ok
}

// Fingerprint identifies the tokenizer's behaviour. It does not depend on the file's
// layout, key order or spelling of merges.
func (t *Tokenizer) Fingerprint() string { return t.fingerprint }

// Encode returns the ids of text. With addSpecial they are framed as the model expects a
// bare text to be, usually by a leading BOS; a chat template writes those tokens itself.
// Bytes that are not UTF-8 are read as U+FFFD.
func (t *Tokenizer) Encode(text string, addSpecial bool) []int32 {
	return t.encode(text, addSpecial, noLimits)
}

func (t *Tokenizer) encode(text string, addSpecial bool, most limits) []int32 {
	e, _ := t.encoders.Get().(*encoder)
	if e == nil {
		e = newEncoder(t)
	}
	e.ids = make([]int32, 0, min(len(text)/4, most.tokens)+len(t.prefix)+len(t.suffix)+1)
	e.atStart, e.merger.most = true, most
	if addSpecial {
		e.ids = append(e.ids, t.prefix...)
	}
	t.rawTokens.split(strings.ToValidUTF8(text, "\uFFFD"), e.rawText, e.addedToken)
	ids := e.ids
	if addSpecial {
		ids = append(ids, t.suffix...)
	}
	most.checkTokens(ids)
	e.ids = nil
	if cap(e.merger.symbols) <= maxPooledSymbols {
		t.encoders.Put(e)
	}
	return ids
}

// maxPooledSymbols keeps one enormous word from pinning its scratch space.
const maxPooledSymbols = 1 << 16

// encoder is the state of one Encode call.
type encoder struct {
	t           *Tokenizer
	ids         []int32
	atStart     bool         // nothing precedes the piece in hand
	preTokenize func(string) // the pre-tokenizers, chained and ending in word
	merger      merger
}

func newEncoder(t *Tokenizer) *encoder {
	e := &encoder{t: t, merger: merger{bpe: t.model}}
	e.preTokenize = e.word
	for i := len(t.preTokenizers) - 1; i >= 0; i-- {
		stage, next := t.preTokenizers[i], e.preTokenize
		e.preTokenize = func(s string) { stage(s, e.atStart, next) }
	}
	return e
}

func (e *encoder) rawText(s string) {
	e.checkGrowth(s)
	e.t.normalizedTokens.split(e.t.normalize(s), e.preTokenize, e.addedToken)
}

func (e *encoder) addedToken(id int32) {
	e.ids = append(e.ids, id)
	e.merger.most.checkTokens(e.ids)
	e.atStart = false
}

func (e *encoder) word(s string) {
	e.ids = e.merger.encode(e.ids, s)
	e.atStart = false
}

func (t *Tokenizer) normalize(s string) string {
	for _, normalizer := range t.normalizers {
		s = normalizer(s)
	}
	return s
}
