package format

import (
	"bytes"
	"strings"

	"github.com/baton-serving/baton/internal/grammar"
)

// envelope is a call written as one JSON object: {"name": …, "arguments": {…}}.
type envelope struct {
	// key is what the model calls the arguments.
	key string
}

func (envelope) texts() []string { return []string{"{"} }

func (envelope) opening(tool string) string {
	name := []byte{'"'}
	for i := range len(tool) {
		name = appendEscaped(name, tool[i])
	}
	return `{"name": ` + string(name) + `"`
}

// head is all that comes before the arguments.
func (e envelope) head(tool string) string { return e.opening(tool) + `, "` + e.key + `": ` }

func (e envelope) rule(s *speller, tool *Tool) *grammar.Rule {
	return grammar.Seq(grammar.Text(e.head(tool.Name)), object{}.rule(s, tool), grammar.Text("}"))
}

func (envelope) ahead(r *reader) bool {
	from, ok := r.match(0, `{"name": "`)
	if !ok {
		return false
	}
	tool, _ := r.toolAhead(from, `"`)
	return tool != nil
}

// read passes the arguments on as they come if the name is first, as models write it. Any
// other order is held until the object ends.
func (e envelope) read(r *reader) {
	if !r.accept("{") {
		return
	}
	var tool *Tool
	var arguments []byte
	for more := true; more; more = r.accept(",") {
		key, ok := e.readKey(r)
		isArguments := key == "arguments" || key == "parameters"
		if ok && isArguments && tool != nil && r.peek(0) == '{' {
			r.announce(tool)
			r.finish(r.value(0))
			e.skipRest(r)
			return
		}
		// Without a marker, any other key shows that this is some other JSON.
		foreign := r.format.bare && !isArguments && key != "name" && key != "type" && key != "id"
		ok = ok && !foreign && r.value(0)
		value := r.cutJSON(0)
		if isArguments {
			arguments = value
		}
		if !ok {
			r.keepIfCut(tool, arguments)
			return
		}
		if key == "name" {
			name, _ := unquote(value)
			if tool = r.toolsByName[string(name)]; tool == nil {
				return
			}
		}
	}
	if r.skipSpace(); !r.accept("}") && !r.atMarker() {
		r.keepIfCut(tool, arguments)
	} else if tool != nil && (arguments != nil || !r.format.bare) {
		passWhole(r, tool, arguments)
	}
}

// passWhole announces a call whose arguments have been held. They may be missing, or in a string.
func passWhole(r *reader, tool *Tool, arguments []byte) {
	if text, ok := unquote(arguments); ok {
		arguments = text
	}
	if len(arguments) == 0 || string(arguments) == "null" {
		arguments = []byte("{}")
	}
	r.announce(tool)
	r.json = append(r.json, arguments...)
	r.finish(isObject(arguments))
}

func (envelope) readKey(r *reader) (key string, ok bool) {
	r.skipSpace()
	r.json = r.json[:0]
	ok = r.key()
	text, _ := unquote(bytes.TrimRight(r.cutJSON(0), ":"+whitespace))
	return string(text), ok
}

// skipRest passes over what follows the arguments, such as Mistral's id. It goes back if
// that is not a member, as when the closing brace is missing and the next call follows.
func (e envelope) skipRest(r *reader) {
	member := func(int) bool {
		r.accept(",")
		_, ok := e.readKey(r)
		ok = ok && r.value(0)
		r.json = r.json[:0]
		return ok || r.atEnd()
	}
	for r.at(`, "`) && r.fresh() && r.attempt(member) {
		continue
	}
	r.accept("}")
}

// named is a call whose name stands between two texts, before its arguments.
type named struct {
	head, tail string
	// id is the pattern of what anyID stands for in tail.
	id        string
	arguments arguments
}

func (n named) texts() []string { return append([]string{n.head, n.tail}, n.arguments.texts()...) }

func (n named) opening(tool string) string { return n.head + tool + n.tail + n.arguments.texts()[0] }

func (n named) rule(s *speller, tool *Tool) *grammar.Rule {
	name := grammar.Seq(s.text(n.head), grammar.Text(tool.Name))
	if before, after, found := strings.Cut(n.tail, anyID); found {
		return grammar.Seq(name, s.text(before), grammar.Regex(n.id), s.text(after), n.arguments.rule(s, tool))
	}
	return grammar.Seq(name, s.text(n.tail), n.arguments.rule(s, tool))
}

func (n named) ahead(r *reader) bool {
	tool, _ := n.find(r)
	return tool != nil
}

// find returns the tool whose call starts here, and how far ahead its arguments start.
func (n named) find(r *reader) (tool *Tool, end int) {
	from, ok := r.match(0, n.head)
	if !ok && n.head == "functions." { // Kimi sometimes leaves it out
		from, ok = 0, true
	}
	if !ok {
		return nil, 0
	}
	if tool, end = r.toolAhead(r.pastSpace(from), n.tail); tool == nil || !n.arguments.ahead(r, end) {
		return nil, 0
	}
	return tool, end
}

func (n named) read(r *reader) {
	if tool, end := n.find(r); tool != nil {
		r.pos += end
		r.announce(tool)
		r.finish(n.arguments.read(r))
	} else {
		n.readCut(r)
	}
}

// readCut takes a call that the answer ends in, between its name and its arguments.
func (n named) readCut(r *reader) {
	from, hasHead := r.match(0, n.head)
	if !hasHead {
		return
	}
	tool, end := r.toolAhead(r.pastSpace(from), "")
	if tool == nil || r.peek(end) == noByte { // the name itself may have been cut
		return
	}
	for _, next := range []string{n.arguments.texts()[0], r.format.after} {
		if stop, _ := r.match(end, n.tail+next); r.peek(stop) == noByte {
			r.pos += stop
			r.keepIfCut(tool, nil)
			return
		}
	}
}

// skipCutName drops a call that the answer ends in before its name has ended. All that it has is markup.
func (n named) skipCutName(r *reader) {
	for _, tool := range r.Tools {
		if end, _ := r.match(0, n.head+tool.Name); r.peek(end) == noByte && !r.beyondReach(end) {
			r.pos += end
			return
		}
	}
}
