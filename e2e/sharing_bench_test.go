package e2e

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/cli/workload"
)

// These benchmarks serve the default model on one prefill and one decode worker, with a thread each.

const (
	sharingTeams = `version: 1
tenants:
  - name: light
    keys: [key-light]
  - name: greedy
    keys: [key-greedy]
`
	// A load runs for sharingWarmUp before it is measured, and then for sharingSpan.
	sharingWarmUp = 10 * time.Second
	sharingSpan   = 50 * time.Second
	// saturatingClients keep every worker busy, and leave the router a queue.
	saturatingClients = 96
)

func sharedCluster(b *testing.B) (light, greedy bench.Target) {
	teams := harness.WriteFile(b, b.TempDir(), "teams.yaml", sharingTeams)
	r := harness.Up(b, nil, slices.Concat(liveLimits(), []string{"--threads=1", "--tenants-file=" + teams})...)
	return bench.Target{URL: r.URL, APIKey: "key-light"}, bench.Target{URL: r.URL, APIKey: "key-greedy"}
}

func sharingTraffic(rate float64, span time.Duration, seed uint64) workload.Trace {
	requests := max(2, int(rate*span.Seconds()))
	return workload.Synthetic{Requests: requests, Rate: rate, Input: 64, Output: 16, Spread: 0.5, Seed: seed}.Generate().AtRate(rate)
}

func sendLoad(ctx context.Context, b *testing.B, cfg bench.Config) *bench.Report {
	cfg.SLO, cfg.Seed = bench.SLO{TTFT: liveTTFT, TPOT: liveTPOT}, rand.Uint64()
	report, err := bench.Run(ctx, cfg)
	if err != nil || report.Failed > 0 {
		b.Error(err, report)
		return &bench.Report{}
	}
	return report
}

// duringLoad starts a load, lets it warm up, and ends it when measure returns. It gives the number
// of the load's requests that ended in each second of measure.
func duringLoad(b *testing.B, load bench.Config, measure func()) (perSecond float64) {
	var ended atomic.Int64
	load.Ended = func() { ended.Add(1) }
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { sendLoad(ctx, b, load) })
	time.Sleep(sharingWarmUp)
	before, began := ended.Load(), time.Now()
	measure()
	return float64(ended.Load()-before) / time.Since(began).Seconds()
}

func saturating(target bench.Target) bench.Config {
	return bench.Config{Target: target, Trace: sharingTraffic(1000, time.Minute, 2), Concurrency: saturatingClients}
}

// peakRate is the requests a second that the cluster completes in overload, whatever their latency.
func peakRate(b *testing.B, target bench.Target) float64 {
	peak := duringLoad(b, saturating(target), func() { time.Sleep(sharingSpan / 2) })
	if peak == 0 {
		b.Fatal("no request was completed")
	}
	return peak
}

// BenchmarkGreedyNeighbour sends a light team's requests, at 15% of the peak rate, alone and
// then beside a team that offers ten times that peak.
func BenchmarkGreedyNeighbour(b *testing.B) {
	light, greedy := sharedCluster(b)
	figures := rounds{}
	for b.Loop() {
		peak := peakRate(b, greedy)
		requests := bench.Config{Target: light, Trace: sharingTraffic(0.15*peak, sharingSpan, 1)}
		alone := sendLoad(b.Context(), b, requests)
		var beside *bench.Report
		flood := bench.Config{Target: greedy, Trace: sharingTraffic(10*peak, 2*sharingSpan, 2)}
		duringLoad(b, flood, func() { beside = sendLoad(b.Context(), b, requests) })
		b.Logf("peak %.2f requests/s; TTFT of %d requests alone %+v, and beside the greedy team %+v", peak, alone.Requests, alone.TTFT, beside.TTFT)
		figures.add("ms-p99-alone", 1000*alone.TTFT.P99)
		figures.add("p99-over-alone", beside.TTFT.P99/alone.TTFT.P99)
		figures.add("refused", float64(beside.Refused))
	}
	figures.report(b)
}

// BenchmarkOfflineFilling sends online requests at half the peak rate, alone and then beside
// more offline work than the cluster can do.
func BenchmarkOfflineFilling(b *testing.B) {
	online, offline := sharedCluster(b)
	figures := rounds{}
	for b.Loop() {
		peak := peakRate(b, online)
		requests := bench.Config{Target: online, Trace: sharingTraffic(peak/2, sharingSpan, 1)}
		alone := sendLoad(b.Context(), b, requests)
		var filled *bench.Report
		offline.ServiceTier = "flex"
		offlineRate := duringLoad(b, saturating(offline), func() { filled = sendLoad(b.Context(), b, requests) })
		b.Logf("peak %.2f requests/s, online %.2f, offline %.2f; within the limits: %.0f%% alone, %.0f%% filled; median TPOT %.3f s and %.3f s",
			peak, filled.ThroughputRPS, offlineRate, 100*alone.SLOAttainment, 100*filled.SLOAttainment, alone.TPOT.P50, filled.TPOT.P50)
		figures.add("%-online-goodput", 100*filled.SLOAttainment/alone.SLOAttainment)
		figures.add("%-of-peak", 100*(filled.ThroughputRPS+offlineRate)/peak)
	}
	figures.report(b)
}
