package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The split patterns of the common model families. The cut functions below return the
// length of a pattern's first match, in one pass and far faster than a regexp engine.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Pattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

func knownPattern(pattern string) func(string) int {
	switch pattern {
	case gpt2Pattern:
		return cutGPT2
	case llama3Pattern:
		return func(s string) int { return cutLlama3(s, 3) }
	case qwen2Pattern:
		return func(s string) int { return cutLlama3(s, 1) }
	case o200kPattern:
		return cutO200k
	case tekkenPattern:
		return cutTekken
	case qwen35Pattern:
		return cutQwen35
	}
	return nil
}

type charClass uint8

const (
	classEnd    charClass = iota // of the text
	classLetter                  // \p{L}
	classNumber                  // \p{N}
	classSpace                   // \s
	classOther
)

// classAt returns the class and the size of the character at s[i].
func classAt(s string, i int) (charClass, int) {
	if i >= len(s) {
		return classEnd, 0
	}
	switch b := s[i]; {
	case b|0x20-'a' < 26:
		return classLetter, 1
	case b == ' ' || b-'\t' < 5:
		return classSpace, 1
	case b-'0' < 10:
		return classNumber, 1
	case b < utf8.RuneSelf:
		return classOther, 1
	}
	switch r, size := utf8.DecodeRuneInString(s[i:]); {
	case unicode.IsLetter(r):
		return classLetter, size
	case unicode.IsNumber(r):
		return classNumber, size
	case unicode.IsSpace(r):
		return classSpace, size
	default:
		return newerClass(r), size
	}
}

// skipClass returns the end of the run of a class that starts at s[i].
func skipClass(s string, i int, class charClass) int {
	for {
		c, size := classAt(s, i)
		if c != class {
			return i
		}
		i += size
	}
}

func cutGPT2(s string) int {
	if n := cutContraction(s, false); n > 0 {
		return n
	}
	start := 0
	if s[0] == ' ' {
		start = 1
	}
	if class, _ := classAt(s, start); class != classSpace && class != classEnd {
		return skipClass(s, start, class)
	}
	return cutSpaces(s, skipClass(s, 0, classSpace))
}

func cutLlama3(s string, maxDigits int) int {
	if n := cutContraction(s, true); n > 0 {
		return n
	}
	first, end := classAt(s, 0)
	if second, _ := classAt(s, end); first == classLetter || second == classLetter && first != classNumber && !isNewline(s[0]) {
		return skipClass(s, end, classLetter)
	}
	return cutNonWord(s, maxDigits, skipOthers, "\r\n")
}

func skipOthers(s string, i int) int { return skipClass(s, i, classOther) }

// cutNonWord takes a number, a run of signs with any trailers after it, or white space.
func cutNonWord(s string, maxDigits int, skipSigns func(string, int) int, trailers string) int {
	first, end := classAt(s, 0)
	second, size := classAt(s, end)
	switch {
	case first == classNumber:
		for n := 1; n < maxDigits && second == classNumber; n++ {
			end += size
			second, size = classAt(s, end)
		}
		return end
	case first == classOther, second == classOther && s[0] == ' ':
		return len(s) - len(strings.TrimLeft(s[skipSigns(s, end):], trailers))
	}
	end = skipClass(s, 0, classSpace)
	if i := strings.LastIndexAny(s[:end], "\r\n"); i >= 0 {
		return i + 1
	}
	return cutSpaces(s, end)
}

func isNewline(b byte) bool { return b == '\r' || b == '\n' }

// cutSpaces is \s+(?!\S)|\s+ on a run that ends at end: its last character goes with the
// next word, if there is one.
func cutSpaces(s string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(s[:end]); end < len(s) && size < end {
		return end - size
	}
	return end
}

func cutContraction(s string, foldCase bool) int {
	if s[0] != '\'' {
		return 0
	}
	for _, suffix := range [...]string{"s", "t", "re", "ve", "m", "ll", "d"} {
		if end := 1 + len(suffix); end <= len(s) && (s[1:end] == suffix || foldCase && strings.EqualFold(s[1:end], suffix)) {
			return end
		}
	}
	if longS := "'ſ"; foldCase && strings.HasPrefix(s, longS) {
		return len(longS)
	}
	return 0
}

// cutDigits separates numbers from everything else.
func cutDigits(s string, individually bool) int {
	class, end := classAt(s, 0)
	if class == classNumber {
		if individually {
			return end
		}
		return skipClass(s, end, classNumber)
	}
	for {
		class, size := classAt(s, end)
		if class == classNumber || class == classEnd {
			return end
		}
		end += size
	}
}
