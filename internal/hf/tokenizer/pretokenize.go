package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A preTokenizer splits a non-empty piece of text into non-empty pieces. atStart says
// that the piece begins the whole text.
type preTokenizer func(s string, atStart bool, yield func(string))

// loadPreTokenizers also reports whether words are to be read as bytes. The ByteLevel
// step's mapping of bytes to characters is never run: the model starts from the bytes.
func loadPreTokenizers(c *component) (stages []preTokenizer, byteLevel bool, err error) {
	for _, step := range c.steps() {
		if byteLevel {
			return nil, false, unsupported("pre_tokenizer: after ByteLevel, type", step.Type)
		}
		var stage preTokenizer
		switch step.Type {
		case "ByteLevel":
			byteLevel = true
			if orTrue(step.AddPrefixSpace) {
				stages = append(stages, addPrefixSpace)
			}
			if !orTrue(step.UseRegex) {
				continue
			}
			stage = cutter(cutGPT2)
		case "Digits":
			stage = cutter(func(s string) int { return cutDigits(s, step.IndividualDigits) })
		case "Metaspace":
			stage, err = loadMetaspace(step)
		case "Split":
			stage, err = loadSplit(step)
		default:
			err = unsupported("pre_tokenizer.type", step.Type)
		}
		if err != nil {
			return nil, false, err
		}
		stages = append(stages, stage)
	}
	return stages, byteLevel, nil
}

func addPrefixSpace(s string, _ bool, yield func(string)) {
	if s[0] != ' ' {
		s = " " + s
	}
	yield(s)
}

// cutter makes a pre-tokenizer from a function that measures the first piece.
func cutter(cut func(string) int) preTokenizer {
	return func(s string, _ bool, yield func(string)) {
		for s != "" {
			n := cut(s)
			yield(s[:n])
			s = s[n:]
		}
	}
}

func loadMetaspace(c *component) (preTokenizer, error) {
	mark, scheme := c.Replacement, c.prependScheme()
	if utf8.RuneCountInString(mark) != 1 {
		return nil, unsupported("pre_tokenizer.replacement", mark)
	}
	if scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("pre_tokenizer.prepend_scheme", scheme)
	}
	words := splitter(findLiteral(mark), "MergedWithNext", false)
	return func(s string, atStart bool, yield func(string)) {
		s = strings.ReplaceAll(s, " ", mark)
		if (scheme == "always" || scheme == "first" && atStart) && !strings.HasPrefix(s, mark) {
			s = mark + s
		}
		if orTrue(c.Split) {
			words(s, atStart, yield)
		} else {
			yield(s)
		}
	}, nil
}

func loadSplit(c *component) (preTokenizer, error) {
	switch c.Behavior {
	case "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous":
	default:
		return nil, unsupported("pre_tokenizer.behavior", c.Behavior)
	}
	if c.Pattern.String != "" {
		return splitter(findLiteral(c.Pattern.String), c.Behavior, c.Invert), nil
	}
	// The well-known patterns match all of any text, so both spellings keep each match.
	keepsMatches := c.Behavior == "Isolated" || c.Behavior == "Removed" && c.Invert
	if cut := knownPattern(c.Pattern.Regex); cut != nil && keepsMatches {
		return cutter(cut), nil
	}
	find, err := findPattern(c.Pattern.Regex)
	if err != nil {
		return nil, fmt.Errorf("pre_tokenizer.pattern %q is not supported: %w", c.Pattern.Regex, err)
	}
	return splitter(find, c.Behavior, c.Invert), nil
}

// A finder reports the byte ranges of a delimiter's non-empty matches, in order.
type finder func(s string, match func(start, end int))

func findLiteral(delimiter string) finder {
	return func(s string, match func(start, end int)) {
		for at := 0; ; {
			i := strings.Index(s[at:], delimiter)
			if i < 0 {
				return
			}
			at += i + len(delimiter)
			match(at-len(delimiter), at)
		}
	}
}

func findPattern(pattern string) (finder, error) {
	if pattern == "" {
		return nil, errors.New("it is empty")
	}
	// Oniguruma's class intersections and POSIX classes mean something else to regexp2.
	if regexp.MustCompile(`&&|\[\[:`).MatchString(pattern) {
		return nil, errors.New("it nests character classes")
	}
	re, err := regexp2.Compile(pattern, regexp2.Multiline)
	if err != nil {
		return nil, err
	}
	return func(s string, match func(start, end int)) {
		runes := []rune(s)
		index, offset := 0, 0
		advance := func(to int) int {
			for ; index < to; index++ {
				offset += utf8.RuneLen(runes[index])
			}
			return offset
		}
		// Matching fails only on a timeout, and none is set.
		for m, _ := re.FindRunesMatch(runes); m != nil; m, _ = re.FindNextMatch(m) {
			if m.RuneLength > 0 {
				match(advance(m.RuneIndex), advance(m.RuneIndex+m.RuneLength))
			}
		}
	}, nil
}

// splitter cuts text into delimiters and the gaps between them, and joins or drops those
// as behavior says.
func splitter(find finder, behavior string, invert bool) preTokenizer {
	return func(s string, _ bool, yield func(string)) {
		start, end := 0, 0 // the piece being built
		lastWasDelimiter := false
		extend := func(to int, delimiter bool) {
			if to == end {
				return
			}
			if start < end && !joins(behavior, lastWasDelimiter, delimiter) {
				yield(s[start:end])
				start = end
			}
			end, lastWasDelimiter = to, delimiter
			if delimiter && behavior == "Removed" {
				start = end
			}
		}
		find(s, func(from, to int) {
			extend(from, invert)
			extend(to, !invert)
		})
		extend(len(s), invert)
		if start < end {
			yield(s[start:end])
		}
	}
}

// joins reports whether two neighbours, each a delimiter or not, form one piece.
func joins(behavior string, left, right bool) bool {
	switch behavior {
	case "MergedWithPrevious":
		return !left && right
	case "MergedWithNext":
		return left && !right
	case "Contiguous":
		return left == right
	}
	return false
}
