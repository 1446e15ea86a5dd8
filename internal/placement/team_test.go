package placement

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// withSlots gives the rig's decode workers that many batch slots.
func (r *rig) withSlots(slots uint32) *rig {
	for _, w := range r.decodes {
		w.Capacity.MaxRunningRequests = slots
	}
	return r
}

// flood submits copies of a request, and returns their ids.
func (r *rig) flood(count int, req Request) (ids []string) {
	for range count {
		ids = append(ids, r.submit(req))
	}
	return ids
}

// serve runs each placed request to its end at once, until count have run, and returns them in order.
func (r *rig) serve(count int, answer func(Request) int) (served []Request) {
	r.t.Helper()
	for idle := 0; len(served) < count; idle++ {
		for _, decision := range r.decide() {
			if !decision.Refused {
				req := r.requests[decision.ID].Request
				served = append(served, req)
				r.Finished(r.time, req.ID, answer(req), true)
				idle = 0
			}
		}
		if idle > 10 {
			r.t.Fatalf("only %d of %d were served", len(served), count)
		}
	}
	return served
}

func tenTokens(Request) int { return 10 }

// fill dispatches all that there is room for, and leaves it streaming.
func (r *rig) fill() (placed []string) {
	for idle := 0; idle < 3; idle++ {
		for _, decision := range r.decide() {
			r.FirstToken(r.time, decision.ID)
			r.PrefillEnded(r.time, decision.ID)
			placed = append(placed, decision.ID)
			idle = 0
		}
	}
	return placed
}

func refused(decisions []Decision) (ids []string) {
	for _, decision := range decisions {
		if decision.Refused {
			ids = append(ids, decision.ID)
		}
	}
	return ids
}

func TestTeamsShareTokensByWeight(t *testing.T) {
	// The teams differ in weight, prompts and answers, so equal numbers of requests would not do.
	teams := []Request{{Tenant: "a", Weight: 3, Tokens: 400}, {Tenant: "b", Tokens: 20}, {Tenant: "c", Weight: 2, Tokens: 100}}
	answers := map[string]int{"a": 5, "b": 100, "c": 50}
	for _, policy := range Policies() {
		for _, slo := range []SLO{{}, {TTFT: time.Second}} {
			r := newRig(t, Config{Policy: policy, SLO: slo}, 1, 1).withSlots(1)
			for _, req := range teams {
				req.SLO = slo
				r.flood(300, req)
			}
			perWeight := map[string]float64{}
			for _, req := range r.serve(300, func(req Request) int { return answers[req.Tenant] }) {
				perWeight[req.Tenant] += float64(req.Tokens+answers[req.Tenant]) / max(req.Weight, 1)
			}
			for name, tokens := range perWeight {
				if len(perWeight) != 3 || math.Abs(tokens/perWeight["a"]-1) > 0.05 {
					t.Errorf("%s, %+v: team %s is off its share: %v", policy, slo, name, perWeight)
				}
			}
		}
	}
}

func TestATeamNeitherBanksCreditNorOwesForAnIdleFleet(t *testing.T) {
	r := newRig(t, Config{}, 1, 1).withSlots(1)
	r.try(Request{Tenant: "idle", Tokens: 100})
	r.flood(150, Request{Tenant: "busy", Tokens: 100})
	r.serve(100, tenTokens)
	r.flood(50, Request{Tenant: "idle", Tokens: 100})
	counts := map[string]int{}
	for _, req := range r.serve(20, tenTokens) {
		counts[req.Tenant]++
	}
	if counts["idle"] < 9 || counts["idle"] > 11 {
		t.Errorf("want 10 each: %v", counts)
	}
}

func TestTokensAreChargedWhileTheyAreGenerated(t *testing.T) {
	r := newRig(t, Config{}, 1, 1).withSlots(3)
	r.flood(2, Request{Tenant: "a", Tokens: 20})
	r.flood(1, Request{Tenant: "b", Tokens: 20})
	r.fill()
	r.flood(20, Request{Tenant: "a", Tokens: 20})
	r.flood(20, Request{Tenant: "b", Tokens: 20})
	r.fill()
	// Each step gives a two tokens, and b one.
	step := &batonv1.StepReport{DurationNanos: 10e6, DecodeSequences: 3}
	r.report("d0", &batonv1.LoadReport{Steps: slices.Repeat([]*batonv1.StepReport{step}, 1000)})
	r.Finished(r.time, "3", 1000, true)
	for i, req := range r.serve(10, tenTokens) {
		if req.Tenant != "b" {
			t.Fatalf("request %d went to the team whose streams have had more", i)
		}
	}
}

func TestNothingLetsAGreedyTeamPassALightOne(t *testing.T) {
	for name, greedy := range map[string]Request{
		"age":            {},
		"a tiny limit":   {SLO: SLO{TTFT: time.Millisecond}},
		"a tight limit":  {SLO: SLO{TTFT: time.Second}},
		"being accepted": {Admitted: true},
		"siblings":       {Admitted: true, Follows: Route{Prefill: "p0", Decode: "d0"}},
		"old bulk work":  {Priority: 9},
	} {
		for _, wait := range []time.Duration{0, time.Minute} {
			r := newRig(t, Config{AlwaysSplit: true}, 1, 1).withSlots(1)
			greedy.Tenant, greedy.Tokens = "greedy", 100
			r.flood(500, greedy)
			r.serve(5, tenTokens)
			r.time += wait
			r.submit(Request{Tenant: "light", Tokens: 900, SLO: SLO{TTFT: time.Hour}})
			if !slices.ContainsFunc(r.serve(2, tenTokens), func(req Request) bool { return req.Tenant == "light" }) {
				t.Errorf("%s, after %v: the light team was passed", name, wait)
			}
		}
	}
}

func TestGrantedPriorityCountsAcrossTeamsUntilOthersAreOverdue(t *testing.T) {
	r := newRig(t, Config{}, 1, 1).withSlots(1)
	r.flood(50, Request{Tenant: "plain", Tokens: 100})
	r.flood(10, Request{Tenant: "granted", Tokens: 100, Priority: -1})
	if served := r.serve(10, tenTokens); slices.ContainsFunc(served, func(req Request) bool { return req.Tenant == "plain" }) {
		t.Errorf("priority did not count: %+v", served)
	}
	r.time += 31 * time.Second
	r.flood(10, Request{Tenant: "granted", Tokens: 100, Priority: -1})
	if !slices.ContainsFunc(r.serve(2, tenTokens), func(req Request) bool { return req.Tenant == "plain" }) {
		t.Error("the team without priority is starved")
	}
}

func TestAGreedyTeamsQueueGetsNoOtherTeamRefused(t *testing.T) {
	slo := SLO{TTFT: 2 * time.Second}
	r := newRig(t, Config{Enforce: true, AlwaysSplit: true, SLO: slo}, 1, 1)
	r.flood(200, Request{Tenant: "greedy", Tokens: 100, SLO: slo})
	light := r.submit(Request{Tenant: "light", Tokens: 600, SLO: slo})
	if got := refused(r.decide()); len(got) < 100 || slices.Contains(got, light) {
		t.Errorf("%d were refused, and the light team's, the longest, is among them: %v", len(got), slices.Contains(got, light))
	}
}

func TestHeadroomIsKeptOnlyForATeamThatWasLatelyActive(t *testing.T) {
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy}, 1, 1).withSlots(20)
		r.try(Request{Tenant: "light", Tokens: 20})
		r.submit(Request{Tenant: "greedy", Tokens: 20})
		r.fill()
		r.flood(100, Request{Tenant: "greedy", Tokens: 20})
		if got := 1 + len(r.fill()); got != 18 {
			t.Errorf("%s: the greedy team took %d of 20 slots", policy, got)
		}
		r.try(Request{Tenant: "light", Tokens: 20})
		r.time += 2 * activeSeconds * time.Second
		if got := len(r.fill()); got != 2 {
			t.Errorf("%s: %d more were placed once the light team had left, want 2", policy, got)
		}
	}
}

func TestFullQueueShedsTheLeastDeserving(t *testing.T) {
	for name, c := range map[string]struct {
		held    []Request
		arrival Request
		want    string
	}{
		"the newest":                   {[]Request{{}, {}, {}}, Request{}, "4"},
		"the worst priority":           {[]Request{{Priority: 2}, {Priority: 2}, {Priority: 1}}, Request{}, "2"},
		"offline work":                 {[]Request{{Offline: true, Priority: -1}, {}, {}}, Request{Priority: 9}, "1"},
		"an offline arrival":           {[]Request{{}, {}, {}}, Request{Tenant: "b", Offline: true}, "4"},
		"the team over its share":      {[]Request{{Priority: -1}, {Priority: -1}, {Priority: -1}}, Request{Tenant: "b", Priority: 9}, "3"},
		"by weight":                    {[]Request{{Weight: 9}, {Weight: 9}, {Tenant: "b"}}, Request{Weight: 9}, "3"},
		"no accepted request":          {[]Request{{Admitted: true}, {Resumed: true}, {Admitted: true}}, Request{}, "4"},
		"nobody for a late sibling":    {[]Request{{}, {}, {}}, Request{Admitted: true}, ""},
		"no other team for siblings":   {slices.Repeat([]Request{{Admitted: true}}, 50), Request{Tenant: "b"}, ""},
		"nothing urgent for bulk ones": {slices.Repeat([]Request{{Admitted: true, Priority: 1}}, 50), Request{}, ""},
	} {
		r := newRig(t, Config{MaxQueued: 3 - 1000}, 0, 0)
		for _, req := range append(c.held, c.arrival) {
			req.Tokens = 100
			r.submit(req)
		}
		if got := fmt.Sprint(refused(r.decide())); got != "["+c.want+"]" {
			t.Errorf("%s: refused %s, want [%s]", name, got, c.want)
		}
	}
}

func TestPlacesAreSharedAsIfTakenOneByOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		r := newRig(t, Config{}, 0, 0)
		for team := range 1 + random.IntN(5) {
			r.flood(random.IntN(40), Request{Tenant: fmt.Sprint(team), Weight: float64(1 + random.IntN(4))})
		}
		places := random.IntN(r.Held() + 1)
		kept, sum := r.online.sharePlaces(places), 0
		for i, a := range r.online.teams {
			sum += kept[i]
			for j, b := range r.online.teams {
				if kept[i] < len(a.held) && float64(kept[i]+1)/a.weight < float64(kept[j])/b.weight {
					t.Fatalf("%v of %d places: team %d lost one, and team %d has more for its weight", kept, places, i, j)
				}
			}
		}
		if sum != places {
			t.Fatalf("%v for %d places", kept, places)
		}
	}
}

func TestEventsCannotMultiplyThePassesOverALongQueue(t *testing.T) {
	r := newRig(t, Config{}, 1, 1).withSlots(1)
	r.place(Request{Tokens: 100})
	passes := 0
	for range 3000 {
		r.submit(Request{Tokens: 100, Admitted: true, Follows: Route{Prefill: "p0", Decode: "d0"}})
		r.Decide(r.time)
		if !r.unplanned {
			passes++
		}
	}
	if passes > 100 {
		t.Errorf("3000 siblings at one instant led to %d passes", passes)
	}
}
