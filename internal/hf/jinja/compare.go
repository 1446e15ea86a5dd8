package jinja

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"strings"
)

var comparisons = map[string]func(r *run, a, b Value) bool{
	"==":     (*run).equal,
	"!=":     func(r *run, a, b Value) bool { return !r.equal(a, b) },
	"<":      func(r *run, a, b Value) bool { return r.compare(a, b) == -1 },
	"<=":     func(r *run, a, b Value) bool { return r.compare(a, b) <= 0 },
	">":      func(r *run, a, b Value) bool { return r.compare(b, a) == -1 },
	">=":     func(r *run, a, b Value) bool { return r.compare(b, a) <= 0 },
	"in":     func(r *run, a, b Value) bool { return r.contains(b, a) },
	"not in": func(r *run, a, b Value) bool { return !r.contains(b, a) },
}

func (r *run) equal(a, b Value) bool {
	if x, ok := asString(a); ok {
		y, ok := asString(b)
		r.spend(1 + min(len(x), len(y))/1024)
		return ok && x == y
	}
	if isNumber(a) {
		r.spend(1)
		return isNumber(b) && compareNumbers(a, b) == 0
	}
	r.descend()
	defer r.ascend()
	if typeName(a) != typeName(b) {
		return false
	}
	if x, ok := asSequence(a); ok {
		y, _ := asSequence(b)
		return slices.EqualFunc(x, y, r.equal)
	}
	switch a := a.(type) {
	case *Dict:
		return r.equalDicts(a, b.(*Dict))
	case *view:
		isMissing := func(item Value) bool { return !r.contains(b, item) }
		return a.kind != "dict_values" && length(a) == length(b) && !slices.ContainsFunc(a.items, isMissing)
	case undefined:
		return true
	case builtin, method, Function:
		return false
	}
	return a == b
}

func (r *run) equalDicts(a, b *Dict) bool {
	if len(a.keys) != len(b.keys) {
		return false
	}
	for i, key := range a.keys {
		if j := b.find(r, key); j < 0 || !r.equal(a.values[i], b.values[j]) {
			return false
		}
	}
	return true
}

// compare returns -1, 0 or 1, and fails if Python has no order for the two.
func (r *run) compare(a, b Value) int {
	r.read(a)
	if isNumber(a) && isNumber(b) {
		return compareNumbers(a, b)
	}
	if typeName(a) == typeName(b) {
		if x, ok := asString(a); ok {
			return strings.Compare(x, mustString(b))
		}
		if x, ok := asSequence(a); ok && !is[*view](a) {
			y, _ := asSequence(b)
			return slices.CompareFunc(x, y, r.compareUnlessEqual)
		}
	}
	mustBeDefined(a)
	mustBeDefined(b)
	fail("'%s' and '%s' have no order", typeName(a), typeName(b))
	return 0
}

func (r *run) compareUnlessEqual(a, b Value) int {
	if r.equal(a, b) {
		return 0
	}
	return r.compare(a, b)
}

// compareNumbers is exact. With NaN it returns 1 either way round, so that every comparison is false.
func compareNumbers(a, b Value) int {
	if x, ok := a.(int); ok && is[int](b) {
		return cmp.Compare(x, b.(int))
	}
	if math.IsNaN(mustFloat(a)) || math.IsNaN(mustFloat(b)) {
		return 1
	}
	return exactly(a).Cmp(exactly(b))
}

func exactly(number Value) *big.Float {
	if i, ok := asBig(number); ok {
		return new(big.Float).SetInt(i)
	}
	return big.NewFloat(number.(float64))
}

func (r *run) contains(container, item Value) bool {
	switch container := container.(type) {
	case string, markup:
		r.read(container)
		return strings.Contains(mustString(container), mustString(item))
	case *Dict:
		return container.find(r, item) >= 0
	case *generator:
		for {
			if next, ok := container.next(r); !ok || r.equal(next, item) {
				return ok
			}
		}
	}
	return slices.ContainsFunc(r.items(container), func(other Value) bool { return r.equal(other, item) })
}

// same is Python's "is", for what a template can rely on.
func (r *run) same(a, b Value) bool {
	return typeName(a) == typeName(b) && !isUndefined(a) && r.equal(a, b)
}
