package format

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"
)

// Tool is a function that the model may call.
type Tool struct {
	Name string
	// Parameters is the JSON Schema of the arguments, if there is one.
	Parameters json.RawMessage
	// Strict holds the arguments to that schema even when the model is free not to call.
	Strict bool

	properties func() properties
}

// properties are the arguments that a schema declares, with the kinds of value that each may be.
type properties struct {
	kinds map[string]kinds
	names sortedNames
}

// keepTypes copies the schema out of the request's body. Few tools are ever called, so it is read only then.
func (t *Tool) keepTypes() {
	schema := bytes.Clone(t.Parameters)
	t.Parameters, t.properties = schema, sync.OnceValue(func() properties { return propertiesOf(schema) })
}

// kinds is a set of JSON's types.
type kinds uint8

const (
	kindString kinds = 1 << iota
	kindInteger
	kindFraction
	kindBoolean
	kindNull
	kindArray
	kindObject
	anyKind = 1<<iota - 1
)

var kindsByName = map[string]kinds{
	"string": kindString, "integer": kindInteger, "number": kindInteger | kindFraction,
	"boolean": kindBoolean, "null": kindNull, "array": kindArray, "object": kindObject,
}

// kindOf takes valid JSON.
func kindOf(value []byte) kinds {
	switch kind := kindsStartingWith(int(value[0])); {
	case kind&kindInteger == 0:
		return kind
	case bytes.ContainsAny(value, ".eE"):
		return kindFraction
	}
	return kindInteger
}

func kindsStartingWith(b int) kinds {
	switch {
	case isOneOf(b, "-0123456789"):
		return kindInteger | kindFraction
	case isOneOf(b, "tfTF"):
		return kindBoolean
	case isOneOf(b, "nN"):
		return kindNull
	case b == '[':
		return kindArray
	case b == '{':
		return kindObject
	}
	return kindString
}

func (t *Tool) kindsOf(property string) kinds {
	if declared, ok := t.properties().kinds[property]; ok {
		return declared
	}
	return anyKind
}

// These bound the work on one tool's schema, whose references may form cycles. A step is an item
// of a list, or a byte of a reference. The steps for each schema also bound the depth of the stack.
const maxSchemaBytes, maxSchemaSteps, stepsPerSchema = 1 << 20, 1 << 20, 64

// typer finds the kinds of a schema's properties. What it cannot tell may be anything.
type typer struct {
	root       any
	steps      int
	properties map[string]kinds
}

func propertiesOf(schema json.RawMessage) properties {
	t := typer{properties: map[string]kinds{}}
	if len(schema) <= maxSchemaBytes && json.Unmarshal(schema, &t.root) == nil {
		t.collect(t.root)
	}
	return properties{t.properties, sortedKeys(t.properties)}
}

// open returns a schema's keywords, or nil once the work is spent.
func (t *typer) open(schema any) map[string]any {
	if t.steps += stepsPerSchema; t.steps > maxSchemaSteps {
		return nil
	}
	keywords, _ := schema.(map[string]any)
	for _, keyword := range []string{"type", "enum", "const", "properties", "allOf", "anyOf", "oneOf", "$ref"} {
		switch value := keywords[keyword].(type) {
		case []any:
			t.steps += len(value)
		case map[string]any:
			t.steps += len(value)
		case string:
			t.steps += len(value)
		}
	}
	return keywords
}

func (t *typer) collect(schema any) {
	keywords := t.open(schema)
	if keywords == nil {
		return
	}
	properties, _ := keywords["properties"].(map[string]any)
	for name, property := range properties {
		if len(name) <= maxWord { // as no longer key is read
			t.properties[name] |= t.kinds(property)
		}
	}
	t.collect(t.resolve(keywords["$ref"]))
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		for _, part := range listOf(keywords[keyword]) {
			t.collect(part)
		}
	}
}

func (t *typer) kinds(schema any) kinds {
	keywords, allowed := t.open(schema), kinds(anyKind)
	narrow := func(options []any, of func(any) kinds) {
		var union kinds
		for _, option := range options {
			union |= of(option)
		}
		if allowed&union != 0 {
			allowed &= union
		}
	}
	narrow(listOf(keywords["type"]), func(name any) kinds {
		text, _ := name.(string)
		return kindsByName[text]
	})
	narrow(append(listOf(keywords["enum"]), listOf(keywords["const"])...), kindOfDecoded)
	narrow(append(listOf(keywords["anyOf"]), listOf(keywords["oneOf"])...), t.kinds)
	for _, part := range append(listOf(keywords["allOf"]), listOf(t.resolve(keywords["$ref"]))...) {
		narrow([]any{part}, t.kinds)
	}
	if keywords["nullable"] == true {
		allowed |= kindNull
	}
	return allowed
}

// resolve follows a reference within the schema, or returns nil.
func (t *typer) resolve(reference any) any {
	text, _ := reference.(string)
	path, ok := strings.CutPrefix(text, "#/")
	if !ok {
		return nil
	}
	found := t.root
	for step := range strings.SplitSeq(path, "/") {
		keywords, _ := found.(map[string]any)
		found = keywords[step]
	}
	return found
}

func kindOfDecoded(value any) kinds {
	switch value.(type) {
	case string:
		return kindString
	case float64:
		return kindInteger | kindFraction
	case bool:
		return kindBoolean
	case nil:
		return kindNull
	}
	return kindArray | kindObject
}

// listOf takes a single value for a list of one.
func listOf(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}
