package jinja

import (
	"strings"
	"unsafe"
)

// mostHeld bounds the memory of all variables together, and of each list that a filter makes.
func (m *meter) mostHeld() int { return 4*m.limits.Text + 4*maxItems*itemBytes }

func (m *meter) checkHeld(bytes int) {
	if bytes > m.mostHeld() {
		fail("it holds more than %d bytes", m.mostHeld())
	}
}

// weight is a value's own size, without that of its items.
func weight(v Value) int {
	if s, ok := asString(v); ok {
		return len(s)
	}
	if g, ok := v.(*generator); ok {
		return len(g.rest) * itemBytes
	}
	n, _ := lengthOfContainer(v)
	return n * itemBytes
}

// detached returns a part of a string as a copy. Otherwise it would hold all of the whole, and be counted for less.
func detached(part, whole string) string {
	if len(part) == len(whole) {
		return whole
	}
	return strings.Clone(part)
}

// tally counts the items of one list while a filter makes them.
type tally struct {
	*run
	bytes int
}

func (t *tally) keep(v Value) Value {
	t.spend(1)
	t.bytes += weight(v)
	t.checkHeld(t.bytes)
	return v
}

// checkMemory measures the variables, once enough has been made for that to matter. Most of what is
// made is soon dropped, as when a string grows in a loop, so the sum of it would refuse too much.
func (f *frame) checkMemory() {
	if f.made < f.mostHeld()/2 {
		return
	}
	c := census{tally{run: f.run}, map[any]bool{}}
	c.frame(f)
	for _, waiting := range f.waiting {
		c.frame(waiting)
	}
	f.made = 0
}

// census counts what is reachable, and what is shared only once.
type census struct {
	tally
	seen map[any]bool
}

func (c *census) isNew(address any) bool {
	wasSeen := c.seen[address]
	c.seen[address] = true
	return !wasSeen
}

func (c *census) frame(f *frame) {
	for ; f != nil; f = f.parent {
		c.values(f.values)
	}
}

func (c *census) values(values []Value) {
	type extent struct {
		first *Value
		n     int
	}
	if len(values) == 0 || !c.isNew(extent{&values[0], len(values)}) {
		return
	}
	c.descend()
	c.keep(List(values))
	for _, v := range values {
		c.value(v)
	}
	c.ascend()
}

func (c *census) value(v Value) {
	// Below this a string takes less than the record of it would.
	const short = 64
	switch v := v.(type) {
	case string, markup:
		if s := mustString(v); len(s) < short || c.isNew(unsafe.StringData(s)) {
			c.keep(v)
		}
	case *Dict:
		c.values(v.keys)
		c.values(v.values)
	case namespace:
		c.value(v.Dict)
	case *view:
		c.values(v.items)
	case *generator:
		c.values(v.rest)
		c.values(v.holds)
	case method:
		c.value(v.owner)
	case *cycler:
		c.values(v.items)
	case *macro:
		c.frame(v.frame)
	case undefined:
		c.value(v.name)
	case *loop:
		c.values(v.admitted)
		c.values(v.untested)
	default:
		items, _ := asSequence(v)
		c.values(items)
	}
}
