package jinja

import (
	"strings"
	"unicode"
)

// onText applies a method of str to any value's text.
func onText(method func(*run, []Value) Value) func(*run, []Value) Value {
	return func(r *run, a []Value) Value {
		original := a[0]
		a[0] = r.str(original)
		return like(original, method(r, a).(string))
	}
}

func changing(change func(string) string) builtin {
	return takes(func(r *run, a []Value) Value { return like(a[0], change(r.str(a[0]))) }, "s")
}

func centerFilter(r *run, a []Value) Value { return padder("^")(r, append(a, " ")) }

func replaceFilter(r *run, a []Value) Value {
	if a[3] == nil {
		a[3] = -1
	}
	return replaceMethod(r, []Value{r.str(a[0]), r.str(a[1]), r.str(a[2]), a[3]})
}

func titleFilter(r *run, a []Value) Value {
	isInWord := func(c rune) bool { return !IsSpace(c) && !strings.ContainsRune("-({[<", c) }
	return changeRuns(r.str(a[0]), isInWord, upperFirst)
}

func wordCountFilter(r *run, a []Value) Value {
	count := 0
	for _, isWord := range runs(r.str(a[0]), isWordPart) {
		count += mustInt(isWord)
	}
	return count
}

func indentFilter(r *run, a []Value) Value {
	indent, indentsFirst, indentsBlank := r.indentation(a[1]), truthy(a[2]), truthy(a[3])
	b := builder{run: r}
	for i, line := range splitLines(mustString(a[0])+"\n", false) {
		if i > 0 {
			b.add("\n")
		}
		if i == 0 && indentsFirst || i > 0 && (indentsBlank || line != "") {
			b.add(indent)
		}
		b.add(line.(string))
	}
	return like(a[0], b.String())
}

func truncateFilter(_ *run, a []Value) Value {
	most, cutsWords, end, leeway := mustInt(a[1]), truthy(a[2]), mustString(a[3]), sliceIndex(a[4], 5)
	if most < length(end) || leeway < 0 {
		fail("truncate's length must hold its end, and its leeway cannot be negative")
	}
	if length(a[0])-leeway <= most {
		return a[0]
	}
	s := substring(mustString(a[0]), 0, most-length(end))
	if at := strings.LastIndexByte(s, ' '); at >= 0 && !cutsWords {
		s = s[:at]
	}
	return like(a[0], s+end)
}

// wrapper is Python's textwrap.
type wrapper struct {
	*run
	width                    int
	breaksWords, usesHyphens bool
}

func wordWrapFilter(r *run, a []Value) Value {
	w := wrapper{run: r, width: mustInt(a[1]), breaksWords: truthy(a[2]), usesHyphens: truthy(a[4])}
	newline := "\n"
	if a[3] != nil {
		newline = mustString(a[3])
	}
	if w.width < 1 {
		fail("wordwrap's width must be at least 1")
	}
	return r.join(splitLines(mustString(a[0]), false), newline, func(paragraph Value) string {
		return r.join(w.lines(w.chunks(paragraph.(string))), newline, mustString)
	})
}

// chunks returns the words and the spaces between them.
func (w wrapper) chunks(s string) (chunks []string) {
	for run := range runs(s, func(c rune) bool { return strings.ContainsRune(" \t\n\r\f\v", c) }) {
		start := 0
		for at := 1; w.usesHyphens && at < len(run); at++ {
			if run[at-1] == '-' && breaksAtHyphen(run[:at-1], run[at:]) {
				chunks, start = append(chunks, run[start:at]), at
				checkItems(len(chunks))
			}
		}
		chunks = append(chunks, run[start:])
		checkItems(len(chunks))
	}
	return chunks
}

// breaksAtHyphen needs two letters on each side, between which there may be another hyphen.
func breaksAtHyphen(before, after string) bool {
	const near = 12 // bytes, which hold three characters
	startsWithLetters := func(s string) bool {
		pair := strings.Replace(substring(s, 0, 3), "-", "", 1)
		return !strings.HasPrefix(s, "-") && length(pair) >= 2 && consistsOf(unicode.IsLetter)(substring(pair, 0, 2))
	}
	return startsWithLetters(after[:min(near, len(after))]) && startsWithLetters(reversed(before[max(len(before)-near, 0):]))
}

func (w wrapper) lines(chunks []string) (lines List) {
	isBlank := func(s string) bool { return strings.TrimLeftFunc(s, IsSpace) == "" }
	fits := func(s string, room int) bool { return offset(s, room) == len(s) }
	for len(chunks) > 0 {
		checkItems(len(lines))
		if w.spend(1); len(lines) > 0 && isBlank(chunks[0]) {
			chunks = chunks[1:]
		}
		var line []string
		room := w.width
		for ; len(chunks) > 0 && fits(chunks[0], room); chunks = chunks[1:] {
			line, room = append(line, chunks[0]), room-length(chunks[0])
		}
		switch {
		case len(chunks) == 0 || fits(chunks[0], w.width):
		case w.breaksWords:
			head := substring(chunks[0], 0, room)
			if at := strings.LastIndexByte(head, '-'); w.usesHyphens && at > 0 && strings.Trim(head[:at], "-") != "" {
				head = head[:at+1]
			}
			line, chunks[0] = append(line, head), chunks[0][len(head):]
		case len(line) == 0:
			line, chunks = append(line, chunks[0]), chunks[1:]
		}
		if n := len(line); n > 0 && isBlank(line[n-1]) {
			line = line[:n-1]
		}
		if len(line) > 0 {
			lines = append(lines, strings.Join(line, ""))
		}
	}
	return lines
}
