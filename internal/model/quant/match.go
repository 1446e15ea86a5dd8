package quant

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

const (
	headLayer      = "lm_head"
	embeddingLayer = "embed_tokens"
	// matchTimeout stops a pattern that backtracks without end.
	matchTimeout = time.Second
)

// PlainName strips the prefixes that say which class of transformers saved a tensor or a layer.
// This package takes layers by such names.
func PlainName(stored string) string {
	for _, prefix := range []string{"backbone.", "model.", "language_model.", "model."} {
		stored = strings.TrimPrefix(stored, prefix)
	}
	return stored
}

// spellings are the names that a configuration may have for a layer.
func spellings(layer string) []string {
	if layer == headLayer {
		return []string{layer, "language_model." + layer}
	}
	return []string{"model." + layer, "language_model.model." + layer, "model.language_model." + layer, "backbone." + layer}
}

// A matcher picks layers. A nil one picks none.
type matcher func(layer string) bool

func (m matcher) match(layer string) bool { return m != nil && m(layer) }

func everyLayer(string) bool { return true }

func isHead(layer string) bool { return layer == headLayer }

func isEmbedding(layer string) bool { return layer == embeddingLayer }

func isLinear(layer string) bool { return layer != embeddingLayer }

func outsideLayers(layer string) bool { return isHead(layer) || isEmbedding(layer) }

func anyOf(matchers ...matcher) matcher {
	return func(layer string) bool {
		return slices.ContainsFunc(matchers, func(m matcher) bool { return m.match(layer) })
	}
}

// named picks the layers that have one of the names in full.
func named(names ...string) matcher {
	set := map[string]bool{}
	for _, name := range names {
		set[PlainName(name)] = true
	}
	return func(layer string) bool { return set[layer] }
}

// containing picks the layers that have one of the names, or a wildcard's match, between two dots or ends
// of their own. So "gate" picks a router but not gate_proj.
func containing(names []string) matcher {
	set := map[string]bool{}
	var wildcards []string
	for _, name := range names {
		if strings.Contains(name, "*") {
			wildcards = append(wildcards, name, name+".*")
		}
		set[strings.Trim(name, ".")] = true
	}
	return func(layer string) bool {
		return slices.ContainsFunc(spellings(layer), func(name string) bool {
			return hasRun(name, set) || slices.ContainsFunc(wildcards, func(wildcard string) bool {
				matches, _ := path.Match(wildcard, name) // a malformed one matches nothing
				return matches
			})
		})
	}
}

// hasRun reports whether set has any run of the parts between the dots of name.
func hasRun(name string, set map[string]bool) bool {
	for more := true; more; _, name, more = strings.Cut(name, ".") {
		for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '.') {
			if set[name[:end]] {
				return true
			}
		}
	}
	return false
}

// matching picks the layers as Python's re.match does.
func matching(key, pattern string) (matcher, error) {
	re, err := regexp2.Compile(`\A(?:` + pattern + `)`)
	if err != nil {
		return nil, invalid(key, pattern, "want a regular expression")
	}
	re.MatchTimeout = matchTimeout
	stuck := false
	return func(layer string) bool {
		return !stuck && slices.ContainsFunc(spellings(layer), func(name string) bool {
			matches, err := re.MatchString(name)
			stuck = stuck || err != nil
			return matches
		})
	}, nil
}
