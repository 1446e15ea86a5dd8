package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
)

// These tests are about the latency policy's behaviour over time, which needs a virtual clock.

func prefiller(o Outcome) string { return o.Route.Prefill }
func decoder(o Outcome) string   { return o.Route.Decode }

func tally(outcomes []Outcome, key func(Outcome) string) map[string]int {
	counts := map[string]int{}
	for _, o := range outcomes {
		counts[key(o)]++
	}
	return counts
}

func between(outcomes []Outcome, from, until time.Duration) []Outcome {
	return slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return o.Arrival < from || o.Arrival >= until })
}

// then appends a trace that starts after a pause.
func then(first workload.Trace, pause time.Duration, second workload.Trace) workload.Trace {
	start := first.Span() + pause
	for _, r := range second.Requests {
		r.Arrival += start
		first.Requests = append(first.Requests, r)
	}
	return first
}

func TestLatencyBeatsEveryBaseline(t *testing.T) {
	requests := chat(1200, 1)
	for _, enforce := range []bool{false, true} {
		cfg := fleet(t, 2, 2)
		cfg.SLO, cfg.Placement.Enforce = limits(), enforce
		rate := goodput(t, cfg, requests).Rate / 1.3
		for _, cfg.Placement.Policy = range placement.Policies()[1:] {
			if _, holds, err := Holds(t.Context(), cfg, requests, rate); holds || err != nil {
				t.Errorf("enforce=%v: %s keeps up at %.1f a second (%v)", enforce, cfg.Placement.Policy, rate, err)
			}
		}
	}
}

func TestBurstDoesNotHerd(t *testing.T) {
	burst := workload.Synthetic{Requests: 40, Input: 2000, Output: 200}.Generate()
	for _, routers := range []int{1, 2} {
		for _, warmUp := range []int{0, 50} {
			t.Run(fmt.Sprintf("%d routers after %d requests", routers, warmUp), func(t *testing.T) {
				cfg := fleet(t, 4, 4)
				cfg.Routers, cfg.Placement.AlwaysSplit = routers, true
				outcomes := replay(t, cfg, then(chat(warmUp, 10), 5*time.Second, burst)).Outcomes[warmUp:]
				for _, counts := range []map[string]int{tally(outcomes, prefiller), tally(outcomes, decoder)} {
					for _, count := range counts {
						if len(counts) != 4 || count < 8 || count > 12 {
							t.Fatalf("want about 10 each: %v", counts)
						}
					}
				}
			})
		}
	}
}

func TestPopularPrefixSticksWhenIdleAndSpreadsUnderLoad(t *testing.T) {
	uses := func(requests int, rate float64) workload.Trace {
		return workload.Synthetic{Requests: requests, Rate: rate, Input: 4400, Output: 10, Prefixes: 1, PrefixTokens: 4096}.Generate()
	}
	cfg := fleet(t, 4, 4)
	cfg.Placement.AlwaysSplit = true
	outcomes := replay(t, cfg, then(then(uses(1, 0), time.Second, uses(20, 0.2)), time.Second, uses(100, 0))).Outcomes
	if idle := tally(outcomes[:21], prefiller); len(idle) != 1 {
		t.Errorf("the prefix moved on an idle fleet: %v", idle)
	}
	if busy := tally(outcomes[21:], prefiller); len(busy) != 4 || busy[outcomes[0].Route.Prefill] > 70 {
		t.Errorf("the prefix pinned its holder: %v", busy)
	}
}

func TestSlowedWorkerLosesItsTrafficAndGetsItBack(t *testing.T) {
	const slowed, recovered = 30 * time.Second, 90 * time.Second
	for _, rate := range []float64{2, 10} {
		cfg := fleet(t, 2, 2)
		cfg.Slow = []Slowdown{{Role: stage.Prefill, Factor: 3, From: slowed, Until: recovered}}
		requests := workload.Synthetic{Requests: int(170 * rate), Rate: rate, Input: 1000, Output: 10, Spread: 0.3}.Generate()
		outcomes := replay(t, cfg, requests).Outcomes
		share := func(outcomes []Outcome) float64 {
			return shareOf(outcomes, func(o Outcome) bool { return o.Route.Prefill == WorkerID(stage.Prefill, 0) })
		}
		before, during := share(between(outcomes, 0, slowed)), share(between(outcomes, slowed, recovered)[30:])
		after := share(between(outcomes, recovered+15*time.Second, recovered+60*time.Second))
		if before < 0.35 || during > 0.15 || after < 0.35 {
			t.Errorf("at %v a second its share was %.2f, then %.2f, then %.2f", rate, before, during, after)
		}
	}
}

func TestOverloadIsRefusedQuicklyAndThroughputHolds(t *testing.T) {
	for _, enforce := range []bool{false, true} {
		cfg := fleet(t, 1, 1)
		cfg.SLO, cfg.Placement = limits(), placement.Config{Enforce: enforce, MaxQueued: 64}
		completed := func(load float64) (perSecond float64, outcomes []Outcome) {
			rate := load * Capacity(cfg, chat(1000, 1))
			result := replay(t, cfg, chat(int(60*rate), rate))
			finished := shareOf(result.Outcomes, func(o Outcome) bool { return o.Finished })
			return finished * float64(len(result.Outcomes)) / result.Elapsed.Seconds(), result.Outcomes
		}
		peak, _ := completed(1)
		overloaded, outcomes := completed(3)
		if overloaded < 0.9*peak {
			t.Errorf("enforce=%v: %.1f complete a second, against %.1f at capacity", enforce, overloaded, peak)
		}
		refused := slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return o.Finished })
		quick := shareOf(refused, func(o Outcome) bool { return o.Held < cfg.SLO.TTFT/10 })
		if len(refused) < len(outcomes)/4 || quick < 0.7 {
			t.Errorf("enforce=%v: %d of %d refused, %.2f of them quickly", enforce, len(refused), len(outcomes), quick)
		}
		// At worst a request is passed over for three limits, and then a full queue is ahead of it.
		longest := 3*cfg.SLO.TTFT.Seconds() + float64(cfg.Placement.MaxQueued)*2000/30_000
		if got := Summarize(outcomes, cfg.SLO); got.TTFT.P99 > longest || enforce && got.LateTTFT > 0.01 {
			t.Errorf("enforce=%v: the queue grew: %+v", enforce, got)
		}
	}
}

func TestNoRequestIsPassedOverForLongerThanThreeLimits(t *testing.T) {
	cfg := fleet(t, 1, 1)
	cfg.SLO, cfg.Placement.AlwaysSplit = limits(), true
	outcomes := replay(t, cfg, chat(600, 17)).Outcomes
	if tally(outcomes, func(o Outcome) string { return string(o.Reason) })[string(placement.Overdue)] == 0 {
		t.Fatal("the load made no request overdue")
	}
	for i, early := range outcomes {
		for _, later := range outcomes[i+1:] {
			if left := later.Arrival + later.Held; left > early.Arrival+3*cfg.SLO.TTFT && left < early.Arrival+early.Held {
				t.Fatalf("%+v went ahead of %+v", later, early)
			}
		}
	}
}

func TestWithoutLimitsMeanTTFTIsLowAndNothingStarves(t *testing.T) {
	cfg, requests := fleet(t, 2, 2), chat(1500, 27)
	cfg.Placement.AlwaysSplit = true
	got := replay(t, cfg, requests).Outcomes
	for _, cfg.Placement.Policy = range placement.Policies()[1:] {
		ours, theirs := Summarize(got, cfg.SLO).TTFT, Summarize(replay(t, cfg, requests).Outcomes, cfg.SLO).TTFT
		if ours.Mean > 0.9*theirs.Mean {
			t.Errorf("TTFT is %+v, and under %s %+v", ours, cfg.Placement.Policy, theirs)
		}
	}
	if longest := slices.MaxFunc(got, func(a, b Outcome) int { return int(a.Held - b.Held) }); longest.Held > 15*time.Second {
		t.Errorf("starved: %+v", longest)
	}
}

func TestPrefillIsLocalOnlyUnderLoadAndSparesTheStreams(t *testing.T) {
	cfg := fleet(t, 1, 2)
	cfg.SLO = limits()
	if idle := Summarize(replay(t, cfg, chat(100, 0.05)).Outcomes, cfg.SLO); idle.LocalPrefill > 0 {
		t.Errorf("%.2f ran locally on an idle fleet", idle.LocalPrefill)
	}
	busy := Summarize(replay(t, cfg, chat(1000, 25)).Outcomes, cfg.SLO)
	if busy.LocalPrefill < 0.3 || busy.Attainment < 0.95 || busy.PredictionError.P50 > 0.1 {
		t.Errorf("at nearly twice what the prefill worker can do: %+v", busy)
	}
}
