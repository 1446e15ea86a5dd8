package jinja

import (
	"fmt"
	"html"
	"strings"
)

var entities = map[rune]string{'&': "&amp;", '<': "&lt;", '>': "&gt;", '"': "&#34;", '\'': "&#39;"}

func (r *run) escape(v Value) markup {
	if safe, ok := v.(markup); ok {
		return safe
	}
	return markup(r.escapeEach(r.str(v), func(c rune) string { return entities[c] }))
}

// escaping makes a method of str into that of markup, which escapes what it inserts and keeps its mark.
func escaping(name string, method builtin) builtin {
	return func(r *run, args []Value, named *Dict) Value {
		switch {
		case name == "replace" && len(args) > 2:
			args[2] = r.escape(args[2])
		case name == "join" && len(args) > 1:
			args[1] = List(r.mapItems(r.items(args[1]), func(item Value) Value { return r.escape(item) }))
		}
		mark := func(v Value) Value { return markup(mustString(v)) }
		switch result := method(r, args, named).(type) {
		case string:
			return markup(result)
		case List, tuple:
			return sequenceLike(result, r.mapItems(r.items(result), mark))
		default:
			return result
		}
	}
}

func stripTagsFilter(r *run, a []Value) Value {
	text := withoutSpans(withoutSpans(r.str(a[0]), "<!--", "-->"), "<", ">")
	return html.UnescapeString(r.join(splitMethod(r, []Value{text, nil, -1}).(List), " ", mustString))
}

func withoutSpans(s, opening, closing string) string {
	var kept strings.Builder
	for {
		before, rest, _ := strings.Cut(s, opening)
		_, after, isClosed := strings.Cut(rest, closing)
		if !isClosed {
			return kept.String() + s
		}
		kept.WriteString(before)
		s = after
	}
}

func xmlAttributesFilter(r *run, a []Value) Value {
	d, b := mustDict(a[0]), builder{run: r}
	for i, key := range d.keys {
		value := d.values[i]
		if value == nil || isUndefined(value) {
			continue
		}
		if strings.ContainsAny(mustString(key), " \t\n\r\f\v/>=") {
			fail("%.100q cannot be the name of an attribute", key)
		}
		b.add(" ", string(r.escape(key)), `="`, string(r.escape(value)), `"`)
	}
	if !truthy(a[1]) {
		return strings.TrimPrefix(b.String(), " ")
	}
	return b.String()
}

func urlEncodeFilter(r *run, a []Value) Value {
	pairs := a[0]
	if _, isString := asString(pairs); isString || !isIterable(pairs) {
		return r.urlQuote(a[0], "/", "%20")
	}
	if d, ok := pairs.(*Dict); ok {
		pairs = List(d.pairs())
	}
	return r.join(r.items(pairs), "&", func(item Value) string {
		pair := r.unpack(item, 2)
		return r.urlQuote(pair[0], "", "+") + "=" + r.urlQuote(pair[1], "", "+")
	})
}

func (r *run) urlQuote(v Value, allowed, space string) string {
	return r.escapeEach(r.str(v), func(c rune) string {
		switch {
		case c < 0x80 && isWordPart(c), strings.ContainsRune("-.~"+allowed, c):
			return ""
		case c == ' ':
			return space
		}
		return "%" + strings.ReplaceAll(fmt.Sprintf("% X", string(c)), " ", "%")
	})
}
