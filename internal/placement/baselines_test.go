package placement

import (
	"strings"
	"testing"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// load puts requests of one token on a prefill worker.
func (r *rig) load(id string, requests int) {
	for range requests {
		r.place(Request{Tokens: 1, Follows: Route{Prefill: id}})
	}
}

func gauge(waiting uint32, pending, used uint64) *batonv1.LoadReport {
	return &batonv1.LoadReport{Queues: &batonv1.Queues{Waiting: waiting}, PendingPrefillTokens: pending, Pools: []*batonv1.PoolUsage{{UsedTokens: used}}}
}

func TestBaselinesFollowTheirRules(t *testing.T) {
	for _, c := range []struct {
		policy, name string
		setUp        func(*rig)
		want         string
	}{
		{"least-load", "ignores the cache", func(r *rig) { r.holds("p0", 1600); r.load("p0", 1) }, "p1"},
		{"cache-aware", "a match of 30% is too short", func(r *rig) { r.holds("p0", 480); r.load("p0", 1) }, "p1"},
		{"cache-aware", "a longer one beats a load of 64", func(r *rig) { r.holds("p0", 496); r.load("p0", 64) }, "p0"},
		{"cache-aware", "but not one of 65", func(r *rig) { r.holds("p0", 1600); r.load("p0", 65) }, "p1"},
		{"cache-aware", "unless the ratio is small", func(r *rig) { r.holds("p0", 1600); r.load("p0", 198); r.load("p1", 132) }, "p0"},
		{"kv-cost", "a match outweighs less queued", func(r *rig) { r.holds("p0", 800); r.report("p0", gauge(1, 799, 0)) }, "p0"},
		{"kv-cost", "and not more", func(r *rig) { r.holds("p0", 800); r.report("p0", gauge(1, 801, 0)) }, "p1"},
		{"weighted", "3 × 0.7 beats the queue's 2", func(r *rig) { r.holds("p0", 1120); r.report("p0", gauge(9, 0, 0)) }, "p0"},
		{"weighted", "3 × 0.6 does not", func(r *rig) { r.holds("p0", 960); r.report("p0", gauge(1, 0, 0)) }, "p1"},
		{"weighted", "3 × 0.3 beats 2 × 0.4 of the pool", func(r *rig) { r.holds("p0", 480); r.report("p0", gauge(0, 0, 40_000)) }, "p0"},
		{"weighted", "and not 2 × 0.5", func(r *rig) { r.holds("p0", 480); r.report("p0", gauge(0, 0, 50_000)) }, "p1"},
	} {
		r := newRig(t, Config{Policy: c.policy}, 2, 2)
		c.setUp(r)
		if got := r.place(Request{Tokens: 1600}).Route.Prefill; got != c.want {
			t.Errorf("%s, %s: got %s, want %s", c.policy, c.name, got, c.want)
		}
	}
}

func TestRoundRobinTakesTurns(t *testing.T) {
	r := newRig(t, Config{Policy: "round-robin"}, 3, 2)
	var got []string
	for range 4 {
		route := r.try(Request{Tokens: 10}).Route
		got = append(got, route.Prefill+route.Decode)
	}
	if want := "p0d0 p1d1 p2d0 p0d1"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestKVCostPrefillsShortSuffixesLocally(t *testing.T) {
	for _, c := range []struct {
		tokens, cached int
		never, local   bool
	}{{1600, 496, false, true}, {1600, 480, false, false}, {8000, 5968, false, true}, {8000, 5952, false, false}, {1600, 1584, true, false}} {
		r := newRig(t, Config{Policy: "kv-cost", AlwaysSplit: c.never}, 1, 2)
		r.holds("d1", c.cached)
		r.report("d0", gauge(0, 0, 1))
		if got := r.place(Request{Tokens: c.tokens}).Route; got.Decode != "d1" || (got.Prefill == "") != c.local {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestUnknownPolicyListsTheKnownOnes(t *testing.T) {
	if _, err := New(Config{Policy: "fastest"}); err == nil || !strings.Contains(err.Error(), "kv-cost") {
		t.Errorf("got %v", err)
	}
}
