package e2e

import (
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestWindowsAndSpeculationSurviveTheSplitAndAFailover(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Model = modeltest.Dir("gemma3")
	plain, r := c.Decode(), c.Router()
	// The bias makes an answer that mostly repeats itself, so guesses both hit and miss.
	request := harness.Completion(harness.Prompt(1, 150), 300, harness.JSON{"stream": true, "logit_bias": harness.JSON{"7": 40, "8": 37}})
	want := r.Complete(request)
	plain.Stop()

	c.Prefill()
	doomed := c.Proxied(discovery.Decode, "--speculative-ngram=4")
	doomed.Control.HoldAfter(1500)
	pending := r.Begin(t.Context(), request)
	harness.Await(t, "the answer to be held up", func() bool { return doomed.Control.Stats().Holding })
	heir := c.Decode("--speculative-ngram=4")
	doomed.Kill()
	doomed.Control.Cut()

	got, err := pending.Result()
	if err != nil {
		t.Fatal(err)
	}
	if err := got.Diff(want); err != nil || got.Timings.Attempts < 2 {
		t.Errorf("after %d attempts: %v", got.Timings.Attempts, err)
	}
	metrics := heir.Metrics()
	for _, outcome := range []string{"accepted", "rejected"} {
		if metrics.Sum("baton_speculative_tokens_total", "outcome="+outcome) == 0 {
			t.Errorf("no guess was %s", outcome)
		}
	}
	if computed := metrics.Sum("baton_prefill_tokens_total", "source=computed"); computed != 0 {
		t.Errorf("the decode worker computed %v prompt tokens", computed)
	}
	c.AwaitClean()
}
