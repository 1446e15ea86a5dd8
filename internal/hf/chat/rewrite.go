package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// rewriter respells a template so that the engine renders it as Jinja2 would. The engine
// lets a "-" trim text beyond a neighbouring tag, knows few string escapes, and prints
// values in Go's way, and its filters cannot be replaced. So white space is settled here,
// text becomes string literals, and the filters of python.go are put in place. Line
// numbers are kept, for the engine's error messages.
type rewriter struct {
	out   strings.Builder
	meter instrumenter

	opening, endRaw, filters, methods, sequence *regexp.Regexp
}

func rewrite(source string) (string, error) {
	w := rewriter{
		meter:    newInstrumenter(),
		opening:  regexp.MustCompile(`\{[{%#][-+]?`),
		endRaw:   regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`),
		filters:  regexp.MustCompile(`\|\s*(tojson|string|trim|map)\b`),
		methods:  regexp.MustCompile(`\.([lr]?strip|split|startswith|endswith)\(`),
		sequence: regexp.MustCompile(`\bis\s+(?:(not)\s+)?(?:sequence|iterable)\b`),
	}
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	source = strings.TrimSuffix(source, "\n")
	if err := w.template(source); err != nil {
		return "", fmt.Errorf("line %d: %w", 1+strings.Count(w.out.String(), "\n"), err)
	}
	return w.out.String(), nil
}

func (w *rewriter) template(s string) error {
	next, atLineStart := w.opening, true
	for {
		at := next.FindStringIndex(s)
		if at == nil && next == w.endRaw {
			return errors.New("a raw block is not closed")
		} else if at == nil {
			w.text(s)
			return nil
		}
		opener := w.opening.FindString(s[at[0]:])
		text := trimBefore(s[:at[0]], opener, atLineStart)
		w.text(text)
		w.skip(s[len(text):at[0]])

		body, closer, rest, err := w.scanTag(s[at[0]+len(opener):], opener[1])
		if err != nil {
			return err
		}
		next = w.opening
		switch statement := strings.TrimSpace(body); {
		case opener[1] == '{':
			w.out.WriteString(printing(body))
		case opener[1] == '#' || statement == "endraw":
			w.skip(body)
		case statement == "raw":
			next, closer = w.endRaw, strings.Replace(closer, "%}", "}}", 1) // It keeps its newline.
		default:
			w.out.WriteString(w.meter.statement(body))
		}
		s = trimAfter(rest, closer)
		trimmed := rest[:len(rest)-len(s)]
		w.skip(trimmed)
		atLineStart = strings.HasSuffix(trimmed, "\n")
	}
}

// trimBefore applies "-" and lstrip_blocks to the text before a tag.
func trimBefore(text, opener string, atLineStart bool) string {
	if strings.HasSuffix(opener, "-") {
		return strings.TrimRightFunc(text, isPythonSpace)
	}
	line := strings.LastIndexByte(text, '\n') + 1
	isBlock := opener == "{%" || opener == "{#"
	if isBlock && (line > 0 || atLineStart) && strings.TrimLeftFunc(text[line:], isPythonSpace) == "" {
		return text[:line]
	}
	return text
}

// trimAfter applies "-" and trim_blocks to the text after a tag.
func trimAfter(text, closer string) string {
	switch {
	case closer[0] == '-':
		return strings.TrimLeftFunc(text, isPythonSpace)
	case closer == "%}" || closer == "#}":
		return strings.TrimPrefix(text, "\n")
	}
	return text
}

func (w *rewriter) text(s string) {
	if s != "" {
		w.out.WriteString(printing(literal(s)))
	}
}

func (w *rewriter) skip(s string) {
	if n := strings.Count(s, "\n"); n > 0 {
		w.out.WriteString("{# " + strings.Repeat("\n", n) + " #}")
	}
}

func literal(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}

// scanTag reads up to the end of a tag of the given kind, and respells what is in it.
func (w *rewriter) scanTag(s string, kind byte) (body, closer, rest string, err error) {
	end := strings.Replace(string(kind), "{", "}", 1) + "}"
	code, depth := 0, 0 // where the text since the last string starts; open braces
	for i := 0; i < len(s); i++ {
		for _, closer := range []string{end, "-" + end, "+" + end} {
			if depth == 0 && strings.HasPrefix(s[i:], closer) {
				return body + w.code(s[code:i]), closer, s[i+len(closer):], nil
			}
		}
		switch {
		case kind == '#':
		case s[i] == '{':
			depth++
		case s[i] == '}':
			depth--
		case s[i] == '"' || s[i] == '\'':
			value, n := unquote(s[i:])
			// A newline that was an escape stays one, so that lines keep their numbers.
			spelt := strings.Replace(literal(value), "\n", `\n`, strings.Count(value, "\n")-strings.Count(s[i:i+n], "\n"))
			body += w.code(s[code:i]) + spelt
			code = i + n
			i = code - 1
		}
	}
	return "", "", "", errors.New("a tag is not closed")
}

func (w *rewriter) code(s string) string {
	s = w.meter.code(s)
	s = w.filters.ReplaceAllString(s, "|"+pythonPrefix+"$1")
	s = w.methods.ReplaceAllString(s, "|"+pythonPrefix+"$1(")
	s = w.sequence.ReplaceAllString(s, "|"+pythonPrefix+"${1}iterable")
	return strings.ReplaceAll(s, "}", "} ") // The engine would end the tag at "}}".
}

// unquote returns the value and the length of the string literal that s starts with.
func unquote(s string) (string, int) {
	var value strings.Builder
	rest := s[1:]
	for rest != "" && rest[0] != s[0] {
		switch {
		case rest[0] != '\\' || len(rest) == 1:
			value.WriteByte(rest[0])
			rest = rest[1:]
		case rest[1] == '"' || rest[1] == '\'':
			value.WriteByte(rest[1])
			rest = rest[2:]
		case rest[1] == '\n':
			rest = rest[2:]
		default:
			r, _, tail, err := strconv.UnquoteChar(rest, 0)
			if err != nil || r > unicode.MaxRune {
				r, tail = '\\', rest[1:] // Python keeps an escape that it does not know.
			}
			value.WriteRune(r)
			rest = tail
		}
	}
	return value.String(), min(len(s), len(s)-len(rest)+1)
}
