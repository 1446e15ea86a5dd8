package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/cli/sim"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// These benchmarks serve the default model, with one thread for each worker.

const (
	liveTTFT = 1500 * time.Millisecond
	liveTPOT = 100 * time.Millisecond
)

func liveLimits() []string {
	return []string{"--slo-ttft=" + liveTTFT.String(), "--slo-tpot=" + liveTPOT.String()}
}

func offer(b *testing.B, r *harness.Router, requests workload.Trace) *bench.Report {
	report, err := bench.Run(b.Context(), bench.Config{
		Target: bench.Target{URL: r.URL}, Trace: requests, SLO: bench.SLO{TTFT: liveTTFT, TPOT: liveTPOT}, Seed: rand.Uint64(),
	})
	if err != nil || report.Failed > 0 {
		b.Fatal(err, report)
	}
	return report
}

func writeTrace(b *testing.B, requests workload.Trace) string {
	var text strings.Builder
	for _, r := range requests.Requests {
		line := adminapi.TraceLine{Timestamp: r.Arrival.Milliseconds(), InputLength: r.Input, OutputLength: r.Output}
		if err := json.NewEncoder(&text).Encode(line); err != nil {
			b.Fatal(err)
		}
	}
	return harness.WriteFile(b, b.TempDir(), "trace.jsonl", text.String())
}

// BenchmarkPlanAgainstCluster warms a cluster up, has `baton plan` predict its goodput from
// its profile, and then bisects for the true one with the same trace.
func BenchmarkPlanAgainstCluster(b *testing.B) {
	const runs = 4
	requests := workload.Synthetic{Requests: 120, Rate: 1, Input: 64, Output: 16, Spread: 0.5, Seed: 1}.Generate()
	for name, fleet := range map[string][]string{"split": {"--prefill=1", "--decode=1"}, "unsplit": {"--prefill=0", "--decode=2"}} {
		b.Run(name, func(b *testing.B) {
			r := harness.Up(b, nil, slices.Concat(fleet, liveLimits(), []string{"--threads=1"})...)
			figures := rounds{}
			for b.Loop() {
				offer(b, r, workload.Synthetic{Requests: 80, Rate: 8, Input: 64, Output: 16, Spread: 0.5, Seed: 2}.Generate())
				planned := *runPlan(b, append(liveLimits(), "--profile", save(b, r, "/admin/profile"), "--trace", writeTrace(b, requests))...).Best.Goodput
				if planned == 0 {
					b.Fatal("this machine cannot meet the limits at any rate")
				}
				held, failed, rate := 0.0, math.Inf(1), planned
				for range runs {
					report := offer(b, r, requests.AtRate(rate))
					b.Logf("%.2f requests/s: %.0f%% met, TTFT p50 %.2f s, TPOT p50 %.3f s, median prediction error %.1f%%",
						rate, 100*report.SLOAttainment, report.TTFT.P50, report.TPOT.P50, 100*report.PredictionError.P50)
					figures.add("%-ttft-error", 100*report.PredictionError.P50)
					if report.SLOAttainment >= sim.Attainment {
						held, rate = rate, min(1.2*rate, math.Sqrt(rate*failed))
					} else {
						failed, rate = rate, max(rate/1.2, math.Sqrt(rate*held))
					}
				}
				figures.add("planned-rps", planned)
				figures.add("held-rps", held)
				figures.add("failed-rps", failed)
			}
			figures.report(b)
		})
	}
}

// throttle lets a process run for a third of the time, until ctx ends.
func throttle(ctx context.Context, pid int) {
	for ctx.Err() == nil {
		_ = syscall.Kill(pid, syscall.SIGSTOP) // if it has gone, requests fail
		time.Sleep(20 * time.Millisecond)
		_ = syscall.Kill(pid, syscall.SIGCONT)
		time.Sleep(10 * time.Millisecond)
	}
}

// BenchmarkSlowedWorker reports one of two prefill workers' share of the traffic before it
// is slowed, from the 31st request after, and in the last 20 of the 30 s after it recovers.
func BenchmarkSlowedWorker(b *testing.B) {
	const rate = 2
	r := harness.Up(b, nil, "--prefill=2", "--threads=1", "--local-prefill=never")
	workers := r.Workers()
	slowed := workers[slices.IndexFunc(workers, func(w harness.WorkerInfo) bool { return w.Role == "prefill" })]
	share := func(requests, skip int) float64 {
		offer(b, r, workload.Synthetic{Requests: requests, Rate: rate, Input: 32, Output: 1, Seed: 1}.Generate().AtRate(rate))
		var history adminapi.Requests
		r.Call(http.MethodGet, fmt.Sprint("/admin/requests?limit=", requests), nil, &history)
		slices.SortFunc(history.Recent, func(a, b adminapi.Request) int { return a.Arrived.Compare(b.Arrived) })
		marks := slices.Repeat([]byte{'.'}, requests)
		for i, request := range history.Recent {
			if request.PrefillWorker == slowed.ID {
				marks[i] = 'x'
			}
		}
		b.Logf("%s", marks)
		return 100 * float64(strings.Count(string(marks[skip:]), "x")) / float64(requests-skip)
	}
	figures := rounds{}
	for b.Loop() {
		figures.add("%-before", share(30, 0))
		ctx, restore := context.WithCancel(b.Context())
		var throttling sync.WaitGroup
		throttling.Go(func() { throttle(ctx, slowed.PID) })
		figures.add("%-slowed", share(60, 30))
		restore()
		throttling.Wait()
		figures.add("%-recovered", share(30*rate, 10*rate))
	}
	figures.report(b)
}
