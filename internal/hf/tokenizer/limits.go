package tokenizer

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

const (
	// sectionBytes is how much of a long text is merged or normalized at a time.
	sectionBytes = 16 << 10
	// maxRun bounds the symbols that are merged together. Each takes some 40 bytes meanwhile.
	maxRun = 1 << 20
	// maxGrowth bounds the bytes that normalization adds to a text.
	maxGrowth = 16 << 20
)

// ErrTooManyTokens is wrapped by the error for a text that has more than were allowed.
var ErrTooManyTokens = errors.New("it has too many tokens")

// EncodeAtMost is Encode for a stranger's text. It gives up as soon as there are more tokens
// than most, and on text that would need memory out of all proportion to its size.
func (t *Tokenizer) EncodeAtMost(text string, addSpecial bool, most int) ([]int32, error) {
	return t.encodeWithin(text, addSpecial, limits{tokens: most, run: maxRun, growth: maxGrowth})
}

func (t *Tokenizer) encodeWithin(text string, addSpecial bool, most limits) (ids []int32, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case overLimit:
			err = r.error
		default:
			panic(r)
		}
	}()
	return t.encode(text, addSpecial, most), nil
}

// limits are those of one call. Its checks panic with overLimit, which unwinds all stages at once.
type limits struct{ tokens, run, growth int }

var noLimits = limits{tokens: math.MaxInt, run: math.MaxInt, growth: math.MaxInt}

type overLimit struct{ error }

func (l *limits) checkTokens(ids []int32) {
	if len(ids) > l.tokens {
		giveUp("%w: the limit is %d", ErrTooManyTokens, l.tokens)
	}
}

func (l *limits) checkRun(symbols int) {
	if symbols > l.run {
		giveUp("it has a word or a run of marks that is longer than %d bytes", l.run)
	}
}

func giveUp(format string, args ...any) { panic(overLimit{fmt.Errorf(format, args...)}) }

// checkGrowth normalizes a long text in sections, and throws them away, before it is done at once.
func (e *encoder) checkGrowth(s string) {
	if len(s) <= 16*sectionBytes || len(e.t.normalizers) == 0 {
		return
	}
	most := &e.merger.most
	for growth := 0; s != ""; {
		var section string
		section, s = cutComposable(s)
		most.checkRun(len(section))
		if growth += len(e.t.normalize(section)) - len(section); growth > most.growth {
			giveUp("normalization makes it more than %d bytes longer", most.growth)
		}
	}
}

// cutSection cuts s between two characters.
func cutSection(s string) (section, rest string) {
	end := min(len(s), sectionBytes)
	for end < len(s) && !utf8.RuneStart(s[end]) {
		end++
	}
	return s[:end], s[end:]
}
