package agents

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestEachDialectServesAnAgent(t *testing.T) {
	t.Parallel()
	for _, d := range dialects {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			model := d.tideLoop()
			r := serve(t, model)
			t.Run("a tool loop finishes", func(t *testing.T) { testToolLoop(t, r) })
			t.Run("a reply that is cut anywhere is accepted back", func(t *testing.T) { testCutReplies(t, r, len(model.Replies[0].Pieces)) })
			t.Run("calls are constrained", func(t *testing.T) { testConstrainedCalls(t, r) })
			t.Run("reasoning keeps to its budget", func(t *testing.T) {
				got := chat(t, r, harness.JSON{"tools": tideAndClock, "thinking_token_budget": 1})
				if strings.TrimSpace(got.Reasoning) != "The table" || got.Text != "Let me look." || got.Finish != "tool_calls" {
					t.Errorf("got %+v", got.answer)
				}
			})
		})
	}
}

func testToolLoop(t *testing.T, r *harness.Router) {
	messages := []any{say("user", question)}
	for _, step := range []struct {
		want   answer
		result string
	}{
		{answer{"The table will know.", "Let me look.", `tide{"port":"Oban"}`, "tool_calls"}, tideResult},
		{answer{"Now I need the time.", "", `clock{"zone":"Europe/London"}`, "tool_calls"}, clockResult},
		{answer{Text: finalAnswer, Finish: "stop"}, ""},
	} {
		got := chat(t, r, harness.JSON{"messages": messages, "tools": tideAndClock})
		got.want(t, step.want)
		messages = got.then(messages, step.result)
	}
}

func testCutReplies(t *testing.T, r *harness.Router, tokens int) {
	for limit := 1; limit <= tokens; limit++ {
		cut := chat(t, r, harness.JSON{"tools": tideAndClock, "max_tokens": limit})
		if whole := cut.Calls == `tide{"port":"Oban"}`; cut.Finish != "length" && !whole {
			t.Errorf("after %d tokens: %+v", limit, cut.answer)
		}
		messages := append(cut.then([]any{say("user", question)}, "no such port"), say("user", "It is "+clockResult))
		chat(t, r, harness.JSON{"messages": messages, "tools": tideAndClock}).want(t, answer{Text: finalAnswer, Finish: "stop"})
	}
}

// The script calls tide for Oban. Each request here forbids that, so the worker must leave the script.
func testConstrainedCalls(t *testing.T, r *harness.Router) {
	wick, utc := harness.JSON{"type": "string", "enum": []string{"Wick"}}, harness.JSON{"type": "string", "enum": []string{"UTC"}}
	both := []harness.JSON{function("tide", "port", wick, true), function("clock", "zone", utc, true)}
	clock := harness.JSON{"type": "function", "function": harness.JSON{"name": "clock"}}
	onlyClock := harness.JSON{"type": "allowed_tools", "allowed_tools": harness.JSON{"mode": "required", "tools": []any{clock}}}
	for name, test := range map[string]struct {
		fields harness.JSON
		want   string
	}{
		"a strict tool under auto": {harness.JSON{"tools": both[:1]}, `tide{"port":"Wick"}`},
		"another strict tool":      {harness.JSON{"tools": both[1:]}, `clock{"zone":"UTC"}`},
		"required":                 {harness.JSON{"tools": both[:1], "tool_choice": "required"}, `tide{"port":"Wick"}`},
		"a named tool":             {harness.JSON{"tools": both, "tool_choice": clock}, `clock{"zone":"UTC"}`},
		"allowed tools":            {harness.JSON{"tools": both, "tool_choice": onlyClock}, `clock{"zone":"UTC"}`},
	} {

		got := chat(t, r, with(test.fields, harness.JSON{"parallel_tool_calls": false}))
		if got.Calls != test.want || got.Finish != "tool_calls" {
			t.Errorf("%s: got %+v, want %s", name, got.answer, test.want)
		}
	}
}
