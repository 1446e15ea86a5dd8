package jinja

// dictType is the global dict.
type dictType struct{}

func (dictType) attribute(name string) (Value, bool) {
	return takes(func(r *run, a []Value) Value {
		d := &Dict{}
		for _, key := range r.items(a[0]) {
			d.set(r, key, a[1])
		}
		return d
	}, "_ _", nil), name == "fromkeys"
}

func newNamespace(r *run, args []Value, named *Dict) Value {
	d := newDict(r, args, named)
	for name := range d.All() {
		checkAttributeName(name)
	}
	return namespace{d}
}

func newRange(_ *run, args []Value, named *Dict) Value {
	if len(args) == 0 || len(args) > 3 || len(named.keys) > 0 {
		fail("range takes one, two or three ints")
	}
	start, stop, step := 0, mustInt(args[0]), 1
	if len(args) > 1 {
		start, stop = stop, mustInt(args[1])
	}
	if len(args) > 2 {
		step = mustInt(args[2])
	}
	if step == 0 {
		fail("a range's step cannot be zero")
	}
	n := stepsBetween(start, stop, step)
	checkItems(n)
	items := make([]Value, n)
	for i := range items {
		items[i] = start + i*step
	}
	return &view{"range", items, [3]int{start, stop, step}}
}

func newJoiner(_ *run, a []Value) Value {
	separator, next := a[0], Value("")
	return method{takes(func(*run, []Value) (v Value) {
		v, next = next, separator
		return v
	}, ""), separator}
}

type cycler struct {
	items    []Value
	position int
}

func newCycler(_ *run, args []Value, _ *Dict) Value {
	if len(args) == 0 {
		fail("cycler needs items")
	}
	return &cycler{items: args}
}

func (c *cycler) attribute(name string) (Value, bool) {
	switch name {
	case "current":
		return c.items[c.position], true
	case "next":
		return takes(func(*run, []Value) (v Value) {
			v, c.position = c.items[c.position], (c.position+1)%len(c.items)
			return v
		}, ""), true
	case "reset":
		return takes(func(*run, []Value) Value {
			c.position = 0
			return nil
		}, ""), true
	}
	return nil, false
}
