package jinja

import (
	"fmt"
	"iter"
	"math"
	"math/big"
	"slices"
)

// indexFrom is the size from which a map finds a key sooner than a search does.
const indexFrom = 9

// Dict is Python's dict, which keeps the order of its keys. The zero value is empty.
type Dict struct {
	keys, values []Value
	// index has the position of each key's hashKey. It is nil while the keys are few, and all strings.
	index map[any]int
}

// Get returns the value of a key.
func (d *Dict) Get(key string) (Value, bool) {
	if i := d.findString(key); i >= 0 {
		return d.values[i], true
	}
	return nil, false
}

// Set adds a key at the end, or changes its value.
func (d *Dict) Set(key string, value Value) { d.set(nil, key, value) }

// All yields the entries whose keys are strings.
func (d *Dict) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i, key := range d.keys {
			if s, ok := asString(key); ok && !yield(s, d.values[i]) {
				return
			}
		}
	}
}

func (d *Dict) findString(key string) int {
	if d.index == nil {
		return slices.IndexFunc(d.keys, func(k Value) bool { return k.(string) == key })
	}
	if i, ok := d.index[key]; ok {
		return i
	}
	return -1
}

// find returns a key's position, or -1. It needs r only for a key that is not a string.
func (d *Dict) find(r *run, key Value) int {
	if s, ok := asString(key); ok {
		return d.findString(s)
	}
	if i, ok := d.index[r.hashKey(key)]; ok {
		return i
	}
	return -1
}

func (d *Dict) set(r *run, key, value Value) {
	if i := d.find(r, key); i >= 0 {
		d.values[i] = value
		return
	}
	d.keys, d.values = append(d.keys, key), append(d.values, value)
	if d.index == nil && (len(d.keys) >= indexFrom || !is[string](key)) {
		d.index = map[any]int{}
	}
	for i := len(d.index); d.index != nil && i < len(d.keys); i++ {
		d.index[r.hashKey(d.keys[i])] = i
	}
}

func (d *Dict) pairs() []Value {
	pairs := make([]Value, len(d.keys))
	for i, key := range d.keys {
		pairs[i] = tuple{key, d.values[i]}
	}
	return pairs
}

// spelt is the hashKey of a value that Go cannot compare.
type spelt string

// hashKey is equal for values that are one key in Python, such as 1, 1.0 and True.
func (r *run) hashKey(v Value) any {
	switch v := v.(type) {
	case nil, int, string, namespace, *macro, *generator:
		return v
	case markup:
		return string(v)
	case bool:
		return mustInt(v)
	case *big.Int:
		return spelt(v.String())
	case float64:
		if v != math.Trunc(v) || math.IsInf(v, 0) {
			return v
		}
		return r.hashKey(truncate(v))
	case undefined:
		return spelt("Undefined")
	case tuple:
		r.descend()
		defer r.ascend()
		b := builder{run: r}
		for _, item := range v {
			key := r.hashKey(item)
			b.add(fmt.Sprintf("%T %d %v,", key, len(fmt.Sprint(key)), key))
		}
		return spelt("(" + b.String() + ")")
	}
	fail("unhashable type: '%s'", typeName(v))
	return nil
}

func isHashable(v Value) bool {
	return !is[List](v) && !is[*Dict](v) && !is[*view](v)
}

// newDict is Python's dict().
func newDict(r *run, args []Value, named *Dict) *Dict {
	if len(args) > 1 {
		fail("dict expected at most 1 argument, got %d", len(args))
	}
	d := &Dict{}
	for _, source := range args {
		mustBeDefined(source)
		if other, ok := source.(*Dict); ok {
			source = List(other.pairs())
		}
		for _, item := range r.items(source) {
			pair := r.unpack(item, 2)
			d.set(r, pair[0], pair[1])
		}
	}
	for name, value := range named.All() {
		d.Set(name, value)
	}
	return d
}

func (r *run) unpack(v Value, n int) []Value {
	items := r.items(v)
	if len(items) != n {
		fail("expected %d values to unpack, got %d", n, len(items))
	}
	return items
}
