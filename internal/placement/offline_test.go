package placement

import (
	"testing"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestOfflineWorkGoesLastAndIsNeverLate(t *testing.T) {
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy, Enforce: true}, 1, 1).withSlots(1)
		r.submit(Request{ID: "offline", Tokens: 200, Offline: true, Priority: -9, SLO: SLO{TTFT: time.Millisecond, TPOT: time.Nanosecond}})
		r.time += time.Hour
		r.submit(Request{ID: "a", Tokens: 200})
		r.submit(Request{ID: "b", Tokens: 200, Priority: 9})
		for i, req := range r.serve(3, tenTokens) {
			if want := []string{"a", "b", "offline"}[i]; req.ID != want {
				t.Errorf("%s: %s was served in place of %s", policy, req.ID, want)
			}
		}
	}
}

func TestOnlineWorkDoesNotWaitForOfflineWork(t *testing.T) {
	slo := SLO{TTFT: time.Second, TPOT: 20 * time.Millisecond}
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy, Enforce: true, AlwaysSplit: true, SLO: slo}, 1, 1)
		r.teachBatchCosts("d0")
		r.flood(300, Request{Tokens: 10, Offline: true})
		placed := r.fill()
		if len(placed) != 200 {
			t.Fatalf("%s: offline work took %d of an idle fleet's 200 slots", policy, len(placed))
		}
		r.report("d0", &batonv1.LoadReport{
			SeenAttempts: placed, RunningRequests: 199, RunningTokens: 99_900, Pools: []*batonv1.PoolUsage{{UsedTokens: 99_900}},
			Queues: &batonv1.Queues{Retracted: 1}, QueuedTokens: 500,
			Offline: &batonv1.OfflineLoad{RunningRequests: 199, RunningTokens: 99_900, QueuedRequests: 1, QueuedTokens: 500},
		})
		r.report("p0", &batonv1.LoadReport{
			RunningRequests: 1, PendingPrefillTokens: 40_000, Offline: &batonv1.OfflineLoad{RunningRequests: 1, PendingPrefillTokens: 40_000},
		})
		if got := r.place(Request{Tokens: 500, SLO: slo}); got.Refused {
			t.Errorf("%s: %+v", policy, got)
		}
	}
}

func TestOfflineWorkLeavesOnlineStreamsTheirTime(t *testing.T) {
	// Beside 10 online streams, a step takes 20 ms.
	for slo, want := range map[SLO]int{{TPOT: 50 * time.Millisecond}: 15, {TPOT: 25 * time.Millisecond}: 0, {}: 6} {
		r := newRig(t, Config{AlwaysSplit: true, SLO: slo}, 1, 1)
		r.teachBatchCosts("d0")
		r.report("d0", &batonv1.LoadReport{RunningRequests: 10})
		r.flood(100, Request{Tokens: 10, Offline: true})
		if got := len(r.fill()); got < want-2 || got > want {
			t.Errorf("with %+v, %d were placed, want about %d", slo, got, want)
		}
	}
}

func TestOfflineWorkIsNoDemandAndTeachesNoLengths(t *testing.T) {
	r := newRig(t, Config{MaxQueued: 100 - 1000}, 1, 1)
	before := r.stats.answers
	for range 50 {
		r.flood(20, Request{Tokens: 4000, Offline: true})
		r.serve(1, func(Request) int { return 100 })
		r.report("p0", &batonv1.LoadReport{Steps: []*batonv1.StepReport{
			{DurationNanos: 4e9, PrefillTokens: 4000, OfflinePrefillTokens: 4000},
			{DurationNanos: 10e6, DecodeSequences: 9000, OfflineDecodeSequences: 9000},
		}})
	}
	if prefill, decode := r.Desired(r.time); prefill != 1 || decode != 1 {
		t.Errorf("desired %d and %d", prefill, decode)
	}
	if r.stats.answers != before || r.stats.meanPromptTokens != 0 {
		t.Errorf("it learnt answers of %v tokens and prompts of %v", r.stats.answers.mean, r.stats.meanPromptTokens)
	}
}
