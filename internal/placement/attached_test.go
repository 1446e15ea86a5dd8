package placement

import (
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func attachedRig(t *testing.T, cfg Config, prefills, decodes int, engine *batonv1.Engine) *rig {
	r := newRig(t, cfg, prefills, decodes)
	for _, w := range r.byID {
		w.Engine = &batonv1.Engine{SerialHandoff: engine.GetSerialHandoff(), NeedsPrefill: engine.GetNeedsPrefill() && w.Role == stage.Decode}
		r.report(w.ID, &batonv1.LoadReport{Offline: &batonv1.OfflineLoad{}})
	}
	return r
}

func TestAnEngineThatNeedsAPrefillWorkerIsNeverGivenAPrompt(t *testing.T) {
	split := Route{Prefill: "p0", Decode: "d0"}
	for _, policy := range Policies() {
		for name, req := range map[string]Request{
			"plain":             {},
			"offline":           {Offline: true},
			"failed there":      {Resumed: true, Avoid: []string{"p0"}},
			"on trial":          {Resumed: true, Alone: true},
			"other arithmetic":  {Resumed: true, Arithmetic: "d0"},
			"after a local one": {Follows: Route{Decode: "d0"}},
			"last resort":       {LastResort: true},
		} {
			r := attachedRig(t, Config{Policy: policy}, 1, 1, &batonv1.Engine{NeedsPrefill: true})
			req.Tokens = 1000
			r.holds("d0", 992)
			if req.LastResort {
				r.Report(r.time, "d0", &batonv1.LoadReport{State: batonv1.WorkerState_WORKER_STATE_DRAINING})
			}
			r.Report(r.time, "p0", &batonv1.LoadReport{State: batonv1.WorkerState_WORKER_STATE_CORDONED})
			r.submit(req)
			if got := r.decide(); len(got) > 0 || r.Obstacle() != stage.Worker {
				t.Errorf("%s, %s, with no prefill worker: %+v, waiting for %q", policy, name, got, r.Obstacle())
			}
			r.report("p0", &batonv1.LoadReport{PendingPrefillTokens: 20_000})
			got := r.decide()
			r.report("p0", &batonv1.LoadReport{})
			if got = append(got, r.decide()...); len(got) != 1 || got[0].Route != split {
				t.Errorf("%s, %s: %+v", policy, name, got)
			}
		}
	}
}

func TestAnUnsplitRequestGoesToADecodeWorkerAlone(t *testing.T) {
	for _, policy := range Policies() {
		for _, offline := range []bool{false, true} {
			r := attachedRig(t, Config{Policy: policy, AlwaysSplit: true}, 1, 1, &batonv1.Engine{NeedsPrefill: true})
			if got := r.try(Request{Tokens: 100, Unsplit: true, Offline: offline}); got.Route != (Route{Decode: "d0"}) || got.Reason != Unsplit {
				t.Errorf("%s: %+v", policy, got)
			}
		}
	}
}

func TestASplitTrialHasBothWorkersToItself(t *testing.T) {
	r := attachedRig(t, Config{Policy: "round-robin"}, 1, 2, &batonv1.Engine{NeedsPrefill: true})
	trial := r.place(Request{Tokens: 10, Resumed: true, Alone: true})
	r.submit(Request{Tokens: 10})
	if got := r.decide(); len(got) > 0 {
		t.Errorf("beside the trial's prefill: %+v", got)
	}
	r.PrefillEnded(r.time, trial.ID)
	if got := r.decide(); len(got) != 1 || got[0].Route.Decode == trial.Route.Decode {
		t.Errorf("after the trial's prefill: %+v", got)
	}
}

func TestAWorkerHasTheAdaptersOfItsLatestReport(t *testing.T) {
	r := attachedRig(t, Config{}, 0, 2, nil)
	needs := Request{Tokens: 10, Needs: feature.Set{feature.Adapter("sql")}}
	for _, holder := range []string{"d0", "d1", "d0"} {
		r.report("d0", &batonv1.LoadReport{Adapters: []string{"other"}})
		r.report("d1", &batonv1.LoadReport{})
		r.report(holder, &batonv1.LoadReport{Adapters: []string{"other", "sql"}})
		for range 3 {
			if got := r.try(needs).Route.Decode; got != holder {
				t.Errorf("went to %s, and %s has the adapter", got, holder)
			}
		}
	}
}

func TestALongPromptWithNoStepReportsIsWaitedOutAndNotPassed(t *testing.T) {
	r := attachedRig(t, Config{AlwaysSplit: true}, 1, 1, nil)
	long := r.place(Request{Tokens: 5000})
	sent := r.time
	r.submit(Request{Tokens: 10, Priority: -1})
	for r.Held() > 0 && r.time < sent+time.Minute {
		r.report("p0", &batonv1.LoadReport{SeenAttempts: []string{long.ID}, RunningRequests: 1, PendingPrefillTokens: 5000})
		r.decide()
	}
	if waited := r.time - sent; waited < 4900*time.Millisecond || waited > 5*time.Second {
		t.Errorf("the next was sent after %v, want just before 5s", waited)
	}
}

// An engine fills a step with a prompt only if it has the prompt when that step begins.
func TestADecodeEngineHasItsNextPromptAStepBeforeTheLastEnds(t *testing.T) {
	const step, prompt = 200 * time.Millisecond, 2 * time.Second
	for name, c := range map[string]struct {
		prefills int
		slo      SLO
	}{
		"unsplit":                      {},
		"beside a busy prefill worker": {1, SLO{TTFT: 10 * time.Second, TPOT: time.Second}},
	} {
		r := attachedRig(t, Config{SLO: c.slo}, c.prefills, 1, nil)
		for range 50 {
			r.report("d0", &batonv1.LoadReport{Steps: []*batonv1.StepReport{
				{DurationNanos: int64(step), DecodeSequences: 1, DecodeContextTokens: 100},
			}})
		}
		if c.prefills > 0 {
			r.report("p0", &batonv1.LoadReport{PendingPrefillTokens: 40_000})
		}
		r.place(Request{Tokens: 2000})
		ends := r.time + prompt
		r.submit(Request{Tokens: 2000})
		var next []Decision
		for len(next) == 0 && r.time < ends {
			next = r.decide()
		}
		if early := ends - r.time; early < step || early > 3*step || next[0].Route != (Route{Decode: "d0"}) {
			t.Errorf("%s: %+v was sent %v early, with steps of %v", name, next, early, step)
		}
	}
}

func TestAPredictionIncludesTheHandoff(t *testing.T) {
	r := attachedRig(t, Config{AlwaysSplit: true}, 1, 1, &batonv1.Engine{SerialHandoff: true})
	for i := range 20 {
		tokens := 100 + 20*i
		id := r.place(Request{Tokens: tokens}).ID
		r.Observe(r.time, id, stage.Span{Stage: stage.PrefillForward, Duration: time.Duration(tokens) * time.Millisecond})
		r.time += time.Duration(tokens) * 1500 * time.Microsecond
		r.FirstToken(r.time, id)
		r.Finished(r.time, id, 1, true)
	}
	if got := r.place(Request{Tokens: 2000}).PredictedTTFT.Round(100 * time.Millisecond); got != 3*time.Second {
		t.Errorf("predicted %v, want 2s of prefill and 1s of transfer", got)
	}
}

func TestOfflineWorkLeavesAnAttachedPrefillWorkerToOnlineWork(t *testing.T) {
	r := attachedRig(t, Config{AlwaysSplit: true, SLO: SLO{TTFT: time.Second}}, 2, 1, nil)
	r.try(Request{Tokens: 10})
	for range 2 {
		r.submit(Request{Tokens: 5000, Offline: true})
	}
	placed := r.decide()
	if len(placed) != 1 {
		t.Fatalf("%+v, want one of the two", placed)
	}
	if got := r.place(Request{Tokens: 10}); got.Route.Prefill == placed[0].Route.Prefill {
		t.Errorf("%+v waits behind %+v", got, placed[0])
	}
}
