package chat

import (
	"fmt"
	"regexp"
	"strings"
)

// instrumenter puts the calls of a meter into a template that is being rewritten.
type instrumenter struct {
	keyword, loopParts, listing, slice, repeat *regexp.Regexp
}

func newInstrumenter() instrumenter {
	return instrumenter{
		keyword:   regexp.MustCompile(`^\s*(\w+)`),
		loopParts: regexp.MustCompile(`(?s)"(?:\\.|[^"\\])*"|[(\[{}\])]|\b(?:in|if|recursive)\b`),
		listing:   regexp.MustCompile(`\|\s*(?:list|indent|wordcount|reverse)\b`),
		slice:     regexp.MustCompile(`([\w)\]])(\[[^\[\]{}]*:[^\[\]{}]*\])`),
		repeat:    regexp.MustCompile(`^(\s*\*\s*[A-Za-z_][\w.]*)([^\w.(\[]|$)`),
	}
}

func printing(expression string) string {
	return "{{ (" + expression + ")|" + pythonPrefix + "print }}"
}

func stepping(depth int) string { return fmt.Sprintf("{{ %sstep(%d) }}", pythonPrefix, depth) }

func shorterThan(bytes int) string { return fmt.Sprintf("|%sshorter(%d)", pythonPrefix, bytes) }

// statement returns the tag of a statement.
func (n instrumenter) statement(body string) string {
	tag := func(body string) string { return "{% " + body + " %}" }
	switch strings.TrimSpace(n.keyword.FindString(body)) {
	case "for":
		return tag(n.loop(body)) + stepping(0)
	case "macro":
		return tag(body) + stepping(1)
	case "endmacro":
		return stepping(-1) + tag(body)
	case "set":
		if target, value, ok := strings.Cut(body, "="); ok {
			return tag(target + "= (" + value + ")|" + pythonPrefix + "assign")
		}
	}
	return tag(body)
}

// loop checks what a loop runs over, because the engine makes a list of a string's characters.
func (n instrumenter) loop(body string) string {
	start, end, depth := 0, len(body), 0
	for _, at := range n.loopParts.FindAllStringIndex(body, -1) {
		switch part := body[at[0]:at[1]]; {
		case strings.Contains("([{", part):
			depth++
		case strings.Contains(")]}", part):
			depth--
		case depth > 0:
		case part == "in" && start == 0:
			start = at[1]
		case part == "if" || part == "recursive":
			end = min(end, at[0])
		}
	}
	if start == 0 || end < start {
		return body // the engine says what is wrong with it
	}
	return body[:start] + " (" + body[start:end] + ")" + shorterThan(maxItems) + " " + body[end:]
}

// code checks the operands that can need many times their size. It is given what lies between string literals.
func (n instrumenter) code(s string) string {
	s = n.listing.ReplaceAllString(s, shorterThan(maxItems)+"$0")
	s = n.slice.ReplaceAllString(s, "${1}"+shorterThan(maxSliced)+"$2")
	return n.repeat.ReplaceAllString(s, "${1}|"+pythonPrefix+"repeats $2")
}
