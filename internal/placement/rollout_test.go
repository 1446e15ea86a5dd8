package placement

import (
	"testing"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestOpenEndedRequestsSpreadUnlessAWorkerWouldCutThemShort(t *testing.T) {
	for _, policy := range Policies() {
		for name, c := range map[string]struct {
			smaller  uint32
			least    int
			usesBoth bool
		}{
			"a page apart":          {50_000 - testPage, 0, true},
			"smaller, but ample":    {8000, 0, true},
			"room for a few tokens": {1010, 0, false},
			"less than it must get": {8000, 7500, false},
		} {
			r := newRig(t, Config{Policy: policy, AlwaysSplit: true}, 1, 2)
			r.byID["d1"].Capacity.MaxSequenceTokens = c.smaller
			counts := map[string]int{}
			for i := range 20 {
				id := string(rune('a' + i))
				r.Submit(r.time, Request{ID: id, Arrived: r.time, Tokens: 1000, MaxNewTokens: 49_000, OpenEnded: true, MinNewTokens: c.least})
				counts[r.decide()[0].Route.Decode]++
				r.FirstToken(r.time, id)
				r.PrefillEnded(r.time, id)
			}
			if c.usesBoth && counts["d1"] < 8 || !c.usesBoth && counts["d1"] > 0 {
				t.Errorf("%s, %s: %v", policy, name, counts)
			}
		}
	}
}

func TestDrainingWorkerIsOnlyALastResort(t *testing.T) {
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy}, 1, 2)
		r.Report(r.time, "d0", &batonv1.LoadReport{State: batonv1.WorkerState_WORKER_STATE_DRAINING})
		if got := r.try(Request{Tokens: 100, LastResort: true}); got.Route.Decode != "d1" || got.LastResort {
			t.Errorf("%s, beside a ready worker: %+v", policy, got)
		}
		r.RemoveWorker(r.time, "d1")
		r.submit(Request{Tokens: 100})
		if got := r.try(Request{ID: "stranded", Tokens: 100, LastResort: true}); got.ID != "stranded" || got.Route != (Route{Decode: "d0"}) || !got.LastResort {
			t.Errorf("%s, with no ready worker: %+v", policy, got)
		}
	}
}

func TestPauseHoldsRequestsAndCountsAgainstNothing(t *testing.T) {
	slo := SLO{TTFT: 5 * time.Second}
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy, Enforce: true, SLO: slo, MaxQueued: 10 - 1000}, 1, 1)
		r.Hold(r.time, true)
		r.flood(500, Request{Tokens: 200, SLO: slo, LastResort: true})
		if got := r.decide(); len(refused(got)) != 490 || len(got) != 490 {
			t.Fatalf("%s: %d decisions, want 490 refusals", policy, len(got))
		}
		r.time += time.Minute
		if got := r.decide(); len(got) > 0 {
			t.Errorf("%s: %+v", policy, got)
		}
		r.Hold(r.time, false)
		if prefill, decode := r.Desired(r.time); prefill != 1 || decode != 1 {
			t.Errorf("%s: desired %d and %d", policy, prefill, decode)
		}
		r.serve(10, tenTokens)
	}
}

func TestNewPlacerStartsFromWhatTheLastOneLearnt(t *testing.T) {
	old := newRig(t, Config{}, 1, 1)
	arrived := old.time
	old.Hold(old.time, true)
	r := newRig(t, Config{Enforce: true}, 0, 0)
	r.time += time.Minute
	r.Inherit(old.Placer)
	r.Hold(r.time, false)
	r.AddWorker(r.time, old.byID["d0"].Worker)
	r.report("d0", &batonv1.LoadReport{})
	r.Submit(r.time, Request{ID: "held", Arrived: arrived, Tokens: 500, MaxNewTokens: 10, SLO: SLO{TTFT: time.Second}})
	if got := r.decide()[0]; got.Refused || got.PredictedTTFT.Round(10*time.Millisecond) != 500*time.Millisecond {
		t.Errorf("%+v, want a prediction of 500ms", got)
	}
}
