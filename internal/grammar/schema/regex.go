package schema

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Regex returns the texts that a regular expression, as Python or Rust writes it, matches as a whole.
func (c *Compiler) Regex(pattern string) *expr {
	p := product{programSet: programSet{builder: c.Builder}, whole: true}
	translated, err := translate(pattern)
	if err == nil {
		err = p.add(translated)
	}
	if err != nil {
		c.Fail(fmt.Errorf("the regular expression is not usable: %w", err))
		return c.Choice()
	}
	if !strings.Contains(translated, `\s`) && !strings.Contains(translated, `\S`) {
		p.allowed = []rune{0, 0xd7ff, 0xe000, unicode.MaxRune}
	} else {
		p.allowed = append([]rune{'\t', '\n', '\f', '\r'}, patternAlphabet()[2:]...)
	}
	return c.with(c.rawSpelling(c.Empty(), nil, "")).matching(&p, anyCount())
}

var (
	// regexPiece is an escape, a POSIX class, or what may mean something else to Go.
	regexPiece = regexp.MustCompile(`(?s)^(?:\\U[0-9a-fA-F]{8}|\\.|\[:\^?[a-z]+:\]|\(\?#[^)]*\)|\(\?[a-zA-Z-]+[:)]|\{,\d*\}|\[\^?\]?|.)`)

	// To Rust this is a class in a class, and to Python a class and then a bracket.
	nestedClass = regexp.MustCompile(`^\[(\\.|[^\[\]\\])+\](\\.|[^\[\]\\])*\]`)

	unsupported = []struct{ start, name string }{
		{"(?>", "an atomic group"}, {"(?P=", "a backreference"}, {"(?(", "a conditional group"},
	}
)

// translate respells for Go what Python and Rust write otherwise. It refuses what Go would
// misread, or refuse without naming it.
func translate(pattern string) (string, error) {
	if len(pattern) > maxPatternBytes {
		return "", errTooLong
	}
	var out strings.Builder
	inClass := false
	for rest := pattern; rest != ""; {
		piece := regexPiece.FindString(rest)
		if inClass && piece[0] != '\\' && !strings.HasPrefix(piece, "[:") && len(piece) > 1 && piece[0] <= unicode.MaxASCII {
			piece = piece[:1]
		}
		respelt, err := translatePiece(piece, rest, inClass)
		if err != nil {
			return "", err
		}
		out.WriteString(respelt)
		if rest = rest[len(piece):]; inClass {
			inClass = piece != "]"
		} else {
			inClass = piece[0] == '[' && !strings.HasPrefix(piece, "[:")
		}
	}
	return out.String(), nil
}

func translatePiece(piece, rest string, inClass bool) (string, error) {
	switch {
	case len(piece) == len(`\U00000000`) && strings.HasPrefix(piece, `\U`):
		return `\x{` + piece[2:] + `}`, nil
	case inClass && (strings.HasPrefix(rest, "&&") || strings.HasPrefix(rest, "~~") || strings.HasPrefix(rest, "--")):
		return "", fmt.Errorf("the class operator %s is not supported", rest[:2])
	case inClass && piece == "[" && nestedClass.MatchString(rest):
		return "", errors.New(`a nested class is not supported; write \[ for the character`)
	case inClass:
		return piece, nil
	case len(piece) == 2 && piece[0] == '\\' && '1' <= piece[1] && piece[1] <= '9':
		return "", fmt.Errorf("a backreference, %s, is not supported", piece)
	case strings.HasPrefix(piece, "{,"):
		return "{0" + piece[1:], nil
	case strings.HasPrefix(piece, "(?#"):
		return "", nil
	case strings.HasPrefix(piece, "(?"):
		return translateFlags(piece)
	}
	for _, u := range unsupported {
		if strings.HasPrefix(rest, u.start) {
			return "", fmt.Errorf("%s, %s, is not supported", u.name, u.start)
		}
	}
	return piece, nil
}

// translateFlags drops those that choose between ASCII's classes and Unicode's. What is generated suits both.
func translateFlags(group string) (string, error) {
	if strings.Contains(group, "x") {
		return "", errors.New("verbose mode, (?x), is not supported")
	}
	group = strings.NewReplacer("a", "", "u", "").Replace(group)
	group = strings.NewReplacer("-:", ":", "-)", ")").Replace(group)
	return strings.TrimSuffix(group, "(?)"), nil
}
