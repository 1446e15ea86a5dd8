package api

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/grammar"
)

const maxAnswerChoices = 10_000

// constraint is what one field asks of the answer. The zero value asks nothing.
type constraint struct {
	schema  value
	regex   string
	choices []string
	path    string
}

// readConstraint reads each server's way to constrain the answer. Those that are given must agree.
func (r *Request) readConstraint(f fields) {
	structured := f.object("structured_outputs")
	all := []constraint{
		readResponseFormat(f),
		readSchema(structured, "json"), readRegex(structured, "regex"), readChoices(structured, "choice"),
		readSchema(f, "guided_json"), readRegex(f, "guided_regex"), readChoices(f, "guided_choice"),
		readSchema(f, "json_schema"), readRegex(f, "regex"),
		readOllamaFormat(f), readTGIGrammar(f),
	}
	if structured.boolean("json_object", false) {
		all = append(all, anyObject(structured.path("json_object")))
	}
	structured.refuse("grammar", "structural_tag", "whitespace_pattern", "disable_any_whitespace", "disable_additional_properties")
	checkStructured(structured)

	var chosen constraint
	for _, c := range all {
		switch {
		case c.path == "" || c.isAnyObject() && chosen.schema != nil:
		case chosen.path == "" || chosen.isAnyObject() && c.schema != nil: // a schema says more than "JSON" does
			chosen = c
		case !c.schema.equals(chosen.schema) || c.regex != chosen.regex || !slices.Equal(c.choices, chosen.choices):
			f.fail(Invalid(c.path, "%s and %s constrain the answer differently: give only one of them", c.path, chosen.path))
		}
	}
	r.Schema, r.Regex, r.Choices, r.SchemaField = json.RawMessage(chosen.schema), chosen.regex, chosen.choices, chosen.path
}

// checkStructured keeps a misspelt or empty constraint from passing for none.
func checkStructured(f fields) {
	known := []string{
		"json", "regex", "choice", "json_object", "grammar", "structural_tag",
		"whitespace_pattern", "disable_any_whitespace", "disable_additional_properties", "disable_fallback",
	}
	if !f.source.isObject() {
		return
	}
	for name, v := range f.source.members() {
		switch {
		case string(v) == "null":
		case !slices.Contains(known, name):
			f.fail(Unsupported(f.path(Clip(name)), f.path(Clip(name))))
		case (name == "regex" || name == "choice") && v.isEmpty():
			f.invalid(name, "must not be empty")
		}
	}
}

func anyObject(path string) constraint {
	return constraint{schema: value(grammar.AnyObject), path: path}
}

func (c constraint) isAnyObject() bool { return string(c.schema) == grammar.AnyObject }

// readSchema takes a schema, or a string that holds one.
func readSchema(f fields, name string) constraint {
	v := f.get(name)
	switch {
	case v == nil || string(v) == `""` || string(v) == "false":
		return constraint{}
	case v.isString():
		var err *Error
		if v, err = parseBody([]byte(v.text())); err != nil {
			f.invalid(name, "must be a JSON Schema, or a string that holds one")
		}
	case !v.isObject():
		f.mistyped(name, "a JSON Schema", v)
	}
	return constraint{schema: v, path: f.path(name)}
}

func readRegex(f fields, name string) constraint {
	if f.get(name).isEmpty() {
		return constraint{}
	}
	return constraint{regex: f.text(name, grammar.MaxSpecBytes), path: f.path(name)}
}

func readChoices(f fields, name string) constraint {
	if f.get(name).isEmpty() || f.array(name) == nil {
		return constraint{}
	}
	list := f.get(name)
	if count := list.count(); count > maxAnswerChoices {
		f.invalid(name, "has %d choices, and the limit is %d", count, maxAnswerChoices)
		return constraint{}
	}
	if len(list) > grammar.MaxSpecBytes {
		f.invalid(name, "takes %d bytes, and the limit is %d", len(list), grammar.MaxSpecBytes)
		return constraint{}
	}
	c := constraint{path: f.path(name)}
	for i, element := range list.elements() {
		if !element.isString() {
			f.mistyped(indexed(name, i), "a string", element)
			break
		}
		c.choices = append(c.choices, element.text())
	}
	return c
}

func readResponseFormat(f fields) constraint {
	format := f.object("response_format")
	if len(format.values) == 0 {
		return constraint{}
	}
	c := readTypedFormat(format)
	if c.path != "" {
		c.path = f.path("response_format")
	}
	return c
}

// readTypedFormat reads OpenAI's response_format, and the places for its schema in llama.cpp,
// SGLang and TGI.
func readTypedFormat(f fields) constraint {
	f.require("type")
	kind := f.text("type", maxNameBytes)
	switch kind {
	case "text":
		f.refuse("schema", "value")
		return constraint{}
	case "regex":
		name := f.spelling("value", "regex", "pattern")
		if f.get(name).isEmpty() {
			f.invalid(name, "is required")
		}
		return readRegex(f, name)
	case "structural_tag", "grammar":
		f.fail(Unsupported(f.path("type"), fmt.Sprintf("%s %q", f.path("type"), kind)))
	case "json":
	default:
		f.oneOf("type", "text", "json_object", "json_schema", "regex")
	}
	f.object("json_schema")
	f.flatten("json_schema")
	if inner := f.get("value"); kind == "json_schema" && inner.isObject() && f.open("value", inner).has("schema") {
		f.flatten("value")
	}
	name := f.spelling("json_schema.schema", "schema", "value", "value.schema")
	switch v := f.get(name); {
	case v == nil && kind == "json_schema":
		f.require(name)
	case v == nil || kind != "json_schema" && v.isEmpty():
		return anyObject(f.path("type"))
	case v.isString():
		return readSchema(f, name)
	}
	return constraint{schema: f.get(name), path: f.path(name)}
}

// readOllamaFormat reads "json", or a schema.
func readOllamaFormat(f fields) constraint {
	switch v := f.get("format"); {
	case v.isEmpty() || string(v) == `"text"`:
		return constraint{}
	case string(v) == `"json"`:
		return anyObject(f.path("format"))
	case !v.isObject():
		f.mistyped("format", `"json" or a JSON Schema`, v)
	}
	return readSchema(f, "format")
}

// readTGIGrammar reads an object with a type and a value. A string is llama.cpp's GBNF.
func readTGIGrammar(f fields) constraint {
	if v := f.get("grammar"); v.isObject() && !v.isEmpty() {
		return readTypedFormat(f.object("grammar"))
	}
	f.refuse("grammar")
	return constraint{}
}
