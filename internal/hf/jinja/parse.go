package jinja

import (
	"slices"
	"strconv"
	"strings"
)

// maxNesting bounds the depth of a template's syntax, and so the stack of one macro.
const maxNesting = 400

// parser follows Jinja2's grammar, and makes a closure of each construct.
type parser struct {
	lexer   lexer
	token   token
	scope   *scope
	scopes  []*scope
	nesting int
	// inLoop says that break and continue are allowed.
	inLoop bool
	// macros are the scopes of the macros that are open.
	macros []*scope
	// unknown are the filters and tests that do not exist, outside any condition.
	unknown []token
}

func (p *parser) template() block {
	p.advance()
	root := p.block(func() statement { return p.statements() })
	if len(p.unknown) > 0 {
		p.token = p.unknown[0]
		fail("%s", p.token.text)
	}
	for _, s := range p.scopes {
		s.link()
	}
	return root
}

func (p *parser) advance() token {
	t := p.token
	p.lexer.scan(&p.token)
	return t
}

// peek returns the token after the present one.
func (p *parser) peek() token {
	ahead := *p
	ahead.advance()
	return ahead.token
}

func (t token) is(words ...string) bool {
	return (t.kind == nameToken || t.kind == symbolToken) && slices.Contains(words, t.text)
}

func (p *parser) skip(word string) bool {
	found := p.token.is(word)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(word string) {
	if !p.skip(word) {
		p.unexpected(strconv.Quote(word))
	}
}

func (p *parser) name() string {
	if p.token.kind != nameToken {
		p.unexpected("a name")
	}
	return p.advance().text
}

func (p *parser) unexpected(wanted string) {
	if p.token.kind == endOfTemplate {
		fail("expected %s, but the template ends", wanted)
	}
	fail("expected %s, got %.40q", wanted, p.token.text)
}

// nest counts a level of syntax, and returns the count before it.
func (p *parser) nest() int {
	if p.nesting++; p.nesting > maxNesting {
		fail("the template is nested more than %d deep", maxNesting)
	}
	return p.nesting - 1
}

func (p *parser) unnest(nesting int) { p.nesting = nesting }

func (p *parser) newScope() *scope {
	s := &scope{parent: p.scope, slots: map[string]int{}}
	p.scopes = append(p.scopes, s)
	return s
}

// within parses in an inner scope.
func (p *parser) within(s *scope, parse func()) {
	p.scope = s
	parse()
	p.scope = s.parent
}

func (p *parser) block(parse func() statement) block {
	b := block{scope: p.newScope()}
	p.within(b.scope, func() { b.body = parse() })
	return b
}

// body parses the end of a tag, and what follows up to the name of one of the given tags.
func (p *parser) body(ends ...string) statement {
	p.skip(":")
	p.expect("%}")
	return p.statements(ends...)
}

func (p *parser) bodyThrough(end string) statement {
	body := p.body(end)
	p.advance()
	return body
}

func (p *parser) statements(ends ...string) statement {
	defer p.unnest(p.nest())
	var all []statement
	var lines []int
	for p.token.kind != endOfTemplate || len(ends) > 0 {
		line, next := p.token.line, p.next(ends)
		if next == nil {
			break
		}
		all, lines = append(all, next), append(lines, line)
	}
	return func(f *frame) flow {
		f.spend(len(all))
		for i, s := range all {
			f.line = lines[i]
			f.checkMemory()
			if how := s(f); how != proceed {
				return how
			}
		}
		return proceed
	}
}

// next parses text or a tag. At one of ends it returns nil.
func (p *parser) next(ends []string) (s statement) {
	switch {
	case p.token.kind == textToken:
		return printing(constant(p.advance().text))
	case p.skip("{{"):
		s = printing(p.tuple(p.expression))
		p.expect("}}")
	case !p.skip("{%"):
		p.unexpected(strconv.Quote(ends[len(ends)-1]))
	case !p.token.is(ends...):
		s = p.tag(ends)
		p.expect("%}")
	}
	return s
}

func printing(values ...expression) statement {
	return func(f *frame) flow {
		for _, value := range values {
			f.write(f.str(value(f)))
		}
		return proceed
	}
}

// commas parses items up to a closer, which it leaves. The last may be followed by a comma.
func (p *parser) commas(closer string, item func()) {
	for !p.token.is(closer) {
		if item(); !p.skip(",") {
			return
		}
	}
}

func (p *parser) variableName() string {
	name := p.name()
	if _, isConstant := constants[name]; isConstant {
		fail("cannot assign to %q", name)
	}
	return name
}

// pattern is a name, an attribute of a namespace, or several patterns to unpack into.
type pattern struct {
	name, attribute string
	parts           []pattern
}

func (p *parser) pattern() pattern {
	defer p.unnest(p.nest())
	var parts []pattern
	for !p.token.is("in", ")", "=") {
		var part pattern
		if p.skip("(") {
			part = p.pattern()
			p.expect(")")
		} else if part.name = p.variableName(); p.skip(".") {
			part.attribute = p.name()
		}
		parts = append(parts, part)
		if hasComma := p.skip(","); !hasComma && len(parts) == 1 {
			return part
		} else if !hasComma {
			break
		}
	}
	if len(parts) == 0 {
		p.unexpected("a name")
	}
	return pattern{parts: parts}
}

// bind makes the names of a pattern variables of s, by way of declare.
func (t pattern) bind(s *scope, declare func(string) int) target {
	switch {
	case t.attribute != "":
		slot := s.mention(t.name)
		return func(f *frame, v Value) {
			n, ok := f.values[slot].(namespace)
			if !ok {
				fail("cannot set an attribute of %q, which is not a namespace", t.name)
			}
			checkAttributeName(t.attribute)
			n.Set(t.attribute, v)
		}
	case t.name != "":
		slot := declare(t.name)
		return func(f *frame, v Value) { f.values[slot] = v }
	}
	var targets []target
	for _, part := range t.parts {
		targets = append(targets, part.bind(s, declare))
	}
	return func(f *frame, v Value) {
		for i, item := range f.unpack(v, len(targets)) {
			targets[i](f, item)
		}
	}
}

func checkAttributeName(name string) {
	if strings.HasPrefix(name, "_") {
		fail("a namespace cannot have the attribute %q, which starts with an underscore", name)
	}
}
