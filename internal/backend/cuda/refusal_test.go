//go:build cudatest

package cuda_test

import (
	"math"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
)

func wantSentence(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
}

func TestWhatCannotStartIsOneSentence(t *testing.T) {
	for want, change := range map[string]func(*testing.T, *cuda.Options){
		"sees no card":            func(t *testing.T, _ *cuda.Options) { t.Setenv("STANDIN_GPUS", "0") },
		"compute capability 7.5":  func(t *testing.T, _ *cuda.Options) { t.Setenv("STANDIN_CAPABILITY", "75") },
		"install a newer CUDA":    func(t *testing.T, _ *cuda.Options) { t.Setenv("STANDIN_CAPABILITY", "250") },
		"supports CUDA 11.8":      func(t *testing.T, _ *cuda.Options) { t.Setenv("STANDIN_DRIVER", "11080") },
		"there is no cuda:1":      func(_ *testing.T, o *cuda.Options) { o.Cards = []int{1} },
		"must be none or int8":    func(_ *testing.T, o *cuda.Options) { o.Quantization = "int4" },
		"--mem-fraction-static m": func(_ *testing.T, o *cuda.Options) { o.MemoryFraction = math.NaN() },
	} {
		t.Run(want, func(t *testing.T) {
			opts := options(t)
			change(t, &opts)
			_, err := cuda.New(opts)
			wantSentence(t, err, want)
		})
	}
}

func TestWhatCannotBeLoadedIsOneSentence(t *testing.T) {
	d := openGPU(t, backend.BF16)
	_, err := d.NewKVPool(backend.KVLayout{Layers: 32, KVHeads: 8, HeadDim: 128, PageSize: 16}, 1000)
	wantSentence(t, err, "too little memory for the KV pool (lower --max-total-tokens): 2000 MiB more is needed and 256 of 256 MiB is free")
	_, err = d.NewStatePool(backend.StateLayout{Layers: 48, KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, ConvWidth: 4}, 2)
	wantSentence(t, err, "too little memory for recurrent state (lower --max-mamba-cache-size)")
	_, err = d.NewKVPool(backend.KVLayout{Layers: 1, KVHeads: 1, HeadDim: 80, PageSize: 16}, 1)
	wantSentence(t, err, "heads of size 80")
	_, err = d.LoadMatrix(backend.ByRows, floats(make([]float32, 12), 12))
	wantSentence(t, err, "width 12")
}

func TestUnservedHeadsAreRefusedBeforeAnythingIsCompiled(t *testing.T) {
	for want, opts := range map[string]cuda.Options{
		"attention heads of size 80": {HeadDims: []int{64, 80}},
		"keys of size 24":            {State: backend.StateLayout{Layers: 1, KeyHeads: 1, ValueHeads: 1, KeyDim: 24, ValueDim: 16, ConvWidth: 4}},
	} {
		opts.LibraryPath = options(t).LibraryPath
		err := cuda.Precompile(opts)
		wantSentence(t, err, want)
		wantSentence(t, err, "use --device cpu")
	}
}

func TestTooManyExpertsForATokenAreRefusedByName(t *testing.T) {
	c := dummyOf(t, "qwen3-moe", backend.KV16, harness.JSON{"num_experts": 40, "num_experts_per_tok": 33})
	d, limits := openGPU(t, backend.BF16), backend.Limits{Tokens: 1, Sequences: 1, LogitRows: 1, Context: 16, Vocab: c.Vocab}
	m := must(c.Load(d, limits))
	if err := m.Attach(must(d.NewKVPool(c.KVLayouts(16)[0], 1))); err != nil {
		t.Fatal(err)
	}
	wantSentence(t, d.Prepare(limits, m.Forward), "each token to 33 experts, and the GPU kernels serve up to 32")
}

func TestFreeMemoryIsAShareOfTheWholeCard(t *testing.T) {
	opts := options(t)
	opts.MemoryFraction = 0.375
	for worker := range 2 {
		d := must(cuda.New(opts))
		defer d.Close()
		free := must(d.FreeMemory())
		must(d.NewKVPool(backend.KVLayout{Layers: 1, KVHeads: 1, HeadDim: 64, PageSize: 4096}, int(free>>20)))
		if left := must(d.FreeMemory()); free != 96<<20 || left != 0 {
			t.Errorf("worker %d had %d bytes, and %d after filling them", worker, free, left)
		}
	}
}

// A driver for CUDA 12 must get NVRTC 12, although 13 is there too.
func TestAnOlderDriverAndCard(t *testing.T) {
	t.Setenv("STANDIN_DRIVER", "12020")
	t.Setenv("STANDIN_CAPABILITY", "86")
	if arithmetic := openGPU(t, backend.BF16).Info().Arithmetic; !strings.Contains(arithmetic, "sm8.6") || !strings.Contains(arithmetic, "nvrtc-12.") {
		t.Errorf("got %s", arithmetic)
	}
}
