package jinja

import (
	"math"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"
)

// dot is owner.name: an attribute, or else an item. So d.items is the method, whatever keys d has.
func (r *run) dot(owner, key Value) Value {
	if v, ok := r.attribute(owner, key.(string)); ok {
		return v
	}
	if d, ok := owner.(*Dict); ok {
		if v, ok := d.Get(key.(string)); ok {
			return v
		}
	}
	return undefined{key, typeName(owner)}
}

// item is owner[key]: an item, or else an attribute.
func (r *run) item(owner, key Value) Value {
	if d, ok := owner.(*Dict); ok && isHashable(key) {
		if i := d.find(r, key); i >= 0 {
			return d.values[i]
		}
	}
	if i, ok := asInt(key); ok {
		if v, ok := r.itemAt(owner, i); ok {
			return v
		}
	}
	if name, ok := asString(key); ok {
		if v, ok := r.attribute(owner, name); ok {
			return v
		}
	}
	mustBeDefined(owner)
	if !is[string](key) && !is[int](key) {
		key = typeName(key) // for the message, which must stay short
	}
	return undefined{key, typeName(owner)}
}

func (r *run) itemAt(owner Value, i int) (Value, bool) {
	items, isSequence := asSequence(owner)
	s, isString := asString(owner)
	if !isSequence && !isString {
		return nil, false
	}
	n := length(owner)
	if i < 0 {
		i += n
	}
	switch {
	case i < 0 || i >= n:
		return nil, false
	case isString:
		r.read(owner)
		return like(owner, substring(s, i, i+1)), true
	}
	return items[i], true
}

// mutators are the methods that the sandbox hides.
var mutators = map[string][]string{
	"list": {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"},
	"dict": {"clear", "pop", "popitem", "setdefault", "update"},
}

func (r *run) attribute(owner Value, name string) (Value, bool) {
	switch owner := owner.(type) {
	case undefined:
		mustBeDefined(owner)
	case namespace:
		return owner.Get(name)
	case interface{ attribute(string) (Value, bool) }:
		if v, ok := owner.attribute(name); ok {
			if function, ok := v.(builtin); ok {
				v = method{function, owner}
			}
			return v, true
		}
	}
	kind := typeName(owner)
	if function, ok := r.methods[kind][name]; ok {
		if is[markup](owner) {
			function = escaping(name, function)
		}
		return method{func(r *run, args []Value, named *Dict) Value {
			r.read(owner)
			return function(r, slices.Insert(args, 0, owner), named)
		}, owner}, true
	}
	if slices.Contains(mutators[kind], name) {
		return undefined{name, "immutable " + kind}, true
	}
	return nil, false
}

func (g group) attribute(name string) (Value, bool) {
	if i := slices.Index([]string{"grouper", "list"}, name); i >= 0 {
		return g.tuple[i], true
	}
	return nil, false
}

func (m *macro) attribute(name string) (Value, bool) { return m.name, name == "name" }

// offset returns the byte at which a string's character of the given index starts.
func offset(s string, index int) int {
	for at := range s {
		if index == 0 {
			return at
		}
		index--
	}
	return len(s)
}

// substring counts in characters, and needs start <= stop.
func substring(s string, start, stop int) string {
	rest := s[offset(s, start):]
	return detached(rest[:offset(rest, stop-start)], s)
}

// sliceIndex is a bound of a slice, or fallback for None.
func sliceIndex(v Value, fallback int) int {
	if v == nil {
		return fallback
	}
	if huge, ok := v.(*big.Int); ok {
		return huge.Sign() * math.MaxInt32
	}
	return min(max(mustInt(v), -math.MaxInt32), math.MaxInt32)
}

// span returns the first index of a slice of n items, and how many it has.
func span(n int, from, to Value, step int) (start, count int) {
	lowest, highest := 0, n
	if step < 0 {
		lowest, highest = -1, n-1
	}
	resolve := func(bound Value, fallback int) int {
		i := sliceIndex(bound, fallback)
		if i < 0 {
			i += n
		}
		return min(max(i, lowest), highest)
	}
	farEnd := math.MaxInt32
	if step < 0 {
		farEnd = -farEnd
	}
	start = resolve(from, -farEnd)
	return start, stepsBetween(start, resolve(to, farEnd), step)
}

func stepsBetween(start, stop, step int) int {
	if step < 0 {
		start, stop, step = stop, start, -step
	}
	if stop <= start {
		return 0
	}
	return int(min((uint(stop-start)-1)/uint(step), math.MaxInt32)) + 1
}

func (r *run) slice(owner, from, to, by Value) Value {
	r.read(owner)
	items, isSequence := asSequence(owner)
	s, isString := asString(owner)
	step := sliceIndex(by, 1)
	if mustBeDefined(owner); !isSequence && !isString {
		fail("'%s' object cannot be sliced", typeName(owner))
	} else if step == 0 {
		fail("a slice's step cannot be zero")
	}
	start, count := span(length(owner), from, to, step)
	if isString {
		return like(owner, sliceString(s, start, count, step))
	}
	picked := make([]Value, count)
	for i := range picked {
		picked[i] = items[start+i*step]
	}
	switch owner := owner.(type) {
	case List:
		return List(picked)
	case *view:
		first, stride := owner.bounds[0]+start*owner.bounds[2], step*owner.bounds[2]
		return &view{"range", picked, [3]int{first, first + count*stride, stride}}
	}
	return tuple(picked)
}

func sliceString(s string, start, count, step int) string {
	if step == 1 || count == 0 {
		return substring(s, max(start, 0), max(start, 0)+count)
	}
	next := utf8.DecodeRuneInString
	rest := s[offset(s, start):]
	if step < 0 {
		next, rest = utf8.DecodeLastRuneInString, s[:offset(s, start+1)]
	}
	var picked strings.Builder
	for i := 0; count > 0; i++ {
		c, size := next(rest)
		if step < 0 {
			rest = rest[:len(rest)-size]
		} else {
			rest = rest[size:]
		}
		if i%step == 0 {
			picked.WriteRune(c)
			count--
		}
	}
	return picked.String()
}

func mustDict(v Value) *Dict {
	d, ok := v.(*Dict)
	if !ok {
		mustBeDefined(v)
		fail("expected a dict, got %s", typeName(v))
	}
	return d
}
