package schema

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/baton-serving/baton/internal/grammar/automaton"
)

// node is the keywords of one schema. A value must satisfy them and all of also.
type node struct {
	id   int
	path string // a JSON pointer, for errors

	also   []*node // $ref, allOf, and a node for each of anyOf, oneOf, enum and const
	union  []*node // in a node that has nothing else
	oneOf  bool    // the union's options must exclude each other
	values []any   // in a node that has nothing else

	types   typeSet
	implied typeSet // the types that its other keywords are about

	lower, upper []bound
	multipleOf   *big.Rat

	length          span
	pattern, format *string

	itemCount   span
	prefixItems []*node
	items       *node
	uniqueItems bool

	propertyCount span
	names         []string // nil without the properties keyword
	properties    map[string]*node
	required      []string
	additional    *node
	propertyNames *node
	patterned     bool // its additional and propertyNames stand for patternProperties
}

type span struct{ min, max int }

func (s span) within(t span) span { return span{max(s.min, t.min), min(s.max, t.max)} }

func anyCount() span { return span{0, automaton.Unbounded} }

type bound struct {
	value     *big.Rat
	exclusive bool
}

// document parses the schemas of one JSON text, as they are reached.
type document struct {
	*Compiler
	root  any
	nodes map[*object]*node
	order []*node
}

func (c *Compiler) newNode(path string) *node {
	c.Spend(4)
	c.lastNode++
	return &node{id: c.lastNode, path: path, types: typeAny, length: anyCount(), itemCount: anyCount(), propertyCount: anyCount()}
}

func (c *Compiler) refuse(n *node, keyword, why string) {
	c.Fail(fmt.Errorf("%q at %.200s %s", keyword, n.path, why))
}

func (d *document) parse(value any, path string) *node {
	o, isObject := value.(*object)
	if n := d.nodes[o]; n != nil {
		return n
	}
	n := d.newNode(path)
	switch {
	case value == false:
		n.types = 0
	case isObject:
		d.nodes[o], d.order = n, append(d.order, n)
		d.schemas++
		for _, keyword := range o.keys {
			if d.Err() == nil {
				keywordParser{d, n, o, keyword, o.values[keyword]}.parse()
			}
		}
	case value != true:
		d.Fail(fmt.Errorf("the schema at %.200s must be an object or a boolean", path))
	}
	return n
}

// refuseLoops refuses a schema that leads back to itself for the same value, which no
// draft gives a meaning.
func (d *document) refuseLoops() {
	done := map[*node]bool{} // false while the node is being visited
	var visit func(n *node)
	visit = func(n *node) {
		if finished, seen := done[n]; seen {
			if !finished {
				d.refuse(n, "$ref", "leads back to itself without entering an object or an array")
			}
			return
		}
		done[n] = false
		for _, part := range slices.Concat(n.also, n.union) {
			visit(part)
		}
		done[n] = true
	}
	for _, n := range d.order {
		visit(n)
	}
}
