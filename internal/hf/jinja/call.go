package jinja

import (
	"fmt"
	"slices"
	"strings"
)

// Function is a function of one string, which a caller of Render can offer as a variable.
type Function func(string) (string, error)

// builtin is a filter, test, method or global. The first three get their subject as args[0].
// It must not change named.
type builtin func(r *run, args []Value, named *Dict) Value

// method is a builtin with the value that it holds on to, which counts as memory in use.
type method struct {
	builtin
	owner Value
}

// noNames is the named arguments of most calls.
var noNames = &Dict{}

// takes gives a function a signature as in Python: names, of which the last have defaults.
// An argument whose name is _ can be given only by position.
func takes(function func(r *run, a []Value) Value, signature string, defaults ...Value) builtin {
	names := strings.Fields(signature)
	required := len(names) - len(defaults)
	return func(r *run, args []Value, named *Dict) Value {
		given := len(args)
		if given > len(names) {
			fail("a call has %d arguments too many", given-len(names))
		}
		for name := range named.All() {
			if name == "_" || slices.Index(names, name) < given {
				fail("a call has the unknown or repeated argument %q", name)
			}
		}
		for i := given; i < len(names); i++ {
			value, ok := named.Get(names[i])
			if !ok && i < required {
				fail("a call has too few arguments")
			} else if !ok {
				value = defaults[i-required]
			}
			args = append(args, value)
		}
		return function(r, args)
	}
}

func (r *run) apply(function builtin, args []Value, named *Dict) Value {
	for _, arg := range args {
		r.read(arg)
	}
	return r.charge(function(r, args, named))
}

func isCallable(v Value) bool {
	switch v.(type) {
	case builtin, method, dictType, Function, *macro, *loop, undefined:
		return true
	}
	return false
}

func (r *run) call(callee Value, args []Value, named *Dict) Value {
	switch callee := callee.(type) {
	case builtin:
		return r.apply(callee, args, named)
	case method:
		return r.apply(callee.builtin, args, named)
	case dictType:
		return r.charge(newDict(r, args, named))
	case *macro:
		return callee.call(r, args, named)
	case *loop:
		return callee.recurse(r, args)
	case Function:
		return r.apply(takes(callee.call, "format"), args, named)
	}
	mustBeDefined(callee)
	fail("'%s' object is not callable", typeName(callee))
	return nil
}

func (function Function) call(_ *run, a []Value) Value {
	text, err := function(mustString(a[0]))
	if err != nil {
		fail("%v", err)
	}
	return text
}

// arguments are the compiled arguments of a call.
type arguments []argument

type argument struct {
	// name is empty for one that is given by position, and * or ** for several.
	name  string
	value expression
}

func (p *parser) arguments() arguments {
	var all arguments
	p.expect("(")
	p.commas(")", func() {
		var name string
		switch {
		case p.token.is("*", "**"):
			name = p.advance().text
		case p.token.kind == nameToken && p.peek().is("="):
			name = p.name()
			p.advance()
		case len(all) > 0 && all[len(all)-1].name != "":
			fail("an argument without a name follows one with a name")
		}
		all = append(all, argument{name, p.expression()})
	})
	p.expect(")")
	return all
}

// evaluate returns the arguments, after that of subject if there is one.
func (all arguments) evaluate(f *frame, subject expression) (args []Value, named *Dict) {
	args, named = make([]Value, 0, len(all)+2), noNames
	if subject != nil {
		args = append(args, subject(f))
	}
	addNamed := func(name string, value Value) {
		if _, ok := named.Get(name); ok {
			fail("a call has the argument %q twice", name)
		} else if named == noNames {
			named = &Dict{}
		}
		named.Set(name, value)
	}
	for _, arg := range all {
		switch value := arg.value(f); arg.name {
		case "":
			args = append(args, value)
		case "*":
			args = append(args, f.items(value)...)
		case "**":
			d := mustDict(value)
			for i, key := range d.keys {
				addNamed(mustString(key), d.values[i])
			}
		default:
			addNamed(arg.name, value)
		}
	}
	return args, named
}

func (p *parser) call(callee expression) expression {
	arguments := p.arguments()
	return func(f *frame) Value {
		function := callee(f)
		args, named := arguments.evaluate(f, nil)
		f.waiting = append(f.waiting, f)
		result := f.call(function, args, named)
		f.waiting = f.waiting[:len(f.waiting)-1]
		return result
	}
}

func (p *parser) filter(subject expression) expression {
	function := p.builtin("filter", builtins.filters)
	var arguments arguments
	if p.token.is("(") {
		arguments = p.arguments()
	}
	return arguments.applying(function, subject)
}

func (p *parser) test(subject expression) expression {
	isNegated := p.skip("not")
	function := p.builtin("test", builtins.tests)
	var args arguments
	switch {
	case p.token.is("("):
		args = p.arguments()
	case p.token.is("is"):
		fail(`one "is" cannot follow another`)
	case p.token.is("[", "{"), p.token.kind != symbolToken && !p.token.is("else", "or", "and"):
		args = arguments{{value: p.postfix(p.primary())}}
	}
	if isNegated {
		return negated(args.applying(function, subject))
	}
	return args.applying(function, subject)
}

func (all arguments) applying(function builtin, subject expression) expression {
	return func(f *frame) Value {
		args, named := all.evaluate(f, subject)
		return f.apply(function, args, named)
	}
}

// builtin parses the name of a filter or test. Under a condition, one that does not exist fails
// only if it is reached.
func (p *parser) builtin(kind string, table map[string]builtin) builtin {
	line, name := p.token.line, p.name()
	if function, ok := table[name]; ok {
		return function
	}
	message := fmt.Sprintf("there is no %s named %q", kind, name)
	if p.scope.branches == 0 {
		p.unknown = append(p.unknown, token{text: message, line: line})
	}
	return func(*run, []Value, *Dict) Value { panic(message) }
}
