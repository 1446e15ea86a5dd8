package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const maxDepth = 128

// object is a JSON object that keeps its keys in order. The other values are those of
// encoding/json, with json.Number.
type object struct {
	keys   []string
	values map[string]any
}

func parseJSON(raw []byte) (any, error) {
	if !json.Valid(raw) {
		return nil, errors.New("it is not JSON")
	}
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	return parseValue(d, 0)
}

func parseValue(d *json.Decoder, depth int) (any, error) {
	token, err := d.Token()
	if _, opens := token.(json.Delim); err != nil || !opens {
		return token, err
	}
	if depth == maxDepth {
		return nil, fmt.Errorf("it is nested deeper than %d", maxDepth)
	}
	items := []any{} // of an object, keys and values in turn
	for d.More() {
		item, err := parseValue(d, depth+1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || token == json.Delim('[') {
		return items, err
	}
	o := &object{values: map[string]any{}}
	for i := 0; i < len(items); i += 2 {
		key := items[i].(string)
		if _, repeated := o.values[key]; !repeated {
			o.keys = append(o.keys, key)
		}
		o.values[key] = items[i+1]
	}
	return o, nil
}

// spell returns the one way in which a fixed value is generated.
func spell(value any) string {
	var items []string
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			items = append(items, spell(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case *object:
		for _, key := range value.keys {
			items = append(items, spell(key)+": "+spell(value.values[key]))
		}
		return "{" + strings.Join(items, ", ") + "}"
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It was decoded from JSON.
	return strings.TrimSuffix(text.String(), "\n")
}

type typeSet uint8

const (
	typeNull typeSet = 1 << iota
	typeBoolean
	typeInteger
	typeFraction // the numbers that are not integers
	typeString
	typeArray
	typeObject

	typeNumber = typeInteger | typeFraction
	typeAny    = typeObject<<1 - 1
)

func typeNamed(name any) typeSet {
	switch name {
	case "null":
		return typeNull
	case "boolean":
		return typeBoolean
	case "integer":
		return typeInteger
	case "number":
		return typeNumber
	case "string":
		return typeString
	case "array":
		return typeArray
	case "object":
		return typeObject
	}
	return 0
}

func typeOf(value any) typeSet {
	switch value.(type) {
	case bool:
		return typeBoolean
	case json.Number:
		return typeNumber
	case string:
		return typeString
	case []any:
		return typeArray
	case *object:
		return typeObject
	}
	return typeNull
}
