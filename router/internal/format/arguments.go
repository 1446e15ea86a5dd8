package format

import "github.com/baton-serving/baton/internal/grammar"

// arguments spells the arguments of a named call.
type arguments interface {
	// ahead reports whether they start so far ahead.
	ahead(r *reader, from int) bool
	// read writes them as JSON, and reports whether they were whole.
	read(r *reader) bool
	// texts lists the fixed texts, of which the first starts the arguments.
	texts() []string
	rule(s *speller, tool *Tool) *grammar.Rule
}

// object is arguments in braces.
type object struct {
	// gemma has bare keys, and a token on both sides of a string.
	gemma bool
}

func (o object) texts() []string {
	if o.gemma {
		return []string{"{", gemmaQuote}
	}
	return []string{"{"}
}

func (o object) rule(s *speller, tool *Tool) *grammar.Rule {
	if o.gemma {
		return s.arguments(tool, grammar.Style{Quote: s.stop(gemmaQuote), Sorted: true})
	}
	return s.arguments(tool, grammar.Style{})
}

func (object) ahead(r *reader, from int) bool { return r.peek(r.pastSpace(from)) == '{' }

func (object) read(r *reader) bool {
	r.skipSpace()
	return r.value(0)
}

// keywords is Python's (key=value, key=value).
type keywords struct{}

func (keywords) texts() []string { return []string{"("} }

func (keywords) rule(s *speller, tool *Tool) *grammar.Rule {
	style := grammar.Style{Python: true, Members: &grammar.Members{Middle: grammar.Text("="), Separator: grammar.Text(", ")}}
	return grammar.Seq(grammar.Text("("), s.arguments(tool, style), grammar.Text(")"))
}

func (keywords) ahead(r *reader, from int) bool { return r.peek(from) == '(' }

func (keywords) read(r *reader) bool {
	r.pos++
	r.json = append(r.json, '{')
	for separator := ""; !r.accept(")"); separator = ", " {
		r.skipSpace()
		key := r.word(",=()")
		if !r.accept("=") {
			r.json = append(r.json, key...)
			return false
		}
		r.writeKey(separator, key)
		if r.skipSpace(); !r.unquotedValue(r.tool.kindsOf(key)) && !r.value(1) {
			return false
		}
		r.accept(",")
	}
	r.json = append(r.json, '}')
	return true
}

// unquotedValue reads a value that is in quotes although it cannot be a string. Llama 4's
// template writes them so.
func (r *reader) unquotedValue(allowed kinds) bool {
	if allowed&kindString != 0 || r.quoteAhead() == "" {
		return false
	}
	return r.attempt(func(from int) bool {
		if !r.quoted() {
			return false
		}
		text, _ := unquote(r.cutJSON(from))
		inner := reader{Parser: &Parser{Syntax: r.Syntax}, format: r.format}
		inner.scanner = scanner{buffer: append(text, '\n'), mark: unmarked, ended: true}
		ok := inner.value(1) && inner.atEnd() && allowed&kindOf(inner.json) != 0
		r.json = append(r.json, inner.json...)
		return ok
	})
}

func (r *reader) writeKey(separator, key string) {
	r.json = append(r.json, separator...)
	r.writeString(key)
	r.json = append(r.json, ": "...)
}
