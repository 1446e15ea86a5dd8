package schema

import (
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// enclose puts brackets around members, which are not empty, or around nothing.
func (c *Compiler) enclose(brackets string, members *expr, mayBeEmpty bool) *expr {
	closing := c.Literal(brackets[1:])
	inside := c.Choice(c.Seq(c.space, members, c.space, closing))
	if mayBeEmpty {
		inside.Add(closing)
	}
	return c.Seq(c.Literal(brackets[:1]), inside)
}

// more is the members that follow when done of count have been written.
func (c *Compiler) more(member *expr, count span, done int) *expr {
	if count.max != automaton.Unbounded {
		count.max -= done
	}
	return c.Repeat(c.Seq(c.comma, member), max(count.min-done, 0), count.max)
}

func (c *Compiler) array(all conjunction) *expr {
	count, fixed := anyCount(), 1
	for _, n := range all {
		count, fixed = count.within(n.itemCount), max(fixed, len(n.prefixItems))
	}
	for _, n := range all {
		if n.uniqueItems && count.max > 1 {
			c.refuse(n, "uniqueItems", "cannot be enforced")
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
	return c.language(nodes...)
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
		case n.propertyCount.min > max(len(s.required), 1):
			c.refuse(n, "minProperties", "cannot be enforced above 1 or the number of required properties")
		case n.propertyCount.max < len(s.names):
			c.refuse(n, "maxProperties", "cannot be enforced below the number of properties")
		}
	}
	mayBeEmpty := len(s.required) == 0 && s.count.min == 0
	key := c.language(append(s.keys, c.stringNode)...)
	if !s.closed && s.count.max > 0 {
		member := c.Seq(key, c.colon, c.language(s.additional...))
		return c.enclose("{}", c.Seq(member, c.more(member, s.count, 1)), mayBeEmpty)
	}

	// From the last property back: members is those from here on, at least one of them,
	// and rest is what may follow an earlier one.
	members, rest := c.Choice(), c.Empty()
	restIsOptional := true
	for _, name := range slices.Backward(s.names) {
		if c.Err() != nil {
			break
		}
		spelt := c.Literal(spell(name))
		if s.keys != nil {
			spelt = c.filtered([]string{spell(name)}, key)
		}
		fromHere := c.Seq(spelt, c.colon, c.languageOf(c.property(all, name)), rest)
		if s.required[name] {
			members, restIsOptional = fromHere, false
		} else {
			members = c.Choice(fromHere, members)
		}
		if rest = c.Seq(c.comma, members); restIsOptional {
			rest = c.Optional(rest)
		}
	}
	return c.enclose("{}", members, mayBeEmpty)
}
