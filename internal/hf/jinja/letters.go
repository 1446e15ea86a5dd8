package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// caseMethods are the methods of str that change or test the kind of its characters.
func caseMethods() map[string]builtin {
	methods := map[string]builtin{}
	for name, change := range map[string]func(string) string{
		"capitalize": capitalize, "casefold": casefold, "lower": lower, "swapcase": swapcase, "title": title, "upper": upper,
	} {
		methods[name] = takes(func(_ *run, a []Value) Value { return change(mustString(a[0])) }, "_")
	}
	for name, test := range map[string]func(string) bool{
		"isalnum":      consistsOf(isAlphanumeric),
		"isalpha":      consistsOf(unicode.IsLetter),
		"isascii":      isASCII,
		"isdecimal":    consistsOf(unicode.IsDigit),
		"isdigit":      consistsOf(unicode.IsDigit),
		"isidentifier": isIdentifier,
		"islower":      isLower,
		"isnumeric":    consistsOf(unicode.IsNumber),
		"isprintable":  func(s string) bool { return strings.TrimFunc(s, unicode.IsPrint) == "" },
		"isspace":      consistsOf(IsSpace),
		"istitle":      func(s string) bool { return strings.ContainsFunc(s, isCased) && title(s) == s },
		"isupper":      isUpper,
	} {
		methods[name] = takes(func(_ *run, a []Value) Value { return test(mustString(a[0])) }, "_")
	}
	return methods
}

func consistsOf(kind func(rune) bool) func(string) bool {
	return func(s string) bool { return s != "" && strings.TrimLeftFunc(s, kind) == "" }
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c >= utf8.RuneSelf })
}

func isAlphanumeric(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) }
func isWordPart(c rune) bool     { return isAlphanumeric(c) || c == '_' }
func isCapital(c rune) bool      { return unicode.IsUpper(c) || unicode.IsTitle(c) }
func isCased(c rune) bool        { return unicode.IsLower(c) || isCapital(c) }

func isIdentifier(s string) bool {
	first, _ := utf8.DecodeRuneInString(s)
	return (first == '_' || unicode.IsLetter(first)) && consistsOf(continuesName)(s)
}

func isLower(s string) bool {
	return strings.ContainsFunc(s, unicode.IsLower) && !strings.ContainsFunc(s, isCapital)
}

func isUpper(s string) bool {
	isSmall := func(c rune) bool { return unicode.IsLower(c) || unicode.IsTitle(c) }
	return strings.ContainsFunc(s, unicode.IsUpper) && !strings.ContainsFunc(s, isSmall)
}

// Package strings maps one character to one, where Python makes SS of ß.

func upper(s string) string {
	if isASCII(s) {
		return strings.ToUpper(s)
	}
	return cases.Upper(language.Und).String(s)
}

func lower(s string) string {
	if isASCII(s) {
		return strings.ToLower(s)
	}
	return cases.Lower(language.Und).String(s)
}

func casefold(s string) string { return cases.Fold().String(s) }

func capitalize(s string) string {
	if isASCII(s) {
		return upperFirst(s)
	}
	first := s[:offset(s, 1)]
	return cases.Title(language.Und).String(first) + lower(s)[len(lower(first)):]
}

func upperFirst(s string) string { return upper(s[:offset(s, 1)]) + lower(s[offset(s, 1):]) }

func title(s string) string { return changeRuns(s, isCased, capitalize) }

func swapcase(s string) string {
	var b strings.Builder
	for run, isLower := range runs(s, unicode.IsLower) {
		if isLower {
			b.WriteString(upper(run))
		} else {
			b.WriteString(changeRuns(run, unicode.IsUpper, lower))
		}
	}
	return b.String()
}

// changeRuns changes each longest run of characters of a kind.
func changeRuns(s string, kind func(rune) bool, change func(string) string) string {
	var b strings.Builder
	for run, isOfKind := range runs(s, kind) {
		if isOfKind {
			run = change(run)
		}
		b.WriteString(run)
	}
	return b.String()
}

// runs cuts s wherever kind changes, and yields each piece with its kind.
func runs(s string, kind func(rune) bool) func(func(string, bool) bool) {
	return func(yield func(string, bool) bool) {
		for s != "" {
			first, _ := utf8.DecodeRuneInString(s)
			isOfKind := kind(first)
			rest := strings.TrimLeftFunc(s, func(c rune) bool { return kind(c) == isOfKind })
			if !yield(s[:len(s)-len(rest)], isOfKind) {
				return
			}
			s = rest
		}
	}
}
