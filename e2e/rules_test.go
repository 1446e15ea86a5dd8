package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// The tiny model's tokens for these markers.
const thinkClose, callOpen, callClose = 312, 313, 314

func TestRulesAreEnforcedAlikeSplitSpeculatingAndAfterAFailover(t *testing.T) {
	t.Parallel()
	const budget = 60
	// Left alone, this model would reason for ever. Once it must stop, it likes to call.
	agent := harness.Completion(nil, 500, harness.JSON{
		"messages": []harness.JSON{{"role": "user", "content": "Deal."}}, "stream": true, "ignore_eos": false, "logprobs": true,
		"enable_thinking": true, "thinking_token_budget": budget, "parallel_tool_calls": false,
		"logit_bias":  harness.JSON{"312": -100, "313": -100, "311": -100, "2": -100, "0": -100},
		"tool_choice": "required",
		"tools": []harness.JSON{{"type": "function", "function": harness.JSON{"name": "deal", "parameters": json.RawMessage(`{
			"required": ["cards"], "properties": {"cards": {
				"items": {"multipleOf": 0.25, "minimum": 0, "maximum": 2}, "uniqueItems": true, "minItems": 9}}}`)}}},
	})
	delete(agent, "prompt")
	c := harness.New(t)
	plain, r := c.Decode(), c.Router()
	want := r.Complete(agent)
	if at := slices.IndexFunc(want.Tokens, func(id int32) bool { return id == thinkClose || id == callOpen }); at != budget {
		t.Errorf("the reasoning took %d tokens: %v", at, want.Tokens)
	}
	agent["stream"] = false
	var whole struct {
		Choices []struct {
			Message struct {
				Calls []struct{ Function struct{ Arguments string } } `json:"tool_calls"`
			}
		}
	}
	r.Call("POST", "/v1/chat/completions", agent, &whole)
	var dealt struct{ Cards []float64 }
	if err := json.Unmarshal([]byte(whole.Choices[0].Message.Calls[0].Function.Arguments), &dealt); err != nil {
		t.Fatal(err)
	}
	if slices.Sort(dealt.Cards); !slices.Equal(dealt.Cards, []float64{0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2}) {
		t.Errorf("the set is %v", dealt.Cards)
	}
	agent["stream"] = true
	checkTextConstraints(t, r)
	plain.Stop()

	// One worker dies with the budget spent, and the next with the set full.
	c.Prefill()
	first, firstGate := c.Gated(want.Tokens[budget], "--speculative-ngram=4")
	pending := r.Begin(t.Context(), agent)
	harness.Await(t, "the end of the reasoning", firstGate.Holding)
	second, secondGate := c.Gated(callClose)
	first.Kill()
	harness.Await(t, "the end of the call", secondGate.Holding)
	c.Decode("--speculative-ngram=4")
	second.Kill()
	resumed, err := pending.Result()
	if err != nil {
		t.Fatal(err)
	}
	if err := resumed.Diff(want); err != nil || resumed.Timings.Attempts < 3 {
		t.Errorf("%v, with the timings %+v", err, resumed.Timings)
	}
}

func checkTextConstraints(t *testing.T, r *harness.Router) {
	t.Helper()
	for _, c := range []struct {
		fields harness.JSON
		fits   string
	}{
		{harness.JSON{"structured_outputs": harness.JSON{"regex": `\n é"\d{3}\s`}}, `\n é"\d{3}\s`},
		{harness.JSON{"regex": `(?=.*7)[0-9]{,4}x`}, `\d*7\d*x`},
		{harness.JSON{"guided_choice": []string{" yes ", "\nno\n"}}, ` yes |\nno\n`},
		{harness.JSON{"guided_choice": []string{"<think>a</think>"}}, `<think>a</think>`},
	} {
		completion := harness.Completion(harness.Prompt(1, 5), 40, harness.JSON{"ignore_eos": false}, c.fields)
		chat := harness.Completion(nil, 40, harness.JSON{
			"messages": []harness.JSON{{"role": "user", "content": "Say."}}, "ignore_eos": false, "logprobs": true, "enable_thinking": false,
		}, c.fields)
		delete(chat, "prompt")
		for _, request := range []harness.JSON{completion, chat} {
			if got := r.Complete(request); !regexp.MustCompile(`^(?:`+c.fits+`)$`).MatchString(got.Text) || got.FinishReason != "stop" {
				t.Errorf("%v (a chat: %t): got %q (%s)", c.fields, request["messages"] != nil, got.Text, got.FinishReason)
			}
		}
	}
}
