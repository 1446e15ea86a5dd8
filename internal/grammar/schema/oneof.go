package schema

import (
	"encoding/json"
	"slices"
)

// maxProofDepth bounds the search through nested unions and properties.
const maxProofDepth = 4

// exclusive reports whether it can prove that no value satisfies two of the options, and
// so that oneOf means the same as anyOf.
func (c *Compiler) exclusive(options []*node, rest conjunction) bool {
	rest = slices.DeleteFunc(slices.Clone(rest), func(n *node) bool { return n.union != nil })
	for i, a := range options {
		for _, b := range options[:i] {
			if !c.impossible(c.conjoin(rest, a, b), maxProofDepth) {
				return false
			}
		}
	}
	return true
}

// impossible reports whether it can prove that no value satisfies all.
func (c *Compiler) impossible(all conjunction, depth int) bool {
	types := all.types()
	if types == 0 || c.noCommonValue(all, types) {
		return true
	}
	if depth == 0 || !c.Spend(1) {
		return false
	}
	for i, n := range all {
		if n.union != nil {
			rest := slices.Delete(slices.Clone(all), i, i+1)
			return !slices.ContainsFunc(n.union, func(option *node) bool { return !c.impossible(c.conjoin(rest, option), depth-1) })
		}
	}
	if types != typeObject || slices.ContainsFunc(all, func(n *node) bool { return n.patterned }) {
		return false
	}
	for _, n := range all {
		for _, name := range n.required {
			if c.impossible(c.property(all, name), depth-1) {
				return true
			}
		}
	}
	return false
}

// noCommonValue reports whether the nodes list values, and none is on every list.
func (c *Compiler) noCommonValue(all conjunction, types typeSet) bool {
	var common map[any]bool
	for _, n := range all {
		if n.values == nil || !c.Spend(len(n.values)/4) {
			continue
		}
		kept := map[any]bool{}
		for _, value := range n.values {
			if key := identity(value); typeOf(value)&types != 0 && (common == nil || common[key]) {
				kept[key] = true
			}
		}
		common = kept
	}
	return common != nil && len(common) == 0
}

// identity is equal for equal values, and may be for others.
func identity(value any) any {
	switch v := value.(type) {
	case json.Number:
		f, _ := v.Float64()
		return f
	case []any, *object:
		return typeOf(value)
	}
	return value
}
