//go:build cudatest || gpucheck

package cuda

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/model"
)

// workload is the size of the benchmarks.
type workload struct {
	square                        int // of the product that measures the card
	context, prompt               int
	streams, streamPrompt, answer int
	diskLayers                    int // of the dense shape, for the file whose loading is timed
	dense, mixture                shape
}

// memoryFraction is above the default, which leaves an 80 GB card just too little for the mixture.
const memoryFraction = 0.92

func fullSize() workload {
	return workload{
		square: 8192, context: 8192, prompt: 4096, streams: 128, streamPrompt: 512, answer: 256, diskLayers: 8,
		dense: shape{Name: "Llama-8B", Vocab: 128256, Layers: 32, Hidden: 4096, Inner: 14336, Heads: 32, KVHeads: 8, HeadDim: 128},
		mixture: shape{
			Name: "Qwen3-30B-A3B", Vocab: 151936, Layers: 48, Hidden: 2048, Inner: 768, Heads: 32, KVHeads: 4, HeadDim: 128, Experts: 128, TopK: 8,
		},
	}
}

// unsplitTokens is the pool that holds every stream at once.
func (w workload) unsplitTokens() int {
	return w.context + w.streams*(w.streamPrompt+w.answer+harness.PageSize)
}

func TestBothShapesAreMeasuredOnAnH100(t *testing.T) {
	const cardBytes = 79 << 30
	s := &session{TB: t, workload: fullSize(), free: int64(math.Floor(cardBytes * memoryFraction))}
	if !s.fits(s.dense, 1, s.unsplitTokens()) || !s.fits(s.dense, 2, 2*s.context) || !s.fits(s.mixture, 1, s.unsplitTokens()) {
		t.Fail()
	}
}

// figure is a rate over its ceiling.
type figure struct {
	name  string
	ratio float64
}

type session struct {
	testing.TB
	workload
	ceilings cuda.Ceilings
	free     int64
	figures  []figure
	seed     uint64
}

// measure runs the benchmarks through real clusters. A missed target is reported, and is no failure.
func measure(t testing.TB, w workload) []figure {
	s := &session{TB: t, workload: w}
	withDevice(t, backend.BF16, func(device *cuda.Device) {
		var err error
		s.free, err = device.FreeMemory()
		check(t, err)
		s.ceilings, err = device.MeasureCeilings(w.square)
		check(t, err)
		t.Logf("%s copies %.4g GB/s and multiplies at %.4g TFLOP/s", device.Info().Name, s.ceilings.BytesPerSecond/1e9, s.ceilings.FLOPS/1e12)
	})
	if alone := s.unsplit(w.dense); alone > 0 {
		s.split(alone)
	}
	s.loading()
	s.unsplit(w.mixture)
	return s.figures
}

func (s *session) report(name string, rate, ceiling, target float64, unit string) {
	verdict := "met"
	if !(rate >= target*ceiling) {
		verdict = "MISSED"
	}
	s.Logf("%-40s %9.4g of %9.4g %-8s %3.0f%%, target %.0f%% %s", name, rate, ceiling, unit, 100*rate/ceiling, 100*target, verdict)
	s.figures = append(s.figures, figure{name, rate / ceiling})
}

// fits reports whether a card holds the given number of copies of a model, each with a pool of tokens.
func (s *session) fits(m shape, copies, tokens int) bool {
	weights := 2 * (m.layerWeights(float64(max(1, m.Experts))) + float64(2*m.Vocab*m.Hidden))
	need := float64(copies) * 1.05 * (weights + float64(tokens)*m.kvBytes())
	if need > float64(s.free) {
		s.Logf("%s is not measured: %d of it need %.0f GB, and %.0f GB is free", m.Name, copies, need/1e9, float64(s.free)/1e9)
	}
	return need <= float64(s.free)
}

func (s *session) up(m shape, tokens int, flags ...string) *harness.Router {
	return harness.Up(s, nil, onGPU(s, append(flags, "--model="+m.folder(s, s.context), "--load-format=dummy", "--local-prefill=never",
		fmt.Sprint("--mem-fraction-static=", memoryFraction), fmt.Sprint("--max-total-tokens=", tokens),
		fmt.Sprint("--max-running-requests=", s.streams), fmt.Sprint("--chunked-prefill-size=", s.prompt))...)...)
}

// load sends prompts that no cache has seen.
func (s *session) load(router *harness.Router, requests, concurrency, input, output int) *bench.Report {
	s.seed++
	requestTrace, _, err := bench.Load{
		Requests: requests, Concurrency: concurrency, InputTokens: input, OutputTokens: output, TimeScale: 1, InputScale: 1, OutputScale: 1,
	}.Build(s.seed)
	check(s, err)
	report, err := bench.Run(s.Context(), bench.Config{
		Target: bench.Target{URL: router.URL, Timeout: 5 * time.Minute}, Trace: requestTrace, Concurrency: concurrency, Seed: s.seed,
	})
	check(s, err)
	if report.Completed != requests {
		s.Fatalf("%d of %d requests completed: %v", report.Completed, requests, report.Problems)
	}
	return report
}

// prefillRate is in tokens a second of the prefill_forward stage, for one prompt at a time.
func (s *session) prefillRate(router *harness.Router) float64 {
	stages := s.load(router, 9, 1, s.prompt, 2).Stages
	return float64(s.prompt) / stages[slices.IndexFunc(stages, func(stage bench.Stage) bool { return stage.Stage == "prefill_forward" })].Seconds.P50
}

// unsplit measures one worker and returns its prefill rate, or 0 if the model does not fit.
func (s *session) unsplit(m shape) float64 {
	tokens := s.unsplitTokens()
	if !s.fits(m, 1, tokens) {
		return 0
	}
	router := s.up(m, tokens, "--prefill=0")
	defer router.Stop()
	context := float64(s.streamPrompt + s.answer/2)

	bytes, _ := m.decodeStep(1, context)
	step := s.load(router, 3, 1, s.streamPrompt, s.answer).TPOT.P50
	s.report(m.Name+": decode of one stream", bytes/step/1e9, s.ceilings.BytesPerSecond/1e9, 0.7, "GB/s")

	prefill := s.prefillRate(router)
	s.report(m.Name+": prefill", prefill*m.tokenFLOPs(float64(s.prompt)/2)/1e12, s.ceilings.FLOPS/1e12, 0.6, "TFLOP/s")

	// The median gap between tokens is a step with every stream and no prompt in it.
	streams := float64(s.streams)
	bytes, flops := m.decodeStep(streams, context)
	step = s.load(router, s.streams, s.streams, s.streamPrompt, s.answer).InterToken.P50
	roofline := max(bytes/s.ceilings.BytesPerSecond, flops/s.ceilings.FLOPS)
	s.report(fmt.Sprintf("%s: decode of %d streams", m.Name, s.streams), streams/step, streams/roofline, 0.6, "tokens/s")
	return prefill
}

// split measures two workers. Where they share a card, the receiver's copies and steps count against the prefill.
func (s *session) split(alone float64) {
	if !s.fits(s.dense, 2, 2*s.context) {
		return
	}
	router := s.up(s.dense, 2*s.context)
	defer router.Stop()
	s.report("prefill while its KV is sent", s.prefillRate(router), alone, 0.95, "tokens/s")

	workers := router.Workers()
	page := harness.Scrape(s, workers[slices.IndexFunc(workers, func(w harness.WorkerInfo) bool { return w.Role == "decode" })].MetricsURL)
	var seconds float64
	for _, series := range page.Families["baton_kv_transfer_seconds"].GetMetric() {
		seconds += series.GetHistogram().GetSampleSum()
	}
	bytes := page.Sum("baton_kv_transfer_bytes_total")
	s.report("KV transfer, against plain TCP", bytes/seconds/1e9, s.tcpRate(int64(bytes))/1e9, 0.7, "GB/s")
}

// tcpRate is that of one loopback connection.
func (s *session) tcpRate(bytes int64) float64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(s, err)
	defer listener.Close()
	sender, err := net.Dial("tcp", listener.Addr().String())
	check(s, err)
	receiver, err := listener.Accept()
	check(s, err)
	defer receiver.Close()
	go func() {
		defer sender.Close()
		block := make([]byte, blockBytes)
		for left := bytes; left > 0; left -= blockBytes {
			if _, err := sender.Write(block[:min(left, blockBytes)]); err != nil {
				return
			}
		}
	}()
	return s.readRate(receiver)
}

const blockBytes = 4 << 20

func (s *session) readRate(r io.Reader) float64 {
	block, began := make([]byte, blockBytes), time.Now()
	for total := 0; ; {
		n, err := r.Read(block)
		if total += n; err == io.EOF {
			return float64(total) / time.Since(began).Seconds()
		}
		check(s, err)
	}
}

// loading times a checkpoint that is not in the page cache, against a plain read of its file.
func (s *session) loading() {
	m := s.dense
	m.Layers = s.diskLayers
	dir := m.folder(s, s.context)
	file, err := os.Open(m.writeWeights(s, dir))
	check(s, err)
	defer file.Close()
	evict := func() { check(s, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)) }
	evict()
	disk := s.readRate(file)

	c, err := model.Open(dir, model.Options{})
	check(s, err)
	withDevice(s, c.DType, func(device *cuda.Device) {
		evict()
		began := time.Now()
		_, err := c.Load(device, backend.Limits{Tokens: 1, Sequences: 1, LogitRows: 1, Context: s.context, Vocab: c.Vocab})
		check(s, err)
		s.report("loading weights, against a plain read", float64(c.WeightBytes)/time.Since(began).Seconds()/1e9, disk/1e9, 0.7, "GB/s")
	})
}
