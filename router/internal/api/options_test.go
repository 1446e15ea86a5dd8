package api

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
)

const (
	hello    = `"messages":[{"role":"user","content":"a"}]`
	twoTools = `"tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}]`
)

// parseWith adds members to the smallest body of a route.
func parseWith(format Format, members string) (*Request, error) {
	switch format {
	case Chat:
		return ParseChat([]byte("{" + hello + "," + members + "}"))
	case Completion:
		return ParseCompletion([]byte(`{"prompt":"a",` + members + "}"))
	}
	return ParseGenerate([]byte(`{"text":"a",` + members + "}"))
}

// meaning is a request without the names that the client used.
func meaning(t *testing.T, format Format, members string) *Request {
	t.Helper()
	r, err := parseWith(format, members)
	if err != nil {
		t.Fatalf("%s: %v", members, err)
	}
	r.MaxTokensField, r.MinTokensField, r.SchemaField, r.ReasoningBudgetField = "", "", "", ""
	r.StopTokensField, r.Sampling.LogitBiasField, r.Ignored = "", "", ""
	return r
}

var (
	everywhere = []Format{Chat, Completion, Generate}
	inChats    = []Format{Chat}
)

func TestEverySpellingOfAnOptionMeansTheSame(t *testing.T) {
	const schema = `{"type":"integer"}`
	for _, test := range []struct {
		formats   []Format
		spellings []string
	}{
		{everywhere, []string{
			`"max_tokens":5`, `"max_completion_tokens":5`, `"max_new_tokens":5`, `"max_output_tokens":5`, `"n_predict":5`,
			`"options":{"num_predict":5}`, `"parameters":{"max_new_tokens":5}`, `"sampling_params":{"max_new_tokens":5}`,
			`"extra_body":{"options":{"num_predict":5}}`, `"max_tokens":5,"n_predict":5.0`,
		}},
		{everywhere, []string{`"repetition_penalty":1.5`, `"repeat_penalty":1.5`, `"options":{"repeat_penalty":1.5,"repeat_last_n":-1}`}},
		{everywhere, []string{`"stop":"x"`, `"stop_sequences":["x"]`, `"stop":[],"stop_sequences":["x"]`, `"stop":[],"options":{"stop":["x"]}`}},
		{everywhere, []string{`"seed":7`, `"random_seed":7`, `"sampling_seed":7`}},
		{everywhere, []string{`"n":2`, `"n_cmpl":2`, `"num_return_sequences":2`}},
		{everywhere, []string{`"temperature":0`, `"do_sample":false`, `"nvext":{"temperature":0}`}},
		{everywhere, []string{`"prompt_cache_key":"k"`, `"routing_key":"k","prompt_cache_key":"l"`, `"session_id":"k"`}},
		{everywhere, []string{
			`"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":` + schema + `}}`,
			`"response_format":{"type":"json_schema","schema":` + schema + `}`,
			`"response_format":{"type":"json_schema","value":{"name":"n","schema":` + schema + `}}`,
			`"response_format":{"type":"json_object","schema":` + schema + `}`,
			`"response_format":{"type":"json_object","json_schema":{"schema":` + schema + `}}`,
			`"response_format":{"type":"json_object"},"guided_json":` + schema,
			`"structured_outputs":{"json":` + schema + `,"regex":null,"disable_any_whitespace":false}`,
			fmt.Sprintf(`"guided_json":%q`, schema), `"json_schema":` + schema, `"format":` + schema,
			`"grammar":{"type":"json","value":` + schema + `}`, `"guided_json":` + schema + `,"json_schema":{ "type": "integer" }`,
		}},
		{everywhere, []string{`"response_format":{"type":"json_object"}`, `"structured_outputs":{"json_object":true}`, `"format":"json"`}},
		{everywhere, []string{
			`"regex":"a+"`, `"guided_regex":"a+"`, `"structured_outputs":{"regex":"a+"}`, `"sampling_params":{"regex":"a+"}`,
			`"grammar":{"type":"regex","value":"a+"}`, `"response_format":{"type":"regex","value":"a+"}`,
			`"response_format":{"type":"text"},"regex":"a+"`,
		}},
		{everywhere, []string{`"guided_choice":["a","b"]`, `"structured_outputs":{"choice":["a","b"]}`}},
		{[]Format{Chat, Completion}, []string{`"logprobs":true,"top_logprobs":2`, `"n_probs":2`, `"top_n_tokens":2`}},
		{inChats, []string{`"reasoning_effort":"low"`, `"reasoning":{"effort":"low","summary":"auto"}`, `"think":"low"`, `"thinking":{"effort":"low"}`}},
		{inChats, []string{`"reasoning_effort":"none"`, `"reasoning":{"reasoning_effort":"off"}`}},
		{inChats, []string{`"enable_thinking":false`, `"think":false`, `"thinking":{"type":"disabled"}`, `"reasoning":{"enabled":false}`, `"thinking":false`}},
		{inChats, []string{
			`"thinking_token_budget":0`, `"reasoning_budget_tokens":0`, `"thinking_budget":0`, `"max_thinking_tokens":0`,
			`"thinking":{"budget_tokens":0}`, `"reasoning":{"max_tokens":0}`,
		}},
		{inChats, []string{`"include_reasoning":false`, `"reasoning":{"exclude":true}`, `"reasoning_format":"hidden"`}},
		{inChats, []string{`"separate_reasoning":false`, `"reasoning_format":"none"`, `"reasoning_format":"raw"`}},
		{inChats, []string{`"verbosity":"low"`, `"extra_body":{"verbosity":"low"}`}},
	} {
		for _, format := range test.formats {
			want := meaning(t, format, test.spellings[0])
			if reflect.DeepEqual(want, meaning(t, format, `"user":"u"`)) {
				t.Errorf("%s changes nothing", test.spellings[0])
			}
			for _, spelling := range test.spellings[1:] {
				if got := meaning(t, format, spelling); !reflect.DeepEqual(got, want) {
					t.Errorf("%s gives %+v, and %s gives %+v", spelling, got, test.spellings[0], want)
				}
			}
		}
	}
}

func TestOptionsThatAreOffAreAccepted(t *testing.T) {
	for _, format := range everywhere {
		got := meaning(t, format, `"typical_p":1,"mirostat":0,"mirostat_tau":5,"top_a":0.0,"top_n_sigma":-1,"repeat_last_n":64,"do_sample":true,
			"regex":"","guided_choice":[],"grammar":"","structured_outputs":{},"reasoning_effort":"","thinking_token_budget":-1,
			"num_ctx":1,"options":{"num_ctx":8192},"context":{"team":"a"},"prompt_cache_key":7`)
		if want := meaning(t, format, `"user":"u"`); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestLimitsOnTheAnswer(t *testing.T) {
	if r := meaning(t, Chat, `"max_tokens":1,"max_completion_tokens":2`); *r.MaxTokens != 2 {
		t.Errorf("max_completion_tokens does not override max_tokens: got %d", *r.MaxTokens)
	}
	if r := meaning(t, Completion, `"n_predict":-1`); r.MaxTokens != nil || r.DefaultMaxTokens != math.MaxInt32 {
		t.Errorf("-1 is a limit: %+v", r)
	}
}

func TestARefusalNamesThePathOfItsField(t *testing.T) {
	for _, test := range []struct {
		formats        []Format
		members, param string
	}{
		{everywhere, `"typical_p":0.9`, "typical_p"},
		{everywhere, `"options":{"mirostat":2}`, "options.mirostat"},
		{everywhere, `"options":{"temperature":9}`, "options.temperature"},
		{everywhere, `"repeat_penalty":1.1,"repeat_last_n":64`, "repeat_last_n"},
		{everywhere, `"grammar":"root ::= x"`, "grammar"},
		{everywhere, `"system":"Be brief."`, "system"},
		{everywhere, `"regex":"a","require_reasoning":true`, "require_reasoning"},
		{everywhere, `"context":[1,2]`, "context"},
		{everywhere, `"sampling_params":{"bad_words":["a"]}`, "sampling_params.bad_words"},
		{everywhere, `"extra_body":{"structured_outputs":{"choice":["a",1]}}`, "extra_body.structured_outputs.choice[1]"},
		{everywhere, `"structured_outputs":{"choice":[]}`, "structured_outputs.choice"},
		{everywhere, `"structured_outputs":{"choices":["a"]}`, "structured_outputs.choices"},
		{everywhere, `"structured_outputs":{"grammar":"root ::= x"}`, "structured_outputs.grammar"},
		{everywhere, `"guided_json":"{"`, "guided_json"},
		{everywhere, `"format":"yaml"`, "format"},
		{everywhere, `"response_format":{"type":"json_schema","json_schema":{"name":"n"}}`, "response_format.json_schema.schema"},
		{everywhere, `"response_format":{"type":"text","schema":{"type":"integer"}}`, "response_format.schema"},
		{everywhere, `"response_format":{"schema":{}}`, "response_format.type"},
		{everywhere, `"max_tokens":1,"n_predict":2`, "n_predict"},
		{everywhere, `"seed":1,"sampling_seed":2`, "sampling_seed"},
		{everywhere, `"temperature":1,"options":{"temperature":0}`, "options.temperature"},
		{everywhere, `"guided_regex":"a","regex":"b"`, "regex"},
		{everywhere, `"response_format":{"type":"json_object"},"guided_choice":["a"]`, "guided_choice"},
		{everywhere, `"structured_outputs":{"json":{},"regex":"a"}`, "structured_outputs.regex"},
		{[]Format{Completion, Generate}, `"thinking":{"budget_tokens":5}`, "thinking.budget_tokens"},
		{inChats, `"reasoning":{"effort":"lots"}`, "reasoning.effort"},
		{inChats, `"reasoning_effort":"low","reasoning":{"effort":"high"}`, "reasoning.effort"},
		{inChats, `"reasoning_effort":"none","enable_thinking":true`, "reasoning_effort"},
		{inChats, `"think":true,"thinking":{"type":"disabled"}`, "thinking.type"},
		{inChats, `"thinking_budget":1,"reasoning":{"max_tokens":2}`, "reasoning.max_tokens"},
		{inChats, `"thinking_token_budget":-2`, "thinking_token_budget"},
		{inChats, `"include_reasoning":false,"separate_reasoning":false`, "include_reasoning"},
		{inChats, `"verbosity":"chatty"`, "verbosity"},
		{inChats, `"tools":[{"function":{"name":"f","strict":"yes"}}]`, "tools[0].function.strict"},
		{inChats, twoTools + `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"tools":[{"function":{"name":"h"}}]}}`, "tool_choice.allowed_tools.tools[0]"},
		{inChats, twoTools + `,"tool_choice":{"type":"allowed_tools","mode":"required","tools":[]}`, "tool_choice.tools"},
	} {
		for _, format := range test.formats {
			_, err := parseWith(format, test.members)
			if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Param != test.param || !strings.HasPrefix(refusal.Message, test.param+" ") {
				t.Errorf("%s: got %#v, want a refusal of %s", test.members, err, test.param)
			}
		}
	}
}

func TestToolChoiceNarrowsWhatIsOffered(t *testing.T) {
	const onlyG = `"tools":[{"type":"function","function":{"name":"g"}}]`
	for choice, want := range map[string]string{
		`"any"`: "[f g] required",
		`{"type":"allowed_tools","allowed_tools":{"mode":"auto",` + onlyG + `}}`:     "[g] restricted",
		`{"type":"allowed_tools","allowed_tools":{"mode":"required",` + onlyG + `}}`: "[g] required restricted",
		`{"type":"allowed_tools","mode":"auto","tools":[{"name":"g"},{"name":"f"}]}`: "[f g]",
	} {
		r := meaning(t, Chat, twoTools+`,"tool_choice":`+choice)
		var names []string
		for _, tool := range r.Tools.Offered {
			names = append(names, tool.Name)
		}
		got := fmt.Sprint(names)
		if r.Tools.Required {
			got += " required"
		}
		if r.Tools.Restricted {
			got += " restricted"
		}
		if got != want || !strings.Contains(string(r.Conversation.Tools), `"f"`) {
			t.Errorf("%s: got %s with the template's tools %s, want %s", choice, got, r.Conversation.Tools, want)
		}
	}
}

func TestAMessageCanAskToBeContinued(t *testing.T) {
	for _, mark := range []string{"prefix", "partial"} {
		r, err := ParseChat([]byte(`{"messages":[{"role":"assistant","content":"a","` + mark + `":true}]}`))
		if err != nil || !r.Conversation.ContinueFinalMessage || r.Conversation.AddGenerationPrompt {
			t.Errorf("%s: got %+v, %v", mark, r, err)
		}
	}
}
