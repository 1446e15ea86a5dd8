//go:build peers

package attachbench

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/cli/plan"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement/profile"
)

const (
	baton = "baton"
	// Each router first gets the trace's start, with other prompts and short answers.
	warmRequests, warmClients, warmOutput = 32, 8, 32
	warmSeed, seed                        = 2, 1
	// A run takes little of the host once quietShare of its requests have ended.
	quietShare = 0.96
)

// setup is one router with one policy, in front of one ratio of a cell's workers.
type setup struct {
	*cell
	router string
	policy policy
	fleet  plan.Fleet
	// screening runs only choose a peer's ratio and policy. Their engines send few chunks, which
	// changes neither TTFT nor TPOT, and spares the host so much that they can run twice as fast.
	screening bool
	// guess is the goodput of a simulation or a screening.
	guess float64
}

// factor is the run's slowdown.
func (s setup) factor() float64 {
	if s.screening {
		return s.slowdown / 2
	}
	return s.slowdown
}

func (s setup) slowed(d time.Duration) time.Duration { return time.Duration(float64(d) * s.factor()) }

func (s setup) key() key {
	return key{s.cell.String(), s.router, s.policy.name, s.factor(), len(s.trace.Requests), s.screening, s.fleet}
}

func (s setup) String() string {
	name := fmt.Sprintf("%s %s %s %d+%d", s.cell, s.router, s.policy.name, s.fleet.Prefill, s.fleet.Decode)
	if s.screening {
		return name + " (screening)"
	}
	return name
}

// cores estimates the processor time that a run takes in each second, from measurements on a
// small x86 server. It decides only how many run side by side.
func (s setup) cores(rate float64) float64 {
	idle, perOutput, perInput := 0.01, 80e-6, 0.5e-6
	if s.router == baton {
		idle, perOutput = 0.03, 120e-6
	} else if s.screening {
		perOutput = 18e-6
	}
	var work float64
	for _, r := range s.trace.Requests {
		work += float64(r.Output)*perOutput + float64(r.Input)*perInput
	}
	return idle + work/float64(len(s.trace.Requests))*rate/s.factor()
}

// device makes the slow worker the last one, since the peers give ties to the first.
func (s setup) device(i int) []string {
	factor := s.factor()
	if s.slow && i == workers-1 {
		factor *= slowFactor
	}
	flags := []string{"--profile=" + profile.H100Llama8B, fmt.Sprint("--slowdown=", factor), fmt.Sprint("--noise-seed=", i)}
	if s.screening {
		flags = append(flags, "--stream-interval=1000")
	}
	return flags
}

// run replays the trace on new processes. It stops once the attainment must end below floor. It
// calls quiet when only a few long answers are left.
func (s setup) run(t *testing.T, rate, floor float64, quiet func()) record {
	limits := bench.SLO{TTFT: s.slowed(s.ttft), TPOT: s.slowed(tpot)}
	fleet := s.engine.startEngines(t, harness.Model(t, harness.JSON{"max_position_embeddings": 1 << 17}), s.fleet, s.device)
	target := bench.Target{Model: harness.ModelName, Digits: true, Timeout: s.slowed(10 * time.Minute)}
	var own *harness.Router
	if s.router == baton {
		own = startBaton(t, fleet, "--policy="+s.policy.name, "--local-prefill=auto", fmt.Sprint("--slo-ttft=", limits.TTFT), fmt.Sprint("--slo-tpot=", limits.TPOT))
		target.URL = own.URL
	} else {
		target.URL = peers.Start(t, s.engine.peer, fleet, s.policy.flags...).URL
	}
	warm(t, target, s.trace)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var misses atomic.Int64
	allowed := (1-floor)*float64(len(s.trace.Requests)) + 1e-6
	missed := func() {
		if float64(misses.Add(1)) > allowed {
			stop()
		}
	}
	var ends atomic.Int64
	ended := func() {
		if float64(ends.Add(1)) >= quietShare*float64(len(s.trace.Requests)) {
			quiet()
		}
	}
	warmed, before := totals(t, fleet), readTicks(t)
	report, err := bench.Run(ctx, bench.Config{Target: target, Trace: s.trace.AtRate(rate / s.factor()), Seed: seed, SLO: limits, Missed: missed, Ended: ended})
	must(t, err)
	r := record{
		key: s.key(), trial: trial{rate, report.SLOAttainment}, Stopped: report.Interrupted, Refused: report.Refused, Failed: report.Failed,
		TTFT: report.TTFT.P90 / s.factor(), TPOT: report.TPOT.P90 / s.factor(), HostBusy: readTicks(t).busySince(before),
	}
	if r.Stopped {
		r.Met = hopeless
	}
	for i, total := range totals(t, fleet) {
		r.Computed = append(r.Computed, total.ComputedTokens-warmed[i].ComputedTokens)
		r.Generated = append(r.Generated, total.GeneratedTokens-warmed[i].GeneratedTokens)
	}
	for _, problem := range report.Problems {
		fmt.Printf("%s: %d failed with %q\n", s, problem.Count, problem.Message)
	}
	if own != nil && r.passed() {
		own.Call(http.MethodGet, "/admin/profile", nil, &r.Profile)
	}
	return r
}

// warm also checks that a prompt reaches the engines as the number of tokens that the trace has.
func warm(t *testing.T, target bench.Target, trace workload.Trace) {
	trace.Requests = slices.Clone(trace.Head(warmRequests).Requests)
	var input, output int
	for i := range trace.Requests {
		r := &trace.Requests[i]
		r.Output = min(r.Output, warmOutput)
		input, output = input+r.Input, output+r.Output
	}
	report, err := bench.Run(t.Context(), bench.Config{Target: target, Trace: trace, Concurrency: warmClients, Seed: warmSeed})
	must(t, err)
	if report.PromptTokens != input || report.OutputTokens != output {
		t.Fatalf("the warm-up had %d and %d tokens, and not %d and %d: %v", report.PromptTokens, report.OutputTokens, input, output, report.Problems)
	}
}

func (r record) outcome() string {
	met := fmt.Sprintf("%.1f%% met", 100*r.Met)
	if r.Stopped {
		met = "stopped"
	}
	return fmt.Sprintf("%.4g/s: %s; p90 TTFT %.2f s, TPOT %.1f ms; %d refused, %d failed; host %.0f%% busy; computed %v, generated %v",
		r.Rate, met, r.TTFT, 1000*r.TPOT, r.Refused, r.Failed, 100*r.HostBusy, r.Computed, r.Generated)
}
