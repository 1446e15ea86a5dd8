package chat

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// pythonPrefix starts the names of the filters that stand in for those filters and
// string methods of the engine that behave differently from Python's.
const pythonPrefix = "python_"

// call is a filter's arguments, the filtered value first.
type call struct {
	args   []jinja.Value
	kwargs map[string]jinja.Value
}

func (c call) arg(position int, name string) jinja.Value {
	if position < len(c.args) {
		return c.args[position]
	}
	if v, ok := c.kwargs[name]; ok {
		return v
	}
	return jinja.None()
}

func callable(name string, function func(call) (jinja.Value, error)) jinja.Value {
	return jinja.NewCallable(name, func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		return function(call{args, kwargs})
	})
}

// pythonFilters returns the functions that a rewritten template calls.
func pythonFilters(m *meter) map[string]jinja.Value {
	filters := make(map[string]jinja.Value, 32)
	filters["range"] = callable("range", boundedRange)
	for name, filter := range map[string]func(call) (jinja.Value, error){
		"tojson":      m.toJSON,
		"print":       m.print,
		"assign":      m.assign,
		"step":        m.step,
		"shorter":     shorter,
		"repeats":     repeats,
		"string":      func(c call) (jinja.Value, error) { return jinja.NewString(str(c.args[0])), nil },
		"trim":        stripper(strings.TrimFunc),
		"strip":       stripper(strings.TrimFunc),
		"lstrip":      stripper(strings.TrimLeftFunc),
		"rstrip":      stripper(strings.TrimRightFunc),
		"startswith":  affixTest(strings.HasPrefix),
		"endswith":    affixTest(strings.HasSuffix),
		"split":       split,
		"map":         mapAttribute,
		"iterable":    iterableTest(true),
		"notiterable": iterableTest(false),
	} {
		filters[pythonPrefix+name] = callable(name, filter)
	}
	return filters
}

func isPythonSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func stripper(trim func(string, func(rune) bool) string) func(call) (jinja.Value, error) {
	return func(c call) (jinja.Value, error) {
		strip := isPythonSpace
		if chars := c.arg(1, "chars"); chars.IsString() {
			strip = func(r rune) bool { return strings.ContainsRune(chars.AsString(), r) }
		}
		return jinja.NewString(trim(str(c.args[0]), strip)), nil
	}
}

func affixTest(has func(s, affix string) bool) func(call) (jinja.Value, error) {
	return func(c call) (jinja.Value, error) {
		affixes := c.args[1:2]
		if affixes[0].IsList() {
			affixes = affixes[0].AsList().Items
		}
		s := str(c.args[0])
		return jinja.NewBool(slices.ContainsFunc(affixes, func(a jinja.Value) bool { return has(s, a.AsString()) })), nil
	}
}

// iterableTest is also the sequence test: in Jinja2 the same values pass both.
func iterableTest(want bool) func(call) (jinja.Value, error) {
	return func(c call) (jinja.Value, error) {
		v := c.args[0]
		return jinja.NewBool((v.IsList() || v.IsDict() || v.IsString() || v.IsUndefined()) == want), nil
	}
}

func split(c call) (jinja.Value, error) {
	s, limit := str(c.args[0]), -1
	if n := c.arg(2, "maxsplit"); n.IsInt() && n.AsInt() >= 0 {
		limit = int(n.AsInt()) + 1
	}
	var parts []string
	if separator := c.arg(1, "sep"); separator.IsString() {
		if limit < 0 || limit > maxItems {
			limit = maxItems + 1
		}
		parts = strings.SplitN(s, separator.AsString(), limit)
	} else if limit < 0 {
		for word := range strings.FieldsFuncSeq(s, isPythonSpace) {
			if parts = append(parts, word); len(parts) > maxItems {
				break
			}
		}
	} else {
		return jinja.None(), errors.New("split with maxsplit and no separator is not supported")
	}
	if len(parts) > maxItems {
		return jinja.None(), errTooManyItems
	}
	items := make([]jinja.Value, len(parts))
	for i, part := range parts {
		items[i] = jinja.NewString(part)
	}
	return jinja.NewList(items), nil
}

// mapAttribute is the map filter. The engine's would silently skip a filter given by name.
func mapAttribute(c call) (jinja.Value, error) {
	path, ok := c.kwargs["attribute"]
	if !ok {
		return jinja.None(), errors.New("map with the name of a filter is not supported")
	}
	if !c.args[0].IsList() {
		return jinja.NewList(nil), nil
	}
	items := slices.Clone(c.args[0].AsList().Items)
	for i := range items {
		for key := range strings.SplitSeq(str(path), ".") {
			if items[i].IsDict() {
				items[i] = field(items[i].AsDict(), key)
			} else {
				items[i] = jinja.Undefined()
			}
		}
		if fallback, ok := c.kwargs["default"]; ok && items[i].IsUndefined() {
			items[i] = fallback
		}
	}
	return jinja.NewList(items), nil
}

// str is what Jinja2 prints for a value.
func str(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return repr(v)
}

func repr(v jinja.Value) string {
	var b strings.Builder
	writeRepr(&b, v)
	return b.String()
}

func writeRepr(b *strings.Builder, v jinja.Value) {
	container := func(brackets string, n int, item func(int)) {
		b.WriteByte(brackets[0])
		for i := range n {
			if i > 0 {
				b.WriteString(", ")
			}
			item(i)
		}
		b.WriteByte(brackets[1])
	}
	switch {
	case v.IsString():
		b.WriteString(reprString(v.AsString()))
	case v.IsFloat():
		b.WriteString(formatFloat(v.AsFloat(), "inf"))
	case v.IsCallable():
		b.WriteString(v.AsCallable().Name) // see parseNumber
	case v.IsList():
		items := v.AsList().Items
		container("[]", len(items), func(i int) { writeRepr(b, items[i]) })
	case v.IsDict():
		d := v.AsDict()
		container("{}", len(d.Keys), func(i int) {
			b.WriteString(reprString(d.Keys[i]) + ": ")
			writeRepr(b, d.Data[d.Keys[i]])
		})
	default:
		b.WriteString(v.String())
	}
}

func reprString(s string) string {
	quote := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = '"'
	}
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == quote || r == '\\':
			b.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			b.WriteRune(r)
		case r > 0xff || r == '\n' || r == '\r' || r == '\t':
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			fmt.Fprintf(&b, `\x%02x`, r)
		}
	}
	return string(quote) + b.String() + string(quote)
}

func strftimeNow(now time.Time) jinja.Value {
	return jinja.NewCallable("strftime_now", func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		text, err := strftime(now, str(call{args, kwargs}.arg(0, "format")))
		return jinja.NewString(text), err
	})
}

func strftime(t time.Time, format string) (string, error) {
	layouts := map[string]string{
		"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "e": "_2", "j": "002",
		"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "F": time.DateOnly, "T": time.TimeOnly,
		"B": "January", "b": "Jan", "A": "Monday", "a": "Mon", "%": "%",
		"Z": "", "z": "", // transformers formats a time that has no zone
	}
	var b strings.Builder
	for {
		text, rest, found := strings.Cut(format, "%")
		if b.WriteString(text); !found {
			return b.String(), nil
		}
		n := min(len(rest), len(rest)-len(strings.TrimPrefix(rest, "-"))+1)
		layout, ok := layouts[rest[:n]]
		if !ok {
			return "", fmt.Errorf("strftime_now: %%%s is not supported", rest[:n])
		}
		b.WriteString(t.Format(layout))
		format = rest[n:]
	}
}
