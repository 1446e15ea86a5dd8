package worker

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
)

func TestMemoryIsDividedBetweenPagesAndSlots(t *testing.T) {
	const gb = 1e9
	for _, c := range []struct {
		name          string
		cfg           Config
		cpu           bool
		free          int64
		tokens, slots int
		problem       string
	}{
		{name: "scarce memory is nearly halved", free: 19 * gb, tokens: 152_976, slots: 42},
		{name: "slots stop at the running requests and some snapshots", free: 1000 * gb, tokens: 11_085_664, slots: 256 + 1024},
		{name: "a CPU keeps fewer snapshots", cpu: true, free: 1000 * gb, tokens: 4 * 4096, slots: 64 + 64},
		{name: "one slot is enough", free: 0.3 * gb, tokens: 1312, slots: 1},
		{name: "a ratio", cfg: Config{MambaFullMemoryRatio: 3}, free: 20 * gb, tokens: 76_944, slots: 70},
		{name: "a ratio to a given pool", cfg: Config{MambaFullMemoryRatio: 2, MaxTotalTokens: 16_000}, free: 20 * gb, tokens: 16_000, slots: 9},
		{name: "slots take what a given pool leaves", cfg: Config{MaxTotalTokens: 160_000}, free: 20 * gb, tokens: 160_000, slots: 44},
		{name: "pages take what given slots leave", cfg: Config{MaxMambaCacheSize: 10}, free: 20 * gb, tokens: 272_560, slots: 10},
		{name: "too many slots", cfg: Config{MaxMambaCacheSize: 200}, free: 20 * gb, problem: "--max-mamba-cache-size 200 needs"},
		{name: "no room for a slot", free: 0.1 * gb, problem: "one request's recurrent state needs"},
		{name: "a given pool leaves no slot", cfg: Config{MaxTotalTokens: 16_000}, free: 1.1 * gb, problem: "13520 tokens fit"},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The pools of Qwen3.5-27B: 65,536 bytes for a token, and 213,663,744 for a slot.
			plan := planFor(t, "llama", c.cfg, !c.cpu)
			plan.Layouts = []backend.KVLayout{{Layers: 16, KVHeads: 4, HeadDim: 256, PageSize: 16}}
			plan.State = backend.StateLayout{Layers: 48, KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, ConvWidth: 4}
			sizes, err := plan.PoolSizes(c.free, 0, c.free)
			if c.problem != "" || err != nil {
				if err == nil || c.problem == "" || !strings.Contains(err.Error(), c.problem) {
					t.Fatalf("got %v, %v; want the problem %q", sizes, err, c.problem)
				}
				return
			}
			if sizes.Pages[0]*16 != c.tokens || sizes.Slots != c.slots || plan.Bytes(sizes.Pages)+plan.StateBytes(sizes.Slots) > c.free {
				t.Errorf("got %d tokens and %d slots of %d bytes, want %d and %d", sizes.Pages[0]*16, sizes.Slots, plan.StateBytes(1), c.tokens, c.slots)
			}
		})
	}
}
