package vllm

import (
	"encoding/json"
	"slices"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

type responseFormat struct {
	Type       string `json:"type"`
	JSONSchema *struct {
		Name   *string         `json:"name"`
		Schema json.RawMessage `json:"schema"`
	} `json:"json_schema"`
}

// constraint is the field structured_outputs.
type constraint struct {
	// JSON is a schema, or a string that holds one.
	JSON          json.RawMessage `json:"json"`
	JSONObject    *bool           `json:"json_object"`
	Regex         *string         `json:"regex"`
	Choice        []string        `json:"choice"`
	Grammar       *string         `json:"grammar"`
	StructuralTag *string         `json:"structural_tag"`
}

func (c *constraint) check() error {
	kinds := []bool{isSet(c.JSON), c.JSONObject != nil, c.Regex != nil, c.Choice != nil, c.Grammar != nil, c.StructuralTag != nil}
	switch first := slices.Index(kinds, true); {
	case first < 0:
		return badRequest("You must use one kind of structured outputs constraint but none are specified")
	case slices.Contains(kinds[first+1:], true):
		return badRequest("You can only use one kind of structured outputs constraint but multiple are specified")
	}
	return nil
}

// checkConstraint leaves response_format's constraint in StructuredOutputs.
func (o *options) checkConstraint() error {
	if format := o.ResponseFormat; format != nil && format.Type != "text" {
		merged := valueOr(o.StructuredOutputs, constraint{})
		switch {
		case format.Type == "json_object":
			merged.JSONObject = new(true)
		case format.Type == "structural_tag":
			merged.StructuralTag = new("")
		case format.Type != "json_schema":
			return schemaError(fieldError{"literal_error", "body.response_format.type", "Input should be text, json_object or json_schema"})
		case format.JSONSchema == nil:
			return badParameter("response_format", nil, "When response_format type is 'json_schema', the 'json_schema' field must be provided.")
		case format.JSONSchema.Name == nil:
			return schemaError(fieldError{"missing", "body.response_format.json_schema.name", "Field required"})
		default:
			merged.JSON = format.JSONSchema.Schema
		}
		o.StructuredOutputs = &merged
	}
	if o.StructuredOutputs == nil {
		return nil
	}
	return o.StructuredOutputs.check()
}

// script returns the tokens of one text that meets a constraint, or nil if any will do.
func (s *Server) script(c *constraint) ([]int32, error) {
	var text string
	var err error
	switch {
	case c == nil:
		return nil, nil
	case c.Grammar != nil, c.StructuralTag != nil:
		s.engine.Complain("the stand-in does not model grammars or structural tags")
		return nil, nil
	case c.Regex != nil:
		text, err = standin.ExampleOfRegex(*c.Regex)
	case len(c.Choice) > 0:
		text = c.Choice[0]
	case c.Choice != nil:
		return nil, badRequest("Choice '[]' cannot be an empty list")
	default:
		text, err = exampleOfSchema(c.JSON)
	}
	if err != nil {
		return nil, badRequest("Grammar error: %v", err)
	}
	return append([]int32{}, s.engine.Model.Tokenizer.Encode(text, false)...), nil
}

func exampleOfSchema(schema json.RawMessage) (string, error) {
	if !isSet(schema) {
		return string(standin.Example(nil)), nil
	}
	var quoted string
	if json.Unmarshal(schema, &quoted) == nil {
		schema = json.RawMessage(quoted)
	}
	var top struct {
		Type stringOrList `json:"type"`
	}
	if err := json.Unmarshal(schema, &top); err != nil {
		return "", err
	}
	for _, name := range top.Type {
		if !slices.Contains([]string{"object", "array", "string", "integer", "number", "boolean", "null"}, name) {
			return "", badRequest("Invalid type: %s", name)
		}
	}
	return string(standin.Example(schema)), nil
}
