package jinja

import (
	"slices"
	"strconv"
	"strings"
)

// The functions of this file go from the loosest operators to the tightest.

var constants = map[string]Value{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func constant(v Value) expression { return func(*frame) Value { return v } }

// tuple parses one item, or several with commas between them.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.token.is(",") {
		return items[0]
	}
	for p.skip(",") && !p.token.is("}}", "%}", ")") {
		items = append(items, item())
	}
	return func(f *frame) Value { return tuple(evaluateAll(f, items)) }
}

func evaluateAll(f *frame, items []expression) []Value {
	values := make([]Value, len(items))
	for i, item := range items {
		values[i] = item(f)
	}
	f.made += len(values) * itemBytes
	return values
}

func (p *parser) expression() expression {
	defer p.unnest(p.nest())
	unknown := len(p.unknown)
	result := p.disjunction()
	for p.skip("if") {
		p.nest()
		then, test, otherwise := result, p.disjunction(), constant(undefined{name: "else"})
		if p.skip("else") {
			otherwise = p.expression()
		}
		result = func(f *frame) Value {
			if truthy(test(f)) {
				return then(f)
			}
			return otherwise(f)
		}
		p.unknown = p.unknown[:unknown]
	}
	return result
}

func (p *parser) disjunction() expression { return p.shortCircuit("or", true, p.conjunction) }
func (p *parser) conjunction() expression { return p.shortCircuit("and", false, p.negation) }

// shortCircuit parses operands of which the first with the given truth is the result.
func (p *parser) shortCircuit(word string, decisive bool, operand func() expression) expression {
	operands := []expression{operand()}
	for p.skip(word) {
		operands = append(operands, operand())
	}
	if len(operands) == 1 {
		return operands[0]
	}
	return func(f *frame) (v Value) {
		for _, operand := range operands {
			if v = operand(f); truthy(v) == decisive {
				break
			}
		}
		return v
	}
}

func (p *parser) negation() expression {
	if !p.skip("not") {
		return p.comparison()
	}
	defer p.unnest(p.nest())
	return negated(p.negation())
}

func negated(e expression) expression { return func(f *frame) Value { return !truthy(e(f)) } }

func (p *parser) comparison() expression {
	first := p.sum()
	var operands []expression
	var tests []func(r *run, a, b Value) bool
	for p.token.is("==", "!=", "<", "<=", ">", ">=", "in") || p.token.is("not") && p.peek().is("in") {
		symbol := p.advance().text
		if symbol == "not" {
			symbol += " " + p.advance().text
		}
		tests, operands = append(tests, comparisons[symbol]), append(operands, p.sum())
	}
	if len(tests) == 0 {
		return first
	}
	return func(f *frame) Value {
		left := first(f)
		for i, test := range tests {
			right := operands[i](f)
			if !test(f.run, left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

func (p *parser) sum() expression           { return p.binary(p.concatenation, "+", "-") }
func (p *parser) concatenation() expression { return p.binary(p.product, "~") }
func (p *parser) product() expression       { return p.binary(p.power, "*", "/", "//", "%") }
func (p *parser) power() expression         { return p.binary(p.filtered, "**") }

// binary parses operators that group from the left, as even ** does in Jinja2.
func (p *parser) binary(operand func() expression, symbols ...string) expression {
	first := operand()
	var operands []expression
	var apply []func(r *run, a, b Value) Value
	for p.token.is(symbols...) {
		symbol := p.advance().text
		apply, operands = append(apply, operators[symbol]), append(operands, operand())
	}
	if len(apply) == 0 {
		return first
	}
	return func(f *frame) Value {
		v := first(f)
		for i, operand := range operands {
			v = f.charge(apply[i](f.run, v, operand(f)))
		}
		return v
	}
}

func (p *parser) filtered() expression {
	defer p.unnest(p.nesting)
	for result := p.signed(); ; p.nest() {
		switch {
		case p.skip("|"):
			result = p.filter(result)
		case p.skip("is"):
			result = p.test(result)
		case p.token.is("("):
			result = p.call(result)
		default:
			return result
		}
	}
}

func (p *parser) signed() expression {
	if !p.token.is("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.unnest(p.nest())
	sign := map[string]int{"-": -1, "+": 1}[p.advance().text]
	operand := p.signed()
	return func(f *frame) Value { return multiplication.apply(sign, operand(f)) }
}

func (p *parser) postfix(result expression) expression {
	defer p.unnest(p.nesting)
	for ; ; p.nest() {
		switch {
		case p.skip("."):
			if p.token.kind == numberToken {
				result = itemOf(result, p.number())
			} else {
				result = attributeOf(result, p.name())
			}
		case p.skip("["):
			result = p.subscript(result)
			p.expect("]")
		case p.token.is("("):
			result = p.call(result)
		default:
			return result
		}
	}
}

func attributeOf(owner expression, name string) expression {
	key := Value(name)
	return func(f *frame) Value { return f.dot(owner(f), key) }
}

func itemOf(owner, key expression) expression {
	return func(f *frame) Value { return f.item(owner(f), key(f)) }
}

func (p *parser) subscript(owner expression) expression {
	bounds := [3]expression{constant(nil), constant(nil), constant(nil)}
	if !p.token.is(":") {
		if bounds[0] = p.tuple(p.expression); !p.token.is(":") {
			return itemOf(owner, bounds[0])
		}
	}
	for i := 1; i < len(bounds) && p.skip(":"); i++ {
		if !p.token.is(":", "]") {
			bounds[i] = p.expression()
		}
	}
	return func(f *frame) Value { return f.charge(f.slice(owner(f), bounds[0](f), bounds[1](f), bounds[2](f))) }
}

func (p *parser) primary() expression {
	switch {
	case p.token.kind == nameToken:
		return p.variable(p.name())
	case p.token.kind == numberToken:
		return p.number()
	case p.token.kind == stringToken:
		var text strings.Builder
		for p.token.kind == stringToken {
			text.WriteString(p.advance().text)
		}
		return constant(text.String())
	case p.skip("("):
		inner := constant(tuple{})
		if !p.token.is(")") {
			inner = p.tuple(p.expression)
		}
		p.expect(")")
		return inner
	case p.skip("["):
		var items []expression
		p.commas("]", func() { items = append(items, p.expression()) })
		p.expect("]")
		return func(f *frame) Value { return List(evaluateAll(f, items)) }
	case p.skip("{"):
		return p.dict()
	}
	p.unexpected("an expression")
	return nil
}

func (p *parser) variable(name string) expression {
	if v, ok := constants[name]; ok {
		return constant(v)
	}
	if slices.Contains(specialNames, name) {
		for _, s := range p.macros {
			s.parameter(name)
		}
	}
	slot := p.scope.mention(name)
	return func(f *frame) Value { return f.values[slot] }
}

func (p *parser) number() expression {
	text := p.advance().text
	if i, ok := parseInt(text, 0); ok {
		return constant(i)
	}
	x, _ := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64) // Out of range is infinity.
	return constant(x)
}

func (p *parser) dict() expression {
	var items []expression // keys and values in turn
	p.commas("}", func() {
		key := p.expression()
		p.expect(":")
		items = append(items, key, p.expression())
	})
	p.expect("}")
	return func(f *frame) Value {
		d := &Dict{}
		for pair := range slices.Chunk(evaluateAll(f, items), 2) {
			d.set(f.run, pair[0], pair[1])
		}
		return d
	}
}
