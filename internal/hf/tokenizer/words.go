package tokenizer

import (
	"unicode"
	"unicode/utf8"
)

// The split patterns whose words take in combining marks. Those of o200k (gpt-oss, Phi-4-mini)
// and Tekken (Mistral) also end where a capital follows a small letter.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordPrefix   = `[^\r\n\p{L}\p{N}]?`
	capitals     = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	smallLetters = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	smallWord    = wordPrefix + capitals + `*` + smallLetters + `+`
	capitalWord  = wordPrefix + capitals + `+` + smallLetters + `*`
	spaces       = `\s*[\r\n]+|\s+(?!\S)|\s+`

	o200kPattern  = smallWord + contractions + `?|` + capitalWord + contractions + `?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + spaces
	tekkenPattern = smallWord + `|` + capitalWord + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + spaces
	qwen35Pattern = contractions + `|` + wordPrefix + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + spaces
)

// letterCase is a set: letters without case, and marks, count as both. Other characters have none.
type letterCase uint8

const (
	capital letterCase = 1 << iota
	small
	caseless = capital | small
)

// caseAt returns the case and the size of the character at s[i].
func caseAt(s string, i int) (letterCase, int) {
	if i >= len(s) {
		return 0, 0
	}
	switch b := s[i]; {
	case b-'a' < 26:
		return small, 1
	case b-'A' < 26:
		return capital, 1
	case b < utf8.RuneSelf:
		return 0, 1
	}
	switch r, size := utf8.DecodeRuneInString(s[i:]); {
	case unicode.Is(unicode.Lo, r):
		return caseless, size
	case unicode.IsLower(r):
		return small, size
	case unicode.IsUpper(r), unicode.IsTitle(r):
		return capital, size
	case unicode.IsLetter(r), unicode.IsMark(r):
		return caseless, size
	default:
		return newerCase(r), size
	}
}

// skipCase returns the end of the run, from s[i], of characters that have one of the cases.
func skipCase(s string, i int, cases letterCase) int {
	for {
		c, size := caseAt(s, i)
		if c&cases == 0 {
			return i
		}
		i += size
	}
}

// wordStart finds the first letter or mark, if s starts with a word or with its prefix.
func wordStart(s string) (start int, ok bool) {
	first, size := caseAt(s, 0)
	if first != 0 {
		return 0, true
	}
	if second, _ := caseAt(s, size); second == 0 || isNewline(s[0]) {
		return 0, false
	}
	class, _ := classAt(s, 0)
	return size, class != classNumber
}

// casedWordEnd is the end of smallWord, or else of capitalWord, from its first letter.
func casedWordEnd(s string, i int) int {
	afterCaseless := 0
	for {
		switch c, size := caseAt(s, i); {
		case c == small:
			return skipCase(s, i, small)
		case c == caseless:
			i += size
			afterCaseless = i
		case c == capital:
			i += size
		case afterCaseless > 0:
			return afterCaseless // the pattern backs up, to end on a letter that counts as small
		default:
			return i
		}
	}
}

func cutO200k(s string) int {
	start, ok := wordStart(s)
	if !ok {
		return cutNonWord(s, 3, skipOthers, "\r\n/")
	}
	end := casedWordEnd(s, start)
	if end < len(s) {
		end += cutContraction(s[end:], true)
	}
	return end
}

func cutTekken(s string) int {
	if start, ok := wordStart(s); ok {
		return casedWordEnd(s, start)
	}
	return cutNonWord(s, 1, skipOthers, "\r\n/")
}

func cutQwen35(s string) int {
	if n := cutContraction(s, true); n > 0 {
		return n
	}
	if start, ok := wordStart(s); ok {
		return skipCase(s, start, caseless)
	}
	return cutNonWord(s, 1, skipOthersButMarks, "\r\n")
}

func skipOthersButMarks(s string, i int) int {
	for {
		class, size := classAt(s, i)
		if c, _ := caseAt(s, i); class != classOther || c != 0 {
			return i
		}
		i += size
	}
}
