package vllm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// fieldError is one line of pydantic's report.
type fieldError struct{ kind, location, message string }

func schemaError(problems ...fieldError) *apiError {
	var message strings.Builder
	fmt.Fprintf(&message, "%d validation error", len(problems))
	if len(problems) > 1 {
		message.WriteByte('s')
	}
	message.WriteByte(':')
	for _, p := range problems {
		fmt.Fprintf(&message, "\n  {'type': '%s', 'loc': '%s', 'msg': '%s'}", p.kind, p.location, p.message)
	}
	return &apiError{Message: message.String(), Type: "Bad Request", Param: problems[0].location, Code: http.StatusBadRequest}
}

// decode reads a body into a struct, whose values are the defaults, as pydantic would. Names match
// exactly. Only a pointer, slice or map may be null, unless the field's `is` tag has "nullable".
// That tag may also have "required", or "unmodelled" for what only the real engine acts on.
func (s *Server) decode(r *http.Request, into any) error {
	mediaType, _, _ := strings.Cut(strings.ToLower(r.Header.Get("Content-Type")), ";")
	if mediaType != "application/json" {
		return &apiError{Message: "1 validation error:\n  Unsupported Media Type: Only 'application/json' is allowed", Type: "Bad Request", Code: http.StatusBadRequest}
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	var given map[string]json.RawMessage
	err = json.Unmarshal(body, &given)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return schemaError(fieldError{"json_invalid", fmt.Sprint("body.", syntax.Offset), "JSON decode error"})
	} else if given == nil {
		return schemaError(fieldError{"model_attributes_type", "body", "Input should be a valid dictionary or object to extract fields from"})
	}

	var problems []fieldError
	request := reflect.ValueOf(into).Elem()
	for _, field := range reflect.VisibleFields(request.Type()) {
		name, is := field.Tag.Get("json"), field.Tag.Get("is")
		if name == "" {
			continue
		}
		raw, present := given[name]
		delete(given, name)
		value := request.FieldByIndex(field.Index)
		switch {
		case !present && is == "required":
			problems = append(problems, fieldError{"missing", "body." + name, "Field required"})
		case !present, string(raw) == "null" && nullable(field):
		case !s.assign(value, name, raw):
			problems = append(problems, mistyped(name, field.Type))
		case is == "unmodelled" && !value.IsZero() && !slices.Contains([]string{"[]", "{}", "false"}, string(raw)):
			s.engine.Complain("the stand-in does not model the field %s", name)
		}
	}
	if len(problems) > 0 {
		return schemaError(problems...)
	}
	for name := range given {
		s.engine.Complain("vLLM ignores the field %s of %s", name, r.URL.Path)
	}
	return nil
}

func nullable(field reflect.StructField) bool {
	is, kind := field.Tag.Get("is"), field.Type.Kind()
	return is == "nullable" || is != "required" && (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map)
}

// assign reports whether raw fits a field. Like pydantic, it takes a number or a truth value in other spellings.
func (s *Server) assign(field reflect.Value, name string, raw []byte) bool {
	target := field.Addr().Interface()
	if custom, ok := target.(json.Unmarshaler); ok {
		return string(raw) != "null" && custom.UnmarshalJSON(raw) == nil // spares a long prompt a second scan
	}
	if string(raw) == "null" {
		return false
	}
	if json.Unmarshal(raw, target) == nil {
		return true
	}
	text := string(bytes.Trim(raw, `"`))
	var coerced any
	var err error
	switch pointee(field.Type()).Kind() {
	case reflect.Bool:
		coerced, err = strconv.ParseBool(text)
	case reflect.Int, reflect.Int64, reflect.Float64:
		coerced, err = strconv.ParseFloat(text, 64)
	default:
		return false
	}
	respelt, _ := json.Marshal(coerced)
	if err != nil || json.Unmarshal(respelt, target) != nil {
		return false
	}
	s.engine.Complain("vLLM has to convert the field %s from another type", name)
	return true
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func mistyped(name string, t reflect.Type) fieldError {
	kind, noun := "dict_type", "dictionary"
	switch pointee(t).Kind() {
	case reflect.Bool:
		kind, noun = "bool_type", "boolean"
	case reflect.Int, reflect.Int64:
		kind, noun = "int_type", "integer"
	case reflect.Float64:
		kind, noun = "float_type", "number"
	case reflect.String:
		kind, noun = "string_type", "string"
	case reflect.Slice:
		kind, noun = "list_type", "list"
	}
	return fieldError{kind, "body." + name, "Input should be a valid " + noun}
}

// prompt is a text or, if ids is not nil, token ids.
type prompt struct {
	text string
	ids  []int32
}

// prompts is one prompt, or a list of one kind.
type prompts []prompt

func (p *prompts) UnmarshalJSON(data []byte) error {
	if ids, ok := parseIDs(data); ok {
		*p = prompts{{ids: ids}}
		return nil
	}
	var texts stringOrList
	if json.Unmarshal(data, &texts) == nil {
		*p = prompts{}
		for _, text := range texts {
			*p = append(*p, prompt{text: text})
		}
		return nil
	}
	var lists []json.RawMessage
	if err := json.Unmarshal(data, &lists); err != nil {
		return err
	}
	for _, list := range lists {
		ids, ok := parseIDs(list)
		if !ok {
			return errors.New("not a list of token ids")
		}
		*p = append(*p, prompt{ids: ids})
	}
	return nil
}

// parseIDs reads valid JSON that is a list of one or more whole numbers. Package json takes ten
// times as long, which a benchmark's prompts would notice.
func parseIDs(data []byte) (ids []int32, ok bool) {
	if data[0] != '[' {
		return nil, false
	}
	ids = make([]int32, 0, 1+bytes.Count(data, []byte(",")))
	id, digits := int64(0), false
	for _, c := range data[1:] {
		switch {
		case '0' <= c && c <= '9':
			id, digits = min(10*id+int64(c-'0'), math.MaxInt32), true
		case digits && (c == ',' || c == ']'):
			ids, id, digits = append(ids, int32(id)), 0, false
		case c > ' ':
			return nil, false
		}
	}
	return ids, true
}

type stringOrList []string

func (l *stringOrList) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*l = stringOrList{""}
		return json.Unmarshal(data, &(*l)[0])
	}
	return json.Unmarshal(data, (*[]string)(l))
}
