// Package automaton describes languages of bytes and tokens, and recognizes
// their prefixes with a deterministic automaton whose states are made as they are reached.
package automaton

import (
	"errors"
	"math"
	"slices"
)

// Unbounded is the largest count: as the maximum of a repetition it means no maximum.
const Unbounded = math.MaxInt32

// maxWork bounds the expressions of one language, and with them its memory and its time.
const maxWork = 300_000

// ErrTooLarge is returned for a language that takes too much work to build.
var ErrTooLarge = errors.New("it is too large or too complex to enforce")

type kind uint8

const (
	kindChoice  kind = iota // any of the children; nothing if there are none
	kindEmpty               // the empty text
	kindPair                // two children in turn
	kindStep                // a pair that counts; see Builder.Step
	kindRepeat              // min to max of the child
	kindRange               // one byte from min to max
	kindLiteral             // text
	kindToken               // the token min
	kindFree                // see Builder.Free
	kindSet                 // min to max of the first child, all different, with the second between
)

// Expr is a language. Expressions form a graph, whose cycles pass through choices.
type Expr struct {
	kind     kind
	inString bool // see Builder.StringBody
	barren   bool // no finite text is in it; set by Finish
	id       int32
	min, max int32
	text     string
	free     *freeText
	children []*Expr
}

// Builder makes the expressions of one language.
type Builder struct {
	proceed func(work int) error
	exprs   []*Expr
	sets    []*Expr
	work    int
	err     error
	empty   *Expr
}

// NewBuilder returns a builder that calls proceed now and then with its work so far, and
// gives up if that fails.
func NewBuilder(proceed func(work int) error) *Builder {
	b := &Builder{proceed: proceed, err: proceed(0)}
	b.empty = b.add(Expr{kind: kindEmpty})
	return b
}

// Spend counts n units of work, each about that of making an expression, and reports
// whether building may go on. Every loop that the input can prolong must call it.
func (b *Builder) Spend(n int) bool {
	before := b.work
	b.work += n
	switch {
	case b.err != nil:
	case b.work > maxWork:
		b.err = ErrTooLarge
	case b.work/1024 != before/1024:
		b.err = b.proceed(b.work)
	}
	return b.err == nil
}

// Fail stops the building. The first error is the one that is kept.
func (b *Builder) Fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Err returns what stopped the building, if anything did.
func (b *Builder) Err() error { return b.err }

// Size estimates the bytes that the expressions take.
func (b *Builder) Size() int { return 104 * len(b.exprs) }

func (b *Builder) add(e Expr) *Expr {
	b.Spend(1 + len(e.text)/64)
	e.id = int32(len(b.exprs))
	b.exprs = append(b.exprs, &e)
	return &e
}

// Empty is the language of the empty text.
func (b *Builder) Empty() *Expr { return b.empty }

// Literal is the language of one text.
func (b *Builder) Literal(text string) *Expr {
	if text == "" {
		return b.empty
	}
	return b.add(Expr{kind: kindLiteral, text: text})
}

// Literals is the language of some texts, which it sorts. Their common prefixes are
// shared, so that a state holds few frames however many texts there are.
func (b *Builder) Literals(texts []string) *Expr {
	slices.Sort(texts)
	return b.suffixes(slices.Compact(texts), 0)
}

// suffixes is the language of sorted texts without the first bytes, which they share.
func (b *Builder) suffixes(texts []string, from int) *Expr {
	choice := b.Choice()
	for len(texts) > 0 && b.Spend(len(texts)/64) {
		first, n := texts[0], 1
		for len(first) > from && n < len(texts) && texts[n][from] == first[from] {
			n++
		}
		if n == 1 {
			choice.Add(b.Literal(first[from:]))
		} else {
			shared := from
			for shared < len(first) && first[shared] == texts[n-1][shared] {
				shared++
			}
			choice.Add(b.Seq(b.Literal(first[from:shared]), b.suffixes(texts[:n], shared)))
		}
		texts = texts[n:]
	}
	return choice
}

// Range is one byte from lo to hi.
func (b *Builder) Range(lo, hi byte) *Expr {
	return b.add(Expr{kind: kindRange, min: int32(lo), max: int32(hi)})
}

// Token is one token, which its text cannot stand in for.
func (b *Builder) Token(id int32) *Expr { return b.add(Expr{kind: kindToken, min: id}) }

// Choice is the union of its options. More can be added later, which makes recursion
// possible; but an expression must consume something before it comes back to itself, or
// else come back in its last position.
func (b *Builder) Choice(options ...*Expr) *Expr {
	return b.add(Expr{kind: kindChoice, children: options})
}

// Add adds options to a choice.
func (e *Expr) Add(options ...*Expr) { e.children = append(e.children, options...) }

// Seq is its parts in turn.
func (b *Builder) Seq(parts ...*Expr) *Expr {
	seq := b.empty
	for i := len(parts) - 1; i >= 0; i-- {
		if seq == b.empty {
			seq = parts[i]
		} else if parts[i] != b.empty {
			seq = b.add(Expr{kind: kindPair, children: []*Expr{parts[i], seq}})
		}
	}
	return seq
}

// Step is e and then next, as an option of a choice, provided that fewer than limit steps
// have led here in a row. It bounds the length of a path through a graph of choices
// without a copy of the graph for each length.
func (b *Builder) Step(e, next *Expr, limit int) *Expr {
	return b.add(Expr{kind: kindStep, max: int32(limit), children: []*Expr{e, next}})
}

// Optional is the parts in turn, or the empty text.
func (b *Builder) Optional(parts ...*Expr) *Expr { return b.Choice(b.empty, b.Seq(parts...)) }

// Repeat is from least to most of e, which must not hold the empty text if there are bounds.
// It counts as it runs, so large bounds cost nothing to build.
func (b *Builder) Repeat(e *Expr, least, most int) *Expr {
	if least > most {
		return b.Choice()
	}
	return b.add(Expr{kind: kindRepeat, min: int32(least), max: int32(most), children: []*Expr{e}})
}

// StringBody is Repeat for the inside of a JSON string, where char takes every character
// that needs no escape. States report the room left in it; see State.TextRoom.
func (b *Builder) StringBody(char *Expr, least, most int) *Expr {
	e := b.Repeat(char, least, most)
	e.inString = true
	return e
}

// Productive reports whether e holds any text. It is valid after Finish.
func (e *Expr) Productive() bool { return !e.barren }

// Finish marks the expressions that hold no text. A machine never enters those, so every
// prefix that it accepts can be completed.
func (b *Builder) Finish() {
	if b.markBarren(); b.boundSets() {
		b.markBarren()
	}
}

func (b *Builder) markBarren() {
	parents := make([][]*Expr, len(b.exprs))
	var found []*Expr
	check := func(e *Expr, childIsProductive bool) {
		if e.barren && e.yields(childIsProductive) {
			e.barren = false
			found = append(found, e)
		}
	}
	for _, e := range b.exprs {
		for _, child := range e.children {
			parents[child.id] = append(parents[child.id], e)
		}
		e.barren = true
	}
	for _, e := range b.exprs {
		check(e, false)
	}
	for i := 0; i < len(found); i++ {
		for _, parent := range parents[found[i].id] {
			check(parent, true)
		}
	}
}

func (e *Expr) yields(childIsProductive bool) bool {
	switch e.kind {
	case kindChoice:
		return childIsProductive
	case kindPair, kindStep:
		return !e.children[0].barren && !e.children[1].barren
	case kindRepeat:
		return e.min == 0 || childIsProductive
	case kindSet:
		return e.min <= e.max && !e.children[0].barren && (e.min == 1 || !e.children[1].barren)
	}
	return true
}
