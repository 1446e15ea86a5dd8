package api

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

const maxFields = 1024

// fields reads the members of one object. Readers return a zero value for a field that is
// missing, null or wrong.
type fields struct {
	prefix string
	source value
	values map[string]value
	// paths says where each of the values stood that was merged in from a group of options.
	paths map[string]string
	// conflicts has the path of a second, different value. It is a mistake only in a field that is read.
	conflicts map[string]string
	// asked has the names that readers have asked for. It is nil where nobody will want to know.
	asked   map[string]bool
	verdict *verdict
}

// verdict is what the readers of all of a body's objects have found.
type verdict struct {
	// mistake is the first.
	mistake *Error
	// ignored names a field that Baton passes over, and that may matter to an engine.
	ignored string
}

func readFields(body []byte) fields {
	root, err := parseBody(body)
	return fields{verdict: &verdict{mistake: err}}.open("", root).watched()
}

func (f fields) watched() fields {
	f.asked = map[string]bool{}
	return f
}

func (f fields) get(name string) value {
	v := f.values[name]
	if v != nil && f.asked != nil {
		f.asked[name] = true
	}
	if path, ok := f.conflicts[name]; ok {
		f.fail(disagreement(path, f.path(name)))
	}
	return v
}

// open reads v, which is called name in messages, as an object.
func (f fields) open(name string, v value) fields {
	inner := fields{source: v, verdict: f.verdict}
	if name != "" {
		inner.prefix = f.path(name) + "."
	}
	if v == nil {
		return inner
	}
	if !v.isObject() {
		f.mistyped(name, "an object", v)
		return inner
	}
	inner.values = map[string]value{}
	for key, member := range v.members() {
		if len(inner.values) == maxFields {
			f.fail(Invalid(f.path(name), "an object of the request has more than %d fields", maxFields))
			break
		}
		if string(member) == "null" {
			delete(inner.values, key)
		} else {
			inner.values[key] = member
		}
	}
	return inner
}

func (f fields) object(name string) fields { return f.open(name, f.get(name)) }

func (f fields) has(name string) bool { return f.get(name) != nil }

func (f fields) failed() bool { return f.verdict.mistake != nil }

func (f fields) fail(err *Error) {
	if !f.failed() {
		f.verdict.mistake = err
	}
}

// invalid records a mistake. The message starts with the field's name.
func (f fields) invalid(name, format string, args ...any) {
	if !f.failed() {
		f.fail(Invalid(f.path(name), "%s "+format, append([]any{f.path(name)}, args...)...))
	}
}

func (f fields) mistyped(name, want string, got value) {
	f.invalid(name, "must be %s, not %s", want, got.describe())
}

func (f fields) require(name string) {
	if !f.has(name) {
		f.invalid(name, "is required")
	}
}

// refuse fails on each of the named fields that asks for anything.
func (f fields) refuse(names ...string) {
	for _, name := range names {
		if !f.get(name).isEmpty() {
			f.fail(Unsupported(f.path(name), f.path(name)))
		}
	}
}

// either returns the first of the names that is given, or else the first name.
func (f fields) either(names ...string) string {
	chosen := names[0]
	for _, name := range slices.Backward(names) { // the others count as read, too
		if f.has(name) {
			chosen = name
		}
	}
	return chosen
}

func (f fields) boolean(name string, otherwise bool) bool {
	switch v := f.get(name); string(v) {
	case "true":
		return true
	case "false":
		return false
	case "":
	default:
		f.mistyped(name, "true or false", v)
	}
	return otherwise
}

func (f fields) text(name string, mostBytes int) string {
	v := f.get(name)
	if v == nil {
		return ""
	}
	if !v.isString() {
		f.mistyped(name, "a string", v)
		return ""
	}
	text := v.text()
	if len(text) > mostBytes {
		f.invalid(name, "is %d bytes long, and the limit is %d", len(text), mostBytes)
	}
	return text
}

func (f fields) oneOf(name string, choices ...string) string {
	text := f.text(name, maxNameBytes)
	if !slices.Contains(choices, text) {
		f.invalid(name, "must be one of %s, not %q", strings.Join(choices, ", "), Clip(text))
	}
	return text
}

func (f fields) array(name string) value {
	v := f.get(name)
	if v != nil && !v.isArray() {
		f.mistyped(name, "an array", v)
		return nil
	}
	return v
}

func (f fields) number(name string, least, most float64) *float64 {
	v := f.get(name)
	if v == nil {
		return nil
	}
	number, ok := v.float()
	if !ok || number < least || number > most {
		f.invalid(name, "must be a number from %g to %g, not %s", least, most, v.describe())
		return nil
	}
	return &number
}

func (f fields) integer(name string, least, most int) *int {
	v := f.get(name)
	if v == nil {
		return nil
	}
	number, ok := v.int()
	if !ok || number < least || number > most {
		f.invalid(name, "must be an integer from %d to %d, not %s", least, most, v.describe())
		return nil
	}
	return &number
}

// tokens reads v, which is called name in messages, as an array of token ids.
func (f fields) tokens(name string, v value) []int32 {
	if !v.isArray() {
		f.mistyped(name, "an array of token ids", v)
		return nil
	}
	ids := make([]int32, 0, v.count())
	for i, element := range v.elements() {
		id, ok := element.int()
		if !ok || id < 0 || id > math.MaxInt32 {
			f.invalid(name, "has %s at index %d, which is not a token id", element.describe(), i)
			return nil
		}
		ids = append(ids, int32(id))
	}
	return ids
}

func (v value) float() (float64, bool) {
	if !v.isNumber() {
		return 0, false
	}
	number, err := strconv.ParseFloat(string(v), 64)
	return number, err == nil
}

// int also takes 16.0 and 1e3, as clients whose language has one kind of number write them.
func (v value) int() (int, bool) {
	if !v.isNumber() {
		return 0, false
	}
	if number, err := strconv.Atoi(string(v)); err == nil {
		return number, true
	}
	number, ok := v.float()
	return int(number), ok && number == math.Trunc(number) && math.Abs(number) <= 1<<53
}

func or[T any](given *T, otherwise T) T {
	if given != nil {
		return *given
	}
	return otherwise
}
