package placement

import (
	"math"
	"slices"
	"testing"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// These tests are about what one request's settings must not do to the others.

// teachBatchCosts makes a decode step take 10 ms, and 1 ms more for each sequence.
func (r *rig) teachBatchCosts(id string) {
	for i := range uint32(60) {
		sequences := 1 + i%30
		r.report(id, &batonv1.LoadReport{Steps: []*batonv1.StepReport{{DurationNanos: int64(10+sequences) * 1e6, DecodeSequences: sequences}}})
	}
}

func TestTinyTTFTLimitDoesNotBuyTheHeadOfTheQueue(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 1, 1)
	r.submit(Request{ID: "plain", Tokens: 200})
	r.submit(Request{ID: "tiny", Tokens: 200, SLO: SLO{TTFT: time.Millisecond}})
	if got := r.drain(); got != "plain tiny" {
		t.Errorf("dispatched %q", got)
	}
}

func TestHugeTTFTLimitDoesNotOverflow(t *testing.T) {
	r := newRig(t, Config{Enforce: true}, 1, 1)
	if got := r.place(Request{Tokens: 100, SLO: SLO{TTFT: math.MaxInt64, TPOT: math.MaxInt64}}); got.Refused {
		t.Errorf("%+v", got)
	}
}

func TestOwnLimitsLeaveTheScalingSignalAlone(t *testing.T) {
	desired := func(odd Request) [2]int {
		r := newRig(t, Config{Enforce: true, SLO: SLO{TTFT: time.Second, TPOT: 100 * time.Millisecond}}, 1, 1)
		r.teachBatchCosts("d0")
		for range settledSamples {
			r.report("p0", &batonv1.LoadReport{Steps: []*batonv1.StepReport{{DurationNanos: 500e6, PrefillTokens: 500}}})
		}
		r.try(Request{Tokens: 10})
		for range 200 {
			r.report("d0", &batonv1.LoadReport{Steps: []*batonv1.StepReport{{DurationNanos: 60e6, DecodeSequences: 50}}})
			r.try(odd)
		}
		prefill, decode := r.Desired(r.time)
		return [2]int{prefill, decode}
	}
	want := desired(Request{Tokens: 10})
	for _, odd := range []Request{
		{Tokens: 10, SLO: SLO{TPOT: 12 * time.Millisecond}},
		{Tokens: 900, SLO: SLO{TPOT: time.Millisecond}},
		{Tokens: 900, SLO: SLO{TTFT: time.Millisecond}},
		{Tokens: 40_000, SLO: SLO{TTFT: time.Second}},
	} {
		if got := desired(odd); got != want {
			t.Errorf("%+v moved the signal from %v to %v", odd, want, got)
		}
	}
}

func TestRequestsThatWaitForTheirOwnTPOTLimitHoldUpNobody(t *testing.T) {
	slo := SLO{TTFT: 2 * time.Second, TPOT: 100 * time.Millisecond}
	r := newRig(t, Config{Enforce: true, AlwaysSplit: true, SLO: slo}, 1, 1)
	r.teachBatchCosts("d0")
	r.report("d0", &batonv1.LoadReport{RunningRequests: 20})
	r.flood(3*maxExamined, Request{Tokens: 10, Priority: -1, SLO: SLO{TPOT: 15 * time.Millisecond}})
	if got := r.decide(); len(got) > 0 {
		t.Fatalf("placed beyond their limit: %+v", got)
	}
	if got := r.place(Request{Tokens: 100, SLO: slo}); got.Refused {
		t.Errorf("%+v", got)
	}
}

func TestLooseTPOTLimitDoesNotOverfillASharedBatch(t *testing.T) {
	r := newRig(t, Config{SLO: SLO{TPOT: 20 * time.Millisecond}}, 1, 1)
	r.teachBatchCosts("d0")
	r.flood(50, Request{Tokens: 10, SLO: SLO{TPOT: time.Hour}})
	if got := len(r.fill()); got < 8 || got > 11 {
		t.Errorf("%d were placed, where 10 take a step to the router's limit", got)
	}
}

func TestOverdueGiantKeepsOneWorkerAndNotAll(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 1, 2)
	for id, used := range map[string]uint64{"d0": 70_000, "d1": 80_000} {
		r.report(id, &batonv1.LoadReport{RunningRequests: 3, Pools: []*batonv1.PoolUsage{{UsedTokens: used}}})
	}
	r.submit(Request{Tokens: 40_000})
	r.time += time.Minute
	for range 4 {
		if got := r.try(Request{Tokens: 100}); got.Route.Decode != "d1" {
			t.Errorf("%+v took the pages that the giant waits for", got)
		}
	}
}

func TestRequestsThatFitNoWorkerHoldUpNobody(t *testing.T) {
	for _, policy := range Policies() {
		slo := SLO{TTFT: time.Second}
		r := newRig(t, Config{Policy: policy, Enforce: true, SLO: slo}, 1, 1)
		r.flood(3*maxExamined, Request{Tokens: 49_950, Admitted: true})
		r.decide()
		r.time += time.Minute
		if got := r.place(Request{Tokens: 100, SLO: slo}); got.Refused {
			t.Errorf("%s: %+v", policy, got)
		}
		if prefill, _ := r.Desired(r.time); prefill != 1 {
			t.Errorf("%s: they call for %d prefill workers", policy, prefill)
		}
	}
}

func TestShortOrUrgentPromptIsSentPastALongPrefill(t *testing.T) {
	for name, c := range map[string]struct {
		req      Request
		reorders bool
		passes   bool
	}{
		"short":                  {Request{Tokens: 20}, true, true},
		"urgent":                 {Request{Tokens: 30_000, Priority: -1}, true, true},
		"as long":                {Request{Tokens: 30_000}, true, false},
		"short, of low priority": {Request{Tokens: 20, Priority: 1}, true, false},
		"on an older worker":     {Request{Tokens: 20}, false, false},
	} {
		r := newRig(t, Config{AlwaysSplit: true}, 1, 1)
		long := r.place(Request{Tokens: 40_000})
		report := &batonv1.LoadReport{SeenAttempts: []string{long.ID}, RunningRequests: 1, PendingPrefillTokens: 40_000}
		if c.reorders {
			report.Offline = &batonv1.OfflineLoad{}
		}
		r.report("p0", report)
		id := r.submit(c.req)
		got := r.decide()
		if c.passes != slices.ContainsFunc(got, func(d Decision) bool { return d.ID == id }) {
			t.Errorf("%s: %+v", name, got)
		} else if own := time.Duration(c.req.Tokens) * time.Millisecond; c.passes && (got[0].PredictedTTFT-own-512*time.Millisecond).Abs() > own/10+100*time.Millisecond {
			t.Errorf("%s: predicted %v, want one chunk and %v", name, got[0].PredictedTTFT, own)
		}
	}
}
