package schema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

const maxPatternBytes = 4096

var (
	errTooLong = fmt.Errorf("it is longer than %d bytes", maxPatternBytes)

	negatedClass = regexp.MustCompile(`\\[DW]|(\[\^[^\]]*|\(\?!.*)\\[dw]`)
	escapes      = regexp.MustCompile(`\\(u[0-9a-fA-F]{4}|u\{|.)`)
)

// product is the patterns that one string must match, or must not.
type product struct {
	programs []program
	// allowed has the ranges of characters that the string may hold, unless asciiOnly.
	allowed   []rune
	asciiOnly bool
	// whole says that a pattern must match all of the string, and not only some part.
	whole bool
}

type program struct {
	*syntax.Prog
	negated bool
}

// add adds a pattern. Lookaheads right after its leading ^ are patterns of their own.
func (p *product) add(b *automaton.Builder, pattern string) error {
	if len(pattern) > maxPatternBytes {
		return errTooLong
	}
	if p.whole && !strings.HasPrefix(pattern, "^") {
		pattern = "^" + pattern
	}
	// Validators disagree on whether other scripts have digits and word characters.
	p.asciiOnly = p.asciiOnly || negatedClass.MatchString(pattern)
	pattern = escapes.ReplaceAllStringFunc(pattern, goEscape)

	for strings.HasPrefix(pattern, "^(?=") || strings.HasPrefix(pattern, "^(?!") {
		end := groupEnd(pattern, 1)
		if end < 0 {
			return errors.New("a parenthesis is not closed")
		}
		if err := p.compile(b, "^(?:"+pattern[4:end]+")", pattern[3] == '!'); err != nil {
			return err
		}
		// Only the first of several alternatives is subject to it; applying it to all is stricter.
		pattern = "^" + pattern[end+1:]
	}
	if p.whole {
		// Once it is known to parse, no parenthesis of its own can close the group.
		if _, err := parsePattern(pattern); err != nil {
			return err
		}
		pattern = `\A(?:` + pattern + `)\z`
	}
	return p.compile(b, pattern, false)
}

func parsePattern(pattern string) (*syntax.Regexp, error) {
	re, err := syntax.Parse(pattern, syntax.Perl)
	switch e, ok := errors.AsType[*syntax.Error](err); {
	case !ok:
		return re, err
	case e.Expr == "(?=" || e.Expr == "(?!":
		return nil, fmt.Errorf("a lookahead, %s, is supported only at the start", e.Expr)
	case e.Code == syntax.ErrInvalidRepeatOp && strings.HasSuffix(e.Expr, "+"):
		return nil, fmt.Errorf("a possessive repetition, %.40s, is not supported", e.Expr)
	case e.Code == syntax.ErrInvalidRepeatSize:
		return nil, fmt.Errorf("%s: %.40s; the limit is 1000", e.Code, e.Expr)
	default:
		return nil, fmt.Errorf("%s: %.40s", e.Code, e.Expr)
	}
}

// goEscape respells ECMAScript's escapes for code points.
func goEscape(escape string) string {
	switch {
	case escape == `\u{`:
		return `\x{`
	case len(escape) == len(`\u0000`):
		return `\x{` + escape[2:] + `}`
	}
	return escape
}

// groupEnd returns the index of the parenthesis that closes the one at start, or -1.
func groupEnd(pattern string, start int) int {
	depth, inClass := 0, false
	for i := start; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '[' || inClass:
			inClass = c != ']'
		case c == '(':
			depth++
		case c == ')':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

func (p *product) compile(b *automaton.Builder, pattern string, negated bool) error {
	re, err := parsePattern(pattern)
	if err != nil {
		return err
	}
	if !b.Spend(expandedSize(re)) {
		return nil
	}
	anything := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
	prog, err := syntax.Compile((&syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{anything, re, anything}}).Simplify())
	if err != nil {
		return err
	}
	for _, inst := range prog.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			return errors.New(`of the assertions only ^ and $ are supported, and not in multi-line mode`)
		}
	}
	p.programs = append(p.programs, program{prog, negated})
	return nil
}

// expandedSize is the size of a pattern with its counted repetitions written out.
func expandedSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)/8
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(1, re.Min, re.Max)
}

// patternAlphabet returns the ranges of characters that a patterned string may hold. It lacks
// the controls and the rarer spaces, on which dialects disagree for \s and the dot.
func patternAlphabet() []rune {
	return []rune{
		'\t', '\n', ' ', '~', 0xa1, 0x167f, 0x1681, 0x1fff, 0x200b, 0x2027, 0x2030, 0x205e, 0x2060, 0x2fff,
		0x3001, 0xd7ff, 0xe000, 0xfefe, 0xff00, unicode.MaxRune,
	}
}

func (p *product) alphabet() []rune {
	if p.asciiOnly {
		return []rune{'\t', '\n', ' ', '~'}
	}
	return p.allowed
}

// reach returns the instructions that wait for a character after those at pcs, and
// whether the string may end here.
func (p program) reach(pcs []uint32, atStart bool) (waiting []uint32, matched bool) {
	type visit struct {
		pc    uint32
		ended bool // a $ has been passed
	}
	seen := map[visit]bool{}
	var walk func(v visit)
	walk = func(v visit) {
		if seen[v] {
			return
		}
		seen[v] = true
		switch inst := &p.Inst[v.pc]; inst.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			matched = true
		case syntax.InstAlt, syntax.InstAltMatch:
			walk(visit{inst.Out, v.ended})
			walk(visit{inst.Arg, v.ended})
		case syntax.InstCapture, syntax.InstNop:
			walk(visit{inst.Out, v.ended})
		case syntax.InstEmptyWidth:
			if isEnd := syntax.EmptyOp(inst.Arg) == syntax.EmptyEndText; isEnd || atStart {
				walk(visit{inst.Out, v.ended || isEnd})
			}
		default:
			if !v.ended {
				waiting = append(waiting, v.pc)
			}
		}
	}
	for _, pc := range pcs {
		walk(visit{pc: pc})
	}
	slices.Sort(waiting)
	return waiting, matched
}
