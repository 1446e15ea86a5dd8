package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"net/http"
	"unicode/utf8"

	"github.com/baton-serving/baton/internal/bom"
)

const maxDepth = 128

// value is one well-formed JSON value with no space around it. It points into the body,
// so a field costs no memory until it has passed its limits. Unlike encoding/json's
// structs, it also matches keys exactly and tells a missing field from a zero one.
type value []byte

func trimBody(body []byte) value { return bytes.TrimSpace(bom.Trim(body)) }

func parseBody(body []byte) (value, *Error) {
	body = trimBody(body)
	malformed := func(format string, args ...any) (value, *Error) {
		return nil, Errorf(http.StatusBadRequest, "invalid_json", format, args...)
	}
	if !utf8.Valid(body) {
		return malformed("the request body is not valid UTF-8")
	}
	if depth := scanValue(body).depth; depth > maxDepth {
		return malformed("the request body is nested %d deep, and the limit is %d", depth, maxDepth)
	}
	if !json.Valid(body) {
		err := json.Unmarshal(body, &struct{}{})
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return malformed("the request body is not valid JSON: %v, at byte %d", err, syntax.Offset)
		}
		return malformed("the request body is not valid JSON")
	}
	if !value(body).isObject() {
		return malformed("the request body must be a JSON object, not %s", value(body).describe())
	}
	return body, nil
}

// extent is the size of a value: in bytes, in levels, and roughly in the values inside it.
type extent struct {
	length, depth, values int
	objects               int
}

// scanValue measures the value that data starts with.
func scanValue(data []byte) extent {
	depth, deepest, values, objects := 0, 0, 0, 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
			deepest, values = max(deepest, depth), values+1
			if data[i] == '{' {
				objects++
			}
		case '}', ']':
			if depth--; depth < 0 {
				return extent{i, deepest, values, objects}
			}
		case ',', ':', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return extent{i, deepest, values, objects}
			} else if data[i] == ',' {
				values++
			}
		}
	}
	return extent{len(data), deepest, values, objects}
}

func (v value) isObject() bool { return len(v) > 0 && v[0] == '{' }
func (v value) isArray() bool  { return len(v) > 0 && v[0] == '[' }
func (v value) isString() bool { return len(v) > 0 && v[0] == '"' }
func (v value) isNumber() bool { return len(v) > 0 && (v[0] == '-' || '0' <= v[0] && v[0] <= '9') }

// elements yields what an array holds, or an object's keys and values in turn.
func (v value) elements() iter.Seq2[int, value] {
	return func(yield func(int, value) bool) {
		rest := []byte(v[1 : len(v)-1])
		for i := 0; ; i++ {
			rest = bytes.TrimLeft(rest, ",: \t\r\n")
			length := scanValue(rest).length
			if length == 0 || !yield(i, rest[:length]) {
				return
			}
			rest = rest[length:]
		}
	}
}

func (v value) members() iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		var key value
		for i, element := range v.elements() {
			if i%2 == 0 {
				key = element
			} else if !yield(key.text(), element) {
				return
			}
		}
	}
}

func (v value) count() int {
	count := 0
	for range v.elements() {
		count++
	}
	return count
}

func (v value) first() value {
	for _, element := range v.elements() {
		return element
	}
	return nil
}

// text is the content of a string.
func (v value) text() string {
	if bytes.IndexByte(v, '\\') < 0 {
		return string(v[1 : len(v)-1])
	}
	var text string
	_ = json.Unmarshal(v, &text) // a well-formed string always decodes
	return text
}

// isEmpty reports whether the value asks for nothing.
func (v value) isEmpty() bool {
	if v.isArray() || v.isObject() {
		return v.first() == nil
	}
	return v == nil || string(v) == "false" || string(v) == `""`
}

// describe names a value in a message.
func (v value) describe() string {
	switch {
	case v.isObject():
		return "an object"
	case v.isArray():
		return "an array"
	}
	return Clip(v)
}

// keys yields the keys of every object inside the value, in one pass.
func (v value) keys() iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := []byte(v); ; {
			start := bytes.IndexByte(rest, '"')
			if start < 0 {
				return
			}
			end := start + 1
			for ; rest[end] != '"'; end++ {
				if rest[end] == '\\' {
					end++
				}
			}
			text := value(rest[start : end+1])
			rest = bytes.TrimLeft(rest[end+1:], " \t\r\n")
			if bytes.HasPrefix(rest, []byte(":")) && !yield(text.text()) {
				return
			}
		}
	}
}
