package standin

import (
	"encoding/json"
	"regexp/syntax"
	"slices"
	"strings"
)

// schema is the part of JSON Schema that Example follows.
type schema struct {
	Type       any                        `json:"type"`
	Const      json.RawMessage            `json:"const"`
	Enum       []json.RawMessage          `json:"enum"`
	AnyOf      []json.RawMessage          `json:"anyOf"`
	Properties map[string]json.RawMessage `json:"properties"`
	Items      json.RawMessage            `json:"items"`
	Minimum    float64                    `json:"minimum"`
}

// Example returns a value that fits a simple JSON schema, for a face to give as a Script. An
// empty schema gives an object.
func Example(jsonSchema json.RawMessage) json.RawMessage {
	var s schema
	_ = json.Unmarshal(jsonSchema, &s) // what is not understood does not constrain
	if types, ok := s.Type.([]any); ok && len(types) > 0 {
		s.Type = types[0]
	}
	var value any
	switch {
	case s.Const != nil:
		value = s.Const
	case len(s.Enum) > 0:
		value = s.Enum[0]
	case len(s.AnyOf) > 0:
		value = Example(s.AnyOf[0])
	case s.Type == "string":
		value = "text"
	case s.Type == "integer", s.Type == "number":
		value = s.Minimum
	case s.Type == "boolean":
		value = true
	case s.Type == "array":
		value = []json.RawMessage{Example(s.Items)}
	case s.Type != "null":
		object := map[string]json.RawMessage{}
		for name, property := range s.Properties {
			object[name] = Example(property)
		}
		value = object
	}
	example, _ := json.Marshal(value)
	return example
}

// ExampleOfRegex returns a short text that a regular expression matches.
func ExampleOfRegex(pattern string) (string, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return "", err
	}
	return match(parsed), nil
}

func match(re *syntax.Regexp) (text string) {
	switch re.Op {
	case syntax.OpLiteral:
		return string(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "a"
	case syntax.OpCharClass:
		for bounds := range slices.Chunk(re.Rune, 2) {
			if text = string(max(bounds[0], min(bounds[1], 'a'))); bounds[1] >= 'a' {
				break
			}
		}
	case syntax.OpRepeat:
		return strings.Repeat(match(re.Sub[0]), re.Min)
	case syntax.OpAlternate:
		return match(re.Sub[0])
	default:
		for _, part := range re.Sub {
			text += match(part)
		}
	}
	return text
}
