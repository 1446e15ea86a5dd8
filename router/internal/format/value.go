package format

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// One reader takes values as JSON, Python and Gemma write them, and writes JSON. It leaves
// valid JSON as it is, byte for byte.

const (
	// maxDepth keeps arguments shallow enough to be sent back in a request.
	maxDepth = 100
	maxWord  = 1024

	gemmaQuote = `<|"|>`
)

var (
	quotes    = []string{`"""`, `'''`, `"`, `'`, gemmaQuote}
	constants = map[string]string{"True": "true", "False": "false", "None": "null", "true": "true", "false": "false", "null": "null"}
)

// value reads one value, and reports whether it was whole.
func (r *reader) value(depth int) bool {
	switch next := r.peek(0); {
	case depth > maxDepth:
		return false
	case next == '{':
		return r.container(depth, '}', "{}")
	case next == '[':
		return r.container(depth, ']', "[]")
	case next == '(':
		return r.container(depth, ')', "[]")
	case r.quoteAhead() != "":
		return r.quoted()
	}
	word := r.word(",:)]}")
	switch {
	case word == "":
		return false
	case r.peek(0) == noByte: // it may have been cut
		r.json = append(r.json, word...)
		return false
	case constants[word] != "":
		r.json = append(r.json, constants[word]...)
	case json.Valid([]byte(word)):
		r.json = append(r.json, word...)
	default:
		r.writeString(word)
	}
	return true
}

// container reads an object or a list. It drops a last comma, and supplies a closing bracket
// that the model forgot before the call's closing marker.
func (r *reader) container(depth int, closer int, brackets string) bool {
	r.pos++
	r.json = append(r.json, brackets[0])
	for {
		if r.copySpace(); r.peek(0) == closer {
			break
		}
		if closer == '}' && !r.key() || !r.value(depth+1) {
			return false
		}
		if r.copySpace(); r.peek(0) != ',' {
			break
		}
		if r.pos++; r.peek(r.pastSpace(0)) != closer {
			r.json = append(r.json, ',')
		}
	}
	if r.peek(0) == closer {
		r.pos++
	} else if !r.atMarker() {
		return false
	}
	r.json = append(r.json, brackets[1])
	return true
}

// key reads a key and its colon.
func (r *reader) key() bool {
	if r.quoteAhead() != "" {
		if !r.quoted() {
			return false
		}
	} else if word := r.word(",:}"); word != "" {
		r.writeString(word)
	} else {
		return false
	}
	if r.copySpace(); r.peek(0) != ':' {
		return false
	}
	r.json = append(r.json, r.take(1)...)
	r.copySpace()
	return true
}

// word takes text without quotes, up to one of the stops or to anything that could be markup.
func (r *reader) word(stops string) string {
	length := 0
	for ahead := 0; ahead < maxWord; ahead++ {
		next := r.peek(ahead)
		if next == noByte || isOneOf(next, stops) || isOneOf(next, "<{[\"\n") {
			break
		}
		if !isSpace(next) {
			length = ahead + 1
		}
	}
	return string(r.take(length))
}

func (r *reader) copySpace() {
	for isSpace(r.peek(0)) {
		r.json = append(r.json, r.take(1)...)
	}
}

func (r *reader) quoteAhead() string {
	for _, quote := range quotes {
		if r.exactly(0, quote) {
			return quote
		}
	}
	return ""
}

// quoted reads a string. A marker inside it is text, unless the model forgot the closing quote.
func (r *reader) quoted() bool {
	quote := r.quoteAhead()
	r.pos += len(quote)
	r.json = append(r.json, '"')
	for closed := false; !r.exactly(0, quote); {
		switch next := r.peek(0); {
		case next == noByte:
			return false
		case next == '\\' && quote != gemmaQuote:
			r.escape()
		case !closed && r.atMarker():
			if closed = r.isClosed(quote); !closed {
				return false
			}
		default:
			r.json = appendEscaped(r.json, r.take(1)[0])
		}
	}
	r.pos += len(quote)
	r.json = append(r.json, '"')
	return true
}

// isClosed looks for the string's next quote, and reports whether what follows can follow a string.
func (r *reader) isClosed(quote string) bool {
	for ahead := 0; r.peek(ahead) != noByte; ahead++ {
		if r.peek(ahead) == '\\' && quote != gemmaQuote {
			ahead++
		} else if r.exactly(ahead, quote) {
			return isOneOf(r.peek(r.pastSpace(ahead+len(quote))), ",:)]}")
		}
		if r.beyondReach(ahead + 2) {
			return true
		}
	}
	return false
}

// escape reads a backslash and what it escapes. As in Python, one that escapes nothing is kept.
func (r *reader) escape() {
	switch next := r.peek(1); {
	case isOneOf(next, `"\/bfnrt`):
		r.json = append(r.json, r.take(2)...)
	case next == '\'':
		r.json = append(r.json, r.take(2)[1])
	case next == 'u' && r.hexAhead(4):
		r.json = append(r.json, r.take(6)...)
	case next == 'x' && r.hexAhead(2):
		r.json = append(append(r.json, `\u00`...), r.take(4)[2:]...)
	case next == 'U' && r.hexAhead(8):
		code, _ := strconv.ParseUint(string(r.take(10)[2:]), 16, 32) // they are eight digits
		r.writeText(string(rune(code)))
	default:
		r.json = appendEscaped(r.json, r.take(1)[0])
	}
}

func (r *reader) hexAhead(digits int) bool {
	for i := range digits {
		if !isOneOf(r.peek(2+i), "0123456789abcdefABCDEF") {
			return false
		}
	}
	return true
}

func (r *reader) writeString(text string) {
	r.json = append(r.json, '"')
	r.writeText(text)
	r.json = append(r.json, '"')
}

func (r *reader) writeText(text string) {
	for i := range len(text) {
		r.json = appendEscaped(r.json, text[i])
	}
}

// appendEscaped adds a byte to a JSON string that is still being written.
func appendEscaped(dst []byte, b byte) []byte {
	if at := strings.IndexByte("\"\\\n\r\t", b); at >= 0 {
		return append(dst, '\\', `"\nrt`[at])
	}
	if b < ' ' {
		return fmt.Appendf(dst, `\u%04x`, b)
	}
	return append(dst, b)
}

// unquote returns the text of a JSON string.
func unquote(value []byte) (text []byte, ok bool) {
	var decoded string
	if len(value) == 0 || value[0] != '"' || json.Unmarshal(value, &decoded) != nil {
		return nil, false
	}
	return []byte(decoded), true
}

func isObject(value []byte) bool {
	return json.Valid(value) && strings.HasPrefix(strings.TrimLeft(string(value), whitespace), "{")
}
