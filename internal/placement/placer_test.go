package placement

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const testPage = 16

// rig is a Placer whose workers are named p0, p1, … and d0, d1, …
type rig struct {
	*Placer
	t    testing.TB
	time time.Duration
	ids  int
}

func newRig(t testing.TB, cfg Config, prefills, decodes int) *rig {
	cfg.MaxQueued += 1000
	placer, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Placer: placer, t: t, time: time.Second}
	for i := range prefills {
		r.add(fmt.Sprint("p", i))
	}
	for i := range decodes {
		r.add(fmt.Sprint("d", i))
	}
	return r
}

// add starts a worker that is known to prefill 1,000 tokens a second, and to decode in steps of 10 ms.
func (r *rig) add(id string) {
	role := map[byte]stage.Role{'p': stage.Prefill, 'd': stage.Decode}[id[0]]
	r.AddWorker(r.time, Worker{ID: id, Role: role, KVBytesPerToken: 1000, Arithmetic: id, Capacity: &batonv1.Capacity{
		PageSize: testPage, KvTokens: 100_000, MaxSequenceTokens: 50_000, MaxStepTokens: 512, MaxRunningRequests: 200,
	}})
	r.report(id, &batonv1.LoadReport{Steps: []*batonv1.StepReport{
		{DurationNanos: 500e6, PrefillTokens: 500}, {DurationNanos: 10e6, DecodeSequences: 1, DecodeContextTokens: 100},
	}})
}

func (r *rig) report(id string, report *batonv1.LoadReport) {
	report.State = batonv1.WorkerState_WORKER_STATE_READY
	r.Report(r.time, id, report)
}

func pages(tokens int) []uint64 {
	hashes := make([]uint64, tokens/testPage)
	for i := range hashes {
		hashes[i] = uint64(i + 1)
	}
	return hashes
}

// holds gives a worker the first tokens of the prompt that all test requests share.
func (r *rig) holds(id string, tokens int) {
	r.report(id, &batonv1.LoadReport{Cache: &batonv1.CacheUpdate{Snapshot: true, Stored: pages(tokens)}})
}

func (r *rig) submit(req Request) string {
	if r.ids++; req.ID == "" {
		req.ID = fmt.Sprint(r.ids)
	}
	req.Arrived, req.PageHashes, req.MaxNewTokens = r.time, pages(req.Tokens), 100
	r.Submit(r.time, req)
	return req.ID
}

func (r *rig) decide() []Decision {
	r.time += TickInterval
	return r.Decide(r.time)
}

// place submits a request that must be decided at once.
func (r *rig) place(req Request) Decision {
	r.t.Helper()
	r.submit(req)
	decisions := r.decide()
	if len(decisions) != 1 {
		r.t.Fatalf("%+v led to %+v", req, decisions)
	}
	return decisions[0]
}

// try places a request and cancels it.
func (r *rig) try(req Request) Decision {
	r.t.Helper()
	decision := r.place(req)
	r.Finished(r.time, decision.ID, 0, false)
	return decision
}

// drain returns the ids of the held requests in the order of their dispatch.
func (r *rig) drain() string {
	var order []string
	for range r.Held() {
		for _, decision := range r.decide() {
			order = append(order, decision.ID)
			r.Finished(r.time, decision.ID, 1, true)
		}
	}
	return strings.Join(order, " ")
}

func TestRequestIsHeldUntilItsWorkerIsNearlyFree(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 1, 1)
	if first := r.place(Request{Tokens: 500}); first.PredictedTTFT.Round(10*time.Millisecond) != 500*time.Millisecond {
		t.Errorf("predicted %v, want 500ms", first.PredictedTTFT)
	}
	start := r.time
	r.submit(Request{Tokens: 500})
	var decisions []Decision
	for len(decisions) == 0 && r.time < start+time.Second {
		decisions = r.decide()
	}
	if held := r.time - start; held < 400*time.Millisecond || held >= 500*time.Millisecond || decisions[0].WaitedFor != stage.PrefillCompute {
		t.Errorf("held for %v: %+v", held, decisions)
	}
}

func TestRequestIsHeldForDecodePages(t *testing.T) {
	r := newRig(t, Config{}, 1, 1)
	r.report("d0", &batonv1.LoadReport{RunningRequests: 3, Pools: []*batonv1.PoolUsage{{UsedTokens: 99_500}}})
	r.submit(Request{Tokens: 500})
	if decisions := r.decide(); len(decisions) > 0 || r.Obstacle() != stage.DecodePages {
		t.Fatalf("%+v, waiting for %q", decisions, r.Obstacle())
	}
	r.report("d0", &batonv1.LoadReport{})
	if got := r.drain(); got != "1" {
		t.Errorf("dispatched %q", got)
	}
}

func TestQueueOrder(t *testing.T) {
	limit := func(seconds time.Duration) SLO { return SLO{TTFT: seconds * time.Second} }
	for name, c := range map[string]struct {
		requests []Request
		want     string
	}{
		"by deadline":            {[]Request{{ID: "b", Tokens: 200, SLO: limit(9)}, {ID: "a", Tokens: 400, SLO: limit(5)}}, "a b"},
		"priority first":         {[]Request{{ID: "b", Tokens: 200, SLO: limit(5)}, {ID: "a", Tokens: 200, SLO: limit(9), Priority: -1}}, "a b"},
		"short first, no limits": {[]Request{{ID: "b", Tokens: 900}, {ID: "a", Tokens: 200}}, "a b"},
		"resumed before all":     {[]Request{{ID: "b", Tokens: 200, Priority: -9}, {ID: "a", Tokens: 900, Resumed: true}}, "a b"},
		"the longest gives way": {[]Request{
			{ID: "c", Tokens: 1500, SLO: limit(2)}, {ID: "a", Tokens: 700, SLO: limit(2)}, {ID: "b", Tokens: 700, SLO: limit(2)},
		}, "a b c"},
		"but not to a lower priority": {[]Request{
			{ID: "a", Tokens: 1500, SLO: limit(2), Priority: -1}, {ID: "b", Tokens: 700, SLO: limit(2)},
		}, "a b"},
	} {
		r := newRig(t, Config{AlwaysSplit: true}, 1, 1)
		for _, req := range c.requests {
			r.submit(req)
		}
		if got := r.drain(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOverdueRequestOutranksPriority(t *testing.T) {
	for _, slo := range []SLO{{TTFT: 10 * time.Second}, {}} {
		r := newRig(t, Config{AlwaysSplit: true}, 1, 1)
		r.submit(Request{ID: "old", Tokens: 900, Priority: 5, SLO: slo})
		r.time += 30 * time.Second
		r.submit(Request{ID: "new", Tokens: 200, SLO: slo})
		if got := r.drain(); got != "old new" {
			t.Errorf("with %+v: %q", slo, got)
		}
	}
}

func TestEveryPolicyRefusesEarlyOnlyWhenEnforcing(t *testing.T) {
	for _, policy := range Policies() {
		for _, c := range []struct {
			req  Request
			want Reason
		}{
			{Request{Tokens: 2000, SLO: SLO{TTFT: time.Second}}, MissTTFT},
			{Request{Tokens: 100, SLO: SLO{TPOT: time.Millisecond}}, MissTPOT},
			{Request{Tokens: 100, SLO: SLO{TTFT: time.Second, TPOT: time.Second}}, ""},
			{Request{Tokens: 2000, SLO: SLO{TTFT: time.Second}, Admitted: true}, ""},
			{Request{Tokens: 2000, SLO: SLO{TTFT: time.Second}, Resumed: true}, ""},
		} {
			got := newRig(t, Config{Policy: policy, Enforce: true}, 1, 1).place(c.req)
			if got.Refused != (c.want != "") || got.Refused && (got.Reason != c.want || got.RetryAfter < time.Second) {
				t.Errorf("%s, %+v: got %+v, want %q", policy, c.req, got, c.want)
			}
			if got := newRig(t, Config{Policy: policy}, 1, 1).place(c.req); got.Refused {
				t.Errorf("%s refused %+v while only observing", policy, c.req)
			}
		}
	}
}

func TestIdleClusterThatRefusesEverythingIsMeasuredAgain(t *testing.T) {
	r := newRig(t, Config{Enforce: true}, 1, 1)
	r.add("p1")
	for _, c := range []struct {
		limit time.Duration
		want  int
	}{{time.Second, 2}, {time.Millisecond, 0}} {
		admitted := 0
		for range 20 {
			if r.time += time.Second; !r.try(Request{Tokens: 2000, SLO: SLO{TTFT: c.limit}}).Refused {
				admitted++
			}
		}
		if admitted != c.want {
			t.Errorf("%d admitted in 20 s with a limit of %v, want %d", admitted, c.limit, c.want)
		}
	}
}

func TestLongBacklogRefusesAtOnceUnlessADecodeWorkerCanHelp(t *testing.T) {
	for _, never := range []bool{true, false} {
		r := newRig(t, Config{Enforce: true, AlwaysSplit: never}, 1, 1)
		r.place(Request{Tokens: 5000})
		if got := r.place(Request{Tokens: 50, SLO: SLO{TTFT: time.Second}}); got.Refused != never {
			t.Errorf("never=%v: %+v", never, got)
		}
	}
}

func TestFailoverAndSiblingsNarrowEveryPolicy(t *testing.T) {
	for _, policy := range Policies() {
		for name, c := range map[string]struct {
			req  Request
			want Route
		}{
			"avoid":             {Request{Resumed: true, Avoid: []string{"p0", "d1"}}, Route{"p1", "d0"}},
			"avoid all prefill": {Request{Resumed: true, Avoid: []string{"p0", "p1", "d0"}}, Route{"", "d1"}},
			"sibling":           {Request{Follows: Route{"p1", "d0"}, Avoid: []string{"d0"}}, Route{"p1", "d1"}},
			"local sibling":     {Request{Follows: Route{"", "d1"}}, Route{"", "d1"}},
			"alone, arithmetic": {Request{Resumed: true, Alone: true, Arithmetic: "d1"}, Route{"", "d1"}},
		} {
			c.req.Tokens = 100
			if got := newRig(t, Config{Policy: policy, AlwaysSplit: true}, 2, 2).place(c.req); got.Route != c.want {
				t.Errorf("%s, %s: got %+v, want %+v", policy, name, got.Route, c.want)
			}
		}
	}
}

func TestRoutingKeyIsAPreferenceThatRoutersShare(t *testing.T) {
	keyed := Request{Tokens: 500, RoutingKey: "customer 7"}
	r := newRig(t, Config{AlwaysSplit: true}, 4, 4)
	home := r.try(keyed)
	for seed := range uint64(10) {
		if got := newRig(t, Config{Seed: seed}, 4, 4).try(keyed); got.Route != home.Route || got.Reason != RoutingKey {
			t.Errorf("got %+v, want %+v", got, home.Route)
		}
	}
	r.report(home.Route.Prefill, &batonv1.LoadReport{PendingPrefillTokens: 5000, RunningRequests: 1})
	if got := r.try(keyed); got.Route.Prefill == home.Route.Prefill {
		t.Errorf("it stayed on a worker that another router keeps busy: %+v", got)
	}
}

func TestPrefixIndexFollowsCacheEvents(t *testing.T) {
	r := newRig(t, Config{}, 1, 1)
	prompt := &request{Request: Request{Tokens: 100 * testPage, PageHashes: pages(100 * testPage)}}
	for held := range 101 {
		r.holds("p0", (100-held)*testPage)
		if got, want := r.byID["p0"].cachedTokens(prompt), min(100-held, 99)*testPage; got != want {
			t.Fatalf("%d cached, want %d", got, want)
		}
	}
	r.holds("p0", 10*testPage)
	r.report("p0", &batonv1.LoadReport{Cache: &batonv1.CacheUpdate{Removed: []uint64{9, 10}}})
	if got := r.byID["p0"].cachedTokens(prompt); got != 8*testPage {
		t.Errorf("%d cached after an eviction, want 8 pages", got)
	}
}

func TestLocalPrefillWeighsItsHarm(t *testing.T) {
	slo := SLO{TTFT: 5 * time.Second, TPOT: 20 * time.Millisecond}
	for streams, wantLocal := range map[uint32]bool{0: true, 30: false} {
		r := newRig(t, Config{}, 1, 1)
		r.report("p0", &batonv1.LoadReport{PendingPrefillTokens: 3000, RunningRequests: 1})
		r.report("d0", &batonv1.LoadReport{RunningRequests: streams})
		r.submit(Request{Tokens: 500, SLO: slo})
		if got := r.decide(); (len(got) == 1 && got[0].Reason == PrefillBusy) != wantLocal {
			t.Errorf("beside %d streams: %+v", streams, got)
		}
	}
}

func TestSlowLinkIsShunnedAndTriedAgain(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 2, 1)
	first := r.place(Request{Tokens: 100})
	r.Transferred(r.time, first.ID, &batonv1.Transfer{Bytes: 100_000, ActiveNanos: 2e9})
	r.Finished(r.time, first.ID, 1, true)
	uses := func() (n int) {
		for range 20 {
			if r.try(Request{Tokens: 100}).Route == first.Route {
				n++
			}
		}
		return n
	}
	if n := uses(); n > 0 {
		t.Errorf("the slow link was used %d times", n)
	}
	if r.time += 30 * time.Second; uses() == 0 {
		t.Error("it was never tried again")
	}
}

func TestDesiredWorkersFollowWorkAndNotQueues(t *testing.T) {
	slo := SLO{TTFT: time.Second}
	r := newRig(t, Config{Enforce: true, AlwaysSplit: true, SLO: slo}, 1, 1)
	r.place(Request{Tokens: 40_000}) // keeps the prefill worker busy
	for range 1000 {
		// Five workers' worth of prefill, all refused.
		r.try(Request{Tokens: 500, SLO: slo})
		r.time += 100*time.Millisecond - TickInterval
	}
	if prefill, decode := r.Desired(r.time); prefill != 7 || decode != 1 {
		t.Errorf("desired %d and %d, want 7 and 1", prefill, decode)
	}
	if prefill, decode := r.Desired(r.time + 2*time.Minute); prefill != 1 || decode != 1 {
		t.Errorf("desired %d and %d when idle, want 1 and 1", prefill, decode)
	}
}

func TestRandomEventsLeaveNoLoadBehind(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, Config{Policy: Policies()[seed%6], Enforce: seed%4 == 0, MaxQueued: -990}, 2, 2)
		var live []string
		for range 400 {
			id, worker := fmt.Sprint(r.ids-random.IntN(8)), []string{"p0", "p1", "d0", "d1"}[random.IntN(4)]
			switch random.IntN(12) {
			case 0, 1, 2:
				live = append(live, r.submit(Request{
					Tokens: 1 + random.IntN(600), SLO: SLO{TTFT: time.Second}, Alone: random.IntN(30) == 0,
					Tenant: fmt.Sprint(random.IntN(3)), Offline: random.IntN(4) == 0, Priority: random.Int64N(2),
				}))
			case 3:
				r.FirstToken(r.time, id)
			case 4:
				r.PrefillEnded(r.time, id)
				r.Transferred(r.time, id, &batonv1.Transfer{Bytes: 1, ActiveNanos: 1})
			case 5, 6:
				r.Finished(r.time, id, random.IntN(100), true)
			case 7:
				r.report(worker, &batonv1.LoadReport{
					SeenAttempts: []string{id}, PendingPrefillTokens: random.Uint64N(2) * 100, Offline: &batonv1.OfflineLoad{},
					Steps: []*batonv1.StepReport{{DurationNanos: 10e6, DecodeSequences: 1}},
				})
			case 8:
				r.RemoveWorker(r.time, worker)
			case 9:
				r.add(worker)
			case 10:
				r.Hold(r.time, random.IntN(4) == 0)
			}
			for _, d := range r.decide() {
				if !d.Refused && (r.byID[d.Route.Decode] == nil || d.Route.Prefill != "" && r.byID[d.Route.Prefill] == nil || d.PredictedTTFT <= 0 && !r.requests[d.ID].Offline) {
					t.Fatalf("seed %d: %+v", seed, d)
				}
			}
			if r.Held() > 10 {
				t.Fatalf("seed %d: %d held", seed, r.Held())
			}
		}
		for _, id := range live {
			r.Finished(r.time, id, 0, false)
		}
		for _, team := range slices.Concat(r.online.teams, r.offline.teams) {
			if team.placed != 0 || team.placedTokens != 0 || len(team.byClaim) > 0 || math.IsNaN(team.lead) {
				t.Fatalf("seed %d: a team is left with %+v", seed, team)
			}
		}
		for _, w := range slices.Concat(r.prefills, r.decodes) {
			r.report(w.ID, &batonv1.LoadReport{})
			if len(w.requests)+len(w.offline.requests)+w.offline.kvTokens()+w.sequences()+w.kvTokens()+w.backlog.tokens+len(w.backlog.requests)+len(r.requests)+r.Held() > 0 || w.onTrial != nil {
				t.Fatalf("seed %d: %s is left with %+v", seed, w.ID, w)
			}
		}
	}
}

// BenchmarkDecision places one prompt of 4,096 tokens, of which every worker holds a part.
func BenchmarkDecision(b *testing.B) {
	for _, workers := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			r := newRig(b, Config{}, workers/2, workers/2)
			for i, w := range slices.Concat(r.prefills, r.decodes) {
				r.holds(w.ID, i%10*100)
			}
			for b.Loop() {
				r.try(Request{Tokens: 4096, SLO: SLO{TTFT: time.Minute, TPOT: time.Second}})
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*workers), "ns/worker")
		})
	}
}
