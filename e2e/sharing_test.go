package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestAShortPromptPassesALongPrefill(t *testing.T) {
	const long, pool = 20000, "--max-total-tokens=24000"
	for _, split := range []bool{false, true} {
		t.Run(fmt.Sprint("split=", split), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			prefiller := c.Decode(pool)
			if split {
				prefiller = c.Prefill(pool)
			}
			r := c.Router("--local-prefill=never")
			computed := func() float64 { return prefiller.Metrics().Sum("baton_prefill_tokens_total", "source=computed") }
			short := harness.Completion(harness.Prompt(1, 10), 4)
			want := r.Complete(short)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			pending := r.Begin(ctx, harness.Completion(harness.Prompt(2, long), 4))
			harness.Await(t, "the long prefill to be under way", func() bool { return computed() > 1000 })
			if err := r.Complete(short).Diff(want); err != nil {
				t.Error(err)
			}
			passedAt := computed()
			if passedAt >= long {
				t.Fatal("the short prompt waited for the whole of the long one")
			}
			harness.Await(t, "the long prefill to go on", func() bool { return computed() > passedAt })
			cancel()
			_, _ = pending.Result()
			c.AwaitClean()
		})
	}
}

func answerSchema(schema harness.JSON) harness.JSON {
	return harness.JSON{"response_format": harness.JSON{"type": "json_schema", "json_schema": harness.JSON{"name": "s", "schema": schema}}}
}

func TestCostlyMasksDelayOnlyTheirOwnSequences(t *testing.T) {
	t.Parallel()
	const choices, tokens = 60, 100
	// Each character of such a string leads to a new state, with dozens of readings.
	var options []harness.JSON
	for n := range 40 {
		options = append(options, harness.JSON{"minLength": 5000 + n})
	}
	costly := harness.Completion(harness.Prompt(1, 10), 1000, answerSchema(harness.JSON{"anyOf": options}), harness.JSON{"n": choices, "stream": true})
	plain := harness.Completion(harness.Prompt(2, 10), tokens)
	cheap := harness.Completion(harness.Prompt(3, 10), tokens, answerSchema(harness.JSON{"items": harness.JSON{"type": "boolean"}, "minItems": tokens}))

	c := harness.New(t)
	w, r := c.Decode("--max-total-tokens=80000"), c.Router()
	neighbours := map[string]harness.JSON{"plain": plain, "cheap": cheap}
	want := map[string]harness.Answer{}
	for name, request := range neighbours {
		want[name] = r.Complete(request)
	}
	generated := func() float64 { return w.Metrics().Sum("baton_decode_tokens_total") }
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pending := r.Begin(ctx, costly)
	harness.Await(t, "the costly choices to be under way", func() bool { return generated() > 2*tokens+4*choices })
	for name, request := range neighbours {
		before := generated()
		if err := r.Complete(request).Diff(want[name]); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		// If each step waited for every mask, each choice would keep up with the neighbour.
		if each := (generated() - before - tokens) / choices; each > tokens*3/4 {
			t.Errorf("the %s neighbour's %d tokens took as long as %.0f of each costly choice", name, tokens, each)
		} else {
			t.Logf("%s: %.0f tokens for each costly choice", name, each)
		}
	}
	after := generated()
	harness.Await(t, "the costly choices to go on", func() bool { return generated() > after+choices })
	cancel()
	_, _ = pending.Result()
	c.AwaitClean()
}

func TestOfflineWorkGivesUpItsSlotAndGoesOnUnchanged(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	w, r := c.Decode("--max-running-requests=1"), c.Router()
	offline := harness.Completion(harness.Prompt(1, 10), 3000, harness.JSON{"service_tier": "flex", "stream": true})
	want := r.Complete(offline)
	pending := r.Begin(t.Context(), offline)
	harness.Await(t, "the offline answer to begin", func() bool { return pending.Received() > 0 })
	r.Complete(harness.Completion(harness.Prompt(2, 10), 4))
	got, err := pending.Result()
	if err != nil {
		t.Fatal(err)
	}
	if err := got.Diff(want); err != nil {
		t.Error(err)
	}
	if retracted := w.Metrics().Sum("baton_offline_retracted_requests_total"); retracted != 1 {
		t.Errorf("offline work was retracted %v times", retracted)
	}
	c.AwaitClean()
}
