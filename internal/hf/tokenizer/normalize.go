package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

func loadNormalizers(c *component) ([]func(string) string, error) {
	var normalizers []func(string) string
	for _, step := range c.steps() {
		var normalizer func(string) string
		switch step.Type {
		case "NFC":
			normalizer = func(s string) string { return composeText(s, norm.NFC, norm.NFD) }
		case "NFKC":
			normalizer = func(s string) string { return composeText(s, norm.NFKC, norm.NFKD) }
		case "Prepend":
			normalizer = func(s string) string { return step.Prepend + s }
		case "Replace":
			if step.Pattern.String == "" {
				return nil, unsupported("normalizer.pattern.Regex", step.Pattern.Regex)
			}
			normalizer = func(s string) string { return strings.ReplaceAll(s, step.Pattern.String, step.Content) }
		default:
			return nil, unsupported("normalizer.type", step.Type)
		}
		normalizers = append(normalizers, normalizer)
	}
	return normalizers, nil
}

// composeText brings s into a composed normal form, a section at a time, since one can need
// thirty times its size.
func composeText(s string, composed, decomposed norm.Form) string {
	if composed.QuickSpanString(s) == len(s) {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	for s != "" {
		var section string
		section, s = cutComposable(s)
		out.WriteString(composeSection(section, composed, decomposed))
	}
	return out.String()
}

// cutComposable is cutSection at a character that combines with nothing before it.
func cutComposable(s string) (section, rest string) {
	_, rest = cutSection(s)
	for rest != "" && !norm.NFKC.PropertiesString(rest).BoundaryBefore() {
		_, size := utf8.DecodeRuneInString(rest)
		rest = rest[size:]
	}
	return s[:len(s)-len(rest)], rest
}

// composeSection is the form itself. Package norm breaks runs of more than
// 30 combining marks with a joiner, which the reference does not, so text that gains one
// is normalized again here.
func composeSection(s string, composed, decomposed norm.Form) string {
	out := composed.String(s)
	if out == s || strings.Count(out, norm.GraphemeJoiner) == strings.Count(s, norm.GraphemeJoiner) {
		return out
	}
	var result []rune
	starter, lastClass := -1, -1 // lastClass is -1 right after the starter
	for _, c := range decompose(s, decomposed) {
		if starter >= 0 && lastClass < c.class {
			pair := norm.NFC.String(string([]rune{result[starter], c.r}))
			if r, size := utf8.DecodeRuneInString(pair); size == len(pair) {
				result[starter] = r
				continue
			}
		}
		if lastClass = c.class; c.class == 0 {
			starter, lastClass = len(result), -1
		}
		result = append(result, c.r)
	}
	return string(result)
}

type classedRune struct {
	r     rune
	class int // canonical combining class
}

// decompose returns the decomposition of s, with each run of marks in canonical order.
func decompose(s string, form norm.Form) []classedRune {
	var out []classedRune
	marks := 0 // where the current run starts
	sortMarks := func() {
		slices.SortStableFunc(out[marks:], func(a, b classedRune) int { return cmp.Compare(a.class, b.class) })
	}
	for _, whole := range s {
		for _, r := range form.String(string(whole)) {
			class := int(form.PropertiesString(string(r)).CCC())
			if class == 0 {
				sortMarks()
				marks = len(out) + 1
			}
			out = append(out, classedRune{r, class})
		}
	}
	sortMarks()
	return out
}
