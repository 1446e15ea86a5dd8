package driver

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Under reports whether a field is one of some names, or lies inside one.
func Under(field string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		rest, found := strings.CutPrefix(field, name)
		return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
	})
}

// Unenforced refuses a field that the engine would ignore.
func Unenforced(field, engine string) *StatusError {
	return refusal(map[string]any{"message": fmt.Sprintf("%s cannot be enforced by this model's engine, %s", field, engine), "param": field})
}

// IsKnown reports whether the router could read a constraint on the answer.
func IsKnown(c *batonv1.Constraint) bool {
	return len(c.GetSchema()) > 0 || c.GetRegex() != "" || len(c.GetChoices()) > 0
}

// SetSchema writes a schema as OpenAI's response_format, which both engines enforce. It keeps
// one that says so already.
func (f Fields) SetSchema(schema json.RawMessage) {
	format := f.Object("response_format")
	named := format.Object("json_schema")
	switch kind := string(format["type"]); {
	case kind == `"json_object"` && string(encode(schema)) == `{"type":"object"}`:
	case kind == `"json_schema"` && named["name"] != nil && string(encode(named["schema"])) == string(encode(schema)):
	default:
		f.Set("response_format", map[string]any{"type": "json_schema", "json_schema": map[string]any{"name": "answer", "schema": schema}})
	}
}
