package e2e

import (
	"net/http"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/testkit/scripted"
)

func TestAPeersCommandLineAndFieldsShapeTheAnswer(t *testing.T) {
	t.Parallel()
	// The template shows no way to reason, so only the flag can tell the router of one.
	model := scripted.Model{
		Template: `{{ messages[0].content }}{{ "Quick." if enable_thinking is false }}`,
		Special:  []string{"[THINK]", "[/THINK]"},
		Replies: []scripted.Reply{
			{Pieces: []string{"[THINK]", "Tides", " repeat.", "[/THINK]", "At ", "two."}},
			{Cue: "Quick.", Pieces: []string{"Soon."}},
		},
	}
	r := harness.Up(t, nil, "--model-path", model.Write(t), "--trust-remote-code", "--tp", "1", "--reasoning_parser", "mistral",
		"--json-model-override-args", `{"max_position_embeddings": 999}`)

	var models struct {
		Data []struct {
			Context int `json:"max_model_len"`
		}
	}
	if r.Call(http.MethodGet, "/v1/models", nil, &models); models.Data[0].Context != 999 {
		t.Errorf("the context has %d tokens", models.Data[0].Context)
	}

	type message struct{ Reasoning, Content string }
	for _, test := range []struct {
		fields harness.JSON
		want   message
	}{
		{harness.JSON{}, message{"Tides repeat.", "At two."}},
		{harness.JSON{"reasoning_effort": "none"}, message{"", "Soon."}},
		{harness.JSON{"reasoning": harness.JSON{"max_tokens": 1}}, message{"Tides", "At two."}},
		{harness.JSON{"include_reasoning": false}, message{"", "At two."}},
		{harness.JSON{"options": harness.JSON{"num_predict": 5}}, message{"Tides repeat.", "At "}},
		{harness.JSON{"guided_choice": []string{"Never."}}, message{"Tides repeat.", "Never."}},
		{harness.JSON{"regex": "z{3}"}, message{"Tides repeat.", "zzz"}},
	} {
		var reply struct{ Choices []struct{ Message message } }
		test.fields["messages"] = []harness.JSON{{"role": "user", "content": "When?"}}
		if r.Call(http.MethodPost, "/v1/chat/completions", test.fields, &reply); reply.Choices[0].Message != test.want {
			t.Errorf("%v: got %+v, want %+v", test.fields, reply.Choices[0].Message, test.want)
		}
	}
}
