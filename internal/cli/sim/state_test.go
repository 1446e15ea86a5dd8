package sim

import (
	"encoding/json"
	"testing"

	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
)

func hybridFleet(t *testing.T, prefill, decode, slots int) Config {
	cfg := fleet(t, prefill, decode)
	cfg.Placement.AlwaysSplit = true
	cfg.Profile.StateBytes = 150 << 20
	for _, workers := range [][]profile.Worker{cfg.Profile.Prefill, cfg.Profile.Decode} {
		for i := range workers {
			workers[i].StateSlots, workers[i].SnapshotInterval = slots, 256
		}
	}
	return cfg
}

func TestSlotsOfStateBoundTheBatch(t *testing.T) {
	burst := workload.Synthetic{Requests: 16, Input: 20, Output: 500}.Generate()
	for _, policy := range placement.Policies() {
		elapsed := func(slots int) float64 {
			cfg := hybridFleet(t, 1, 1, slots)
			cfg.Placement.Policy = policy
			return replay(t, cfg, burst).Elapsed.Seconds()
		}
		near(t, policy+": the time with 4 slots over that with 16", elapsed(4)/elapsed(16), 4, 0.1)
	}
}

func TestStateCrossesTheLinkOnceForEachRequest(t *testing.T) {
	cfg := hybridFleet(t, 1, 1, 64)
	cfg.Profile.KVBytesPerToken, cfg.Profile.LinkBytesPerSecond = 1, float64(cfg.Profile.StateBytes)
	result := replay(t, cfg, workload.Synthetic{Requests: 4, Input: 100, Output: 2}.Generate())
	near(t, "the time for four states of a second each", result.Elapsed.Seconds(), 4, 0.03)

	saved, _ := json.Marshal(result.Profile)
	learnt, err := profile.Parse(saved)
	if err != nil || learnt.StateBytes != cfg.Profile.StateBytes || learnt.Decode[0].StateSlots != 64 || learnt.Prefill[0].SnapshotInterval != 256 {
		t.Errorf("the router saves %s: %v", saved, err)
	}
}

func TestASharedPrefixIsAHitUpToASnapshot(t *testing.T) {
	trace := workload.Synthetic{Requests: 60, Rate: 0.5, Input: 3000, Output: 4, Prefixes: 1, PrefixTokens: 2040}.Generate()
	cfg := hybridFleet(t, 1, 1, 64)
	cfg.Profile.Prefill, cfg.Profile.Decode = nil, cfg.Profile.Decode[:1]
	cfg.Profile.Decode[0].KVTokens = 16_000 // a larger pool is simulated with larger pages
	outcomes := replay(t, cfg, trace).Outcomes
	// The second request finds the regular snapshot, and leaves one where the prompts part.
	if second, last := outcomes[1], outcomes[len(outcomes)-1]; second.Cached != 1792 || last.Cached != 2032 {
		t.Errorf("the second request skips %d tokens and the last %d, want 1792 and 2032", second.Cached, last.Cached)
	}
}
