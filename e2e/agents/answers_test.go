package agents

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/testkit/scripted"
)

func asking(text string) harness.JSON { return harness.JSON{"messages": []any{say("user", text)}} }

func TestCallsSurviveAModelsSlips(t *testing.T) {
	t.Parallel()
	const leith, utc = `{"name": "tide", "arguments": {"port": "Leith"}}`, `{"name": "clock", "arguments": {"zone": "UTC"}}`
	r := serve(t, hermes.says(
		scripted.Reply{Pieces: []string{"Write it as ", `{"name": "Ada", "arguments": {}}`}},
		scripted.Reply{Cue: "(unclosed)", Pieces: []string{"<think>", "Best to ask.", "<tool_call>", leith, "</tool_call>"}},
		scripted.Reply{Cue: "(untagged)", Pieces: []string{leith[:20], leith[20:]}},
		scripted.Reply{Cue: "(unbalanced)", Pieces: []string{"<tool_call>", strings.TrimSuffix(leith, "}"), "</tool_call>", "\n<tool_call>" + utc + "</tool_call>"}},
		scripted.Reply{Cue: "(foreign)", Pieces: qwenXML.call("tide", "port", "Le", "ith")},
	))
	for cue, want := range map[string]answer{
		"(plain)":      {Text: `Write it as {"name": "Ada", "arguments": {}}`, Finish: "stop"},
		"(unclosed)":   {Reasoning: "Best to ask.", Calls: `tide{"port":"Leith"}`, Finish: "tool_calls"},
		"(untagged)":   {Calls: `tide{"port":"Leith"}`, Finish: "tool_calls"},
		"(unbalanced)": {Calls: `tide{"port":"Leith"} clock{"zone":"UTC"}`, Finish: "tool_calls"},
		"(foreign)":    {Calls: `tide{"port":"Leith"}`, Finish: "tool_calls"},
	} {
		t.Run(cue, func(t *testing.T) { chat(t, r, with(asking(cue), harness.JSON{"tools": tideAndClock})).want(t, want) })
	}
}

func TestStopsAndConstraintsKnowTheAnswerFromTheReasoning(t *testing.T) {
	t.Parallel()
	const thought = "Springs; then neaps."
	r := serve(t, hermes.says(scripted.Reply{Pieces: []string{"<think>", "Springs;", " then", " neaps.", "</think>", "Twice a day;", " roughly."}}))

	t.Run("a stop string", func(t *testing.T) {
		got := chat(t, r, harness.JSON{"stop": ";"})
		got.want(t, answer{Reasoning: thought, Text: "Twice a day", Finish: "stop"})
		if got.reasoningTokens < 3 || got.reasoningTokens > 5 {
			t.Errorf("three tokens between two tags count as %d", got.reasoningTokens)
		}
	})
	t.Run("hidden reasoning", func(t *testing.T) {
		chat(t, r, harness.JSON{"include_reasoning": false}).want(t, answer{Text: "Twice a day; roughly.", Finish: "stop"})
	})
	t.Run("no reasoning", func(t *testing.T) {
		chat(t, r, harness.JSON{"reasoning_effort": "none"}).want(t, answer{Text: "Twice a day; roughly.", Finish: "stop"})
	})
	t.Run("a message that is continued inside its reasoning", func(t *testing.T) {
		begun := harness.JSON{"messages": []any{say("user", question), say("assistant", "<think>")}, "continue_final_message": true}
		chat(t, r, begun).want(t, answer{Reasoning: thought, Text: "Twice a day; roughly.", Finish: "stop"})
	})

	schema := json.RawMessage(`{"type": "object", "properties": {"ebb": {"const": true}}, "required": ["ebb"], "additionalProperties": false}`)
	for name, test := range map[string]struct {
		fields harness.JSON
		want   string
	}{
		"a regular expression":      {harness.JSON{"regex": `[01][0-9]:[0-5][0-9]`}, `^[01][0-9]:[0-5][0-9]$`},
		"a choice":                  {harness.JSON{"structured_outputs": harness.JSON{"choice": []string{"ebb", "flood"}}}, `^(ebb|flood)$`},
		"json_object with a schema": {harness.JSON{"response_format": harness.JSON{"type": "json_object", "schema": schema}}, `^\s*\{\s*"ebb"\s*:\s*true\s*\}\s*$`},
	} {
		t.Run(name, func(t *testing.T) {
			got := chat(t, r, test.fields)
			if got.Reasoning != thought || !regexp.MustCompile(test.want).MatchString(got.Text) || got.Finish != "stop" {
				t.Errorf("got %+v, want the text to match %s", got.answer, test.want)
			}
		})
	}
}
