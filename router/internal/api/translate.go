package api

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"strings"
)

// translation is a request of another API, put as a chat. The chat's reader then gives it
// the same options, limits and prompt.
type translation struct {
	transcript
	tools []chatTool
	// schemaFields says where the client put the parameters of each tool, by its name.
	schemaFields map[string]string
	// removed marks the tools that the conversation has taken back.
	removed map[string]bool
	// toolChoice, unless nil, is the chat's value for the client's.
	toolChoice any
	// budget is spent on the client's own fields, before anything is built from them.
	budget valueBudget
}

type chatTool struct {
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name        string          `json:"name"`
	Description *string         `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

func namedTool(name string) chatTool { return chatTool{"function", chatFunction{Name: name}} }

func newTranslation(f fields, parts ...string) *translation {
	t := &translation{schemaFields: map[string]string{}, removed: map[string]bool{}}
	for _, name := range parts {
		t.budget.spend(f, name, scanValue(f.get(name)))
	}
	return t
}

// addTool reads a function whose schema is in the field of that name.
func (t *translation) addTool(tool fields, name, schema string) {
	added := namedTool(name)
	if tool.has("description") {
		added.Function.Description = new(tool.text("description", math.MaxInt))
	}
	tool.object(schema)
	t.schemaFields[name] = tool.path(schema)
	added.Function.Parameters, added.Function.Strict = json.RawMessage(tool.get(schema)), tool.boolean("strict", false)
	if t.tools = append(t.tools, added); len(t.tools) > maxTools {
		tool.fail(Invalid("tools", "tools has more than the limit of %d functions", maxTools))
	}
}

// read reads the body as a chat, without the fields that the API has read itself. Field
// is where the client put the conversation.
func (t *translation) read(f fields, field string, own ...string) (*Request, error) {
	if n := f.integer("n", 1, maxChoices); or(n, 1) != 1 {
		f.fail(Unsupported("n", "n other than 1"))
	}
	f.refuse("return_token_ids")
	f.refuseUnless("top_logprobs", 0)
	if len(t.turns) == 0 {
		f.invalid(field, "must not be empty")
	}
	if f.failed() {
		return nil, f.verdict.mistake
	}
	f.values = maps.Clone(f.values)
	for _, name := range own {
		delete(f.values, name)
	}
	f.values["messages"], f.values["tools"] = t.messages(), value("[]")
	if t.tools != nil {
		f.values["tools"] = encode(t.tools)
	}
	if t.toolChoice != nil {
		f.values["tool_choice"] = encode(t.toolChoice)
	}
	r, err := readChat(f)
	if err != nil {
		return nil, err
	}
	if r.Logprobs {
		return nil, Unsupported("logprobs", "logprobs")
	}
	r.Field, r.Conversation.Folded = field, t.folded()
	for i, tool := range r.Tools.Offered {
		r.Tools.Offered[i].Field = t.schemaFields[tool.Name]
	}
	return r, nil
}

// adopt gives a chat's field the value of another, under whose name any mistake in it is reported.
func (f fields) adopt(name string, from fields, given string) {
	switch {
	case f.failed() || !from.has(given):
	case f.has(name):
		from.conflict(given, f.path(name))
	default:
		f.values[name], f.paths[name] = from.get(given), from.path(given)
	}
}

// objects yields those of an array, until there is a mistake.
func (f fields) objects(name string) iter.Seq[fields] {
	return func(yield func(fields) bool) {
		list := f.array(name)
		if list == nil {
			return
		}
		for i, element := range list.elements() {
			if object := f.open(indexed(name, i), element); f.failed() || !yield(object) {
				return
			}
		}
	}
}

// name reads a short string that must be given.
func (f fields) name(name string) string {
	text := f.text(name, maxNameBytes)
	if text == "" {
		f.invalid(name, "is required")
	}
	return text
}

// prose reads a string of any length that must be given.
func (f fields) prose(name string) string {
	f.require(name)
	return f.text(name, math.MaxInt)
}

// parts reads a string, or an array of objects, each of which read turns into text.
func (f fields) parts(name string, read func(part fields) string) (text []string) {
	switch v := f.get(name); {
	case v.isString():
		return []string{v.text()}
	case v != nil && !v.isArray():
		f.mistyped(name, "a string or an array", v)
	}
	for part := range f.objects(name) {
		text = append(text, read(part))
	}
	return text
}

// ownPath is where the client put the object itself.
func (f fields) ownPath() string { return strings.TrimSuffix(f.prefix, ".") }

// refuseType fails on an object, which is a what, because of its type.
func (f fields) refuseType(what string) {
	if kind := f.name("type"); !f.failed() {
		f.fail(Unsupported(f.ownPath(), fmt.Sprintf("%s: %s of type %q", f.ownPath(), what, Clip(kind))))
	}
}

// refuseStored fails on each of the fields that is given, which need a server that keeps state.
func (f fields) refuseStored(advice string, names ...string) {
	for _, name := range names {
		if !f.get(name).isEmpty() {
			f.fail(notStored(f.path(name), f.path(name), advice))
		}
	}
}

func notStored(param, what, advice string) *Error {
	err := Unsupported(param, what)
	err.Message += ", because Baton stores nothing between requests: " + advice
	return err
}

// adoptFormat reads the format of the answer, which has its schema beside its type.
func adoptFormat(f, from fields, name string) {
	if format := from.object(name); format.text("type", maxNameBytes) == "json_schema" {
		format.require("schema")
	}
	f.adopt("response_format", from, name)
}
