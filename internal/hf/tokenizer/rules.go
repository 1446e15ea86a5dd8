package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
)

// tokenEnd separates tokens in a buffer. It is never part of UTF-8.
const tokenEnd = "\xff"

// mergeRules is the left and right token of each merge, in rank order, each followed by
// tokenEnd. Half a million pairs of strings would take several times the memory.
type mergeRules []byte

// UnmarshalJSON reads rules spelt "a b", as in older files, or ["a", "b"].
func (m *mergeRules) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return errors.New("model.merges must be an array")
	}
	rules := []byte{}
	depth, rank, start := 0, 0, 0 // start is where the current rule begins in rules
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '[':
			depth++
			continue
		case ']':
			depth--
		case '"':
			token, n := cutJSONString(data[i:])
			if i += n - 1; depth == 1 {
				token = bytes.ReplaceAll(token, []byte(" "), []byte(tokenEnd))
			}
			rules = append(append(rules, token...), tokenEnd...)
		case ',', ' ', '\n', '\r', '\t':
			continue
		default:
			return fmt.Errorf("model.merges[%d] is not a pair of tokens", rank)
		}
		if depth == 1 {
			if bytes.Count(rules[start:], []byte(tokenEnd)) != 2 {
				return fmt.Errorf("model.merges[%d] is not a pair of tokens", rank)
			}
			rank, start = rank+1, len(rules)
		}
	}
	*m = rules
	return nil
}

// cutJSONString returns the value and the length of the string that starts valid JSON.
func cutJSONString(data []byte) ([]byte, int) {
	end, escaped := 1, false
	for ; data[end] != '"'; end++ {
		if data[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if !escaped {
		return data[1:end], end + 1
	}
	var value string
	_ = json.Unmarshal(data[:end+1], &value)
	return []byte(value), end + 1
}

func (m mergeRules) count() int { return bytes.Count(m, []byte(tokenEnd)) / 2 }

func (m mergeRules) pairs() iter.Seq2[string, string] {
	return func(yield func(left, right string) bool) {
		for rest := string(m); rest != ""; {
			var left, right string
			left, rest, _ = strings.Cut(rest, tokenEnd)
			right, rest, _ = strings.Cut(rest, tokenEnd)
			if !yield(left, right) {
				return
			}
		}
	}
}
