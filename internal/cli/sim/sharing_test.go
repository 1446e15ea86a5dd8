package sim

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement"
)

// shape is a kind of traffic, by its mean lengths.
type shape struct {
	name          string
	input, output int
}

var (
	chats     = shape{"chat", 1000, 200}
	summaries = shape{"summary", 4000, 50}
	// Essays fill a worker's slots first, and reports its pages.
	essays  = shape{"essay", 200, 1000}
	reports = shape{"report", 3000, 1000}
)

// traffic draws a client's requests for a time, at a multiple of the fleet's capacity.
func (s shape) traffic(cfg Config, client workload.Client, load float64, span time.Duration, seed uint64) workload.Trace {
	synthetic := workload.Synthetic{Requests: 2000, Input: s.input, Output: s.output, Spread: 0.6, Seed: seed}
	synthetic.Rate = load * Capacity(cfg, synthetic.Generate())
	synthetic.Requests = int(synthetic.Rate * span.Seconds())
	return synthetic.Generate().From(client)
}

func sentBy(outcomes []Outcome, client workload.Client) []Outcome {
	return slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return o.Client != client })
}

// throughput is the prompt and answer tokens a second of the requests that end in the last two thirds of a span.
func throughput(outcomes []Outcome, span time.Duration) float64 {
	tokens := 0
	for _, o := range outcomes {
		if ended := o.Arrival + o.TTFT + o.TPOT*time.Duration(o.Output-1); o.Finished && span/3 <= ended && ended < span {
			tokens += o.Input + o.Output
		}
	}
	return float64(tokens) / (span - span/3).Seconds()
}

// setting is a fleet and its limits.
type setting struct {
	prefill, decode int
	slo             placement.SLO
	enforce         bool
}

func (s setting) String() string {
	limits := "no-limits"
	if s.enforce {
		limits = "enforce"
	} else if s.slo != (placement.SLO{}) {
		limits = "observe"
	}
	return fmt.Sprintf("%d+%d/%s", s.prefill, s.decode, limits)
}

func (s setting) config(t testing.TB, seed uint64) Config {
	cfg := fleet(t, s.prefill, s.decode)
	cfg.SLO, cfg.Placement.Enforce, cfg.Seed = s.slo, s.enforce, seed
	return cfg
}

var (
	lightTeam  = workload.Client{Tenant: "light"}
	greedyTeam = workload.Client{Tenant: "greedy"}
	offline    = workload.Client{Offline: true}
)

// besideGreedy replays a light team's chats, at 5% of the fleet's capacity, alone and then beside
// a team that offers ten times the capacity.
func besideGreedy(t testing.TB, cfg Config, greedy shape, span time.Duration) (alone, beside Summary) {
	light := chats.traffic(cfg, lightTeam, 0.05, span, cfg.Seed)
	both := light.Beside(greedy.traffic(cfg, greedyTeam, 10, span, cfg.Seed+100))
	return Summarize(replay(t, cfg, light).Outcomes, cfg.SLO), Summarize(sentBy(replay(t, cfg, both).Outcomes, lightTeam), cfg.SLO)
}

// filling is the effect of offline work on a half-loaded fleet.
type filling struct {
	// goodput is the online requests that meet the limits, and tpot their median TPOT, over those with no offline work.
	goodput, tpot float64
	// throughput is that of both classes, over the fleet's peak.
	throughput float64
}

// fillWithOffline offers more offline work than the fleet can do. The peak is the best throughput
// under online overload with no limits, of the default policy and of least-load.
func fillWithOffline(t testing.TB, cfg Config, s shape, span time.Duration) filling {
	overload := s.traffic(cfg, workload.Client{}, 1.5, span, cfg.Seed+100)
	peak := 0.0
	for _, policy := range []string{placement.DefaultPolicy, "least-load"} {
		unlimited := cfg
		unlimited.SLO, unlimited.Placement.Policy = placement.SLO{}, policy
		peak = max(peak, throughput(replay(t, unlimited, overload).Outcomes, span))
	}
	half := peak / float64(s.input+s.output) / overload.Rate() * 1.5 / 2
	online := s.traffic(cfg, workload.Client{}, half, span, cfg.Seed)
	alone := Summarize(replay(t, cfg, online).Outcomes, cfg.SLO)
	outcomes := replay(t, cfg, online.Beside(overload.From(offline))).Outcomes
	filled := Summarize(sentBy(outcomes, workload.Client{}), cfg.SLO)
	return filling{
		goodput:    filled.Attainment / alone.Attainment,
		tpot:       filled.TPOT.P50 / alone.TPOT.P50,
		throughput: throughput(outcomes, span) / peak,
	}
}

func TestLightTeamKeepsItsLatencyBesideAGreedyOne(t *testing.T) {
	for _, c := range []struct {
		setting setting
		greedy  shape
	}{
		{setting{1, 1, limits(), false}, summaries},
		{setting{1, 1, placement.SLO{}, false}, essays},
		{setting{1, 1, limits(), true}, reports},
	} {
		cfg := c.setting.config(t, 1)
		cfg.Placement.MaxQueued = 128
		if alone, beside := besideGreedy(t, cfg, c.greedy, 30*time.Second); beside.TTFT.P99 > 2*alone.TTFT.P99 || beside.Refused > 0 {
			t.Errorf("%v, %s: TTFT is %+v alone and %+v beside them; %.2f refused", c.setting, c.greedy.name, alone.TTFT, beside.TTFT, beside.Refused)
		}
	}
}

func TestOfflineWorkFillsAFleetAndSparesTheOnlineWork(t *testing.T) {
	for _, s := range []setting{{1, 1, limits(), false}, {0, 1, limits(), false}} {
		if got := fillWithOffline(t, s.config(t, 1), chats, 30*time.Second); got.goodput < 0.95 || got.throughput < 0.85 {
			t.Errorf("%v: %+v", s, got)
		}
	}
}

const (
	benchSeeds = 2
	benchSpan  = time.Minute
)

// BenchmarkGreedyNeighbour reports the light team's p99 TTFT, for the worst of a few seeds.
func BenchmarkGreedyNeighbour(b *testing.B) {
	for _, s := range []setting{{2, 2, placement.SLO{}, false}, {2, 2, limits(), false}, {2, 2, limits(), true}, {0, 4, limits(), false}} {
		for _, greedy := range []shape{chats, summaries, essays, reports} {
			b.Run(fmt.Sprint(s, "/", greedy.name), func(b *testing.B) {
				var worst, worstAlone, refused float64
				for b.Loop() {
					for seed := range uint64(benchSeeds) {
						alone, beside := besideGreedy(b, s.config(b, seed), greedy, benchSpan)
						if ratio := beside.TTFT.P99 / alone.TTFT.P99; ratio > worst {
							worst, worstAlone = ratio, alone.TTFT.P99
						}
						refused = max(refused, beside.Refused)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(worst, "p99-over-alone")
				b.ReportMetric(1000*worstAlone, "ms-p99-alone")
				b.ReportMetric(100*refused, "%-refused")
			})
		}
	}
}

// BenchmarkOfflineFilling reports each figure for its worst of a few seeds.
func BenchmarkOfflineFilling(b *testing.B) {
	for _, s := range []setting{{2, 2, limits(), false}, {0, 4, limits(), false}, {2, 2, placement.SLO{}, false}} {
		for _, traffic := range []shape{chats, summaries, essays, reports} {
			b.Run(fmt.Sprint(s, "/", traffic.name), func(b *testing.B) {
				worst := filling{goodput: math.Inf(1), throughput: math.Inf(1)}
				for b.Loop() {
					for seed := range uint64(benchSeeds) {
						got := fillWithOffline(b, s.config(b, seed), traffic, benchSpan)
						worst = filling{min(worst.goodput, got.goodput), max(worst.tpot, got.tpot), min(worst.throughput, got.throughput)}
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*worst.goodput, "%-online-goodput")
				b.ReportMetric(worst.tpot, "tpot-over-alone")
				b.ReportMetric(100*worst.throughput, "%-of-peak")
			})
		}
	}
}
