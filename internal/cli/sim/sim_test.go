package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
)

// fleet is the built-in profile, with a router's defaults and no limits.
func fleet(t testing.TB, prefill, decode int) Config {
	p, err := profile.Open(profile.H100Llama8B)
	if err != nil {
		t.Fatal(err)
	}
	return Config{Profile: p, Prefill: prefill, Decode: decode, Placement: placement.Config{MaxQueued: 1024}, Seed: 1}
}

func limits() placement.SLO { return placement.SLO{TTFT: time.Second, TPOT: 40 * time.Millisecond} }

func chat(requests int, rate float64) workload.Trace {
	return workload.Synthetic{Requests: requests, Rate: rate, Input: 2000, Output: 60, Spread: 0.8, Seed: 1}.Generate()
}

func replay(t testing.TB, cfg Config, requests workload.Trace) Result {
	t.Helper()
	result, err := Run(t.Context(), cfg, requests)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func goodput(t *testing.T, cfg Config, requests workload.Trace) Goodput {
	t.Helper()
	found, err := FindGoodput(t.Context(), cfg, requests, 0)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got/want-1) <= tolerance) {
		t.Errorf("%s is %.4g, want %.4g within %.0f%%", what, got, want, 100*tolerance)
	}
}

func TestLoneRequestsTakeWhatTheProfileSays(t *testing.T) {
	const input = 30_000
	cfg := fleet(t, 1, 1)
	requests := workload.Synthetic{Requests: 40, Rate: 0.001, Input: input, Output: 101}.Generate()
	got := Summarize(replay(t, cfg, requests).Outcomes, cfg.SLO)
	near(t, "TTFT", got.TTFT.Mean, input/30_000.0+1.05e-9*input*input/2, 0.03)
	near(t, "TPOT", got.TPOT.Mean, 0.006+input*131_072/2.5e12, 0.03)
	if got.TTFT.P99 < 1.03*got.TTFT.P50 {
		t.Errorf("equal requests show no noise: %+v", got.TTFT)
	}
}

func TestTransfersShareALink(t *testing.T) {
	cfg := fleet(t, 4, 1)
	cfg.Placement = placement.Config{Policy: "round-robin"}
	cfg.Profile.LinkBytesPerSecond = 1000 * 131_072
	burst := workload.Synthetic{Requests: 4, Input: 1000, Output: 2}.Generate()
	near(t, "the time for four transfers of a second to one worker", replay(t, cfg, burst).Elapsed.Seconds(), 4, 0.03)
}

func TestPolicyCannotSeeAnOutputsLength(t *testing.T) {
	cfg := fleet(t, 1, 1)
	cfg.SLO = limits()
	requests := chat(300, 40)
	requests.Requests[0].Output = 2000
	changed := requests.ScaleTime(1)
	changed.Requests[200].Output += 500
	before, after := replay(t, cfg, requests).Outcomes[200], replay(t, cfg, changed).Outcomes[200]
	if before.Route != after.Route || before.TTFT != after.TTFT {
		t.Errorf("a longer answer changed its own start: %+v, %+v", before, after)
	}
}

func TestEveryPolicyEndsEveryRequestAndRepeatsItself(t *testing.T) {
	requests := workload.Synthetic{Requests: 150, Rate: 60, Input: 1500, Output: 80, Spread: 1, Prefixes: 3, PrefixTokens: 1024, Seed: 2}.Generate()
	for _, policy := range placement.Policies() {
		for _, prefill := range []int{0, 2} {
			t.Run(fmt.Sprint(policy, prefill), func(t *testing.T) {
				cfg := fleet(t, prefill, 2)
				cfg.Placement.Policy, cfg.Routers, cfg.SLO = policy, 2, limits()
				for i := range cfg.Profile.Decode {
					cfg.Profile.Decode[i].KVTokens = 6000 // so that pages run out
				}
				first := replay(t, cfg, requests)
				for i, o := range first.Outcomes {
					if o.Finished != (o.Input+o.Output <= 6000) || o.Finished == o.TooLong {
						t.Fatalf("request %d: %+v", i, o)
					}
				}
				if !reflect.DeepEqual(first, replay(t, cfg, requests)) {
					t.Error("the same seed gave another result")
				}
			})
		}
	}
}

func TestGoodputIsTheEdge(t *testing.T) {
	cfg, requests := fleet(t, 1, 1), chat(400, 1)
	cfg.Placement.Policy, cfg.SLO = "least-load", limits()
	found := goodput(t, cfg, requests)
	if got := Summarize(found.Result.Outcomes, cfg.SLO).Attainment; got < Attainment {
		t.Errorf("%.3f meet the limits at the goodput", got)
	}
	if _, holds, _ := Holds(t.Context(), cfg, requests, 1.25*found.Rate); holds {
		t.Errorf("the limits still hold well above %.1f a second", found.Rate)
	}

	cfg.SLO.TPOT = time.Millisecond
	if found := goodput(t, cfg, requests.Head(20)); found.Rate != 0 || found.Result.Outcomes == nil {
		t.Errorf("an impossible limit gave a goodput of %v", found.Rate)
	}
	cfg.SLO = placement.SLO{TTFT: time.Hour}
	if !goodput(t, cfg, requests.Head(20)).Unbounded {
		t.Error("a limit that always holds gave a bound")
	}
}

func TestLearntProfilePredictsTheFleetThatItCameFrom(t *testing.T) {
	cfg, requests := fleet(t, 1, 1), chat(600, 12)
	cfg.SLO = limits()
	learnt := cfg
	learnt.Profile = replay(t, cfg, requests).Profile
	near(t, "goodput", goodput(t, learnt, requests).Rate, goodput(t, cfg, requests).Rate, 0.15)
	near(t, "link speed", learnt.Profile.LinkBytesPerSecond, 25e9, 0.01)
}

func TestCancelEndsAReplay(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, fleet(t, 1, 1), chat(10, 1)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestThousandWorkers(t *testing.T) {
	cfg := fleet(t, 500, 500)
	cfg.SLO = limits()
	requests := workload.Synthetic{Requests: 2000, Rate: 3000, Input: 2000, Output: 8, Spread: 0.5}.Generate()
	if got := Summarize(replay(t, cfg, requests).Outcomes, cfg.SLO); got.Attainment < 0.99 {
		t.Errorf("%+v", got)
	}
}

// BenchmarkReplay runs each fleet near its goodput.
func BenchmarkReplay(b *testing.B) {
	for _, c := range []struct {
		name    string
		workers int
		load    workload.Synthetic
	}{
		{"an hour on 8 workers", 8, workload.Synthetic{Requests: 8 * 3600, Rate: 8, Input: 12_000, Output: 340, Spread: 0.9, Prefixes: 500, PrefixTokens: 4096}},
		{"20 s on 1000 workers", 1000, workload.Synthetic{Requests: 20_000, Rate: 1000, Input: 12_000, Output: 340, Spread: 0.9, Prefixes: 500, PrefixTokens: 4096}},
	} {
		b.Run(c.name, func(b *testing.B) {
			cfg, requests := fleet(b, c.workers/2, c.workers/2), c.load.Generate()
			cfg.SLO = placement.SLO{TTFT: 10 * time.Second, TPOT: 40 * time.Millisecond}
			for b.Loop() {
				b.ReportMetric(Summarize(replay(b, cfg, requests).Outcomes, cfg.SLO).Attainment, "attainment")
			}
		})
	}
}
