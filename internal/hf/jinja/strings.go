package jinja

import (
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// stringMethods are those of Python's str.
func stringMethods() map[string]builtin {
	methods := map[string]builtin{
		"center":       takes(padder("^"), "_ _ _", " "),
		"count":        takes(countMethod, "_ _ _ _", nil, nil),
		"endswith":     takes(affixTest(strings.HasSuffix), "_ _ _ _", nil, nil),
		"expandtabs":   takes(expandTabs, "_ tabsize", 8),
		"find":         takes(finder(strings.Index, false), "_ _ _ _", nil, nil),
		"format":       formatMethod,
		"format_map":   takes(func(r *run, a []Value) Value { return formatMethod(r, a[:1], mustDict(a[1])) }, "_ _"),
		"index":        takes(finder(strings.Index, true), "_ _ _ _", nil, nil),
		"join":         takes(joinMethod, "_ _"),
		"ljust":        takes(padder("<"), "_ _ _", " "),
		"lstrip":       takes(stripper(strings.TrimLeftFunc), "_ _", nil),
		"partition":    takes(partitioner(false), "_ _"),
		"removeprefix": takes(remover(strings.TrimPrefix), "_ _"),
		"removesuffix": takes(remover(strings.TrimSuffix), "_ _"),
		"replace":      takes(replaceMethod, "_ _ _ _", -1),
		"rfind":        takes(finder(strings.LastIndex, false), "_ _ _ _", nil, nil),
		"rindex":       takes(finder(strings.LastIndex, true), "_ _ _ _", nil, nil),
		"rjust":        takes(padder(">"), "_ _ _", " "),
		"rpartition":   takes(partitioner(true), "_ _"),
		"rsplit":       takes(rsplitMethod, "_ sep maxsplit", nil, -1),
		"rstrip":       takes(stripper(strings.TrimRightFunc), "_ _", nil),
		"split":        takes(splitMethod, "_ sep maxsplit", nil, -1),
		"splitlines":   takes(splitLinesMethod, "_ keepends", false),
		"startswith":   takes(affixTest(strings.HasPrefix), "_ _ _ _", nil, nil),
		"strip":        takes(stripper(strings.TrimFunc), "_ _", nil),
		"zfill":        takes(zeroFill, "_ _"),
	}
	maps.Copy(methods, caseMethods())
	return methods
}

func stripper(trim func(string, func(rune) bool) string) func(*run, []Value) Value {
	return func(r *run, a []Value) Value {
		s := mustString(a[0])
		if a[1] == nil {
			return detached(trim(s, IsSpace), s)
		}
		chars := mustString(a[1])
		return detached(trim(s, func(c rune) bool {
			r.spend(len(chars) / 256)
			return strings.ContainsRune(chars, c)
		}), s)
	}
}

func remover(trim func(s, affix string) string) func(*run, []Value) Value {
	return func(_ *run, a []Value) Value {
		s := mustString(a[0])
		return detached(trim(s, mustString(a[1])), s)
	}
}

// window returns the part of a[0] that a[2] and a[3] bound, and the index of its first character.
// It is not ok if the bounds are crossed.
func window(a []Value) (part string, start int, ok bool) {
	s := mustString(a[0])
	if a[2] == nil && a[3] == nil {
		return s, 0, true
	}
	n := length(s)
	start, stop := sliceIndex(a[2], 0), min(sliceIndex(a[3], n), n)
	if start < 0 {
		start = max(start+n, 0)
	}
	if stop < 0 {
		stop = max(stop+n, 0)
	}
	return substring(s, start, max(start, stop)), start, start <= stop
}

func affixTest(has func(s, affix string) bool) func(*run, []Value) Value {
	return func(_ *run, a []Value) Value {
		affixes, ok := a[1].(tuple)
		if !ok {
			affixes = a[1:2]
		}
		s, _, ok := window(a)
		return slices.ContainsFunc(affixes, func(affix Value) bool { return has(s, mustString(affix)) && ok })
	}
}

func finder(index func(s, part string) int, mustFind bool) func(*run, []Value) Value {
	return func(_ *run, a []Value) Value {
		s, start, ok := window(a)
		if at := index(s, mustString(a[1])); ok && at >= 0 {
			return start + length(s[:at])
		} else if mustFind {
			fail("substring not found")
		}
		return -1
	}
}

func countMethod(_ *run, a []Value) Value {
	s, _, ok := window(a)
	if n := strings.Count(s, mustString(a[1])); ok {
		return n
	}
	return 0
}

func replaceMethod(r *run, a []Value) Value {
	s, from, to := mustString(a[0]), mustString(a[1]), mustString(a[2])
	n := strings.Count(s, from)
	if most := mustInt(a[3]); most >= 0 {
		n = min(n, most)
	}
	r.checkText(len(s) + n*(len(to)-len(from)))
	return strings.Replace(s, from, to, n)
}

func joinMethod(r *run, a []Value) Value { return r.join(r.items(a[1]), mustString(a[0]), mustString) }

func (r *run) join(items []Value, separator string, text func(Value) string) string {
	b := builder{run: r}
	for i, item := range items {
		if i > 0 {
			b.add(separator)
		}
		b.add(text(item))
	}
	return b.String()
}

func padder(align string) func(*run, []Value) Value {
	return func(r *run, a []Value) Value {
		s, width, fill := mustString(a[0]), mustInt(a[1]), mustString(a[2])
		if length(fill) != 1 {
			fail("the fill must be one character")
		}
		// Unlike format, center puts an odd character on the left if the width is odd.
		if room := width - length(s); align == "^" && room > 0 && room%2 == 1 && width%2 == 1 {
			s = fill + s
		}
		return r.pad("", s, layout{fill: fill, width: max(width, 0)}, align)
	}
}

func zeroFill(r *run, a []Value) Value {
	sign, s := "", mustString(a[0])
	if strings.HasPrefix(s, "-") || strings.HasPrefix(s, "+") {
		sign, s = s[:1], s[1:]
	}
	return r.pad(sign, s, layout{fill: "0", width: max(mustInt(a[1]), 0)}, "=")
}

func expandTabs(r *run, a []Value) Value {
	b, size, column := builder{run: r}, mustInt(a[1]), 0
	for _, c := range mustString(a[0]) {
		text := string(c)
		if c == '\t' {
			text = r.repeat(" ", size-column%max(size, 1))
		}
		b.add(text)
		if column += length(text); c == '\n' || c == '\r' {
			column = 0
		}
	}
	return b.String()
}

func separatorOf(v Value) string {
	separator := mustString(v)
	if separator == "" {
		fail("empty separator")
	}
	return separator
}

func partitioner(fromRight bool) func(*run, []Value) Value {
	return func(_ *run, a []Value) Value {
		s, separator := mustString(a[0]), separatorOf(a[1])
		at, ifAbsent := strings.Index(s, separator), tuple{s, "", ""}
		if fromRight {
			at, ifAbsent = strings.LastIndex(s, separator), tuple{"", "", s}
		}
		if at < 0 {
			return ifAbsent
		}
		return tuple{detached(s[:at], s), separator, detached(s[at+len(separator):], s)}
	}
}

func splitMethod(_ *run, a []Value) Value {
	whole, splits := mustString(a[0]), mustInt(a[2])
	if splits < 0 {
		splits = math.MaxInt
	}
	atSpace := a[1] == nil
	var parts List
	for s := whole; ; splits-- {
		checkItems(len(parts))
		var at, size int
		if !atSpace {
			at, size = strings.Index(s, separatorOf(a[1])), weight(a[1])
		} else if s = strings.TrimLeftFunc(s, IsSpace); s == "" {
			return parts
		} else {
			at = strings.IndexFunc(s, IsSpace)
		}
		if at < 0 || splits == 0 {
			return append(parts, detached(s, whole))
		}
		parts, s = append(parts, detached(s[:at], whole)), s[at+size:]
	}
}

// rsplitMethod is split in a mirror.
func rsplitMethod(r *run, a []Value) Value {
	separator := a[1]
	if separator != nil {
		separator = reversed(mustString(separator))
	}
	parts := splitMethod(r, []Value{reversed(mustString(a[0])), separator, a[2]}).(List)
	slices.Reverse(parts)
	for i, part := range parts {
		parts[i] = reversed(part.(string))
	}
	return parts
}

func reversed(s string) string {
	n := length(s)
	return sliceString(s, n-1, n, -1)
}

func splitLinesMethod(_ *run, a []Value) Value { return splitLines(mustString(a[0]), truthy(a[1])) }

func splitLines(whole string, keepEnds bool) List {
	var lines List
	for s := whole; s != ""; {
		checkItems(len(lines) + 1)
		at := strings.IndexAny(s, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if at < 0 {
			return append(lines, detached(s, whole))
		}
		_, size := utf8.DecodeRuneInString(s[at:])
		if strings.HasPrefix(s[at:], "\r\n") {
			size = 2
		}
		line := s[:at]
		if keepEnds {
			line = s[:at+size]
		}
		lines, s = append(lines, detached(line, whole)), s[at+size:]
	}
	return lines
}
