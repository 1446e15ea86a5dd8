// Package schema turns JSON schemas into languages. Every text of the language satisfies
// its schema, but not every satisfying text is in it: properties come in the schema's
// order, undeclared ones are left out, and white space and digits are bounded. A keyword
// for which that cannot be promised is refused.
package schema

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

type expr = automaton.Expr

// maxIndent bounds white space, in which a model that is at a loss would stay for ever.
const maxIndent = 40

// Compiler adds the languages of schemas to a builder, which also takes its errors.
type Compiler struct {
	*automaton.Builder
	space, comma, colon, quote, char *expr

	languages  map[string]*expr // by the nodes that apply
	scalars    map[string]*expr // strings and numbers, by their constraints
	runeSets   map[string]*expr
	filters    []filter
	stringNode *node
	lastNode   int
	schemas    int
}

// filter adds to a choice those of some texts that another language holds. It has to wait
// until that language, which may be recursive, is built.
type filter struct {
	choice, language *expr
	texts            []string
}

// NewCompiler returns a compiler that builds with b.
func NewCompiler(b *automaton.Builder) *Compiler {
	c := &Compiler{Builder: b, languages: map[string]*expr{}, scalars: map[string]*expr{}, runeSets: map[string]*expr{}}
	indent := b.Choice(b.Repeat(b.Literal(" "), 0, maxIndent), b.Repeat(b.Literal("\t"), 1, maxIndent/4))
	c.space = b.Choice(b.Empty(), b.Literal(" "), b.Seq(b.Literal("\n"), indent))
	c.comma, c.colon = b.Seq(b.Literal(","), c.space), b.Seq(b.Literal(":"), b.Optional(b.Literal(" ")))
	c.quote, c.char = b.Literal(`"`), c.anyChar()
	c.stringNode = c.ofType(typeString)
	return c
}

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
		var kept []string
		for _, text := range f.texts {
			before := m.Work()
			if s := m.Text(m.Start(f.language), []byte(text)); s != nil && s.Complete() {
				kept = append(kept, text)
			}
			if !c.Spend(1 + (m.Work()-before)/4) {
				return
			}
		}
		f.choice.Add(c.Literals(kept))
	}
	c.Builder.Finish()
}

func (c *Compiler) ofType(types typeSet) *node {
	n := c.newNode("#")
	n.types = types
	return n
}

func (c *Compiler) filtered(texts []string, language *expr) *expr {
	choice := c.Choice()
	c.filters = append(c.filters, filter{choice, language, texts})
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
	if n.oneOf && !c.exclusive(n.union, rest) {
		c.refuse(n, "oneOf", "cannot be enforced unless its options differ in type, in value, or in the value of a required property; try anyOf")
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
	var texts []string
	for _, value := range values {
		texts = append(texts, c.spell(value))
	}
	for _, n := range rest {
		if n.values != nil {
			allowed := map[string]bool{}
			for _, value := range n.values {
				allowed[c.spell(value)] = true
			}
			texts = slices.DeleteFunc(texts, func(text string) bool { return !allowed[text] })
		}
	}
	var types typeSet
	for _, value := range values {
		types |= typeOf(value)
	}
	e := c.Choice()
	c.addValues(e, rest, types&rest.types())
	return c.filtered(texts, e)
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
	c.addValues(e, all, types)
}

func (c *Compiler) addValues(e *expr, all conjunction, types typeSet) {
	if types&typeNull != 0 {
		e.Add(c.Literal("null"))
	}
	if types&typeBoolean != 0 {
		e.Add(c.Literal("true"), c.Literal("false"))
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
