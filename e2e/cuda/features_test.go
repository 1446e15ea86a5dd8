//go:build cudatest || gpucheck

package cuda

import (
	"encoding/json"
	"math"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

const featurePrompt = 90 // more than a chunk, and several windows

// features are requests that use more of a step than plain sampling does.
func features(prompt []int32) map[string]harness.JSON {
	schema := json.RawMessage(`{"type": "array", "minItems": 6, "maxItems": 6, "items": {"type": "integer", "minimum": 3, "maximum": 17}}`)
	return map[string]harness.JSON{
		"schema": harness.Completion(prompt, 200, harness.JSON{
			"ignore_eos": false, "response_format": harness.JSON{"type": "json_schema", "json_schema": harness.JSON{"name": "scores", "schema": schema}},
		}),
		"bias":      harness.Completion(prompt, 60, harness.JSON{"stream": true, "logit_bias": harness.JSON{"7": 60, "8": 57}}),
		"penalties": harness.Completion(prompt, 12, harness.JSON{"top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3, "frequency_penalty": 0.5}),
		"echo":      harness.Completion(prompt, 2, harness.JSON{"echo": true}),
	}
}

// Gemma has window layers. The second cluster speculates, and shares steps among the requests.
func TestFeaturesGiveTheSameBitsSplitAndAfterAFailover(t *testing.T) {
	c, reference := cluster(t, "gemma3"), modeltest.Expected(t, "gemma3")
	plain, router := c.Decode(onGPU(t)...), c.Router()
	requests, want := features(reference.Tokens[:featurePrompt]), map[string]harness.Answer{}
	for name, request := range requests {
		want[name] = router.Complete(request)
	}
	plain.Stop()
	checkFeatures(t, want, requests["echo"], reference.BF16MaxError)

	c.Prefill(onGPU(t)...)
	guessing := onGPU(t, "--speculative-ngram=4")
	doomed := c.Proxied(discovery.Decode, guessing...)
	doomed.Control.HoldAfter(900)
	pending := map[string]*harness.Pending{"bias": router.Begin(t.Context(), requests["bias"])}
	harness.Await(t, "the answer to be held up", func() bool { return doomed.Control.Stats().Holding })
	heir := c.Decode(guessing...)
	doomed.Kill()
	doomed.Control.Cut()
	if attempts := answer(t, pending["bias"]).Timings.Attempts; attempts < 2 {
		t.Errorf("there was %d attempt", attempts)
	}
	for _, name := range []string{"schema", "penalties", "echo"} {
		pending[name] = router.Begin(t.Context(), requests[name])
	}
	for name, p := range pending {
		got := answer(t, p)
		if !slices.Equal(got.Tokens, want[name].Tokens) || !slices.Equal(got.Logprobs, want[name].Logprobs) {
			t.Errorf("%s: got %v with %v\nwant %v with %v", name, got.Tokens, got.Logprobs, want[name].Tokens, want[name].Logprobs)
		}
	}
	if heir.Metrics().Sum("baton_speculative_tokens_total", "outcome=accepted") == 0 {
		t.Error("no guess was accepted")
	}
	c.AwaitClean()
}

func checkFeatures(t *testing.T, got map[string]harness.Answer, echo harness.JSON, bf16Error float64) {
	var scores []int
	if err := json.Unmarshal([]byte(got["schema"].Text), &scores); err != nil || len(scores) != 6 || slices.Min(scores) < 3 || slices.Max(scores) > 17 {
		t.Errorf("%q does not fit the schema: %v", got["schema"].Text, err)
	}
	if tokens := got["bias"].Tokens; slices.Min(tokens) < 7 || slices.Max(tokens) > 8 {
		t.Errorf("the bias gave %v", tokens)
	}
	cpu := cluster(t, "gemma3")
	cpu.Decode()
	want := cpu.Router().Complete(echo).Logprobs[:featurePrompt]
	if echoed := got["echo"].Logprobs[:featurePrompt]; !slices.EqualFunc(echoed, want, func(a, b float64) bool { return math.Abs(a-b) <= 2*bf16Error }) {
		t.Errorf("the prompt's logprobs are %v on the GPU, and %v on the CPU", echoed, want)
	}
}
