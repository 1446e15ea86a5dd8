package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	anyInput    = `"input":"a"`
	anyMessages = `"max_tokens":9,"messages":[{"role":"user","content":"a"}]`
	// The chat's spelling of anyInput and anyMessages, and of two tools.
	anyChat      = `"messages":[{"role":"user","content":"a"}]`
	twoChatTools = `"tools":[{"type":"function","function":{"name":"f","parameters":{"z":1,"a":2.0},"strict":true}},{"type":"function","function":{"name":"g","parameters":{}}}]`

	twoFunctions     = `"tools":[{"type":"function","name":"f","parameters":{"z":1,"a":2.0},"strict":true},{"type":"function","name":"g","parameters":{}}]`
	twoMessagesTools = `"tools":[{"name":"f","input_schema":{"z":1,"a":2.0},"strict":true},{"type":"custom","name":"g","input_schema":{},"defer_loading":true}]`
)

type parser = func([]byte) (*Request, error)

// translations pairs the members of a request with those of the chat that it stands for.
var translations = []struct {
	parse       parser
	given, chat string
}{
	{ParseResponses, anyInput + `,"max_output_tokens":9,"temperature":0.5,"top_k":3,"prompt_cache_key":"k","service_tier":"flex","stream":true`,
		anyChat + `,"max_tokens":9,"temperature":0.5,"top_k":3,"prompt_cache_key":"k","service_tier":"flex","stream":true`},
	{ParseResponses, anyInput + `,"reasoning":{"effort":"low","summary":"auto"},"text":{"verbosity":"high","format":{"type":"json_schema","name":"n","schema":{"type":"string"}}}`,
		anyChat + `,"reasoning_effort":"low","verbosity":"high","json_schema":{"type":"string"}`},
	{ParseResponses, anyInput + `,"store":true,"include":["web_search_call.results"],"top_logprobs":0,"stream_options":{"include_obfuscation":false},"text":{"format":{"type":"text"}}`, anyChat},
	{ParseResponses, anyInput + `,` + twoFunctions + `,"tool_choice":{"type":"function","name":"g"}`, anyChat + `,` + twoChatTools + `,"tool_choice":{"function":{"name":"g"}}`},
	{ParseResponses, anyInput + `,` + twoFunctions + `,"parallel_tool_calls":false,"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"type":"function","name":"f"}]}`,
		anyChat + `,` + twoChatTools + `,"parallel_tool_calls":false,"tool_choice":{"type":"allowed_tools","mode":"required","tools":[{"name":"f"}]}`},
	{ParseResponses, `"instructions":"i","input":[{"role":"developer","content":[{"type":"input_text","text":"d"}]},{"type":"message","id":"msg_1","role":"user","content":"<u>"},` +
		`{"type":"reasoning","summary":[],"encrypted_content":"another's"},{"type":"function_call","call_id":"1","name":"f","arguments":"{\"cut"},` +
		`{"type":"function_call","call_id":"2","name":"g","arguments":""},{"type":"function_call_output","call_id":"2","output":""}]`,
		`"messages":[{"role":"system","content":"i\nd"},{"role":"user","content":"<u>"},{"role":"assistant","content":"","tool_calls":[` +
			`{"id":"1","type":"function","function":{"name":"f","arguments":"{\"cut"}},{"id":"2","type":"function","function":{"name":"g","arguments":""}}]},` +
			`{"role":"tool","tool_call_id":"2","content":""}]`},

	{ParseMessages, anyMessages + `,"thinking":{"type":"enabled","budget_tokens":5,"display":"omitted"},"stop_sequences":["x"],"cache_control":{"type":"ephemeral"}`,
		anyChat + `,"enable_thinking":true,"thinking_token_budget":5,"stop":"x"`},
	{ParseMessages, anyMessages + `,"thinking":{"type":"disabled"},"output_format":{"type":"json_schema","schema":{}}`, anyChat + `,"enable_thinking":false,"json_schema":{}`},
	{ParseMessages, anyMessages + `,"thinking":{"type":"adaptive"},"output_config":{"effort":"max","format":{"type":"json_schema","schema":{}}}`,
		anyChat + `,"enable_thinking":true,"reasoning_effort":"max","json_schema":{}`},
	{ParseMessages, anyMessages + `,` + twoMessagesTools + `,"tool_choice":{"type":"any","disable_parallel_tool_use":true}`, anyChat + `,` + twoChatTools + `,"tool_choice":"required","parallel_tool_calls":false`},
	{ParseMessages, anyMessages + `,` + twoMessagesTools + `,"tool_choice":{"type":"tool","name":"f"}`, anyChat + `,` + twoChatTools + `,"tool_choice":{"function":{"name":"f"}}`},
	{ParseMessages, anyMessages + `,` + twoMessagesTools + `,"tool_choice":{"type":"none"}`, anyChat + `,` + twoChatTools + `,"tool_choice":"none"`},
	{ParseMessages, `"max_tokens":9,` + twoMessagesTools + `,"messages":[{"role":"user","content":"a"},{"role":"system","content":[` +
		`{"type":"tool_removal","tool":{"type":"tool_reference","name":"f"}},{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"name":"h","input_schema":{}}}}]}]`,
		anyChat + `,"tools":[{"type":"function","function":{"name":"g","parameters":{}}},{"type":"function","function":{"name":"h","parameters":{}}}]`},
	{ParseMessages, `"max_tokens":9,"messages":[{"role":"user","content":"a"},{"role":"user","content":[{"type":"text","text":"b"}]},{"role":"assistant","content":[` +
		`{"type":"redacted_thinking","data":"x"},{"type":"thinking","thinking":"t","signature":"another's"},{"type":"tool_use","id":"1","name":"f","input":{"z":1,"a":2}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1"}]}]`,
		`"messages":[{"role":"user","content":"a\nb"},{"role":"assistant","content":"","reasoning_content":"t","tool_calls":[` +
			`{"id":"1","type":"function","function":{"name":"f","arguments":"{\"z\":1,\"a\":2}"}}]},{"role":"tool","tool_call_id":"1","content":""}]`},
}

func TestResponsesAndMessagesAreReadAsTheChatsThatTheyStandFor(t *testing.T) {
	for _, test := range translations {
		got, err := test.parse([]byte("{" + test.given + "}"))
		want, chatErr := ParseChat([]byte("{" + test.chat + "}"))
		if err = errors.Join(err, chatErr); err != nil {
			t.Errorf("%s: %v", test.given, err)
			continue
		}
		if got.Format == Messages && got.DefaultMaxTokens == 9 {
			got.DefaultMaxTokens = want.DefaultMaxTokens
		}
		for _, r := range []*Request{got, want} {
			r.Format, r.Response = Chat, nil
			r.Field, r.MaxTokensField, r.SchemaField, r.ReasoningBudgetField = "", "", "", ""
			for i := range r.Tools.Offered {
				r.Tools.Offered[i].Field = ""
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got %s\nwant %s", test.given, encode(got.Conversation.Messages), encode(want.Conversation.Messages))
			t.Errorf("\n got %+v\nwant %+v", got, want)
		}
	}
}

func TestResponsesAndMessagesKeepTheClientsNamesForLaterErrors(t *testing.T) {
	response, err := ParseResponses([]byte(`{` + anyInput + `,"max_output_tokens":1,"text":{"format":{"type":"json_object"}},` +
		`"tools":[{"type":"namespace","name":"n","tools":[{"type":"function","name":"f"}]}]}`))
	message, messageErr := ParseMessages([]byte(`{` + anyMessages + `,` + twoMessagesTools + `,"output_config":{"format":{"type":"json_schema","schema":{}}},"thinking":{"type":"enabled","budget_tokens":1}}`))
	if err = errors.Join(err, messageErr); err != nil {
		t.Fatal(err)
	}
	got := strings.Join([]string{
		response.Field, response.MaxTokensField, response.SchemaField, response.Tools.Offered[0].Field,
		message.SchemaField, message.ReasoningBudgetField, message.Tools.Offered[1].Field,
	}, " ")
	if want := "input max_output_tokens text.format tools[0].tools[0].parameters output_config.format thinking.budget_tokens tools[1].input_schema"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

var translationRefusals = []struct {
	parse        parser
	given, param string
}{
	{ParseResponses, ``, "input"},
	{ParseResponses, `"input":[]`, "input"},
	{ParseResponses, anyInput + `,"previous_response_id":"resp_1"`, "previous_response_id"},
	{ParseResponses, anyInput + `,"conversation":{"id":"c"}`, "conversation"},
	{ParseResponses, anyInput + `,"prompt":{"id":"p"}`, "prompt"},
	{ParseResponses, anyInput + `,"background":true`, "background"},
	{ParseResponses, anyInput + `,"n":2`, "n"},
	{ParseResponses, anyInput + `,"top_logprobs":2`, "top_logprobs"},
	{ParseResponses, anyInput + `,"logprobs":true`, "logprobs"},
	{ParseResponses, anyInput + `,"include":["message.output_text.logprobs"]`, "include"},
	{ParseResponses, anyInput + `,"max_output_tokens":-1`, "max_output_tokens"},
	{ParseResponses, anyInput + `,"reasoning":{"effort":"much"}`, "reasoning.effort"},
	{ParseResponses, anyInput + `,"text":{"verbosity":1}`, "text.verbosity"},
	{ParseResponses, anyInput + `,"text":{"format":{"type":"json_schema"}}`, "text.format.schema"},
	{ParseResponses, anyInput + `,"text":{"format":{"type":"yaml"}}`, "text.format.type"},
	{ParseResponses, anyInput + `,"tools":[{"type":"web_search"}]`, "tools[0]"},
	{ParseResponses, anyInput + `,"tools":[{"type":"function","function":{"name":"f"}}]`, "tools[0].name"},
	{ParseResponses, anyInput + `,"tools":[{"type":"namespace","name":"n","tools":[{"type":"custom","name":"f"}]}]`, "tools[0].tools[0]"},
	{ParseResponses, anyInput + `,"tool_choice":{"type":"file_search"}`, "tool_choice"},
	{ParseResponses, anyInput + `,"tool_choice":{"type":"function","name":"f"}`, "tool_choice"},
	{ParseResponses, `"input":[{"id":"msg_1"}]`, "input[0]"},
	{ParseResponses, `"input":[{"type":"item_reference","id":"fc_1"},{"type":"function_call","call_id":"1","name":"f","arguments":""}]`, "input[0]"},
	{ParseResponses, `"input":[{"type":"web_search_call"}]`, "input[0]"},
	{ParseResponses, `"input":[{"role":"user","content":[{"type":"input_image"}]}]`, "input[0].content[0]"},
	{ParseResponses, `"input":[{"type":"function_call_output","output":"a"}]`, "input[0].call_id"},
	{ParseResponses, `"input":[{"type":"reasoning","encrypted_content":"baton:!"}]`, "input[0].encrypted_content"},

	{ParseMessages, anyChat, "max_tokens"},
	{ParseMessages, `"max_tokens":1,"system":"s","messages":[]`, "messages"},
	{ParseMessages, anyMessages + `,"system":[{"type":"text"}]`, "system[0].text"},
	{ParseMessages, anyMessages + `,"stop_sequences":[1]`, "stop_sequences"},
	{ParseMessages, anyMessages + `,"container":"c"`, "container"},
	{ParseMessages, anyMessages + `,"mcp_servers":[{}]`, "mcp_servers"},
	{ParseMessages, anyMessages + `,"thinking":{"type":"enabled","budget_tokens":"many"}`, "thinking.budget_tokens"},
	{ParseMessages, anyMessages + `,"output_config":{"effort":"much"}`, "output_config.effort"},
	{ParseMessages, anyMessages + `,"tools":[{"type":"web_search_20250305","name":"web_search"}]`, "tools[0]"},
	{ParseMessages, anyMessages + `,"tools":[{"name":"f","input_schema":1}]`, "tools[0].input_schema"},
	{ParseMessages, anyMessages + `,"tool_choice":{"type":"any"}`, "tool_choice.type"},
	{ParseMessages, `"max_tokens":1,"messages":[{"role":"tool","content":"a"}]`, "messages[0].role"},
	{ParseMessages, `"max_tokens":1,"messages":[{"role":"user","content":[{"type":"tool_use"}]}]`, "messages[0].content[0].type"},
	{ParseMessages, `"max_tokens":1,"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"image"}]}]}]`, "messages[0].content[0].content[0]"},
	{ParseMessages, `"max_tokens":1,"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{}}]}]`, "messages"},
}

func TestResponsesAndMessagesAreRefusedByTheFieldAtFault(t *testing.T) {
	check := func(parse parser, given, param string) {
		_, err := parse([]byte("{" + given + "}"))
		if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Param != param || !strings.Contains(refusal.Message, param) {
			t.Errorf("%.200s: got %#v, want an error about %s", given, err, param)
		}
	}
	for _, test := range translationRefusals {
		check(test.parse, test.given, test.param)
	}
	check(ParseResponses, `"input":[`+strings.Repeat(`{},`, maxObjects)+`{}]`, "input")
	check(ParseResponses, `"input":[{"type":"function_call","arguments":"[`+strings.Repeat(`0,`, maxValues)+`0]"}]`, "input[0].arguments")
	check(ParseMessages, anyMessages+`,"tools":[`+strings.Repeat(`{"name":"f","input_schema":{}},`, maxTools)+`{"name":"f","input_schema":{}}]`, "tools")
}

// FuzzTranslations checks that any body gives one well-formed chat, or a short 400.
func FuzzTranslations(f *testing.F) {
	for _, test := range translations {
		f.Add([]byte("{" + test.given + "}"))
	}
	for _, test := range translationRefusals {
		f.Add([]byte("{" + test.given + "}"))
	}
	seed(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		_, countErr := ParseCountTokens(body)
		errs := []error{countErr}
		for _, parse := range []parser{ParseResponses, ParseMessages} {
			r, err := parse(body)
			if errs = append(errs, err); err != nil {
				continue
			}
			c := r.Conversation
			if r.N != 1 || r.Logprobs || !json.Valid(c.Messages) || c.Folded != nil && !json.Valid(c.Folded.Messages()) ||
				r.Response != nil && !json.Valid(r.Response.Settings) {
				t.Errorf("accepted %+v", r)
			}
		}
		for _, err := range errs {
			failure, ok := errors.AsType[*Error](err)
			if err != nil && (!ok || failure.Status != http.StatusBadRequest || len(failure.Message) > 1024 || !utf8.ValidString(failure.Message)) {
				t.Errorf("refused with %#v", err)
			}
		}
	})
}
