package schema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const maxPatternBytes = 4096

var (
	errTooLong = fmt.Errorf("it is longer than %d bytes", maxPatternBytes)

	negatedClass = regexp.MustCompile(`\\[DW]|(\[\^[^\]]*|\(\?!.*)\\[dw]`)
	// patternPiece is an escape, a class, or the opening of a lookahead.
	patternPiece = regexp.MustCompile(`(?s)\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\(\?[=!]`)
	escapes      = regexp.MustCompile(`\\(u[0-9a-fA-F]{4}|u\{|.)`)
)

// product is the patterns that one string must match, or must not.
type product struct {
	programSet
	programs []*program
	// allowed has the ranges of characters that the string may hold, unless asciiOnly.
	allowed   []rune
	asciiOnly bool
	// whole says that a pattern must match all of the string, and not only some part.
	whole bool
	// extended says that release 3e08e8c refuses one of the patterns.
	extended bool
}

// add adds a pattern. Lookaheads right after its leading ^ are patterns of their own.
func (p *product) add(pattern string) error {
	if len(pattern) > maxPatternBytes {
		return errTooLong
	}
	// Validators disagree on whether other scripts have digits and word characters.
	p.asciiOnly = p.asciiOnly || negatedClass.MatchString(pattern)
	p.asciiOnly = p.asciiOnly || slices.ContainsFunc(patternPiece.FindAllString(pattern, -1), func(piece string) bool { return piece == `\b` || piece == `\B` })
	p.extended = p.extended || slices.Contains(escapes.FindAllString(pattern, -1), `\Z`)
	pattern = escapes.ReplaceAllStringFunc(pattern, goEscape)
	if p.whole {
		// Once it is known to parse, no parenthesis of its own can close the group.
		if _, err := p.parse(pattern); err != nil {
			return err
		}
		return p.compile(`\A(?:`+pattern+`)\z`, false)
	}

	for strings.HasPrefix(pattern, "^(?=") || strings.HasPrefix(pattern, "^(?!") {
		end := groupEnd(pattern, 1)
		if end < 0 {
			return errors.New("a parenthesis is not closed")
		}
		if err := p.compile("^(?:"+pattern[4:end]+")", pattern[3] == '!'); err != nil {
			return err
		}
		// Only the first of several alternatives is subject to it; applying it to all is stricter.
		pattern = "^" + pattern[end+1:]
	}
	return p.compile(pattern, false)
}

func (p *product) parse(pattern string) (*syntax.Regexp, error) {
	if !p.builder.Spend(parseCost(pattern)) {
		return nil, p.builder.Err()
	}
	re, err := syntax.Parse(markLookaheads(pattern), syntax.Perl)
	switch e, ok := errors.AsType[*syntax.Error](err); {
	case !ok:
		return re, err
	case strings.HasPrefix(e.Expr, "(?<=") || strings.HasPrefix(e.Expr, "(?<!"):
		return nil, fmt.Errorf("a lookbehind, %.4s, is not supported", e.Expr)
	case e.Code == syntax.ErrInvalidRepeatOp && strings.HasSuffix(e.Expr, "+"):
		return nil, fmt.Errorf("a possessive repetition, %.40s, is not supported", e.Expr)
	case e.Code == syntax.ErrInvalidRepeatSize:
		return nil, fmt.Errorf("%s: %.40s; the limit is 1000", e.Code, e.Expr)
	default:
		return nil, fmt.Errorf("%s: %.40s", e.Code, e.Expr)
	}
}

// goEscape respells ECMAScript's escapes for code points, and Python's for the end.
func goEscape(escape string) string {
	switch {
	case escape == `\Z`:
		return `\z`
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

// markLookaheads turns lookaheads into groups that Go can parse, and newProgram can find.
func markLookaheads(pattern string) string {
	return patternPiece.ReplaceAllStringFunc(pattern, func(piece string) string {
		switch piece {
		case "(?=":
			return "(?P<" + aheadName + ">"
		case "(?!":
			return "(?P<" + notAheadName + ">"
		}
		return piece
	})
}

func (p *product) compile(pattern string, negated bool) error {
	re, err := p.parse(pattern)
	if err != nil || !p.builder.Spend(expandedSize(re)) {
		return err
	}
	if !isAnchored(re) {
		re = concat(anything(), re)
	}
	program := newProgram(&p.programSet, re, negated)
	p.programs = append(p.programs, program)
	p.extended = p.extended || program.asserts || len(program.ahead) > 0
	return nil
}

func isAnchored(re *syntax.Regexp) bool {
	return re.Op == syntax.OpBeginText || re.Op == syntax.OpConcat && isAnchored(re.Sub[0])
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
