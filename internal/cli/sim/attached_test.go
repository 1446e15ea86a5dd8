package sim

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
)

func onEachEngine(t *testing.T, prefill, decode int, test func(*testing.T, Config)) {
	for _, engine := range []*profile.Engine{profile.VLLM(), profile.SGLang()} {
		t.Run(fmt.Sprintf("%s %d+%d", engine.Kind, prefill, decode), func(t *testing.T) {
			cfg := fleet(t, prefill, decode)
			cfg.Profile.Engine, cfg.SLO = engine, limits()
			test(t, cfg)
		})
	}
}

func TestCostsAreLearntFromTokensAlone(t *testing.T) {
	for _, prefill := range []int{0, 1} {
		onEachEngine(t, prefill, 2-prefill, func(t *testing.T, cfg Config) {
			result := replay(t, cfg, chat(150, 10))
			learnt := append(result.Profile.Prefill, result.Profile.Decode...)
			for name, size := range map[string]scheduler.Size{
				"a short prompt": {PrefillTokens: 1000, PrefillPairs: 1000 * 1000 / 2},
				"a long prompt":  {PrefillTokens: 8000, PrefillPairs: 8000 * 8000 / 2},
				"a small batch":  {DecodeSequences: 2, DecodeContextTokens: 4000},
				"a large batch":  {DecodeSequences: 30, DecodeContextTokens: 60_000},
			} {
				want := devicemodel.Roofline(&cfg.Profile.Decode[0].Seconds, size)
				near(t, name, devicemodel.Roofline(&learnt[0].Seconds, size), want, 0.2)
			}
			if got := Summarize(result.Outcomes[30:], cfg.SLO).PredictionError; got.P50 > 0.15 {
				t.Errorf("the error of the predicted TTFT is %+v", got)
			}
		})
	}
}

func TestAPlanOnALearntProfileMatchesTheEngines(t *testing.T) {
	for _, prefill := range []int{0, 1} {
		onEachEngine(t, prefill, 2-prefill, func(t *testing.T, cfg Config) {
			requests := chat(300, 12)
			saved, err := json.Marshal(replay(t, cfg, requests).Profile)
			if err != nil {
				t.Fatal(err)
			}
			learnt := cfg
			if learnt.Profile, err = profile.Parse(saved); err != nil || *learnt.Profile.Engine != *cfg.Profile.Engine {
				t.Fatalf("%v: %s", err, saved)
			}
			// The plan is for a split fleet, whether or not the measured one was.
			cfg.Prefill, cfg.Decode, learnt.Prefill, learnt.Decode = 1, 1, 1, 1
			near(t, "goodput", goodput(t, learnt, requests).Rate, goodput(t, cfg, requests).Rate, 0.15)
		})
	}
}

func TestASlowLinkIsLearntWithoutCountingBytes(t *testing.T) {
	cfg := fleet(t, 1, 1)
	cfg.Profile.Engine, cfg.Profile.LinkBytesPerSecond, cfg.Placement.AlwaysSplit = profile.VLLM(), 5e9, true
	near(t, "the link's time for a token", replay(t, cfg, chat(100, 2)).Profile.LinkSecondsPerToken, 131_072/5e9, 0.2)
}

func TestASlowedEngineLosesItsTrafficAndGetsItBack(t *testing.T) {
	const slowed, recovered = 10 * time.Second, 40 * time.Second
	requests := workload.Synthetic{Requests: 500, Rate: 6, Input: 1000, Output: 20, Spread: 0.3}.Generate()
	for role, worker := range map[stage.Role]func(Outcome) string{stage.Prefill: prefiller, stage.Decode: decoder} {
		onEachEngine(t, 2, 2, func(t *testing.T, cfg Config) {
			cfg.Slow = []Slowdown{{Role: role, Factor: 4, From: slowed, Until: recovered}}
			outcomes := replay(t, cfg, requests).Outcomes
			share := func(outcomes []Outcome) float64 {
				return shareOf(outcomes, func(o Outcome) bool { return worker(o) == WorkerID(role, 0) })
			}
			before, during := share(between(outcomes, 0, slowed)), share(between(outcomes, slowed, recovered)[15:])
			after := share(between(outcomes, recovered+15*time.Second, time.Hour))
			if before < 0.35 || during > 0.15 || after < 0.35 {
				t.Errorf("the %s worker's share was %.2f, then %.2f, then %.2f", role, before, during, after)
			}
		})
	}
}

func TestPromptsFollowTheirPrefixesToEngines(t *testing.T) {
	requests := workload.Synthetic{Requests: 200, Rate: 5, Input: 4400, Output: 10, Prefixes: 24, PrefixTokens: 4096}.Generate()
	for _, prefill := range []int{0, 3} {
		onEachEngine(t, prefill, 4-prefill, func(t *testing.T, cfg Config) {
			cfg.Routers = 2
			for i := range cfg.Profile.Decode {
				// No engine holds all the prefixes.
				cfg.Profile.Prefill[i].KVTokens, cfg.Profile.Decode[i].KVTokens = 70_000, 70_000
			}
			ours := Summarize(replay(t, cfg, requests).Outcomes[100:], cfg.SLO).CacheHit
			cfg.Placement.Policy = "round-robin"
			if theirs := Summarize(replay(t, cfg, requests).Outcomes[100:], cfg.SLO).CacheHit; ours < 0.8 || theirs > 0.65 {
				t.Errorf("%.2f of the tokens were cached, and %.2f under round-robin", ours, theirs)
			}
		})
	}
}

func TestLatencyBeatsTheEnginesOwnRoutersRules(t *testing.T) {
	requests := chat(400, 1)
	for _, prefill := range []int{0, 2} {
		onEachEngine(t, prefill, 4-prefill, func(t *testing.T, cfg Config) {
			rate := goodput(t, cfg, requests).Rate / 1.15
			for _, cfg.Placement.Policy = range []string{"round-robin", "least-load", "cache-aware"} {
				if _, holds, err := Holds(t.Context(), cfg, requests, rate); holds || err != nil {
					t.Errorf("%s keeps up at %.1f a second (%v)", cfg.Placement.Policy, rate, err)
				}
			}
		})
	}
}

func TestUnsplitEnginesHoldNoPromptUnderALightLoad(t *testing.T) {
	onEachEngine(t, 0, 2, func(t *testing.T, cfg Config) {
		cfg.Routers = 2
		if held := shareOf(replay(t, cfg, chat(200, 3)).Outcomes, func(o Outcome) bool { return o.Held > cfg.SLO.TTFT/4 }); held > 0.02 {
			t.Errorf("%.2f were held for long", held)
		}
	})
}

func TestOverduePromptsSpareTheStreamsOfUnsplitEngines(t *testing.T) {
	onEachEngine(t, 0, 2, func(t *testing.T, cfg Config) {
		requests := chat(600, 1)
		got := Summarize(replay(t, cfg, requests.AtRate(Capacity(cfg, requests))).Outcomes, cfg.SLO)
		if got.TTFT.P99 < 3 || got.TTFT.P99 > 4.5 || got.LateTPOT > 0.05 {
			t.Errorf("want some overdue, none starved and the streams on time: %+v", got)
		}
	})
}

func TestEnginesRefuseEarlyUnderOverload(t *testing.T) {
	onEachEngine(t, 1, 1, func(t *testing.T, cfg Config) {
		cfg.Placement.Enforce = true
		if got := Summarize(replay(t, cfg, chat(600, 60)).Outcomes, cfg.SLO); got.Refused < 0.15 || got.LateTTFT > 0.03 || got.Attainment < 0.4 {
			t.Errorf("%+v", got)
		}
	})
}

func TestOfflineWorkOnEnginesSparesOnlineWork(t *testing.T) {
	bulk := workload.Synthetic{Requests: 150, Input: 6000, Output: 100, Spread: 0.5, Seed: 3}.Generate().From(workload.Client{Offline: true})
	for _, prefill := range []int{0, 2} {
		onEachEngine(t, prefill, 4-prefill, func(t *testing.T, cfg Config) {
			var online []Outcome
			for _, o := range replay(t, cfg, chat(200, 8).Beside(bulk)).Outcomes {
				if !o.Client.Offline {
					online = append(online, o)
				}
			}
			if got := Summarize(online, cfg.SLO); got.Attainment < 0.97 {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestEveryPolicyEndsEveryRequestOnEnginesAndLeavesNothing(t *testing.T) {
	requests := workload.Synthetic{Requests: 100, Rate: 60, Input: 1500, Output: 40, Spread: 1, Prefixes: 3, PrefixTokens: 1024, Seed: 2}.Generate()
	requests.Requests[0].Input, requests.Requests[0].Output, requests.Requests[1].Output = 1, 1, 1
	for _, prefill := range []int{0, 1} {
		onEachEngine(t, prefill, 2, func(t *testing.T, cfg Config) {
			cfg.Routers = 2
			for i := range cfg.Profile.Decode {
				cfg.Profile.Decode[i].KVTokens = 6000 // so that pages run out
			}
			for _, cfg.Placement.Policy = range placement.Policies() {
				s, err := newSimulation(cfg, requests)
				if err != nil {
					t.Fatal(err)
				}
				s.At(0, func() { s.arrive(0) })
				for more := true; more; {
					more = s.Advance()
				}
				for i, o := range s.outcomes {
					local := o.Finished && o.Route.Prefill == ""
					if o.Finished == o.TooLong || local && prefill > 0 && cfg.Profile.Engine.NeedsPrefill {
						t.Fatalf("%s, request %d: %+v", cfg.Placement.Policy, i, o)
					}
				}
				for id, w := range s.workers {
					if got := w.kind.report(); got.GetRunningRequests() > 0 || got.GetQueues().String() != "" || got.GetPools()[0].GetUsedTokens() > 0 {
						t.Errorf("%s leaves %s with %v", cfg.Placement.Policy, id, got)
					}
				}
				if !reflect.DeepEqual(s.outcomes, replay(t, cfg, requests).Outcomes) {
					t.Errorf("%s: the same seed gave another result", cfg.Placement.Policy)
				}
			}
		})
	}
}
