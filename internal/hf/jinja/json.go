package jinja

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

const maxJSONDepth = 128

// ParseJSON decodes as Python's json.loads does. Blank input is None.
func ParseJSON(raw []byte) (Value, error) {
	if len(bytes.TrimSpace(raw)) == 0 {
		return nil, nil
	}
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	v, err := parseValue(d, 0)
	if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	} else if err != nil {
		return nil, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the JSON value")
	}
	return v, nil
}

func parseValue(d *json.Decoder, depth int) (Value, error) {
	token, err := d.Token()
	switch token := token.(type) {
	case json.Number:
		return parseNumber(string(token))
	case json.Delim:
		if depth == maxJSONDepth {
			return nil, fmt.Errorf("nested deeper than %d", maxJSONDepth)
		}
		return parseContainer(d, token == '{', depth+1)
	}
	return token, err
}

func parseContainer(d *json.Decoder, isObject bool, depth int) (Value, error) {
	var items List // of an object, keys and values in turn
	for d.More() || isObject && len(items)%2 == 1 {
		item, err := parseValue(d, depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || !isObject {
		return items, err
	}
	object := &Dict{keys: make([]Value, 0, len(items)/2), values: make([]Value, 0, len(items)/2)}
	for pair := range slices.Chunk(items, 2) {
		object.set(nil, pair[0], pair[1])
	}
	return object, nil
}

func parseNumber(s string) (Value, error) {
	if i, err := strconv.Atoi(s); err == nil {
		return i, nil
	}
	if strings.ContainsAny(s, ".eE") {
		x, _ := strconv.ParseFloat(s, 64) // Out of range is infinity.
		return x, nil
	}
	if len(s) > maxDigits {
		return nil, fmt.Errorf("an integer has more than %d digits", maxDigits)
	}
	i, _ := new(big.Int).SetString(s, 10)
	return i, nil
}

// jsonWriter is Python's json.dumps.
type jsonWriter struct {
	builder
	ensureASCII, sortKeys bool
	multiline             bool
	indent, comma, colon  string
}

func toJSONFilter(r *run, a []Value) Value {
	w := jsonWriter{builder: builder{run: r}, ensureASCII: truthy(a[1]), sortKeys: truthy(a[4]), comma: ", ", colon: ": "}
	if indent := a[2]; indent != nil {
		w.multiline, w.comma, w.indent = true, ",", r.indentation(indent)
	}
	if a[3] != nil {
		separators := r.unpack(a[3], 2)
		w.comma, w.colon = mustString(separators[0]), mustString(separators[1])
	}
	w.value(a[0], 0)
	return w.String()
}

// indentation is a string, or so many spaces.
func (r *run) indentation(v Value) string {
	if s, ok := asString(v); ok {
		return s
	}
	return r.repeat(" ", mustInt(v))
}

func (w *jsonWriter) value(v Value, depth int) {
	switch v := v.(type) {
	case string, markup:
		w.quote(mustString(v))
	case List, tuple, group:
		items, _ := asSequence(v)
		w.container("[]", len(items), depth, func(i int) { w.value(items[i], depth+1) })
	case *Dict:
		keys := v.keys
		if w.sortKeys {
			keys = slices.SortedFunc(slices.Values(keys), w.compare)
		}
		w.container("{}", len(keys), depth, func(i int) {
			name, ok := asString(keys[i])
			if !ok {
				name = w.scalar(keys[i])
			}
			w.quote(name)
			w.add(w.colon)
			w.value(w.item(v, keys[i]), depth+1)
		})
	default:
		w.add(w.scalar(v))
	}
}

func (w *jsonWriter) scalar(v Value) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case bool:
		return strconv.FormatBool(v)
	case float64:
		if !isFinite(v) {
			return strings.NewReplacer("inf", "Infinity", "nan", "NaN").Replace(reprFloat(v))
		}
	}
	if mustBeDefined(v); !isNumber(v) {
		fail("an object of type %s cannot be written as JSON", typeName(v))
	}
	return w.repr(v)
}

func (w *jsonWriter) container(brackets string, n, depth int, item func(int)) {
	w.descend()
	w.add(brackets[:1])
	for i := range n {
		if i > 0 {
			w.add(w.comma)
		}
		w.newline(depth + 1)
		item(i)
	}
	if n > 0 {
		w.newline(depth)
	}
	w.add(brackets[1:])
	w.ascend()
}

func (w *jsonWriter) newline(depth int) {
	if w.multiline {
		w.add("\n", w.repeat(w.indent, depth))
	}
}

func (w *jsonWriter) quote(s string) {
	w.add(`"`)
	w.addEscaped(s, func(c rune) (escaped string) {
		if c >= ' ' && c != '"' && c != '\\' && (c <= '~' || !w.ensureASCII) {
			return ""
		}
		if i := strings.IndexRune("\"\\\n\r\t\b\f", c); i >= 0 {
			return `\"\\\n\r\t\b\f`[2*i : 2*i+2]
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
	w.add(`"`)
}
