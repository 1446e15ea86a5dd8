package e2e

import (
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestAnAnswerThatCrossesTheLimitOfLongRopeSurvivesAFailover(t *testing.T) {
	t.Parallel()
	const limit, before = 64, 14
	c := harness.New(t)
	c.Model = modeltest.Dir("phi3")
	r, alone := c.Router(), c.Decode()
	request := harness.Completion(harness.Prompt(1, limit-before), 40, streamed())
	want := r.Complete(request)
	alone.Stop()

	c.Prefill("--chunked-prefill-size=7")
	doomed, gate := c.Gated(lastNewToken(want))
	pending := r.Begin(t.Context(), request)
	harness.Await(t, "the answer is past the limit", func() bool { return gate.Holding() && pending.Received() > before+1 })
	c.Decode()
	doomed.Kill()
	got := result(t, pending)
	if same(t, got, want); got.Timings.Attempts < 2 {
		t.Errorf("there was no failover: %+v", got.Timings)
	}
	same(t, r.Complete(request), want) // the caches now have both encodings of the prompt
	c.AwaitClean()
}
