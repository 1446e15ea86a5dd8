package placement

import (
	"testing"

	"github.com/baton-serving/baton/internal/cluster/feature"
)

// give sets the features of workers that the rig has added.
func (r *rig) give(features feature.Set, ids ...string) {
	for _, id := range ids {
		r.byID[id].Features = features
	}
}

func TestEveryPolicyUsesOnlyWorkersWithAllNeededFeatures(t *testing.T) {
	needs := feature.Set{"a", "b"}
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy, AlwaysSplit: true}, 3, 3)
		r.give(feature.Set{"a"}, "p0", "d0")
		r.give(feature.Set{"c", "b", "a"}, "p1", "d2")
		r.holds("p0", 400)
		for _, req := range []Request{
			{},
			{Follows: Route{Prefill: "p0", Decode: "d0"}},
			{Resumed: true, Arithmetic: "d0"},
		} {
			req.Tokens, req.Needs = 500, needs
			if got := r.try(req).Route; got != (Route{Prefill: "p1", Decode: "d2"}) {
				t.Errorf("%s: %+v went to %+v", policy, req, got)
			}
		}
		if got := r.try(Request{Tokens: 500, Needs: needs, Resumed: true, Avoid: []string{"p1", "d2"}}).Route; got != (Route{Decode: "d2"}) {
			t.Errorf("%s: a retry went to %+v", policy, got)
		}

		r.give(nil, "p1")
		if got := r.try(Request{Tokens: 500, Needs: needs}).Route; got != (Route{Decode: "d2"}) {
			t.Errorf("%s: with no such prefill worker, the request went to %+v", policy, got)
		}
	}
}

func TestARequestThatWaitsForAFeatureHoldsUpNoOther(t *testing.T) {
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy}, 1, 1)
		waiting := r.submit(Request{Tokens: 100, Needs: feature.Set{"a"}, Resumed: true})
		if other := r.try(Request{Tokens: 100}); other.ID == waiting {
			t.Fatalf("%s: placed on a worker without the feature", policy)
		}
		r.give(feature.Set{"a"}, "d0")
		if got := r.drain(); got != waiting {
			t.Errorf("%s: once a worker has the feature, %q are placed", policy, got)
		}
	}
}
