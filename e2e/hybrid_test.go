package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

// The tiny hybrids, one for each rule of recurrence.
const (
	deltaHybrid = "qwen3.5"
	mambaHybrid = "nemotron-h"
)

const snapshotInterval = 256

// hybrid is a cluster with no workers yet, beside an unsplit worker of the same model.
type hybrid struct {
	*harness.Cluster
	r, unsplit *harness.Router
}

func startHybrid(t *testing.T, fixture string, referenceFlags ...string) hybrid {
	t.Helper()
	c := harness.New(t)
	c.Model = modeltest.Dir(fixture)
	return hybrid{c, c.Router(), reference(t, append(referenceFlags, "--model="+c.Model)...)}
}

// salted keeps a request from the cached prefixes of every other salt.
func salted(request harness.JSON, salt string) harness.JSON {
	request = maps.Clone(request)
	request["cache_salt"] = salt
	return request
}

// repetitive asks for an answer that mostly repeats itself, so that guesses both hit and miss.
func repetitive() harness.JSON { return harness.JSON{"logit_bias": harness.JSON{"7": 40, "8": 38}} }

// lastNewToken is the latest at which a gate can hold an answer, since it stops at a token's first occurrence.
func lastNewToken(answer harness.Answer) int32 {
	last := len(answer.Tokens) - 1
	for slices.Index(answer.Tokens, answer.Tokens[last]) < last {
		last--
	}
	return answer.Tokens[last]
}

func stateSlots(w *harness.Worker, state string) float64 {
	return w.Metrics().Sum("baton_state_slots", "state="+state)
}

func TestAHybridGivesTheUnsplitRepliesAcrossRanksAndWithFP8KV(t *testing.T) {
	t.Parallel()
	schema := json.RawMessage(`{"type": "array", "minItems": 9, "items": {"type": "integer", "minimum": 3, "maximum": 17}}`)
	requests := []harness.JSON{
		harness.Completion(harness.Prompt(1, 150), 20, harness.JSON{"n": 3}),
		harness.Completion(harness.Prompt(1, 170), 5, harness.JSON{"echo": true}),
		harness.Completion(harness.Prompt(2, 20), 60, repetitive()),
		harness.Completion(harness.Prompt(3, 33), 60, harness.JSON{
			"ignore_eos":      false,
			"response_format": harness.JSON{"type": "json_schema", "json_schema": harness.JSON{"name": "list", "schema": schema}},
		}),
	}
	// These lengths end before, at and after the edge of a scan's block, a chunk and an interval.
	for i, length := range []int{1, 15, 16, 17, 64, 65, 257} {
		requests = append(requests, harness.Completion(harness.Prompt(10+i, length), 20))
	}
	for fixture, c := range map[string]struct {
		kv              string
		prefill, decode int
	}{deltaHybrid: {fp8KV, 2, 1}, mambaHybrid: {"--kv-cache-dtype=auto", 1, 2}} {
		t.Run(fixture, func(t *testing.T) {
			t.Parallel()
			h := startHybrid(t, fixture, c.kv)
			p := h.Prefill(withRanks(c.prefill, c.kv, "--chunked-prefill-size=50")...)
			d := h.Decode(withRanks(c.decode, c.kv, "--speculative-ngram=4")...)
			for i, request := range requests {
				want := choices(h.unsplit, salted(request, fmt.Sprint(i)))
				for _, round := range []string{"first", "second"} {
					if got := choices(h.r, request); len(want) == 0 || !reflect.DeepEqual(got, want) {
						t.Errorf("request %d, the %s time:\n got %v\nwant %v", i, round, got, want)
					}
				}
			}
			h.AwaitClean()
			metrics := d.Metrics()
			if computed := metrics.Sum("baton_prefill_tokens_total", "source=computed"); computed != 0 {
				t.Errorf("the decode worker computed %v prompt tokens", computed)
			}
			for _, outcome := range []string{"accepted", "rejected"} {
				if metrics.Sum("baton_speculative_tokens_total", "outcome="+outcome) == 0 {
					t.Errorf("no guess was %s", outcome)
				}
			}
			expectSnapshotsUntilAFlush(t, h.r, p, d)
		})
	}
}

// choices has all that a reply says of its tokens.
func choices(r *harness.Router, request harness.JSON) []any {
	var reply struct{ Choices []any }
	r.Call(http.MethodPost, "/v1/completions", request, &reply)
	return reply.Choices
}

func expectSnapshotsUntilAFlush(t *testing.T, r *harness.Router, workers ...*harness.Worker) {
	t.Helper()
	for _, w := range workers {
		own, theirs := stateSlots(w, "evictable"), harness.Scrape(t, w.MetricsURL+"/sglang").Sum("sglang:mamba_evictable_tokens")
		if own == 0 || theirs != own {
			t.Errorf("%s has %v snapshots, and %v in SGLang's dialect", w.ID, own, theirs)
		}
	}
	r.Call(http.MethodPost, "/flush_cache", nil, nil)
	for _, w := range workers {
		if left := stateSlots(w, "evictable"); left != 0 {
			t.Errorf("%s has %v snapshots after a flush", w.ID, left)
		}
	}
}

func TestAHybridsSecondTurnComputesAtMostOneIntervalAgain(t *testing.T) {
	t.Parallel()
	h := startHybrid(t, deltaHybrid)
	h.Prefill()
	h.Decode()
	for seed, lengths := range []struct{ question, answer int }{{100, 40}, {700, 300}, {1027, 40}} {
		question := harness.Prompt(seed, lengths.question)
		first := harness.Completion(question, lengths.answer)
		turn := slices.Concat(question, h.r.Complete(first).Tokens)
		h.unsplit.Complete(first)
		// A template that drops the reasoning also drops the tokens that opened it.
		for _, shared := range []int{len(turn), len(question) - 4} {
			second := harness.Completion(slices.Concat(turn[:shared], harness.Prompt(9, 30)), 8)
			want := h.unsplit.Complete(salted(second, fmt.Sprint(shared)))
			// A prefill worker has never seen the answer.
			for r, seen := range map[*harness.Router]int{h.unsplit: shared, h.r: min(shared, len(question))} {
				got := r.Complete(second)
				same(t, got, want)
				if cached := got.Usage.Details.CachedTokens; cached == 0 || seen-cached > snapshotInterval {
					t.Errorf("%+v: %d of %d tokens were cached", lengths, cached, seen)
				}
			}
		}
	}
	h.AwaitClean()
}

func TestAHybridWithOneSlotSurvivesAQueueAndFaults(t *testing.T) {
	t.Parallel()
	const oneSlot = "--max-mamba-cache-size=1"
	h := startHybrid(t, mambaHybrid)
	p, d := h.Proxied(discovery.Prefill, oneSlot), h.Decode(oneSlot)
	// So short a prompt has little KV, and its transfer stops in the middle of the state.
	request := harness.Completion(harness.Prompt(1, 10), 60, streamed())
	const midState = 20 << 10
	want := h.unsplit.Complete(request)
	expectRetry := func(got harness.Answer) {
		t.Helper()
		if same(t, got, want); got.Timings.Attempts < 2 {
			t.Errorf("there was no second attempt: %+v", got.Timings)
		}
		h.AwaitClean()
	}

	t.Log("requests wait for the slot")
	long := harness.Completion(harness.Prompt(1, 10), 2000) // long enough for the wait to be worth a diagnosis
	sameAll(t, completeAll(t, h.r, slices.Repeat([]harness.JSON{long}, 12)), slices.Repeat([]harness.Answer{h.unsplit.Complete(long)}, 12))
	var report diagnosis.Report
	h.r.Call(http.MethodGet, "/admin/status", nil, &report)
	if got := report.Diagnosis; got.Bottleneck != diagnosis.StateSlots || !strings.Contains(got.Remedy, "--max-mamba-cache-size") {
		t.Errorf("the diagnosis is %+v", got)
	}

	t.Log("the client hangs up, and its state comes late")
	p.KV.HoldAfter(midState)
	abandoned := h.r.Begin(t.Context(), harness.Completion(harness.Prompt(2, 10), 60))
	awaitHolding(t, p.KV)
	abandoned.Cancel()
	h.AwaitClean()
	p.KV.Release()
	same(t, h.r.Complete(request), want)

	t.Log("the state is damaged")
	p.KV.FlipAfter(midState)
	expectRetry(h.r.Complete(request))

	t.Log("the prefill worker dies")
	p.KV.HoldAfter(midState)
	pending := h.r.Begin(t.Context(), request)
	awaitHolding(t, p.KV)
	h.Prefill(oneSlot)
	kill(p)
	expectRetry(result(t, pending))

	t.Log("the decode worker dies")
	d.Stop()
	doomed, gate := h.Gated(lastNewToken(want), oneSlot)
	pending = h.r.Begin(t.Context(), request)
	harness.Await(t, "the answer is held up", gate.Holding)
	h.Decode(oneSlot)
	doomed.Kill()
	expectRetry(result(t, pending))
}

func TestNewWeightsMeetNoStateOfTheOld(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Model = modeltest.Dir(deltaHybrid)
	next := harness.OtherWeights(t, c.Model, 1)
	request := harness.Completion(harness.Prompt(1, 100), 12)
	want := reference(t, "--model="+next).Complete(request)
	c.Prefill()
	c.Decode()
	r := c.Router()
	if r.Complete(request).Diff(want) == nil {
		t.Fatal("the two sets of weights give one answer")
	}
	update(t, r, next, "next")
	same(t, r.Complete(request), want)
	c.AwaitClean()
}
