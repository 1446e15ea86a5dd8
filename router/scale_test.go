package router

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// These benchmarks show that cost grows in proportion: each size is ten times the one before.

func benchCluster(b *testing.B) *cluster {
	const roomy = 1 << 24
	c := newCluster(b, func(cfg *Config) {
		cfg.Policy, cfg.MaxQueuedRequests, cfg.Log = "", roomy, slog.New(slog.DiscardHandler)
	})
	c.add(discovery.Decode, func(w *worker) {
		capacity := w.Description.Capacity
		capacity.MaxSequenceTokens, capacity.MaxRunningRequests, capacity.MaxQueuedRequests = roomy, 1, 0
	})
	b.ReportAllocs()
	return c
}

// reportUsage reports the process's CPU time, which other work on the machine disturbs
// less than wall time, and its peak resident memory since it started.
func reportUsage(b *testing.B) (stop func()) {
	read := func() (cpu time.Duration, peak float64) {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		if peak = float64(usage.Maxrss); runtime.GOOS != "darwin" {
			peak *= 1024
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), peak
	}
	before, _ := read()
	return func() {
		after, peak := read()
		b.ReportMetric((after-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
		b.ReportMetric(peak/(1<<20), "peak-MiB")
	}
}

func benchRequest(b *testing.B, path string, request obj) {
	c := benchCluster(b)
	body, err := json.Marshal(with(request, obj{"max_tokens": 1}))
	must(b, err)
	defer reportUsage(b)()
	for b.Loop() {
		c.post(path, string(body)).json()
	}
}

func BenchmarkPrompt(b *testing.B) {
	for _, size := range []int{10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) {
			benchRequest(b, completionsPath, obj{"prompt": strings.Repeat("the river ", size/10)})
		})
	}
}

func BenchmarkMessages(b *testing.B) {
	for _, count := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprintf("count=%d", count), func(b *testing.B) {
			benchRequest(b, chatPath, obj{"messages": slices.Repeat([]obj{{"role": "user", "content": "the river"}}, count)})
		})
	}
}

// BenchmarkQueue sends a burst to a worker that runs one request at a time.
func BenchmarkQueue(b *testing.B) {
	for _, length := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprintf("length=%d", length), func(b *testing.B) {
			c := benchCluster(b)
			const perRequest = 100 // prompts, which saves a connection for each
			request := obj{"prompt": slices.Repeat([]string{"a"}, perRequest), "max_tokens": 1}
			defer reportUsage(b)()
			for b.Loop() {
				var burst sync.WaitGroup
				for range length / perRequest {
					burst.Go(func() {
						if a := c.post(completionsPath, request); a.status != 200 {
							b.Errorf("%d %s", a.status, a.body)
						}
					})
				}
				burst.Wait()
			}
		})
	}
}
