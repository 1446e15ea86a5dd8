package driver

import (
	"encoding/json"
	"net/http"
)

// Fields is a JSON object whose members stay as they were written, unless they are set.
type Fields map[string]json.RawMessage

// ParseFields reads a forwarded request. Its error blames the request.
func ParseFields(body []byte) (Fields, error) {
	var fields Fields
	if err := json.Unmarshal(body, &fields); err != nil || fields == nil {
		return nil, Refusal("the body must be a JSON object")
	}
	return fields, nil
}

// Refusal is a 400 in OpenAI's shape, for a request that the engine could not serve.
func Refusal(message string) *StatusError { return refusal(map[string]any{"message": message}) }

func refusal(details map[string]any) *StatusError {
	details["type"], details["code"] = "invalid_request_error", http.StatusBadRequest
	body := Fields{}
	body.Set("error", details)
	return newStatusError(http.StatusBadRequest, "application/json", encode(body))
}

// Set takes any value that can be written as JSON.
func (f Fields) Set(name string, value any) { f[name] = encode(value) }

// IsTrue reports whether a member is the JSON value true.
func (f Fields) IsTrue(name string) bool { return string(f[name]) == "true" }

// Object returns a copy of a member's fields, which is empty if the member is no object.
func (f Fields) Object(name string) Fields {
	var inner Fields
	if json.Unmarshal(f[name], &inner) != nil || inner == nil {
		return Fields{}
	}
	return inner
}

// AskForUsage makes a streamed chat or completion end with its usage, which billing needs. It
// reports whether the client had not asked for that itself.
func (f Fields) AskForUsage() (added bool) {
	options := f.Object("stream_options")
	if !f.IsTrue("stream") || options.IsTrue("include_usage") {
		return false
	}
	options.Set("include_usage", true)
	f.Set("stream_options", options)
	return true
}

func encode(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // only a driver's own values come here
	}
	return encoded
}
