package api

import (
	"encoding/json"
	"errors"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"
)

func seed(f *testing.F) {
	for _, body := range []string{
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a\"b\\"}]}],"n":2,"stop":["x"],"logit_bias":{"1":2}}`,
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f"}}]}],"tools":[{"function":{"name":"f"}}],"tool_choice":"required"}`,
		`{"prompt":[[1,2.0],"a"],"max_tokens":1e1,"seed":18446744073709551615,"response_format":{"type":"json_schema","json_schema":{"schema":{}}}}`,
		`{ "text" : "a" , "sampling_params" : { "json_schema" : "{}" , "stop_token_ids" : [ 1 ] } , "tokens" : [ ] }`,
		`{"prompt":"a","text":"a","options":{"num_predict":-1,"format":"json"},"structured_outputs":{"choice":["a"]},"grammar":{"type":"json","value":{}}}`,
		`{"messages":[{"role":"assistant","prefix":true}],"reasoning":{"effort":"low","max_tokens":1},"think":true,"guided_json":"{}",` +
			`"tools":[{"function":{"name":"f"}}],"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"name":"f"}]}}}`,
		`{"prompt":{"":null}}`, `[[`, `"\`, `}`,
	} {
		f.Add([]byte(body))
	}
}

// FuzzRequests checks that any body gives a request within the limits, or a short 400.
func FuzzRequests(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		_, tokenizeErr := ParseTokenize(body)
		_, detokenizeErr := ParseDetokenize(body)
		errs := []error{tokenizeErr, detokenizeErr}
		for _, parse := range []func([]byte) (*Request, error){ParseChat, ParseCompletion, ParseGenerate} {
			r, err := parse(body)
			if errs = append(errs, err); err != nil {
				continue
			}
			if prompts := len(r.Prompts); r.N < 1 || r.N > maxChoices || prompts*r.N > maxSequences || len(r.Stop) > maxStops ||
				(prompts == 0) == (r.Conversation == nil) || r.MaxTokens != nil && *r.MaxTokens < r.MinTokens {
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

// FuzzMembers compares the scanner with encoding/json.
func FuzzMembers(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		root, refusal := parseBody(body)
		if refusal != nil {
			return
		}
		var want map[string]json.RawMessage
		if err := json.Unmarshal(root, &want); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for key, member := range root.members() {
			got[key] = string(member)
		}
		for key, member := range want {
			if got[key] != string(member) {
				t.Errorf("%q is %s, want %s", key, got[key], member)
			}
		}
		if len(got) != len(want) {
			t.Errorf("got %d members, want %d", len(got), len(want))
		}
	})
}

func TestConversationsAreBoundedInValuesNotOnlyBytes(t *testing.T) {
	const hello = `{"role":"user","content":"a"}`
	many := "[" + strings.Repeat("0,", maxValues) + "0]"
	for field, body := range map[string]string{
		"messages":             `{"messages":[{"role":"user","content":"a","extra":` + many + `}]}`,
		"tools":                `{"messages":[` + hello + `],"tools":[{"function":{"name":"f","parameters":{"enum":` + many + `}}}]}`,
		"chat_template_kwargs": `{"messages":[` + hello + `],"chat_template_kwargs":{"a":` + many + `}}`,
		"arguments":            `{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":" ` + many + `"}}]}]}`,
	} {
		if _, err := ParseChat([]byte(body)); err == nil || !strings.Contains(err.Error(), field+" brings") {
			t.Errorf("%s: got the error %v", field, err)
		}
	}
	if _, err := ParseChat([]byte(`{"messages":[{"role":"user","content":"` + many + `"}]}`)); err != nil {
		t.Errorf("text was counted: %v", err)
	}
}

func TestLimitsAreRefusedWithoutBuildingWhatIsRefused(t *testing.T) {
	const many = 1 << 19
	for field, body := range map[string]string{
		"nested":     strings.Repeat("[", 4*many),
		"prompt":     `{"prompt":[` + strings.Repeat(`"a",`, many) + `"a"]}`,
		"stop":       `{"prompt":"a","stop":[` + strings.Repeat(`"a",`, many) + `"a"]}`,
		"logit_bias": `{"prompt":"a","logit_bias":{` + strings.Repeat(`"1":1,`, many) + `"1":1}}`,
	} {
		data := []byte(body)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ParseCompletion(data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got the error %v", field, err)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > uint64(len(data)/10) {
			t.Errorf("%s: refusing %d bytes took %d", field, len(data), used)
		}
	}
}
