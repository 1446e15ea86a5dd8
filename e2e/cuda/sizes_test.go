//go:build cudatest || gpucheck

package cuda

import (
	"fmt"
	"sort"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/worker"
)

// memoryFraction is above the default, which leaves an 80 GB card little to spare beside the mixture.
const memoryFraction = 0.92

// sizes are all that differs between a run on a card and one on the emulator.
type sizes struct {
	small                      bool
	dense, large, mixture, cpu shape
	oss, hybrid                shape
	// packedDense and packedMixture are quantized otherwise than large is.
	packedDense, packedMixture shape
	// quantized names the tiny checkpoints that are compared with their twins.
	quantized []string
	// families names those of later families that are compared with transformers.
	families []string
	// states are the recurrent layers whose kernels are checked with all their heads.
	states []state

	square int // of the product that measures the card
	chunk  int // the most prompt tokens in a step

	prompt, longPrompt int
	turn               int // new tokens after a cached longPrompt

	streams              int
	context, longContext int // of a stream, halfway through its answer
	answer               int

	cpuPrompt, bitsPrompt int
}

func fullSizes() sizes {
	z := sizes{
		dense: shape{Name: "Llama-8B", Vocab: 128256, Layers: 32, Hidden: 4096, Inner: 14336, Heads: 32, KVHeads: 8, HeadDim: 128},
		large: shape{Name: "Llama-3.3-70B", Vocab: 128256, Layers: 80, Hidden: 8192, Inner: 28672, Heads: 64, KVHeads: 8, HeadDim: 128}.in("FP8", fp8Channels),
		mixture: shape{
			Name: "Qwen3-30B-A3B", Vocab: 151936, Layers: 48, Hidden: 2048, Inner: 768, Heads: 32, KVHeads: 4, HeadDim: 128, Experts: 128, TopK: 8,
		},
		oss: shape{
			Name: "gpt-oss-20b", Vocab: 201088, Layers: 24, Hidden: 2880, Inner: 2880, Heads: 64, KVHeads: 8, HeadDim: 64, Experts: 32, TopK: 4,
			Window: 128, Format: mxfp4,
		},
		hybrid: shape{
			Name: "Qwen3.5-27B", Vocab: 248320, Layers: 64, Hidden: 5120, Inner: 17408, Heads: 24, KVHeads: 4, HeadDim: 256,
			Delta: delta{KeyHeads: 16, ValueHeads: 48, Dim: 128},
		},
		cpu: shape{Name: "SmolLM2-135M", Vocab: 49152, Layers: 30, Hidden: 576, Inner: 1536, Heads: 9, KVHeads: 3, HeadDim: 64},
		quantized: []string{
			"quantized/compressed-fp8-channel", "quantized/fp8-block", "quantized/compressed-w8a8", "quantized/compressed-int4",
			"quantized/gptq-int4", "quantized/awq", "quantized/compressed-mxfp4", "quantized/compressed-nvfp4", "quantized/gptq-int4-reordered",
		},
		families: []string{"gemma4", "gemma4-moe", "gpt-oss-mxfp4", "minimax-m2", "nemotron-h-moe", "phi3", "qwen3.5", "qwen3.5-moe"},
		states: []state{
			{backend.GatedDelta, backend.StateLayout{KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, ConvWidth: 4}}, // Qwen3.5-27B
			{backend.Mamba2, backend.StateLayout{KeyHeads: 8, ValueHeads: 64, KeyDim: 128, ValueDim: 64, ConvWidth: 4}},       // Nemotron 3 Nano
			{backend.Mamba2, backend.StateLayout{KeyHeads: 8, ValueHeads: 256, KeyDim: 256, ValueDim: 64, ConvWidth: 4}},      // Nemotron-H-56B
		},
		square: 8192, chunk: 8192,
		prompt: 4096, longPrompt: 32768, turn: 32,
		streams: 128, context: 640, longContext: 2048, answer: 256,
		cpuPrompt: 512, bitsPrompt: 2500,
	}
	z.packedDense, z.packedMixture = z.dense.in("INT4", int4Groups), z.mixture.in("FP8", fp8Blocks)
	return z
}

func smallSizes() sizes {
	dense := shape{Name: "small Llama", Vocab: 1000, Layers: 2, Hidden: 64, Inner: 64, Heads: 2, KVHeads: 1, HeadDim: 64}
	mixture := dense
	mixture.Name, mixture.Experts, mixture.TopK = "small mixture", 4, 2
	oss, hybrid := mixture, dense
	oss.Name, oss.TopK, oss.Window, oss.Format = "small gpt-oss", 3, 16, mxfp4
	hybrid.Name, hybrid.Delta = "small hybrid", delta{KeyHeads: 1, ValueHeads: 2, Dim: 32}
	// With whole groups of 128 columns, a packed shape needs the same module as at full size, and no other.
	wide := func(s shape) shape {
		s.Hidden, s.Inner = 128, 128
		return s
	}
	return sizes{
		small: true, dense: dense, large: wide(dense).in("FP8", fp8Channels), mixture: mixture, cpu: dense, oss: oss, hybrid: hybrid,
		packedDense: wide(dense).in("INT4", int4Groups), packedMixture: wide(mixture).in("FP8", fp8Blocks),
		quantized: []string{"quantized/compressed-fp8-channel", "quantized/fp8-block"},
		families:  []string{"qwen3.5-moe"},
		states:    []state{{backend.Mamba2, backend.StateLayout{KeyHeads: 2, ValueHeads: 2, KeyDim: 32, ValueDim: 16, ConvWidth: 4}}},
		square:    64, chunk: 64,
		prompt: 48, longPrompt: 96, turn: 12,
		streams: 9, context: 24, longContext: 40, answer: 4,
		cpuPrompt: 32, bitsPrompt: 40,
	}
}

// A load gives each of its streams some new tokens, after some that are cached. With one new token it is a decode step.
type load struct {
	streams, cached, tokens int
	rounds                  int     // of which the median counts
	target                  float64 // a share of the roofline, or 0 for none
}

func (l load) decodes() bool { return l.tokens == 1 }

func (l load) String() string {
	switch {
	case l.decodes() && l.streams == 1:
		return fmt.Sprintf("one stream at %d", l.cached)
	case l.decodes():
		return fmt.Sprintf("%d streams at %d", l.streams, l.cached)
	case l.cached > 0:
		return fmt.Sprintf("%d tokens after %d", l.tokens, l.cached)
	}
	return fmt.Sprintf("prefill of %d", l.tokens)
}

func (z sizes) denseLoads() []load {
	return []load{
		{streams: 1, cached: z.context, tokens: 1, rounds: 9, target: 0.78},
		{streams: 1, tokens: z.prompt, rounds: 5, target: 0.72},
		{streams: 1, tokens: z.longPrompt, rounds: 3, target: 0.55},
		{streams: 1, cached: z.longPrompt, tokens: z.turn, rounds: 9},
		{streams: z.streams, cached: z.context, tokens: 1, rounds: 9, target: 0.60},
		{streams: z.streams, cached: z.longContext, tokens: 1, rounds: 9, target: 0.85},
	}
}

func (z sizes) mixtureLoads() []load {
	return []load{
		{streams: 1, cached: z.context, tokens: 1, rounds: 9, target: 0.42},
		{streams: 1, tokens: z.prompt, rounds: 5, target: 0.35},
		{streams: z.streams, cached: z.context, tokens: 1, rounds: 9, target: 0.60},
	}
}

func (z sizes) ossLoads() []load {
	return []load{
		{streams: 1, cached: z.context, tokens: 1, rounds: 9},
		{streams: 1, tokens: z.prompt, rounds: 5},
		{streams: z.streams, cached: z.context, tokens: 1, rounds: 9},
	}
}

// hybridLoads has fewer streams, for whose state and snapshots a card of 80 GB has room.
func (z sizes) hybridLoads() []load {
	return []load{
		{streams: 1, cached: z.context, tokens: 1, rounds: 9},
		{streams: 1, tokens: z.prompt, rounds: 5},
		{streams: min(z.streams, 24), cached: z.context, tokens: 1, rounds: 9},
	}
}

// forLarge has smaller steps, for whose activations and KV a card of 80 GB has room beside the large model.
func (z sizes) forLarge() (sizes, []load) {
	z.chunk = min(z.chunk, 2048)
	return z, []load{
		{streams: 1, cached: z.context, tokens: 1, rounds: 9, target: 0.70},
		{streams: 1, tokens: z.prompt, rounds: 3},
	}
}

// length is the most tokens that one of a load's streams reaches.
func (z sizes) length(l load) int {
	if l.decodes() {
		return l.cached + z.answer/2
	}
	return l.cached + l.tokens + 2
}

// deployment is a model, and the size of a worker that can serve some loads.
type deployment struct {
	shape
	dir        string
	checkpoint *model.Checkpoint
	config     worker.Config
}

// slotsForAStream are its own and two for its snapshots.
const slotsForAStream = 3

// poolFactor makes up for a worker giving window layers a quarter of --max-total-tokens, which would not keep the prompts cached.
func (s shape) poolFactor() int {
	if s.Window > 0 {
		return 4
	}
	return 1
}

// deploy sizes the pools so that no stream of any load has to wait for pages or for a slot of state.
func (z sizes) deploy(t testing.TB, m shape, loads ...load) deployment {
	context, pool, slots := 0, 0, 0
	for _, l := range loads {
		length := z.length(l) + harness.PageSize
		context, pool = max(context, length), max(pool, l.streams*length+z.chunk)
		if m.recurs() {
			slots = max(slots, slotsForAStream*l.streams)
		}
	}
	dir := m.folder(t, context)
	return deployment{m, dir, openRandom(t, dir), worker.Config{
		Model: m.Name, MemFractionStatic: memoryFraction, PageSize: harness.PageSize,
		MaxTotalTokens: pool * m.poolFactor(), MaxMambaCacheSize: slots, MaxRunningRequests: z.streams, ChunkedPrefillSize: z.chunk,
	}}
}

func (d deployment) plan() worker.Plan { return worker.NewPlan(d.config, d.checkpoint, true) }

// fit returns the error of a worker that has too little memory, by the worker's own arithmetic.
func (d deployment) fit(free int64) error {
	plan := d.plan()
	need, err := plan.ModelBytes("the card", free)
	if err != nil {
		return err
	}
	_, err = plan.PoolSizes(free, need, free-need)
	return err
}

// mostLayers is how many of a model's layers fit, by the error of fit.
func mostLayers(m shape, fit func(shape) error) int {
	return sort.Search(m.Layers, func(n int) bool { return fit(m.withLayers(n+1)) != nil })
}

// fitting returns the loads that a card has the memory for, and names the others in the summary.
func (z sizes) fitting(t testing.TB, m shape, loads []load, free int64) (fit []load) {
	for _, l := range loads {
		if err := z.deploy(t, m, l).fit(free); err != nil {
			result("%s: not measured: %v", l, err)
		} else {
			fit = append(fit, l)
		}
	}
	return fit
}
