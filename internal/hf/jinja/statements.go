package jinja

// tag parses a statement, from its name up to the last %}. ends is for the message of a failure.
func (p *parser) tag(ends []string) statement {
	switch name := p.name(); name {
	case "if":
		return p.ifStatement()
	case "for":
		return p.forStatement()
	case "break", "continue":
		if !p.inLoop {
			fail("%q is outside a loop", name)
		}
		how := map[string]flow{"break": breakLoop, "continue": continueLoop}[name]
		return func(*frame) flow { return how }
	case "set":
		return p.setStatement()
	case "with":
		return p.withStatement()
	case "filter":
		return p.captured("endfilter", true, func(f *frame, v Value) { f.write(mustString(v)) })
	case "macro":
		return p.macroStatement()
	case "call":
		return p.callStatement()
	case "generation":
		// With this transformers marks the assistant's text, for training.
		return p.block(func() statement { return p.bodyThrough("endgeneration") }).run
	case "block":
		title := p.name()
		p.skip("scoped")
		b := p.block(func() statement { return p.bodyThrough("endblock") })
		p.skip(title)
		return b.run
	case "print":
		var values []expression
		p.commas("%}", func() { values = append(values, p.expression()) })
		return printing(values...)
	default:
		if len(ends) > 0 {
			fail("unknown tag %q, where %q is still to come", name, ends[len(ends)-1])
		}
		fail("unknown tag %q", name)
		return nil
	}
}

func (p *parser) ifStatement() statement {
	p.scope.branches++
	defer func() { p.scope.branches-- }()
	type branch struct {
		line int
		test expression
		body statement
	}
	var branches []branch
	tag := "elif"
	for ; tag == "elif"; tag = p.name() {
		branches = append(branches, branch{p.token.line, p.tuple(p.disjunction), p.body("elif", "else", "endif")})
	}
	if tag == "else" {
		branches = append(branches, branch{p.token.line, constant(true), p.bodyThrough("endif")})
	}
	return func(f *frame) flow {
		for _, b := range branches {
			if f.line = b.line; truthy(b.test(f)) {
				return b.body(f)
			}
		}
		return proceed
	}
}

func (p *parser) setStatement() statement {
	s, names := p.scope, p.pattern()
	if names.name == "loop" && names.attribute == "" && p.inLoop {
		fail(`cannot assign to "loop" in a loop`)
	}
	if !p.skip("=") {
		return p.captured("endset", false, names.bind(s, s.store))
	}
	value := p.tuple(p.expression)
	assign := names.bind(s, s.store)
	return func(f *frame) flow {
		assign(f, value(f))
		return proceed
	}
}

// captured parses filters and a body, whose text passes through them to use.
func (p *parser) captured(end string, startsWithFilter bool, use target) statement {
	var filtered expression
	var slot int
	b := p.block(func() statement {
		slot = p.scope.parameter("the body's text")
		filtered = func(f *frame) Value { return f.values[slot] }
		for ; startsWithFilter || p.skip("|"); startsWithFilter = false {
			filtered = p.filter(filtered)
		}
		return p.bodyThrough(end)
	})
	return func(f *frame) (how flow) {
		inner := b.scope.enter(f)
		inner.values[slot] = f.capture(func() { how = b.body(inner) })
		if how == proceed {
			use(f, filtered(inner))
		}
		return how
	}
}

func (p *parser) withStatement() statement {
	s := p.newScope()
	var targets []target
	var values []expression
	p.commas("%}", func() {
		targets = append(targets, p.pattern().bind(s, s.parameter))
		p.expect("=")
		values = append(values, p.expression())
	})
	var body statement
	p.within(s, func() { body = p.bodyThrough("endwith") })
	return func(f *frame) flow {
		inner := s.enter(f)
		for i, assign := range targets {
			assign(inner, values[i](f))
		}
		return body(inner)
	}
}
