package format

import (
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
)

func TestEachFormatIsFoundFromItsTemplate(t *testing.T) {
	tested := map[*Format]bool{}
	for name, d := range dialects {
		tested[d.format] = true
		if m := modelOf(t, d.source()); m.Calls != d.format || m.Guessed || !m.ShowsTools {
			t.Errorf("%s: found %+v", name, m.Calls)
		}
	}
	for _, f := range formats {
		if !tested[f] {
			t.Errorf("no template of this test has the format %s", f.name)
		}
	}
}

func TestAFormatIsGuessedOnlyIfTheTemplateWritesNoCall(t *testing.T) {
	const turns = "{% for m in messages %}{{ m.content }}{% endfor %}"
	for source, want := range map[string]*Format{
		"{{ tools }} in <tool_call> tags" + turns:                                                           hermes,
		"{{ tools }} as <tool_call><function=f><parameter=k>" + turns:                                       qwen3Coder,
		"{{ raise_exception('no system') if messages[0].role != 'system' }}{{ tools }} in <tool_call> tags": hermes,
		"{{ tools }}" + turns: nil,
		"<tool_call>" + turns: nil,
		dialect{call: "<tool_call>NAME with JSON</tool_call>"}.source(): nil,
		dialect{call: "<invoke>" + callObject + "</invoke>"}.source():   nil,
	} {
		if m := modelOf(t, source); m.Calls != want || want != nil && !m.Guessed {
			t.Errorf("%s: found %+v", source, m.Calls)
		}
	}
}

func TestAnOperatorCanNameTheFormats(t *testing.T) {
	named := func(source, calls, reasoning string) *Model {
		preferred, err := Named(calls, reasoning)
		if err != nil {
			t.Fatal(err)
		}
		return Detect(modelOf(t, source).template, vocabulary{}, preferred)
	}
	m := named("{{ messages[0].content }}", "Qwen3-Coder", "deepseek-r1")
	check(t, m.Expect("", Request{Tools: tools}), []example{{"named", "a</think>b", "a|b"}})
	if m.Calls != qwen3Coder || !m.ShowsTools {
		t.Errorf("found %+v", m.Calls)
	}
	if m := named(dialects["Devstral"].source(), "mistral", "auto"); m.Calls != mistralArgs {
		t.Errorf("of Mistral's forms, the template picks %+v", m.Calls)
	}
	for flag, names := range map[string][2]string{"--tool-call-parser": {"other", ""}, "--reasoning-parser": {"", "other"}} {
		if _, err := Named(names[0], names[1]); err == nil || !strings.Contains(err.Error(), flag) || !strings.Contains(err.Error(), "gemma4") {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestCallsGetIDsOfTheModelsOwnForm(t *testing.T) {
	for name, pattern := range map[string]string{
		"Hermes": `^call_\w{26} call_\w{26}$`, "Mistral Nemo": `^[A-Z0-9]{9} [A-Z0-9]{9}$`, "Kimi K2": `^functions.tide:2 functions.clock:3$`,
	} {
		m := modelOf(t, dialects[name].source())
		text := written(t, m, parsedCall{sampleID, "tide", "{}"}, parsedCall{sampleID, "clock", "{}"})
		calls := parse(m.Expect(text, Request{Tools: tools}), text).calls
		if ids := calls[0].id + " " + calls[1].id; calls[0].id == calls[1].id || !regexp.MustCompile(pattern).MatchString(ids) {
			t.Errorf("%s: %s", name, ids)
		}
	}
}

func TestAHistoryIsMendedOnlyWhereItsTemplateRefusesIt(t *testing.T) {
	two := []parsedCall{{"toolu_1", "tide", `{"z": 1, "a": "<"}`}, {"toolu_2", "clock", `{"port": "Ob`}}
	for _, test := range []struct {
		dialect string
		sent    answer
		want    string
	}{
		{"Hermes", answer{calls: two}, `"arguments": "{\"port\": \"Ob"}`},
		{"GLM-4.7", answer{calls: two}, `<arg_key>invalid_json</arg_key><arg_value>{"port": "Ob</arg_value>`},
		{"Llama 3", answer{calls: two}, `{"z": 1, "a": "<"}}§toolresult of tide§assistant{"name": "clock"`},
		{"Mistral Small", answer{calls: two[:1]}, `[CALL_ID]4838a0c25[ARGS]{"z": 1, "a": "<"}`},
		{"Mistral Small", answer{reasoning: "Hm"}, "§assistant…§user"},
		{"DeepSeek V3", answer{calls: two[:1]}, "```json\n" + two[0].arguments + "\n```"},
	} {
		prompt, err := modelOf(t, dialects[test.dialect].source()).render(history(&test.sent))
		if err != nil || !strings.Contains(prompt, test.want) {
			t.Errorf("%s: %q lacks %q: %v", test.dialect, prompt, test.want, err)
		}
	}
	m := modelOf(t, "{{ raise_exception('never') }}")
	if _, err := m.render(chat.Request{Messages: history(&answer{calls: two}).Messages}); err == nil || !strings.Contains(err.Error(), "never") {
		t.Errorf("a refusal that nothing mends gives %v", err)
	}
}

func TestAUserMayGoOnAfterACallThatWasNeverRun(t *testing.T) {
	// As in Mistral's templates, a message with calls is no turn of the assistant's.
	const byTurns = `{% for m in messages if m.role != 'tool' and not m.tool_calls %}` +
		`{{ raise_exception('roles must alternate') if (m.role == 'user') != (loop.index0 % 2 == 0) else '' }}{% endfor %}`
	request := sample(userTurn, callingTurn(sampleCall(sampleID)), userTurn)
	for rules, want := range map[string]string{byTurns: "</tool_call>§assistant…§user", "": "</tool_call>§user"} {
		prompt, err := modelOf(t, rules+dialects["Hermes"].source()).render(request)
		if err != nil || !strings.Contains(prompt, want) {
			t.Errorf("%q lacks %q: %v", prompt, want, err)
		}
	}
}

func TestATemplateMayWriteACallsIDInPlaceOfItsName(t *testing.T) {
	source := strings.Replace(dialects["Kimi K2"].source(), "functions.{{ c.function.name }}:{{ loop.index0 }}", "{{ c.id }}", 1)
	m := modelOf(t, strings.Replace(source, "{{ m.content }}", "{{ m.content }}{{ m.tool_call_id }}", 1))
	if m.Calls != kimiK2 || m.Guessed {
		t.Fatalf("the format is %v", m.Calls)
	}
	prompt, err := m.render(history(&answer{calls: []parsedCall{{"functions.tide:7", "tide", "{}"}, {"toolu_1", "clock", "{}"}}}))
	for _, id := range []string{"functions.tide:7", "functions.clock:1"} {
		if err != nil || strings.Count(prompt, id) != 2 {
			t.Errorf("%q does not have %s in a call and in its result: %v", prompt, id, err)
		}
	}
}
