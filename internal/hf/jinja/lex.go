package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	endOfTemplate tokenKind = iota
	textToken
	nameToken
	numberToken
	stringToken
	// symbolToken is an operator, a bracket, or one of {{ }} {% %}.
	symbolToken
)

type token struct {
	kind tokenKind
	// text is the token's spelling, or the value of a string.
	text string
	line int
}

var (
	tagOpening = regexp.MustCompile(`\{[{%#][-+]?`)
	rawOpening = regexp.MustCompile(`^\s*raw\s*(-?%\})`)
	rawClosing = regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?%\})`)

	floatPattern   = regexp.MustCompile(`(?i)^\d(_?\d)*((\.\d(_?\d)*)?e[-+]?\d(_?\d)*|\.\d(_?\d)*)`)
	integerPattern = regexp.MustCompile(`(?i)^(0b(_?[01])+|0o(_?[0-7])+|0x(_?[\da-f])+|[1-9](_?\d)*|0(_?0)*)`)
	symbolPattern  = regexp.MustCompile(`^(//|\*\*|[=!<>]=|[-+/*%~\[\](){}<>=.:|,])`)
)

// lexer cuts a template into tokens, and settles its white space.
type lexer struct {
	rest string
	line int
	// closer ends the present tag, and is empty between tags.
	closer string
	// brackets counts those that are open in the tag. Inside them nothing is a closer.
	brackets int
	// before is the last byte that was read.
	before byte
}

func newLexer(source string) lexer {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	return lexer{rest: strings.TrimSuffix(source, "\n"), line: 1, before: '\n'}
}

func (l *lexer) take(n int) string {
	taken := l.rest[:n]
	if n > 0 {
		l.before = taken[n-1]
	}
	l.rest, l.line = l.rest[n:], l.line+strings.Count(taken, "\n")
	return taken
}

func (l *lexer) skipSpace() { l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, IsSpace))) }

// IsSpace is Python's str.isspace.
func IsSpace(c rune) bool { return unicode.IsSpace(c) || c >= 0x1c && c <= 0x1f }

// scan reads the next token into t. It sets the line first, for the message of a failure.
func (l *lexer) scan(t *token) {
	if l.closer != "" {
		l.skipSpace()
	}
	switch t.line = l.line; {
	case l.rest == "":
		t.kind, t.text = endOfTemplate, ""
	case l.closer == "":
		t.kind, t.text = l.outsideTag()
	default:
		t.kind, t.text = l.insideTag()
	}
}

func (l *lexer) outsideTag() (tokenKind, string) {
	at := tagOpening.FindStringIndex(l.rest)
	if at == nil {
		return textToken, l.take(len(l.rest))
	}
	opener := l.rest[at[0]:at[1]]
	if at[0] > 0 {
		return textToken, l.textBefore(at[0], opener)
	}
	l.take(len(opener))
	switch opener = opener[:2]; {
	case opener == "{#":
		l.comment()
		return textToken, ""
	case opener == "{{":
		l.closer = "}}"
	case rawOpening.MatchString(l.rest):
		return textToken, l.raw()
	default:
		l.closer = "%}"
	}
	return symbolToken, opener
}

// textBefore takes the n bytes before a tag, and applies "-" and lstrip_blocks to them.
func (l *lexer) textBefore(n int, opener string) string {
	startsLine := l.before == '\n'
	text := l.take(n)
	if strings.HasSuffix(opener, "-") {
		return strings.TrimRightFunc(text, IsSpace)
	}
	lastLine := strings.LastIndexByte(text, '\n') + 1
	isBlock := opener == "{%" || opener == "{#"
	if isBlock && (lastLine > 0 || startsLine) && strings.TrimLeftFunc(text[lastLine:], IsSpace) == "" {
		return text[:lastLine]
	}
	return text
}

// trimAfter applies "-" and trim_blocks to the text after a tag.
func (l *lexer) trimAfter(closer string) {
	switch {
	case closer[0] == '-':
		l.skipSpace()
	case (closer == "%}" || closer == "#}") && strings.HasPrefix(l.rest, "\n"):
		l.take(1)
	}
}

func (l *lexer) comment() {
	end := strings.Index(l.rest, "#}")
	if end < 0 {
		fail("a comment is not closed")
	}
	closer := "#}"
	if end > 0 && strings.ContainsAny(l.rest[end-1:end], "-+") {
		closer = l.rest[end-1 : end+2]
	}
	l.take(end + 2)
	l.trimAfter(closer)
}

func (l *lexer) raw() string {
	if strings.HasSuffix(l.take(len(rawOpening.FindString(l.rest))), "-%}") {
		l.skipSpace()
	}
	at := rawClosing.FindStringSubmatchIndex(l.rest)
	if at == nil && l.rest == "" {
		return ""
	} else if at == nil {
		fail("a raw block is not closed")
	}
	opener, closer := l.rest[at[2]:at[3]], l.rest[at[4]:at[5]]
	text := l.textBefore(at[0], opener)
	l.take(at[1] - at[0])
	l.trimAfter(closer)
	return text
}

func (l *lexer) insideTag() (tokenKind, string) {
	for _, sign := range []string{"", "-", "+"} {
		if closer := l.closer; l.brackets == 0 && strings.HasPrefix(l.rest, sign+closer) && sign+closer != "+}}" {
			l.trimAfter(l.take(len(sign + closer)))
			l.closer = ""
			return symbolToken, closer
		}
	}
	first, _ := utf8.DecodeRuneInString(l.rest)
	switch {
	case first == '"' || first == '\'':
		return stringToken, l.quoted()
	case first >= '0' && first <= '9':
		// In a.0.1 the digits are two indexes.
		if float := floatPattern.FindString(l.rest); float != "" && l.before != '.' {
			return numberToken, l.take(len(float))
		}
		return numberToken, l.take(len(integerPattern.FindString(l.rest)))
	case first == '_' || unicode.IsLetter(first):
		return nameToken, l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, continuesName)))
	}
	symbol := symbolPattern.FindString(l.rest)
	switch symbol {
	case "":
		fail("unexpected character %q", first)
	case "(", "[", "{":
		l.brackets++
	case ")", "]", "}":
		l.brackets--
	}
	return symbolToken, l.take(len(symbol))
}

func continuesName(c rune) bool {
	return unicode.In(c, unicode.L, unicode.Nd, unicode.Mn, unicode.Mc, unicode.Pc)
}

func (l *lexer) quoted() string {
	quote := l.take(1)
	var value strings.Builder
	for {
		end := strings.IndexAny(l.rest, quote+`\`)
		if end < 0 || l.rest[end:] == `\` {
			fail("a string is not closed")
		}
		value.WriteString(l.take(end))
		if l.rest[:1] == quote {
			l.take(1)
			return value.String()
		}
		value.WriteString(l.escape())
	}
}

func (l *lexer) escape() string {
	c, size := utf8.DecodeRuneInString(l.rest[1:])
	switch {
	case c == '\n':
		l.take(2)
		return ""
	case c == '"' || c == '\'':
		return l.take(2)[1:]
	case c >= '0' && c <= '7':
		digits := l.rest[1:min(4, len(l.rest))]
		digits = l.take(1 + len(digits) - len(strings.TrimLeft(digits, "01234567")))[1:]
		code, _ := strconv.ParseInt(digits, 8, 32)
		return string(rune(code))
	case strings.ContainsRune(`\abfnrtvxuUN`, c):
		value, _, tail, err := strconv.UnquoteChar(l.rest, 0)
		if err != nil {
			fail(`a string has an incomplete or unsupported \%c escape`, c)
		}
		l.take(len(l.rest) - len(tail))
		return string(value)
	case c >= utf8.RuneSelf:
		// Jinja2 spells such a character as an escape, whose backslash this one cancels.
		l.take(1 + size)
		return hexEscape(c)
	}
	return l.take(2)
}
