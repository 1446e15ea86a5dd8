package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// optionGroups are the objects in which SGLang, Ollama, TGI and NVIDIA's servers keep their
// options. extra_body is what OpenAI's SDKs would have unpacked.
var optionGroups = []string{"extra_body", "sampling_params", "options", "parameters", "nvext"}

// readOptions reads a body whose options may stand at the top or in any of the groups.
func readOptions(body []byte) fields { return readFields(body).withGroups() }

func (f fields) withGroups() fields {
	f.paths, f.conflicts = map[string]string{}, map[string]string{}
	for _, group := range optionGroups {
		if f.values[group].isObject() {
			f.merge(f.object(group))
		}
	}
	return f
}

func (f fields) merge(group fields) {
	for _, name := range slices.Sorted(maps.Keys(group.values)) {
		v, before := group.values[name], f.values[name]
		switch {
		case name == "model" || name == "stream": // a forwarded request has them only at the top
		case !before.isGiven():
			f.values[name], f.paths[name] = v, group.path(name)
		case v.isGiven() && !v.equals(before):
			f.conflicts[name] = group.path(name)
		}
	}
}

// path is where the client put a field, or a part of one such as stop[1].
func (f fields) path(name string) string {
	head := name
	if end := strings.IndexAny(name, ".["); end >= 0 {
		head = name[:end]
	}
	if path, moved := f.paths[head]; moved {
		return path + name[len(head):]
	}
	return f.prefix + name
}

// flatten lets the members of an object be read under names such as reasoning.effort. It leaves
// any other kind of value as it is.
func (f fields) flatten(name string) {
	if !f.values[name].isObject() {
		return
	}
	for key, member := range f.object(name).values {
		f.values[name+"."+key] = member
	}
	delete(f.values, name)
}

// spelling returns the name under which an option is given, or else its first name. Names
// whose values differ are a mistake.
func (f fields) spelling(names ...string) string {
	chosen := f.either(names...)
	for _, name := range names {
		switch v := f.get(name); {
		case !v.isGiven():
		case !f.get(chosen).isGiven():
			chosen = name
		case !v.equals(f.get(chosen)):
			f.conflict(name, f.path(chosen))
		}
	}
	return chosen
}

func (f fields) conflict(name, otherPath string) {
	f.fail(disagreement(f.path(name), otherPath))
}

func disagreement(path, otherPath string) *Error {
	return Invalid(path, "%s and %s disagree: give only one of them", path, otherPath)
}

// setting is an option whose spellings differ in their values too, and not only in their names.
type setting[T comparable] struct {
	value *T
	path  string
}

func (s *setting[T]) set(f fields, name string, value T) {
	if s.value == nil {
		s.value, s.path = &value, f.path(name)
	} else if *s.value != value {
		f.conflict(name, s.path)
	}
}

// isGiven is false for the empty values that typed clients send for an option that they leave unset.
func (v value) isGiven() bool { return !v.isEmpty() || string(v) == "false" }

// equals passes over white space, and the spelling of a number.
func (v value) equals(other value) bool {
	if bytes.Equal(v, other) {
		return true
	}
	if v.isNumber() && other.isNumber() {
		if a, whole := v.int(); whole {
			b, ok := other.int()
			return ok && a == b
		}
		a, _ := v.float()
		b, _ := other.float()
		return a == b
	}
	var a, b bytes.Buffer
	return json.Compact(&a, v) == nil && json.Compact(&b, other) == nil && bytes.Equal(a.Bytes(), b.Bytes())
}
