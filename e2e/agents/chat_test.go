package agents

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

const question = "How long is it until high water at Oban?"

func say(role, text string) harness.JSON { return harness.JSON{"role": role, "content": text} }

// function is a tool with one required argument.
func function(name, key string, schema harness.JSON, strict bool) harness.JSON {
	parameters := harness.JSON{
		"type": "object", "properties": harness.JSON{key: schema}, "required": []string{key}, "additionalProperties": false,
	}
	return harness.JSON{"type": "function", "function": harness.JSON{"name": name, "parameters": parameters, "strict": strict}}
}

var (
	anyText      = harness.JSON{"type": "string"}
	tideAndClock = []harness.JSON{function("tide", "port", anyText, false), function("clock", "zone", anyText, false)}
)

// with returns a request with more fields.
func with(request, fields harness.JSON) harness.JSON {
	merged := maps.Clone(request)
	maps.Copy(merged, fields)
	return merged
}

// An answer is the gist of a chat completion.
type answer struct {
	Reasoning, Text string
	// Calls looks like tide{"port":"Oban"} clock{}. Arguments that are not JSON stay as they came.
	Calls  string
	Finish string
}

// A turn is a chat completion.
type turn struct {
	answer
	reasoningTokens int
	// message is the assistant's, exactly as it came.
	message json.RawMessage
	callIDs []string
}

// chat asks the question, unless the fields have other messages.
func chat(t *testing.T, r *harness.Router, fields harness.JSON) turn {
	t.Helper()
	var reply struct {
		Choices [1]struct {
			Message json.RawMessage
			Finish  string `json:"finish_reason"`
		}
		Usage struct {
			Details struct {
				Reasoning int `json:"reasoning_tokens"`
			} `json:"completion_tokens_details"`
		}
	}
	request := harness.JSON{"messages": []any{say("user", question)}, "max_tokens": 500, "seed": 1}
	harness.NewClient(t, r.URL).Call(http.MethodPost, "/v1/chat/completions", with(request, fields), &reply)
	var message struct {
		Content   string
		Reasoning string `json:"reasoning_content"`
		Calls     []struct {
			ID       string
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	choice := reply.Choices[0]
	must(t, json.Unmarshal(choice.Message, &message))
	got := turn{message: choice.Message, reasoningTokens: reply.Usage.Details.Reasoning}
	var calls []string
	for _, call := range message.Calls {
		calls, got.callIDs = append(calls, call.Function.Name+compact(call.Function.Arguments)), append(got.callIDs, call.ID)
	}
	got.answer = answer{message.Reasoning, message.Content, strings.Join(calls, " "), choice.Finish}
	return got
}

func compact(arguments string) string {
	text, err := json.Marshal(json.RawMessage(arguments))
	if err != nil {
		return arguments
	}
	return string(text)
}

// then returns the conversation with this turn, and with one result for each of its calls.
func (got turn) then(messages []any, result string) []any {
	messages = append(messages, got.message)
	for _, id := range got.callIDs {
		messages = append(messages, with(say("tool", result), harness.JSON{"tool_call_id": id}))
	}
	return messages
}

func (got turn) want(t *testing.T, want answer) {
	t.Helper()
	if got.answer != want {
		t.Errorf("\n got %+v\nwant %+v", got.answer, want)
	}
}
