package schema

import (
	"cmp"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// programSet is what a product's programs share.
type programSet struct {
	builder *automaton.Builder
	lastID  uint64 // of a state
}

// program is a compiled pattern, which runs as a deterministic automaton whose states are
// made as they are reached.
type program struct {
	*syntax.Prog
	*programSet
	negated bool
	// ahead has the lookaheads, by the capture groups that stand for them.
	ahead map[int]*program
	// asserts says that it has an assertion other than the ends of the text. Those are
	// lookaheads too: beforeWord, beforeOther and beforeLineEnd.
	asserts                                bool
	beforeWord, beforeOther, beforeLineEnd *program
	// tail is the instruction that takes whatever follows a match.
	tail uint32

	states map[string]*programState
}

type programState struct {
	*program
	id      uint64
	waiting []thread // for a character
	matched bool
}

// thread is one way through a program. It holds only if all of its guards accept the rest of the text.
type thread struct {
	pc     uint32
	guards []*programState
}

// textStart stands for the character before the first.
const textStart = -1

// The names of the capture groups that stand for lookaheads begin with these.
const aheadName, notAheadName = "__ahead", "__not_ahead"

// newProgram compiles a pattern that must match at the place where the program starts.
func newProgram(set *programSet, re *syntax.Regexp, negated bool) *program {
	p := &program{programSet: set, negated: negated, ahead: map[int]*program{}, states: map[string]*programState{}}
	p.takeAssertions(re)
	// The compiler has no error to give.
	p.Prog, _ = syntax.Compile(concat(re, anything()).Simplify())
	for pc, inst := range p.Inst {
		if inst.Op == syntax.InstRuneAny {
			p.tail = uint32(pc)
		}
	}
	return p
}

func anything() *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
}

func concat(parts ...*syntax.Regexp) *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpConcat, Sub: parts}
}

func wordRanges() []rune { return []rune{'0', '9', 'A', 'Z', '_', '_', 'a', 'z'} }

// takeAssertions makes programs of a pattern's lookaheads, and leaves their groups empty.
func (p *program) takeAssertions(re *syntax.Regexp) {
	switch re.Op {
	case syntax.OpWordBoundary, syntax.OpNoWordBoundary, syntax.OpBeginLine, syntax.OpEndLine:
		if !p.asserts {
			word := &syntax.Regexp{Op: syntax.OpCharClass, Rune: wordRanges()}
			inLine := &syntax.Regexp{Op: syntax.OpAnyCharNotNL}
			p.asserts, p.beforeLineEnd = true, newProgram(p.programSet, inLine, true)
			p.beforeWord, p.beforeOther = newProgram(p.programSet, word, false), newProgram(p.programSet, word, true)
		}
	case syntax.OpCapture:
		if negated := strings.HasPrefix(re.Name, notAheadName); negated || strings.HasPrefix(re.Name, aheadName) {
			p.ahead[re.Cap] = newProgram(p.programSet, re.Sub[0], negated)
			re.Sub[0] = &syntax.Regexp{Op: syntax.OpEmptyMatch}
		}
	}
	for _, sub := range re.Sub {
		p.takeAssertions(sub)
	}
}

// start returns the first state, for a place after a character.
func (p *program) start(previous rune) *programState {
	return p.reach([]thread{{pc: uint32(p.Start)}}, previous)
}

// accepts reports whether the text may end here.
func (s *programState) accepts() bool { return s.matched != s.negated }

// settled reports whether accepts is the same whatever follows.
func (s *programState) settled() bool {
	return !s.matched && len(s.waiting) == 0 || slices.ContainsFunc(s.waiting, func(t thread) bool { return t.pc == s.tail && t.guards == nil })
}

// guarded adds a guard to a thread, and reports whether the thread can still hold.
func (t thread) guarded(guard *programState) (thread, bool) {
	if guard.settled() {
		return t, guard.accepts()
	}
	at, found := slices.BinarySearchFunc(t.guards, guard.id, func(s *programState, id uint64) int { return cmp.Compare(s.id, id) })
	if !found {
		t.guards = slices.Insert(slices.Clone(t.guards), at, guard)
	}
	return t, true
}

func (t thread) appendKey(key []byte) []byte {
	key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(t.pc)), uint64(len(t.guards)))
	for _, guard := range t.guards {
		key = binary.AppendUvarint(key, guard.id)
	}
	return key
}

// after returns the state after a character.
func (s *programState) after(r rune) *programState {
	var moved []thread
	s.builder.Spend(len(s.waiting) / 16)
	for _, t := range s.waiting {
		inst := &s.Inst[t.pc]
		next, holds := thread{pc: inst.Out}, inst.MatchRune(r)
		for i := 0; holds && i < len(t.guards) && s.builder.Spend(1); i++ {
			next, holds = next.guarded(t.guards[i].after(r))
		}
		if holds {
			moved = append(moved, next)
		}
	}
	return s.reach(moved, r)
}

// reach returns the state that some threads come to without reading.
func (p *program) reach(threads []thread, previous rune) *programState {
	key := []byte{p.classOf(previous)}
	for _, t := range threads {
		key = t.appendKey(key)
	}
	if s := p.states[string(key)]; s != nil { // Most characters lead where another has led.
		return s
	}
	c := closure{program: p, previous: previous, seen: map[visit]bool{}}
	for _, t := range threads {
		c.walk(t, false)
	}
	p.builder.Spend(2 + len(c.waiting)/2)
	p.states[string(key)] = c.state()
	return p.states[string(key)]
}

// classOf is the same for two characters if no assertion tells them apart as the previous one.
func (p *program) classOf(r rune) byte {
	switch {
	case r == textStart:
		return '^'
	case !p.asserts && len(p.ahead) == 0:
		return ' '
	case r == '\n':
		return '\n'
	case syntax.IsWordChar(r):
		return 'w'
	}
	return ' '
}

// appendCuts adds the characters at which the state's behaviour may change.
func (s *programState) appendCuts(cuts []rune) []rune {
	for _, t := range s.waiting {
		for _, guard := range t.guards {
			if s.builder.Spend(1) {
				cuts = guard.appendCuts(cuts)
			}
		}
		runes := s.Inst[t.pc].Rune
		if len(runes) != 1 {
			cuts = appendEdges(cuts, runes)
			continue
		}
		// One character may stand for its other cases too.
		for r := unicode.SimpleFold(runes[0]); ; r = unicode.SimpleFold(r) {
			if cuts = append(cuts, r, r+1); r == runes[0] {
				break
			}
		}
	}
	if s.asserts || len(s.ahead) > 0 {
		cuts = appendEdges(append(cuts, '\n', '\n'+1), wordRanges())
	}
	return cuts
}

// appendEdges adds the first character of each range, and the one after its last.
func appendEdges(cuts, ranges []rune) []rune {
	for i, r := range ranges {
		cuts = append(cuts, r+rune(i%2))
	}
	return cuts
}
