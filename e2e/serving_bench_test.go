package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/cli/workload"
)

// These benchmarks serve the default model. Each iteration is one round of both sides.

func allCores() string { return strconv.Itoa(host.Cores()) }

// benchRequest sends one new prompt.
func benchRequest(b *testing.B, url string, input, output int) *bench.Report {
	requests := workload.Synthetic{Requests: 1, Input: input, Output: output}.Generate()
	report, err := bench.Run(b.Context(), bench.Config{Target: bench.Target{URL: url}, Trace: requests, Concurrency: 1, Seed: rand.Uint64()})
	if err != nil {
		b.Fatal(err)
	}
	if report.OutputTokens != output {
		b.Fatalf("%s did not do all the work: %+v", url, report)
	}
	return report
}

// rounds collects figures, and reports the median of each.
type rounds map[string][]float64

func (r rounds) add(unit string, value float64) { r[unit] = append(r[unit], value) }

func (r rounds) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range r {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
}

func BenchmarkWhatSplittingAdds(b *testing.B) {
	split := harness.Up(b, nil, "--local-prefill=never", "--threads="+allCores())
	unsplit := harness.Up(b, nil, "--prefill=0", "--threads="+allCores())
	measure := func(r *harness.Router) (ttft, outsideForward, secondToken float64) {
		report := benchRequest(b, r.URL, 1024, 2)
		forward := slices.IndexFunc(report.Stages, func(s bench.Stage) bool { return s.Stage == "prefill_forward" })
		return report.TTFT.Mean, report.TTFT.Mean - report.Stages[forward].Seconds.Mean, report.InterToken.Mean
	}
	measure(split)
	measure(unsplit)
	figures := rounds{}
	for b.Loop() {
		ttft, outside, second := measure(split)
		baseTTFT, baseOutside, step := measure(unsplit)
		figures.add("unsplit-ttft-s", baseTTFT)
		figures.add("%-added-ttft", 100*(ttft/baseTTFT-1))
		figures.add("%-added-outside-forward", 100*(outside-baseOutside)/baseTTFT)
		figures.add("steps-second-token-late", second/step-1)
	}
	figures.report(b)
}

func BenchmarkIdleCluster(b *testing.B) {
	up := harness.Up(b, nil)
	benchRequest(b, up.URL, 16, 4)
	figures := rounds{}
	for b.Loop() {
		began, before := time.Now(), treeCPUTime(b, up.PID())
		time.Sleep(5 * time.Second)
		figures.add("%-of-a-core", 100*float64(treeCPUTime(b, up.PID())-before)/float64(time.Since(began)))
	}
	figures.report(b)
}

// treeCPUTime is the time that a process and its descendants have run, from Linux's /proc.
func treeCPUTime(b *testing.B, pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		var ran time.Duration
		stat, _ := os.ReadFile(thread + "/schedstat")
		children, err := os.ReadFile(thread + "/children")
		if err == nil {
			_, err = fmt.Sscan(string(stat), &ran)
		}
		if err != nil {
			b.Fatal(err)
		}
		total += ran
		for child := range strings.FieldsSeq(string(children)) {
			id, _ := strconv.Atoi(child)
			total += treeCPUTime(b, id)
		}
	}
	if total == 0 {
		b.Skip("needs Linux's /proc")
	}
	return total
}
