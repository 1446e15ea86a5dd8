package jinja

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// str is what a template prints for a value.
func (r *run) str(v Value) string {
	if s, ok := asString(v); ok || isUndefined(v) {
		return s
	}
	return r.repr(v)
}

func (r *run) repr(v Value) string {
	w := reprWriter{builder: builder{run: r}}
	w.value(v)
	return w.String()
}

// pprintFilter knows only what Python prints on one line.
func pprintFilter(r *run, a []Value) Value {
	w := reprWriter{builder: builder{run: r}, sortKeys: true}
	if w.value(a[0]); length(w.String()) > 80 {
		fail("pprint is not supported for more than 80 characters")
	}
	return w.String()
}

type reprWriter struct {
	builder
	sortKeys bool
}

func (w *reprWriter) value(v Value) {
	w.descend()
	defer w.ascend()
	switch v := v.(type) {
	case nil:
		w.add("None")
	case bool:
		w.add([]string{"False", "True"}[mustInt(v)])
	case int:
		w.add(strconv.Itoa(v))
	case *big.Int:
		w.add(v.String())
	case float64:
		w.add(reprFloat(v))
	case string:
		w.quote(v)
	case markup:
		w.sequence("Markup(", []Value{string(v)}, ")")
	case undefined:
		w.add("Undefined")
	case List:
		w.sequence("[", v, "]")
	case tuple, group:
		if items, _ := asSequence(v); len(items) == 1 {
			w.sequence("(", items, ",)")
		} else {
			w.sequence("(", items, ")")
		}
	case *Dict:
		w.dict(v)
	case *view:
		w.view(v)
	case namespace:
		w.sequence("<Namespace ", []Value{v.Dict}, ">")
	case *macro:
		w.sequence("<Macro ", []Value{v.name}, ">")
	case *loop:
		w.add(fmt.Sprintf("<LoopContext %d/%d>", v.index+1, v.length()))
	default:
		w.add("<", typeName(v), ">") // Python prints an address
	}
}

func (w *reprWriter) sequence(opening string, items []Value, closing string) {
	w.add(opening)
	for i, item := range items {
		if i > 0 {
			w.add(", ")
		}
		w.value(item)
	}
	w.add(closing)
}

func (w *reprWriter) dict(d *Dict) {
	keys := d.keys
	if w.sortKeys {
		keys = slices.SortedFunc(slices.Values(keys), func(a, b Value) int {
			if isNumber(a) && isNumber(b) || typeName(a) == typeName(b) {
				return w.compare(a, b)
			}
			return strings.Compare(typeName(a), typeName(b))
		})
	}
	w.add("{")
	for i, key := range keys {
		if i > 0 {
			w.add(", ")
		}
		w.value(key)
		w.add(": ")
		w.value(w.item(d, key))
	}
	w.add("}")
}

func (w *reprWriter) view(v *view) {
	switch start, stop, step := v.bounds[0], v.bounds[1], v.bounds[2]; {
	case v.kind != "range":
		w.sequence(v.kind+"([", v.items, "])")
	case step == 1:
		w.sequence("range(", []Value{start, stop}, ")")
	default:
		w.sequence("range(", []Value{start, stop, step}, ")")
	}
}

func (w *reprWriter) quote(s string) {
	quote := "'"
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = `"`
	}
	w.add(quote)
	w.addEscaped(s, func(c rune) string {
		switch {
		case c == rune(quote[0]) || c == '\\':
			return `\` + string(c)
		case unicode.IsPrint(c):
			return ""
		case c == '\n' || c == '\r' || c == '\t':
			return strconv.QuoteRune(c)[1:3]
		}
		return hexEscape(c)
	})
	w.add(quote)
}

// addEscaped adds s, in which it replaces each character for which escape is not empty.
func (b *builder) addEscaped(s string, escape func(rune) string) {
	b.spend(len(s) / 8)
	done := 0
	for at, c := range s {
		if escaped := escape(c); escaped != "" {
			_, size := utf8.DecodeRuneInString(s[at:])
			b.add(s[done:at], escaped)
			b.spend(4)
			done = at + size
		}
	}
	b.add(s[done:])
}

func (r *run) escapeEach(s string, escape func(rune) string) string {
	b := builder{run: r}
	b.addEscaped(s, escape)
	return b.String()
}

func hexEscape(c rune) string {
	switch {
	case c <= 0xff:
		return fmt.Sprintf(`\x%02x`, c)
	case c <= 0xffff:
		return fmt.Sprintf(`\u%04x`, c)
	}
	return fmt.Sprintf(`\U%08x`, c)
}

// ascii is Python's function of that name.
func (r *run) ascii(v Value) string {
	return r.escapeEach(r.repr(v), func(c rune) string {
		if c < utf8.RuneSelf {
			return ""
		}
		return hexEscape(c)
	})
}

func reprFloat(x float64) string {
	if !isFinite(x) {
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(x), "+"))
	}
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	s := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}
