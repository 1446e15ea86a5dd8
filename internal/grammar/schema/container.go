package schema

import (
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// enclose puts brackets around members, which are not empty, or around nothing.
func (c *Compiler) enclose(brackets string, members *expr, mayBeEmpty bool) *expr {
	if c.members != nil && mayBeEmpty {
		return c.Optional(members)
	} else if c.members != nil {
		return members
	}
	closing := c.Literal(brackets[1:])
	inside := c.Choice(c.Seq(c.space, members, c.space, closing))
	if mayBeEmpty {
		inside.Add(closing)
	}
	return c.Seq(c.Literal(brackets[:1]), inside)
}

func (c *Compiler) separator() *expr {
	if c.members != nil {
		return c.members.Separator
	}
	return c.comma
}

// member is a property, whose value is compiled by the compilers that it is given.
func (c *Compiler) member(key *expr, value func(*Compiler) *expr) *expr {
	before, after := c.aroundKey(value)
	return c.Seq(before, key, after)
}

func (c *Compiler) aroundKey(value func(*Compiler) *expr) (before, after *expr) {
	m := c.members
	if m == nil {
		return c.Empty(), c.Seq(c.colon, value(c.with(c.nested)))
	}
	after = c.Choice(c.Seq(m.Middle, value(c.with(c.nested))))
	if c.rawValues != nil {
		after.Add(c.Seq(m.RawMiddle, value(c.with(c.rawValues))))
	}
	return m.Open, c.Seq(after, m.Close)
}

// more is the members that follow when done of count have been written.
func (c *Compiler) more(member *expr, count span, done int) *expr {
	if count.max != automaton.Unbounded {
		count.max -= done
	}
	return c.Repeat(c.Seq(c.separator(), member), max(count.min-done, 0), count.max)
}

func (c *Compiler) array(all conjunction) *expr {
	count, fixed := anyCount(), 1
	for _, n := range all {
		count, fixed = count.within(n.itemCount), max(fixed, len(n.prefixItems))
	}
	for _, n := range all {
		if n.uniqueItems && count.max > 1 {
			return c.set(n, all, count)
		}
	}
	if fixed = min(fixed, count.max); fixed == 0 {
		return c.enclose("[]", c.Choice(), count.min == 0)
	}
	rest := c.more(c.item(all, automaton.Unbounded), count, fixed)
	for i := fixed - 1; i > 0 && c.Err() == nil; i-- {
		if rest = c.Seq(c.comma, c.item(all, i), rest); i >= count.min {
			rest = c.Optional(rest)
		}
	}
	return c.enclose("[]", c.Seq(c.item(all, 0), rest), count.min == 0)
}

func (c *Compiler) item(all conjunction, index int) *expr {
	var nodes []*node
	for _, n := range all {
		if index < len(n.prefixItems) {
			nodes = append(nodes, n.prefixItems[index])
		} else {
			nodes = append(nodes, n.items)
		}
	}
	return c.with(c.nested).language(nodes...)
}

// set is an array whose items all differ, as n demands.
func (c *Compiler) set(n *node, all conjunction, count span) *expr {
	c.extended = true
	var nodes []*node
	for _, part := range all {
		if len(part.prefixItems) > 0 {
			c.refuse(n, "uniqueItems", "cannot be enforced for a tuple")
		}
		nodes = append(nodes, part.items)
	}
	item := c.with(c.nested).canonically().language(nodes...)
	return c.enclose("[]", c.Set(item, c.comma, max(count.min, 1), count.max), count.min == 0)
}

func (c *Compiler) property(all conjunction, name string) conjunction {
	var value conjunction
	c.Spend(len(all) / 8)
	for _, n := range all {
		if declared, ok := n.properties[name]; ok {
			value = c.conjoin(value, declared)
		} else {
			value = c.conjoin(value, n.additional)
		}
	}
	return value
}

// shape is what the nodes of a conjunction say together about an object.
type shape struct {
	names            []string
	required         map[string]bool
	count            span
	keys, additional []*node
	closed           bool // it lists its properties, if only as none, and asks for no others
}

func (c *Compiler) shapeOf(all conjunction) shape {
	s := shape{required: map[string]bool{}, count: anyCount()}
	for _, n := range all {
		c.Spend(len(n.names) + len(n.required))
		s.names, s.count = append(s.names, n.names...), s.count.within(n.propertyCount)
		s.closed = s.closed || n.names != nil
		if n.propertyNames != nil {
			s.keys = append(s.keys, n.propertyNames)
		}
		if n.additional != nil {
			s.additional = append(s.additional, n.additional)
		}
	}
	for _, n := range all {
		s.names = append(s.names, n.required...)
		for _, name := range n.required {
			s.required[name] = true
		}
	}
	seen := map[string]bool{}
	s.names = slices.DeleteFunc(s.names, func(name string) bool {
		defer func() { seen[name] = true }()
		return seen[name]
	})
	s.closed = len(s.names) > 0 || s.closed && s.additional == nil
	return s
}

func (c *Compiler) object(all conjunction) *expr {
	s := c.shapeOf(all)
	for _, n := range all {
		switch {
		case n.patterned && s.closed:
			c.refuse(n, "patternProperties", "cannot be enforced beside properties or required")
		case s.closed && n.propertyCount.min > max(len(s.required), 1):
			c.refuse(n, "minProperties", "cannot be enforced beside properties above 1 or the number of required ones")
		case n.propertyCount.max < len(s.names):
			c.refuse(n, "maxProperties", "cannot be enforced below the number of properties")
		}
	}
	mayBeEmpty := len(s.required) == 0 && s.count.min == 0
	if !s.closed && s.count.max > 0 {
		return c.enclose("{}", c.anyMembers(s), mayBeEmpty)
	}
	if c.sorted {
		slices.SortStableFunc(s.names, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}

	// From the last property back: members is those from here on, at least one of them,
	// and rest is what may follow an earlier one.
	members, rest := c.Choice(), c.Empty()
	restIsOptional := true
	for _, name := range slices.Backward(s.names) {
		if c.Err() != nil {
			break
		}
		value := c.property(all, name)
		fromHere := c.Seq(c.member(c.name(name, s.keys), func(c *Compiler) *expr { return c.languageOf(value) }), rest)
		if s.required[name] {
			members, restIsOptional = fromHere, false
		} else {
			members = c.Choice(fromHere, members)
		}
		if rest = c.Seq(c.separator(), members); restIsOptional {
			rest = c.Optional(rest)
		}
	}
	return c.enclose("{}", members, mayBeEmpty)
}

// name is the key of a declared property, if it satisfies the schemas for keys.
func (c *Compiler) name(name string, keys []*node) *expr {
	switch {
	case keys != nil:
		return c.with(c.keys).filtered([]any{name}, c.with(c.json).language(append(keys, c.stringNode)...))
	case c.keys.raw:
		return c.Literal(name)
	}
	return c.Literal(spell(name))
}

// anyMembers is the properties of an object that declares none.
func (c *Compiler) anyMembers(s shape) *expr {
	keys := append(s.keys, c.stringNode)
	value := func(c *Compiler) *expr { return c.language(s.additional...) }
	if s.count.min <= 1 {
		member := c.member(c.with(c.keys).language(keys...), value)
		return c.Seq(member, c.more(member, s.count, 1))
	}
	// A key that came twice would count once.
	c.extended = true
	key := c.with(c.keys).canonically().language(keys...)
	before, after := c.aroundKey(value)
	return c.Seq(before, c.Set(key, c.Seq(after, c.separator(), before), s.count.min, s.count.max), after)
}
