package api

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
)

func forwardWith(format Format, members string) (*Request, error) {
	return ParseForward(Route{Format: format}, []byte("{"+members+"}\n"))
}

func TestAnEngineGetsOtherServersOptionsInItsOwnSpelling(t *testing.T) {
	for _, test := range []struct {
		format       Format
		given, added string
	}{
		{Chat, `"n_predict":5,"max_tokens":null`, `"max_tokens":5`},
		{Completion, `"options":{"num_predict":5,"temperature":0.5,"repeat_penalty":1.1}`, `"max_tokens":5,"temperature":0.5,"repetition_penalty":1.1`},
		{Chat, `"extra_body":{"max_completion_tokens":5,"top_k":3,"stop":["a"]}`, `"max_completion_tokens":5,"top_k":3,"stop":["a"]`},
		{Chat, `"random_seed":18446744073709551615,"stop_sequences":["<"],"n_cmpl":2`, `"seed":18446744073709551615,"stop":["<"],"n":2`},
		{Completion, `"parameters":{"do_sample":false,"min_new_tokens":2}`, `"temperature":0,"min_tokens":2`},
		{Chat, `"no_stop_trim":true`, `"include_stop_str_in_output":true`},
		{Chat, `"include_stop_str_in_output":true`, `"no_stop_trim":true`},
		{Chat, `"n_probs":3`, `"logprobs":true,"top_logprobs":3`},
		{Completion, `"n_probs":3`, `"logprobs":3`},
		{Chat, `"stream":true,"usage":{"include":true}`, `"stream_options":{"include_usage":true}`},
		{Chat, `"tool_choice":"any"`, `"tool_choice":"required"`},
		{Chat, `"reasoning":{"effort":"low","exclude":true}`, `"reasoning_effort":"low","include_reasoning":false`},
		{Chat, `"think":false,"chat_template_kwargs":{"a":1}`, `"chat_template_kwargs":{"a":1,"enable_thinking":false,"thinking":false}`},
		{Chat, `"messages":[{},{"prefix":true}]`, `"continue_final_message":true,"add_generation_prompt":false`},
	} {
		r, err := forwardWith(test.format, test.given)
		if err != nil {
			t.Fatalf("%s: %v", test.given, err)
		}
		var got, want map[string]json.RawMessage
		err = errors.Join(json.Unmarshal(r.Forward.Body, &got), json.Unmarshal([]byte("{"+test.given+","+test.added+"}"), &want))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is passed on as %s: %v", test.given, r.Forward.Body, err)
		}
	}
}

func TestABodyInTheEnginesSpellingIsPassedOnByteForByte(t *testing.T) {
	for _, given := range []string{
		`"max_tokens": 5, "temperature": 7, "stop": 1, "reasoning_effort": "vast", "messages": 3`,
		`"max_completion_tokens":5,"max_tokens":6`, `"n_predict":-1`, `"do_sample":false,"top_k":2`, `"n_probs":0`,
		`"enable_thinking":true,"chat_template_kwargs":{"thinking":false}`,
	} {
		if r, err := forwardWith(Chat, given); err != nil || string(r.Forward.Body) != "{"+given+"}" {
			t.Errorf("%s gives %+v, %v", given, r, err)
		}
	}
}

func TestTheRouterGoesByTheRespeltOptionsOfAForwardedRequest(t *testing.T) {
	r, err := forwardWith(Chat, `"options":{"num_predict":5},"num_return_sequences":3`)
	if err != nil || or(r.MaxTokens, 0) != 5 || r.N != 3 {
		t.Errorf("got %+v, %v", r, err)
	}
	_, err = forwardWith(Chat, `"max_tokens":5,"n_predict":6`)
	if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Param != "n_predict" {
		t.Errorf("two limits give %v", err)
	}
}

func TestAChatsConstraintThatAnEngineWouldDropIsRefusedInTheOtherAPIs(t *testing.T) {
	for _, test := range []struct {
		format         Format
		given, refused string
	}{
		{Responses, `"guided_regex":"a"`, "guided_regex"},
		{Responses, `"extra_body":{"response_format":{"type":"json_object"}}`, "extra_body.response_format"},
		{Responses, `"reasoning":{"max_tokens":5}`, "reasoning.max_tokens"},
		{Messages, `"structured_outputs":{"choice":["a"]}`, "structured_outputs.choice"},
		{Messages, `"thinking_token_budget":5`, "thinking_token_budget"},
		{Responses, `"structured_outputs":{"regex":"a"},"text":{"format":{"type":"text"}}`, ""},
		{Messages, `"thinking":{"type":"enabled","budget_tokens":1024},"output_config":{"format":{}}`, ""},
	} {
		_, err := forwardWith(test.format, test.given)
		if refusal, ok := errors.AsType[*Error](err); ok != (test.refused != "") || ok && refusal.Param != test.refused {
			t.Errorf("%s gives %v", test.given, err)
		}
	}
}
