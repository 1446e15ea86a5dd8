package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// AddedToken is a token that is found in the text as a whole, before BPE runs.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`  // it is looked for in normalized text
	SingleWord bool   `json:"single_word"` // it does not match inside a word
	LStrip     bool   `json:"lstrip"`      // it swallows the white space before it
	RStrip     bool   `json:"rstrip"`      // it swallows the white space after it
}

// resolveAdded merges the file's added tokens with the extra ones, in id order.
func resolveAdded(vocab map[string]int32, own, extra []AddedToken) ([]AddedToken, error) {
	var added []AddedToken
	byContent := map[string]int{}
	byID := map[int32]string{}
	next := int32(len(vocab))
	for _, token := range slices.Concat(own, extra) {
		if token.Content == "" {
			continue
		}
		if i, ok := byContent[token.Content]; ok {
			added[i].Special = added[i].Special || token.Special
			continue
		}
		if id, ok := vocab[token.Content]; ok {
			token.ID = id
		} else if token.ID < 0 {
			token.ID = next
		}
		if token.ID >= maxTokens {
			return nil, fmt.Errorf("added_tokens: %q has id %d; the limit is %d", token.Content, token.ID, maxTokens-1)
		}
		if other, taken := byID[token.ID]; taken {
			return nil, fmt.Errorf("added_tokens: %q and %q both have id %d", other, token.Content, token.ID)
		}
		byContent[token.Content], byID[token.ID] = len(added), token.Content
		next = max(next, token.ID+1)
		added = append(added, token)
	}
	slices.SortFunc(added, func(a, b AddedToken) int { return cmp.Compare(a.ID, b.ID) })
	return added, nil
}

// addedMatcher finds added tokens, leftmost first and then longest.
type addedMatcher struct {
	starts [256]bool
	next   map[trieEdge]int32   // node 0 is the root
	tokens map[int32]AddedToken // by the node at which they end
}

type trieEdge uint64

func edge(node int32, b byte) trieEdge { return trieEdge(node)<<8 | trieEdge(b) }

func (m *addedMatcher) add(spelling string, token AddedToken) {
	if spelling == "" {
		return
	}
	if m.next == nil {
		m.next, m.tokens = map[trieEdge]int32{}, map[int32]AddedToken{}
	}
	m.starts[spelling[0]] = true
	var node int32
	for _, b := range []byte(spelling) {
		child, ok := m.next[edge(node, b)]
		if !ok {
			child = int32(len(m.next) + 1)
			m.next[edge(node, b)] = child
		}
		node = child
	}
	m.tokens[node] = token
}

// longest returns the longest token that s starts with, and its length or 0.
func (m *addedMatcher) longest(s string) (token AddedToken, length int) {
	var node int32
	for i := range len(s) {
		if node = m.next[edge(node, s[i])]; node == 0 {
			break
		}
		if found, ok := m.tokens[node]; ok {
			token, length = found, i+1
		}
	}
	return token, length
}

// split reports the added tokens of s and the non-empty text between them, in order.
func (m *addedMatcher) split(s string, text func(string), added func(int32)) {
	done := 0
	for i := 0; i < len(s) && m.next != nil; i++ {
		if !m.starts[s[i]] {
			continue
		}
		token, length := m.longest(s[i:])
		if length == 0 {
			continue
		}
		start, end := i, i+length
		i = end - 1
		if token.SingleWord && touchesWord(s[:start], s[end:]) {
			continue
		}
		before := s[min(done, start):start]
		if token.LStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if before != "" {
			text(before)
		}
		added(token.ID)
		if token.RStrip {
			end = len(s) - len(strings.TrimLeftFunc(s[max(end, done):], unicode.IsSpace))
		}
		done = end
	}
	if done < len(s) {
		text(s[done:])
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWordChar(last) || isWordChar(first)
}

// isWordChar is Unicode's \w.
func isWordChar(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
