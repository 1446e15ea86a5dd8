package worker

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func planFor(t *testing.T, name string, cfg Config, gpu bool) Plan {
	t.Helper()
	checkpoint, err := model.Open(modeltest.Dir(name), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return NewPlan(cfg, checkpoint, gpu)
}

func TestPoolSize(t *testing.T) {
	page := planFor(t, "llama", Config{}, false).Bytes([]int{1})
	for _, c := range []struct {
		name string
		cfg  Config
		gpu  bool
		// In pages.
		memory, loaded int64
		want           int
		problem        string
	}{
		{name: "a CPU takes four contexts of ample memory", memory: 1e6, loaded: 100, want: 4 * 4096 / 16},
		{name: "a CPU leaves a margin of scarce memory", memory: 500, loaded: 100, want: 300},
		{name: "CPU workers share the host", cfg: Config{MemoryShare: 0.5}, memory: 500, loaded: 100, want: 100},
		{name: "a GPU fills what it is allowed", gpu: true, memory: 5e4, loaded: 1e4, want: 4e4},
		{name: "the flag may take the margin", cfg: Config{MaxTotalTokens: 400 * 16}, memory: 500, loaded: 100, want: 400},
		{name: "the flag asks too much", cfg: Config{MaxTotalTokens: 401 * 16}, memory: 500, loaded: 100, problem: "6400 tokens fit"},
		{name: "the flag asks too little", cfg: Config{MaxTotalTokens: 15}, memory: 500, problem: "less than one page"},
		{name: "the weights take it all", memory: 500, loaded: 450, problem: "no memory is left"},
	} {
		t.Run(c.name, func(t *testing.T) {
			sizes, err := planFor(t, "llama", c.cfg, c.gpu).PoolSizes(c.memory*page, c.loaded*page, (c.memory-c.loaded)*page)
			if c.problem != "" {
				if err == nil || !strings.Contains(err.Error(), c.problem) {
					t.Fatalf("got %v, %v; want an error with %q", sizes, err, c.problem)
				}
			} else if !slices.Equal(sizes.Pages, []int{c.want}) || sizes.Slots != 0 {
				t.Fatalf("got %v, %v; want %d pages", sizes, err, c.want)
			}
		})
	}
}

func TestWindowLayersGetASmallerPool(t *testing.T) {
	sizes, err := planFor(t, "gemma3", Config{MaxTotalTokens: 16000}, false).PoolSizes(1<<40, 0, 1<<40)
	if !slices.Equal(sizes.Pages, []int{1000, 250}) {
		t.Fatalf("got %v, %v", sizes, err)
	}
}

func TestAnyChunkSizeGivesBoundedBuffers(t *testing.T) {
	if plan := planFor(t, "llama", Config{ChunkedPrefillSize: math.MaxInt}, false); plan.Chunk != 4096 {
		t.Errorf("the chunk is %d tokens, want the context", plan.Chunk)
	}
	if limits := planFor(t, "llama", Config{ChunkedPrefillSize: 1, MaxRunningRequests: 1}, false).Limits; limits.LogitRows > limits.Tokens {
		t.Errorf("more logit rows than rows: %+v", limits)
	}
}

func TestValidateNamesEveryBadFlag(t *testing.T) {
	err := Config{Threads: -1, Port: 70000, MemoryShare: math.NaN(), MaxMambaCacheSize: -1, MambaFullMemoryRatio: math.Inf(1), MambaTrackInterval: -1}.Validate()
	for _, flag := range []string{"--model", "--threads", "--port", "--memory-share", "--max-mamba-cache-size", "--mamba-full-memory-ratio", "--mamba-track-interval"} {
		if err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s is not named in %v", flag, err)
		}
	}
}
