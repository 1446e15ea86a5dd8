// Package pyjson reads a model's JSON files as Python writes and reads them: with Infinity,
// -Infinity and NaN, and with 20.0 standing for 20.
//
// A number that is not finite becomes the object that transformers 5 saves for it, such as
// {"__float__":"NaN"}. That is harmless under a key that nobody reads, and is no number to
// whoever reads it without [Float].
package pyjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/baton-serving/baton/internal/bom"
)

var (
	number = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$`)
	tagged = regexp.MustCompile(`\{"__float__":"(-?Infinity|NaN)"\}`)
)

// Standard returns a file as UTF-8 JSON that encoding/json reads, with the same lines.
// What is wrong with a file in other ways stays wrong.
func Standard(file []byte) []byte { return rewrite(bom.Decode(file), standardWord) }

// WithNulls returns UTF-8 JSON with null for each Infinity, -Infinity and NaN.
func WithNulls(text []byte) []byte {
	return rewrite(text, func(word []byte) string {
		if isNonFinite(word) {
			return "null"
		}
		return ""
	})
}

// Unmarshal parses a file into v. Its errors speak of the file, not of Go's types.
func Unmarshal(file []byte, v any) error {
	text := Standard(file)
	return Describe(json.Unmarshal(text, v), text)
}

// Describe words an error that encoding/json gave for text.
func Describe(err error, text []byte) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(e.Field, "the value"), e.Value)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:min(int(e.Offset), len(text))], []byte("\n"))
		return fmt.Errorf("line %d is not valid JSON in UTF-8: %w", line, err)
	}
	return err
}

// Show spells a value that Unmarshal gave, on one line, for a message.
func Show(value any) string {
	text, _ := json.Marshal(value) // it came from JSON
	return string(tagged.ReplaceAll(text, []byte("$1")))
}

// Float is the number, finite or not, that Unmarshal gave as value. It is NaN for anything else.
func Float(value any) float64 {
	number, err := strconv.ParseFloat(Show(value), 64)
	if err != nil {
		return math.NaN()
	}
	return number
}

func isNonFinite(word []byte) bool {
	return string(word) == "NaN" || string(word) == "Infinity" || string(word) == "-Infinity"
}

func standardWord(word []byte) string {
	tag := func(name string) string { return `{"__float__":"` + name + `"}` }
	if isNonFinite(word) {
		return tag(string(word))
	}
	if !bytes.ContainsAny(word, ".eE") || !number.Match(word) {
		return ""
	}
	switch value, _ := strconv.ParseFloat(string(word), 64); { // too large is infinite, as in Python
	case math.IsInf(value, 1):
		return tag("Infinity")
	case math.IsInf(value, -1):
		return tag("-Infinity")
	case value == math.Trunc(value) && math.Abs(value) <= 1<<53:
		return strconv.FormatInt(int64(value), 10)
	}
	return ""
}

// rewrite offers each word outside strings to replacement, which keeps it by returning "".
func rewrite(text []byte, replacement func(word []byte) string) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(text); {
		start := i
		switch {
		case text[i] == '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			i++
		case endsWord(text[i]):
			i++
		default:
			for i < len(text) && !endsWord(text[i]) {
				i++
			}
			if word := replacement(text[start:i]); word != "" {
				out = append(append(out, text[copied:start]...), word...)
				copied = i
			}
		}
	}
	if copied == 0 {
		return text
	}
	return append(out, text[copied:]...)
}

func endsWord(c byte) bool {
	switch c {
	case ' ', '\t', '\r', '\n', ',', ':', '[', ']', '{', '}', '"':
		return true
	}
	return false
}
