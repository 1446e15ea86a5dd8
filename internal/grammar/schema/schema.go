// Package schema turns JSON schemas into languages. Every text of the language satisfies
// its schema, but not every satisfying text is in it: properties come in the schema's
// order, undeclared ones are left out, and white space and digits are bounded. A keyword
// for which that cannot be promised is refused, but for an unknown format and the demand of
// oneOf that only one option fit.
package schema

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

type expr = automaton.Expr

// Compiler adds the languages of schemas to a builder, which also takes its errors.
type Compiler struct {
	*shared
	*spelling
}

// shared is what the compilers of all styles have in common.
type shared struct {
	*automaton.Builder
	json       *spelling
	filters    []filter
	stringNode *node
	lastNode   int
	schemas    int
	extended   bool
}

// filter adds to a choice those of some values that a language in JSON holds. It has to wait
// until that language, which may be recursive, is built.
type filter struct {
	*Compiler
	choice, language *expr
	values           []any
}

// NewCompiler returns a compiler of JSON that builds with b.
func NewCompiler(b *automaton.Builder) *Compiler {
	c := &Compiler{shared: &shared{Builder: b}}
	c.json = c.jsonSpelling()
	c.spelling, c.stringNode = c.json, c.ofType(typeString)
	return c
}

// Extended reports whether a schema has something that release 3e08e8c refuses.
func (c *Compiler) Extended() bool { return c.extended }

// Count returns how many schemas have been read, nested ones included.
func (c *Compiler) Count() int { return c.schemas }

// Compile returns the language of a schema, or of the objects that satisfy it.
func (c *Compiler) Compile(raw []byte, objectsOnly bool) *expr {
	root, err := parseJSON(raw)
	if err != nil {
		c.Fail(errors.New("the schema is not usable: " + err.Error()))
		return c.Choice()
	}
	d := &document{Compiler: c, root: root, nodes: map[*object]*node{}}
	nodes := []*node{d.parse(root, "#")}
	d.refuseLoops()
	if objectsOnly {
		nodes = append(nodes, c.ofType(typeObject))
	}
	return c.language(nodes...)
}

// Finish completes the languages, and finishes the builder.
func (c *Compiler) Finish() {
	m := automaton.NewMachine()
	for _, f := range c.filters {
		var kept []any
		for _, value := range f.values {
			before := m.Work()
			if s := m.Text(m.Start(f.language), []byte(spell(value))); s != nil && s.Complete() {
				kept = append(kept, value)
			}
			if !c.Spend(1 + (m.Work()-before)/4) {
				return
			}
		}
		f.choice.Add(f.fixed(kept))
	}
	c.Builder.Finish()
}

func (c *Compiler) ofType(types typeSet) *node {
	n := c.newNode("#")
	n.types = types
	return n
}

func (c *Compiler) filtered(values []any, language *expr) *expr {
	choice := c.Choice()
	c.filters = append(c.filters, filter{c, choice, language, values})
	return choice
}

// conjunction is the nodes that one value must satisfy, with all that they bring in.
type conjunction []*node

// conjoin returns all, and further nodes that may be nil.
func (c *Compiler) conjoin(all conjunction, nodes ...*node) conjunction {
	all = slices.Clip(all)
	for _, n := range nodes {
		if n != nil && c.Spend(1+len(all)/64) && !slices.Contains(all, n) {
			all = c.conjoin(append(all, n), n.also...)
		}
	}
	return all
}

func (all conjunction) types() typeSet {
	types := typeAny
	for _, n := range all {
		types &= n.types
	}
	return types
}

func (c *Compiler) language(nodes ...*node) *expr { return c.languageOf(c.conjoin(nil, nodes...)) }

func (c *Compiler) languageOf(all conjunction) *expr {
	var key []byte
	for _, n := range all {
		key = binary.AppendUvarint(key, uint64(n.id))
	}
	if e := c.languages[string(key)]; e != nil {
		return e
	}
	e := c.Choice() // It is filled in afterwards, so that a schema can refer to itself.
	c.languages[string(key)] = e
	if !c.Spend(1 + len(all)/8) {
		return e
	}
	if i := slices.IndexFunc(all, func(n *node) bool { return n.union != nil }); i >= 0 {
		c.addUnion(e, all[i], slices.Delete(slices.Clone(all), i, i+1))
	} else if i := slices.IndexFunc(all, func(n *node) bool { return n.values != nil }); i >= 0 {
		e.Add(c.enum(all[i].values, slices.Delete(slices.Clone(all), i, i+1)))
	} else {
		c.addTypes(e, all)
	}
	return e
}

func (c *Compiler) addUnion(e *expr, n *node, rest conjunction) {
	// Pydantic and Zod write oneOf for unions whose options overlap, and take the first that fits.
	if n.oneOf && !c.extended && !c.exclusive(n.union, rest) {
		c.extended = true
	}
	for _, option := range n.union {
		e.Add(c.languageOf(c.conjoin(rest, option)))
	}
}

// spell is the function of that name, counted as work.
func (c *Compiler) spell(value any) string {
	if c.Err() != nil {
		return ""
	}
	text := spell(value)
	c.Spend(1 + len(text)/16)
	return text
}

// enum returns the values that satisfy the rest as well.
func (c *Compiler) enum(values []any, rest conjunction) *expr {
	values = slices.Clone(values)
	c.Spend(len(values))
	for _, n := range rest {
		if n.values != nil {
			allowed := map[string]bool{}
			for _, value := range n.values {
				allowed[c.spell(value)] = true
			}
			values = slices.DeleteFunc(values, func(value any) bool { return !allowed[c.spell(value)] })
		}
	}
	var types typeSet
	for _, value := range values {
		types |= typeOf(value)
	}
	e := c.Choice()
	c.with(c.json).addValues(e, rest, types&rest.types())
	return c.filtered(values, e)
}

func (c *Compiler) addTypes(e *expr, all conjunction) {
	types := all.types()
	var implied typeSet
	for _, n := range all {
		implied |= n.implied
	}
	// Whoever lists properties and forgets the type wants an object.
	if types == typeAny && implied != 0 {
		types = implied
	}
	c.addValues(e, all, types&c.only)
}

func (c *Compiler) addValues(e *expr, all conjunction, types typeSet) {
	if types&typeNull != 0 {
		e.Add(c.constant("null", "None"))
	}
	if types&typeBoolean != 0 {
		e.Add(c.constant("true", "True"), c.constant("false", "False"))
	}
	if types&typeNumber != 0 {
		e.Add(c.number(all, types&typeFraction == 0))
	}
	if types&typeString != 0 {
		e.Add(c.string(all))
	}
	if types&typeArray != 0 {
		e.Add(c.array(all))
	}
	if types&typeObject != 0 {
		e.Add(c.object(all))
	}
}
