package jinja

import "slices"

// specialNames are parameters of each macro that mentions them.
var specialNames = []string{"caller", "varargs", "kwargs"}

// definition is a compiled macro, or the body of a call statement.
type definition struct {
	block
	name       string
	parameters []string
	defaults   []expression
}

// macro is a definition, with the frame in which it was made.
type macro struct {
	*definition
	frame *frame
}

func (p *parser) macroStatement() statement {
	d := &definition{name: p.variableName()}
	slot := p.scope.store(d.name)
	p.signature(d)
	p.macroBody(d, "endmacro")
	return func(f *frame) flow {
		f.values[slot] = &macro{d, f}
		return proceed
	}
}

func (p *parser) callStatement() statement {
	d := &definition{name: "caller"}
	if p.token.is("(") {
		p.signature(d)
	} else {
		d.scope = p.newScope()
	}
	callee := p.primary()
	for !p.token.is("(") {
		p.expect(".")
		callee = attributeOf(callee, p.name())
	}
	arguments := p.arguments()
	p.macroBody(d, "endcall")
	return func(f *frame) flow {
		args, given := arguments.evaluate(f, nil)
		named := newDict(f.run, nil, given)
		named.Set("caller", &macro{d, f})
		f.write(f.str(f.call(callee(f), args, named)))
		return proceed
	}
}

func (p *parser) signature(d *definition) {
	d.scope = p.newScope()
	p.expect("(")
	p.within(d.scope, func() {
		p.commas(")", func() {
			name := p.variableName()
			if slices.Contains(d.parameters, name) {
				fail("the parameter %q is named twice", name)
			}
			d.scope.parameter(name)
			var fallback expression
			if p.skip("=") {
				fallback = p.expression()
			} else if n := len(d.defaults); n > 0 && d.defaults[n-1] != nil {
				fail("the parameter %q needs a default, as the one before it has", name)
			}
			d.parameters, d.defaults = append(d.parameters, name), append(d.defaults, fallback)
		})
	})
	p.expect(")")
}

func (p *parser) macroBody(d *definition, end string) {
	wasInLoop := p.inLoop
	p.inLoop, p.macros = false, append(p.macros, d.scope)
	p.within(d.scope, func() { d.body = p.bodyThrough(end) })
	p.inLoop, p.macros = wasInLoop, p.macros[:len(p.macros)-1]
}

func (m *macro) call(r *run, args []Value, named *Dict) Value {
	r.descend()
	line, f := r.line, m.scope.enter(m.frame)
	m.bind(f, args, named)
	text := r.capture(func() { m.body(f) })
	r.line = line
	r.ascend()
	return text
}

func (m *macro) bind(f *frame, args []Value, named *Dict) {
	var lacking []int
	used := 0
	for i, name := range m.parameters {
		value, isGiven := named.Get(name)
		switch {
		case i < len(args) && isGiven:
			fail("the macro %q is given %q twice", m.name, name)
		case i < len(args):
			value = args[i]
		case isGiven:
			used++
		default:
			value, lacking = undefined{name: name}, append(lacking, i)
		}
		f.values[m.scope.slots[name]] = value
	}
	m.bindRest(f, args[min(len(args), len(m.parameters)):], named, used)
	for _, i := range lacking {
		if fallback := m.defaults[i]; fallback != nil {
			f.values[m.scope.slots[m.parameters[i]]] = fallback(f)
		}
	}
}

// bindRest sets the special names. The parameters have taken so many of the named arguments.
func (m *macro) bindRest(f *frame, rest []Value, named *Dict, used int) {
	takes := func(name string) bool { return m.scope.mentions(name) && !slices.Contains(m.parameters, name) }
	if takes("varargs") {
		f.values[m.scope.slots["varargs"]] = tuple(rest)
	} else if len(rest) > 0 {
		fail("the macro %q takes at most %d arguments", m.name, len(m.parameters))
	}
	if takes("caller") {
		f.values[m.scope.slots["caller"]] = undefined{name: "caller"}
	}
	if used == len(named.keys) && !takes("kwargs") {
		return
	}
	others := &Dict{}
	for name, value := range named.All() {
		switch {
		case slices.Contains(m.parameters, name):
		case name == "caller" && takes(name):
			f.values[m.scope.slots[name]] = value
		case takes("kwargs"):
			others.Set(name, value)
		default:
			fail("the macro %q takes no argument %q", m.name, name)
		}
	}
	if takes("kwargs") {
		f.values[m.scope.slots["kwargs"]] = others
	}
}
