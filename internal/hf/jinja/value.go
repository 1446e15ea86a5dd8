package jinja

import (
	"math/big"
	"unicode/utf8"
)

// Value is nil for None, a bool, an int, a float64, a string, a List, a *Dict, a Function, or one
// of this package's own types. An integer that does not fit an int is a *big.Int.
type Value = any

// List is Python's list. The sandbox lets no template change one, so lists share their items freely.
type List []Value

type tuple []Value

// markup is a string that has been marked safe. It escapes whatever is added to it.
type markup string

// undefined is a name, attribute or item that does not exist. It is empty until it is used for more.
type undefined struct {
	name Value
	// owner is the type that lacks it, and is empty for a variable.
	owner string
}

// view is a range, or a dict's keys, values or items.
type view struct {
	kind  string
	items []Value
	// bounds are a range's start, stop and step.
	bounds [3]int
}

// group is a result of groupby: a pair whose items also have names.
type group struct{ tuple }

// generator is the result of filters such as map. As in Python it is always true, has no length,
// fails only when it is read, and can be read once.
type generator struct {
	produce func() []Value // nil once it has run
	holds   []Value        // the arguments that produce will read
	rest    []Value
}

type namespace struct{ *Dict }

func (g *generator) next(r *run) (Value, bool) {
	if produce := g.produce; produce != nil {
		g.produce, g.holds = nil, nil
		r.descend()
		g.rest = produce()
		r.ascend()
	}
	if len(g.rest) == 0 {
		return nil, false
	}
	item := g.rest[0]
	g.rest = g.rest[1:]
	return item, true
}

func isUndefined(v Value) bool { return is[undefined](v) }

func is[T any](v Value) bool {
	_, ok := v.(T)
	return ok
}

func mustBeDefined(v Value) {
	u, ok := v.(undefined)
	switch {
	case !ok:
	case u.owner == "":
		fail("'%.100v' is undefined", u.name)
	default:
		fail("'%s object' has no attribute '%.100v'", u.owner, u.name)
	}
}

func typeName(v Value) string {
	switch v := v.(type) {
	case nil:
		return "NoneType"
	case bool:
		return "bool"
	case int, *big.Int:
		return "int"
	case float64:
		return "float"
	case string, markup:
		return "str"
	case List:
		return "list"
	case tuple, group:
		return "tuple"
	case *Dict:
		return "dict"
	case *view:
		return v.kind
	case *generator:
		return "generator"
	case undefined:
		return "Undefined"
	case namespace:
		return "Namespace"
	case *loop:
		return "LoopContext"
	case *cycler:
		return "Cycler"
	}
	return "function"
}

func truthy(v Value) bool {
	switch v := v.(type) {
	case bool:
		return v
	case nil, undefined:
		return false
	case int:
		return v != 0
	case float64:
		return v != 0
	case string:
		return v != ""
	case markup:
		return v != ""
	}
	n, ok := lengthOfContainer(v)
	return !ok || n > 0
}

func asString(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case markup:
		return string(v), true
	}
	return "", false
}

func mustString(v Value) string {
	s, ok := asString(v)
	if !ok {
		mustBeDefined(v)
		fail("expected a str, got %s", typeName(v))
	}
	return s
}

// like returns s, marked safe if original is.
func like(original Value, s string) Value {
	if is[markup](original) {
		return markup(s)
	}
	return s
}

// asSequence returns the items of what can be indexed by position, other than a string.
func asSequence(v Value) ([]Value, bool) {
	switch v := v.(type) {
	case List:
		return v, true
	case tuple:
		return v, true
	case group:
		return v.tuple, true
	case *view:
		return v.items, v.kind == "range"
	}
	return nil, false
}

func lengthOfContainer(v Value) (int, bool) {
	switch v := v.(type) {
	case *Dict:
		return len(v.keys), true
	case *view:
		return len(v.items), true
	}
	items, ok := asSequence(v)
	return len(items), ok
}

func hasLength(v Value) bool {
	_, isString := asString(v)
	_, isContainer := lengthOfContainer(v)
	return isString || isContainer || isUndefined(v)
}

func length(v Value) int {
	if s, ok := asString(v); ok {
		return utf8.RuneCountInString(s)
	}
	if l, ok := v.(*loop); ok {
		return l.length()
	}
	if !hasLength(v) {
		fail("object of type '%s' has no len()", typeName(v))
	}
	n, _ := lengthOfContainer(v)
	return n
}

func isIterable(v Value) bool { return hasLength(v) || is[*generator](v) }

// items returns what a loop over v would see. The caller must not change the slice.
func (r *run) items(v Value) []Value {
	r.read(v)
	var items []Value
	switch v := v.(type) {
	case undefined:
	case *Dict:
		items = v.keys
	case *view:
		items = v.items
	case *generator:
		for item, ok := v.next(r); ok; item, ok = v.next(r) {
			items = append(items, item)
		}
	case string, markup:
		n := length(v)
		checkItems(n)
		items = make([]Value, 0, n)
		for _, c := range mustString(v) {
			items = append(items, string(c))
		}
	default:
		var ok bool
		if items, ok = asSequence(v); !ok {
			fail("'%s' object is not iterable", typeName(v))
		}
	}
	return items
}
