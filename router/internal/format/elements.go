package format

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/baton-serving/baton/internal/grammar"
)

// elements is arguments in tags. A string has no quotes there, so the tool's schema says what
// a value is. A newline next to a value belongs to the tag if the layout has one.
type elements struct {
	beforeKey, afterKey, afterValue string
	// afterJSONKey is for formats that do say which values are strings. AfterKey then marks those.
	afterJSONKey string
}

func (e elements) texts() []string {
	return []string{e.beforeKey, e.afterKey, e.afterValue, e.afterJSONKey}
}

func (e elements) closer() string { return strings.Trim(e.afterValue, whitespace) }

func (e elements) rule(s *speller, tool *Tool) *grammar.Rule {
	members := &grammar.Members{
		Open: s.text(e.beforeKey), Middle: s.text(cmp.Or(e.afterJSONKey, e.afterKey)), Close: s.text(e.afterValue),
		RawStops: []*grammar.Rule{s.stop(e.closer())},
	}
	if e.afterJSONKey != "" {
		members.RawMiddle = s.text(e.afterKey)
	}
	return s.arguments(tool, grammar.Style{Members: members})
}

func (e elements) ahead(r *reader, from int) bool {
	_, hasKey := r.match(from, e.beforeKey)
	return hasKey || e.over(r, from)
}

// over reports whether one of the tags that end the call is so far ahead.
func (elements) over(r *reader, from int) bool {
	for tag := range strings.SplitSeq(r.format.after, "\n") {
		if end, ok := r.match(from, tag); ok && end > from {
			return true
		}
	}
	return false
}

func (e elements) read(r *reader) bool {
	r.json = append(r.json, '{')
	for separator := ""; r.accept(e.beforeKey); separator = ", " {
		key := e.readKey(r)
		allowed := r.tool.kindsOf(key)
		switch {
		case e.afterJSONKey != "" && r.accept(e.afterJSONKey):
			allowed = anyKind &^ kindString
		case !r.acceptOrCut(e.afterKey):
			r.json = append(r.json, key...)
			return false
		case e.afterJSONKey != "":
			allowed = kindString
		}
		if strings.HasSuffix(e.afterKey, "\n") && r.peek(0) == '\n' {
			r.pos++
		}
		if r.writeKey(separator, key); !e.readValue(r, allowed) {
			return false
		}
		r.acceptOrCut(e.afterValue)
	}
	if !e.over(r, 0) {
		_ = r.acceptOrCut(e.beforeKey) || r.acceptOrCut(r.format.after)
		return false
	}
	r.json = append(r.json, '}')
	return true
}

func (e elements) readKey(r *reader) string {
	length := 0
	for length < maxWord && r.peek(length) != noByte && r.peek(length) != '\n' {
		if r.atOrCut(length, e.afterKey) || r.atOrCut(length, e.afterJSONKey) {
			break
		}
		length++
	}
	return strings.Trim(string(r.take(length)), whitespace)
}

func (e elements) readValue(r *reader, allowed kinds) bool {
	if allowed&kindString == 0 && isOneOf(r.peek(r.pastSpace(0)), "[{") {
		r.skipSpace()
		return r.value(1) // it is passed on as it comes, since it may be long
	}
	if e.readTyped(r, allowed) {
		return true
	}
	r.json = append(r.json, '"')
	for padded := e.afterValue[0] == '\n'; r.peek(0) != noByte; {
		if e.ends(r, 0) || padded && r.peek(0) == '\n' && e.ends(r, 1) {
			r.json = append(r.json, '"')
			return true
		}
		r.json = appendEscaped(r.json, r.take(1)[0])
	}
	return false
}

// readTyped reads a value that is not a string, if the text is one of an allowed kind.
func (e elements) readTyped(r *reader, allowed kinds) bool {
	start := r.pastSpace(0)
	kind := kindsStartingWith(r.peek(start))
	if allowed&^kindString&kind == 0 || kind&(kindArray|kindObject) != 0 && !r.fresh() {
		return false
	}
	return r.attempt(func(from int) bool {
		r.pos += start
		if !r.value(1) || !json.Valid(r.json[from:]) {
			return false
		}
		kind := kindOf(r.json[from:])
		return kind != kindString && (allowed&kind != 0 || allowed&kindString == 0) && e.ends(r, r.pastSpace(0))
	})
}

// ends reports whether a value ends exactly so far ahead. Its closing tag is text unless the
// markup goes on after it. If the model forgot that tag, the next one ends the value.
func (e elements) ends(r *reader, from int) bool {
	if r.peek(from) != '<' {
		return false
	}
	end, closed := r.match(from, e.afterValue)
	switch {
	case closed:
		return r.atOrCut(end, e.beforeKey) || r.atOrCut(end, r.format.after) || e.over(r, end)
	case r.peek(end) == noByte:
		return true
	case r.Enforced:
		return false
	}
	if key, ok := r.match(from, e.beforeKey); ok {
		for range r.namesAhead(key, r.tool.properties().names) {
			return true
		}
		return false
	}
	end, ok := r.match(from, r.format.after)
	return ok && (r.atOrCut(end, r.format.before+r.format.call.texts()[0]) || r.atOrCut(end, r.format.close))
}
