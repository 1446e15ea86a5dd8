package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

const maxDepth = 128

// parseJSON decodes as Python's json.loads does. Blank input is none.
func parseJSON(raw []byte) (jinja.Value, error) {
	if len(bytes.TrimSpace(raw)) == 0 {
		return jinja.None(), nil
	}
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	v, err := parseValue(d, 0)
	if err != nil {
		return v, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return v, errors.New("text follows the JSON value")
	}
	return v, nil
}

func parseValue(d *json.Decoder, depth int) (jinja.Value, error) {
	token, err := d.Token()
	if err != nil {
		return jinja.None(), err
	}
	switch token := token.(type) {
	case json.Number:
		return parseNumber(token), nil
	case json.Delim:
		if depth == maxDepth {
			return jinja.None(), fmt.Errorf("nested deeper than %d", maxDepth)
		}
		return parseContainer(d, token == '{', depth+1)
	}
	return jinja.FromGoValue(token), nil
}

func parseContainer(d *json.Decoder, isObject bool, depth int) (jinja.Value, error) {
	var items []jinja.Value // of an object, keys and values in turn
	for d.More() || isObject && len(items)%2 == 1 {
		item, err := parseValue(d, depth)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || !isObject {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for pair := range slices.Chunk(items, 2) {
		object.AsDict().Set(pair[0].AsString(), pair[1])
	}
	return object, nil
}

func parseNumber(n json.Number) jinja.Value {
	if i, err := n.Int64(); err == nil {
		return jinja.NewInt(i)
	}
	if !strings.ContainsAny(n.String(), ".eE") {
		// The engine has no integer past 64 bits. A callable carries the digits in its name.
		return jinja.NewCallable(n.String(), nil)
	}
	f, _ := n.Float64() // Out of range is infinity, as in Python.
	return jinja.NewFloat(f)
}

// formatFloat is Python's repr.
func formatFloat(f float64, infinity string) string {
	if math.IsInf(f, 0) {
		return strings.NewReplacer("+", "", "Inf", infinity).Replace(fmt.Sprint(f))
	}
	if abs := math.Abs(f); abs != 0 && (abs < 1e-4 || abs >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	s := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}

// jsonWriter is Python's json.dumps.
type jsonWriter struct {
	strings.Builder
	ensureASCII, sortKeys bool
	multiline             bool
	indent, comma, colon  string
	// most is the length past which the text is cut short.
	most int
}

// toJSON is the filter that transformers defines.
func (m *meter) toJSON(c call) (jinja.Value, error) {
	w := jsonWriter{most: m.mostText, comma: ", ", colon: ": "}
	w.ensureASCII, w.sortKeys = c.arg(1, "ensure_ascii").IsTruthy(), c.arg(4, "sort_keys").IsTruthy()
	if indent := c.arg(2, "indent"); indent.IsInt() {
		w.multiline, w.comma, w.indent = true, ",", strings.Repeat(" ", int(min(max(indent.AsInt(), 0), 64)))
	} else if indent.IsString() {
		w.multiline, w.comma, w.indent = true, ",", indent.AsString()
	}
	if separators := c.arg(3, "separators"); separators.IsList() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	if c.args[0].IsUndefined() {
		return jinja.None(), errors.New("tojson of a value that is not defined")
	}
	w.value(c.args[0], 0)
	return jinja.NewString(w.String()), m.checkText(w.Len())
}

func (w *jsonWriter) value(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		w.quote(v.AsString())
	case v.IsNone(), v.IsUndefined():
		w.WriteString("null")
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsFloat():
		w.WriteString(formatFloat(v.AsFloat(), "Infinity"))
	case v.IsList():
		items := v.AsList().Items
		w.container("[]", len(items), depth, func(i int) { w.value(items[i], depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		w.container("{}", len(keys), depth, func(i int) {
			w.quote(keys[i])
			w.WriteString(w.colon)
			w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		w.WriteString(repr(v))
	}
}

func (w *jsonWriter) container(brackets string, n, depth int, item func(int)) {
	w.WriteByte(brackets[0])
	for i := 0; i < n && w.Len() <= w.most; i++ {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newline(depth + 1)
		item(i)
	}
	if n > 0 {
		w.newline(depth)
	}
	w.WriteByte(brackets[1])
}

func (w *jsonWriter) newline(depth int) {
	if !w.multiline {
		return
	}
	w.WriteByte('\n')
	for ; depth > 0 && w.Len() <= w.most; depth-- {
		w.WriteString(w.indent)
	}
}

func (w *jsonWriter) quote(s string) {
	w.WriteByte('"')
	for _, r := range s {
		if w.Len() > w.most {
			break
		}
		if i := strings.IndexRune("\"\\\n\r\t\b\f", r); i >= 0 {
			w.WriteByte('\\')
			w.WriteByte(`"\nrtbf`[i])
		} else if r < ' ' || w.ensureASCII && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		} else {
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}
