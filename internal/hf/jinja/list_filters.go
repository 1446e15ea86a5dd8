package jinja

import (
	"slices"
	"strings"
)

func lazily(holds []Value, produce func() []Value) Value {
	return &generator{produce: produce, holds: holds}
}

// lazy makes a filter return a generator.
func lazy(filter func(r *run, a []Value) []Value) func(*run, []Value) Value {
	return func(r *run, a []Value) Value { return lazily(a, func() []Value { return filter(r, a) }) }
}

func (r *run) mapItems(items []Value, change func(Value) Value) []Value {
	changed, t := make([]Value, len(items)), tally{run: r}
	for i, item := range items {
		changed[i] = t.keep(change(item))
	}
	return changed
}

// getter follows a path such as "a.0.b". A nil path is the item itself, and a nil fallback is none.
func (r *run) getter(path, fallback Value) func(Value) Value {
	var steps []Value
	if _, ok := asString(path); ok {
		for _, step := range splitMethod(r, []Value{path, ".", -1}).(List) {
			steps = append(steps, indexOrName(step.(string)))
		}
	} else if path != nil {
		steps = []Value{path}
	}
	return func(item Value) Value {
		r.spend(len(steps))
		for _, step := range steps {
			if item = r.item(item, step); fallback != nil && isUndefined(item) {
				item = fallback
			}
		}
		return item
	}
}

// sortKey is a getter that ignores case, unless it is asked not to.
func (r *run) sortKey(path, fallback, isCaseSensitive Value) func(Value) Value {
	get := r.getter(path, fallback)
	return func(item Value) Value {
		key := get(item)
		if s, ok := asString(key); ok && !truthy(isCaseSensitive) {
			return r.charge(lower(s))
		}
		return key
	}
}

func (r *run) sorted(items []Value, key func(Value) Value, isReversed bool) List {
	keys, order := r.mapItems(items, key), make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		if isReversed {
			i, j = j, i
		}
		return r.compare(keys[i], keys[j])
	})
	sorted := make(List, len(items))
	for at, i := range order {
		sorted[at] = items[i]
	}
	return sorted
}

func sortFilter(r *run, a []Value) Value {
	paths := a[3:4]
	if s, ok := asString(a[3]); ok && strings.Contains(s, ",") {
		paths = splitMethod(r, []Value{s, ",", -1}).(List)
	}
	key := func(item Value) Value {
		return List(r.mapItems(paths, func(path Value) Value { return r.sortKey(path, nil, a[2])(item) }))
	}
	return r.sorted(r.items(a[0]), key, truthy(a[1]))
}

func dictSortFilter(r *run, a []Value) Value {
	position := slices.Index([]string{"key", "value"}, mustString(a[2]))
	if position < 0 {
		fail(`dictsort sorts by "key" or by "value"`)
	}
	return r.sorted(mustDict(a[0]).pairs(), r.sortKey(position, nil, a[1]), truthy(a[3]))
}

func groupByFilter(r *run, a []Value) Value {
	key, name := r.sortKey(a[1], a[2], a[3]), r.getter(a[1], a[2])
	var groups List
	for rest := r.sorted(r.items(a[0]), key, false); len(rest) > 0; {
		n, first := 1, key(rest[0])
		for n < len(rest) && r.equal(key(rest[n]), first) {
			n++
		}
		groups, rest = append(groups, group{tuple{name(rest[0]), slices.Clone(rest[:n])}}), rest[n:]
	}
	return groups
}

func uniqueFilter(r *run, a []Value) []Value {
	key, seen := r.sortKey(a[2], nil, a[1]), &Dict{}
	t := tally{run: r}
	for _, item := range r.items(a[0]) {
		if k := key(item); seen.find(r, k) < 0 {
			seen.set(r, t.keep(k), item)
		}
	}
	return seen.values
}

// extreme is max for the sign 1, and min for -1.
func extreme(sign int) builtin {
	return takes(func(r *run, a []Value) Value {
		key, items := r.sortKey(a[2], nil, a[1]), r.items(a[0])
		best := Value(undefined{"its items", "empty sequence"})
		var bestKey Value
		for i, item := range items {
			if k := key(item); i == 0 || r.compare(k, bestKey) == sign {
				best, bestKey = item, k
			}
		}
		return best
	}, "value case_sensitive attribute", false, nil)
}

func sumFilter(r *run, a []Value) Value {
	total := a[2]
	if _, ok := asString(total); ok {
		fail("sum cannot add strings")
	}
	for _, item := range r.mapItems(r.items(a[0]), r.getter(a[1], nil)) {
		total = r.charge(r.add(total, item))
	}
	return total
}

func joinFilter(r *run, a []Value) Value {
	get := r.getter(a[2], nil)
	return r.join(r.items(a[0]), r.str(a[1]), func(item Value) string { return r.str(get(item)) })
}

func firstFilter(r *run, a []Value) Value {
	switch subject := a[0].(type) {
	case *generator:
		if item, ok := subject.next(r); ok {
			return item
		}
	case string, markup:
		a[0] = substring(mustString(subject), 0, 1)
	}
	if items := r.items(a[0]); len(items) > 0 {
		return items[0]
	}
	return undefined{"first", "empty sequence"}
}

func lastFilter(r *run, a []Value) Value {
	if length(a[0]) == 0 {
		return undefined{"last", "empty sequence"}
	}
	if _, ok := asString(a[0]); ok {
		return r.item(a[0], -1)
	}
	items := r.items(a[0])
	return items[len(items)-1]
}

func reverseFilter(r *run, a []Value) Value {
	if s, ok := asString(a[0]); ok {
		return like(a[0], reversed(s))
	}
	items := slices.Clone(r.items(a[0]))
	slices.Reverse(items)
	if is[*generator](a[0]) {
		return List(items)
	}
	return &generator{rest: items}
}

func itemsFilter(_ *run, a []Value) []Value {
	if isUndefined(a[0]) {
		return nil
	}
	return mustDict(a[0]).pairs()
}

func batchFilter(r *run, a []Value) (batches []Value) {
	size, fill := mustInt(a[1]), a[2]
	if size < 1 {
		fail("a batch needs at least 1 item")
	}
	t := tally{run: r}
	for batch := range slices.Chunk(r.items(a[0]), size) {
		if fill != nil {
			batch = r.add(List(batch), r.multiply(List{fill}, size-len(batch))).(List)
		}
		batches = append(batches, t.keep(List(slices.Clone(batch))))
	}
	return batches
}

func sliceFilter(r *run, a []Value) (columns []Value) {
	items, n, fill := r.items(a[0]), mustInt(divisor(a[1])), a[2]
	checkItems(n)
	size, longer := len(items)/n, len(items)%n
	for i := range n {
		taken := size + mustInt(i < longer)
		column := slices.Clone(items[:taken])
		if items = items[taken:]; fill != nil && i >= longer {
			column = append(column, fill)
		}
		columns = append(columns, List(column))
	}
	return columns
}

// byName returns a filter or test whose name is the first of args, with the others as its arguments.
func (r *run) byName(kind string, table map[string]builtin, args []Value, named *Dict) func(Value) Value {
	function, ok := table[mustString(args[0])]
	if !ok {
		fail("there is no %s named %.100q", kind, args[0])
	}
	return func(item Value) Value { return r.apply(function, append([]Value{item}, args[1:]...), named) }
}

func mapFilter(r *run, args []Value, named *Dict) Value {
	byAttribute := takes(func(r *run, a []Value) Value { return r.getter(a[0], a[1]) }, "attribute default", nil)
	return lazily(slices.Concat(args, named.values), func() []Value {
		switch {
		case !truthy(args[0]):
			return nil
		case len(args) == 1:
			return r.mapItems(r.items(args[0]), byAttribute(r, nil, named).(func(Value) Value))
		}
		return r.mapItems(r.items(args[0]), r.byName("filter", r.filters, args[1:], named))
	})
}

// selecting makes select and reject, and with hasPath selectattr and rejectattr.
func selecting(wanted, hasPath bool) builtin {
	return func(r *run, args []Value, named *Dict) Value {
		return lazily(slices.Concat(args, named.values), func() (selected []Value) {
			subject, rest := args[0], args[1:]
			if !truthy(subject) {
				return nil
			}
			var path Value
			if hasPath && len(rest) == 0 {
				fail("selectattr and rejectattr need the name of an attribute")
			} else if hasPath {
				path, rest = rest[0], rest[1:]
			}
			get, test := r.getter(path, nil), func(v Value) Value { return v }
			if len(rest) > 0 {
				test = r.byName("test", r.tests, rest, named)
			}
			for _, item := range r.items(subject) {
				if truthy(test(get(item))) == wanted {
					selected = append(selected, item)
				}
			}
			return selected
		})
	}
}
