package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

func TestConstrainedRepliesFitAndSurviveAFailover(t *testing.T) {
	t.Parallel()
	const rows = 12
	schema := json.RawMessage(`{"type": "array", "minItems": 12, "maxItems": 12, "items": {
		"type": "object", "required": ["name", "score"],
		"properties": {"name": {"type": "string", "maxLength": 4}, "score": {"type": "integer", "minimum": 3, "maximum": 17}}}}`)
	constrained := func(schema json.RawMessage) harness.JSON {
		return harness.Completion(harness.Prompt(1, 20), 3000, harness.JSON{
			"stream": true, "ignore_eos": false,
			"response_format": harness.JSON{"type": "json_schema", "json_schema": harness.JSON{"name": "rows", "schema": schema}},
		})
	}
	c := harness.New(t)
	plain, r := c.Decode(), c.Router()
	want := r.Complete(constrained(schema))
	var got []struct {
		Name  string
		Score int
	}
	if err := json.Unmarshal([]byte(want.Text), &got); err != nil || len(got) != rows || want.FinishReason != "stop" {
		t.Fatalf("%v: %q (%s)", err, want.Text, want.FinishReason)
	}
	for _, row := range got {
		if utf8.RuneCountInString(row.Name) > 4 || row.Score < 3 || row.Score > 17 {
			t.Errorf("%+v does not fit", row)
		}
	}
	if _, err := r.Try(t.Context(), constrained([]byte(`{"contains": {}}`))); err == nil || !strings.Contains(err.Error(), "contains") {
		t.Errorf("an unenforceable keyword: got %v", err)
	}
	plain.Stop()

	prefill := c.Prefill()
	doomed := c.Proxied(discovery.Decode)
	doomed.Control.HoldAfter(2500)
	pending := r.Begin(t.Context(), constrained(schema))
	harness.Await(t, "the answer to be held up", func() bool { return doomed.Control.Stats().Holding })
	heir := c.Decode("--speculative-ngram=4")
	doomed.Kill()
	doomed.Control.Cut()
	resumed, err := pending.Result()
	if err != nil {
		t.Fatal(err)
	}
	if err := resumed.Diff(want); err != nil || resumed.Timings.Attempts < 2 || resumed.Timings.Worker("grammar") == "" {
		t.Errorf("%v, with the timings %+v", err, resumed.Timings)
	}
	if err := r.Complete(constrained(schema)).Diff(want); err != nil {
		t.Errorf("with the grammar cached: %v", err)
	}
	c.AwaitClean()
	for _, w := range []*harness.Worker{prefill, heir} {
		metrics := w.Metrics()
		compiled := metrics.Sum("baton_grammar_requests_total", "result=compiled")
		if cached := metrics.Sum("baton_grammar_requests_total", "result=cached"); compiled != 1 || cached == 0 {
			t.Errorf("%v grammars were compiled and %v were cached", compiled, cached)
		}
	}
	if heir.Metrics().Sum("baton_speculative_tokens_total", "outcome=rejected") == 0 {
		t.Error("no guess was rolled back")
	}
}
