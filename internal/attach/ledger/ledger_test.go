package ledger

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	ms       = time.Millisecond
	testPage = 16
)

// rig is a ledger with a clock, and one router's view of it.
type rig struct {
	*Ledger
	now time.Duration
	view
}

// view is what a router makes of a watcher's reports.
type view struct {
	watcher *Watcher
	pages   map[uint64]bool
}

func (v *view) read(now time.Duration) *batonv1.LoadReport {
	report := v.watcher.Report(now)
	if report.GetCache().GetSnapshot() {
		v.pages = map[uint64]bool{}
	}
	for _, hash := range report.GetCache().GetStored() {
		v.pages[hash] = true
	}
	for _, hash := range report.GetCache().GetRemoved() {
		delete(v.pages, hash)
	}
	return report
}

func engine(kvTokens int) driver.Info {
	return driver.Info{
		Engine: &batonv1.Engine{Kind: "vllm"}, Generates: true, PrefixCache: true,
		PageSize: testPage, KVTokens: kvTokens, MaxStepTokens: 1000,
	}
}

func newRig(info driver.Info) *rig {
	l := New(info)
	return &rig{Ledger: l, now: time.Second, view: view{watcher: l.Watch()}}
}

// prompt shares its pages with every other of the same name.
func prompt(role Role, name uint64, tokens int) Attempt {
	hashes := make([]uint64, tokens/testPage)
	for i := range hashes {
		hashes[i] = name<<32 + uint64(i)
	}
	return Attempt{Role: role, Tokens: tokens, PageHashes: hashes}
}

func (r *rig) send(attempt Attempt) *Entry {
	e := r.Arrive(attempt)
	r.Send(r.now, e)
	return e
}

func (r *rig) finish(after time.Duration, e *Entry, outcome driver.Outcome) {
	r.now += after
	r.Answered(r.now, e, outcome)
	r.End(r.now, e)
}

func (r *rig) token(after time.Duration, streams ...*Entry) {
	r.now += after
	for _, e := range streams {
		r.Tokens(r.now, e, 1)
	}
}

func (r *rig) holds(name uint64) (tokens int) {
	r.read(r.now)
	for r.pages[name<<32+uint64(tokens/testPage)] {
		tokens += testPage
	}
	return tokens
}

// timing is a step that teaches something.
type timing struct {
	promptTokens int
	took         time.Duration
}

func (r *rig) expect(t *testing.T, want ...timing) {
	t.Helper()
	var got []timing
	for _, step := range r.read(r.now).GetSteps() {
		if step.GetDurationNanos() > 0 {
			got = append(got, timing{int(step.GetPrefillTokens()), time.Duration(step.GetDurationNanos())})
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the steps are %v, want %v", got, want)
	}
}

func TestCapacityFillsInWhatTheEngineDoesNotTell(t *testing.T) {
	for enginePage, want := range map[int]uint32{0: 16, 1: 16, 12: 24, 16: 16, 528: 528} {
		got := Capacity(driver.Info{PageSize: enginePage, ContextLength: 4096, MaxStepTokens: -1})
		if got.GetPageSize() != want || got.GetMaxSequenceTokens() != 4096 || got.GetKvTokens() < 4096 ||
			got.GetMaxStepTokens() != defaultStepTokens || got.GetMaxRunningRequests() == 0 {
			t.Errorf("pages of %d: %v", enginePage, got)
		}
	}
	if got := Capacity(driver.Info{ContextLength: 4096, KVTokens: 1000}); got.GetMaxSequenceTokens() != 1000 {
		t.Errorf("a sequence may be longer than the pool: %v", got)
	}
}

func TestAPromptIsTimedWithoutItsWait(t *testing.T) {
	r := newRig(engine(1e6))
	first := r.send(prompt(Prefill, 1, 800))
	r.now += 50 * ms
	second := r.send(prompt(Prefill, 2, 400))
	r.finish(30*ms, first, driver.Outcome{})
	r.finish(40*ms, second, driver.Outcome{})
	r.expect(t, timing{800, 80 * ms}, timing{400, 40 * ms})

	stages := map[stage.Stage]time.Duration{stage.PrefillForward: 30 * ms, stage.PrefillTransfer: 200 * ms}
	r.finish(time.Second, r.send(prompt(Prefill, 3, 300)), driver.Outcome{Stages: stages})
	r.finish(10*ms, r.send(prompt(Prefill, 1, 900)), driver.Outcome{})
	r.finish(50*ms, r.send(prompt(Prefill, 1, 900)), driver.Outcome{CachedTokens: new(400)})
	r.expect(t, timing{300, 30 * ms}, timing{100, 10 * ms}, timing{500, 50 * ms})
}

func TestPromptsThatMayShareAStepAreTimedTogether(t *testing.T) {
	r := newRig(engine(1e6))
	short, long := r.send(prompt(Prefill, 1, 100)), r.send(prompt(Prefill, 2, 1100))
	r.finish(100*ms, short, driver.Outcome{})
	r.finish(20*ms, long, driver.Outcome{})
	r.expect(t, timing{1200, 120 * ms})

	// A queue that never empties is still timed.
	var queue []*Entry
	for name := range uint64(10) {
		queue = append(queue, r.send(prompt(Prefill, 10+name, 2000)))
	}
	for _, e := range queue[:7] {
		r.finish(200*ms, e, driver.Outcome{})
	}
	r.expect(t, timing{6000, 600 * ms}, timing{6000, 600 * ms})
}

func TestAPromptThatEndsWithTheOneBeforeIsNotTimed(t *testing.T) {
	r := newRig(engine(1e6))
	first := r.send(prompt(Prefill, 1, 500))
	r.now += 10 * ms // the engine is late, so the second prompt is in time for the same step
	second := r.send(prompt(Prefill, 2, 400))
	r.finish(80*ms, first, driver.Outcome{})
	r.finish(20*time.Microsecond, second, driver.Outcome{})
	r.expect(t, timing{500, 90 * ms})
}

func TestTokensThatWereHeldUpBehindAPromptAreNotTimed(t *testing.T) {
	r := newRig(engine(1e6))
	stream := r.send(prompt(Decode, 1, 100))
	for range 3 {
		r.token(10*ms, stream)
	}
	local := r.send(prompt(Unified, 2, 500))
	r.token(200*ms, stream, local)
	r.read(r.now)
	for range 15 {
		r.token(20*time.Microsecond, stream, local)
	}
	r.token(10*ms, stream, local)
	r.expect(t, timing{0, 10 * ms})
}

func TestALocalPromptIsTimedApartFromTheDecodeSteps(t *testing.T) {
	for _, firstTokenLeads := range []bool{false, true} {
		r := newRig(engine(1e6))
		stream := r.send(prompt(Decode, 1, 100))
		for range 3 {
			r.token(10*ms, stream)
		}
		r.expect(t, timing{0, 10 * ms})
		r.now += 4 * ms
		local := r.send(prompt(Unified, 2, 500))
		r.token(6*ms, stream)
		r.token(10*ms, stream) // the engine had scheduled this step already
		if firstTokenLeads {
			r.token(50*ms, local, stream)
		} else {
			r.token(50*ms, stream, local)
		}
		r.token(10*ms, stream, local)
		r.token(10*ms, stream, local)
		want := []timing{{500, 50 * ms}, {0, 10 * ms}}
		if firstTokenLeads {
			want[0].took += 10 * ms // until a long gap has been seen, one step's wait is not known
		}
		r.expect(t, want...)
	}
}

func TestDecodeStepsSurviveJitterAndTokensThatComeTogether(t *testing.T) {
	const step, streams = 10 * ms, 5
	random := rand.New(rand.NewPCG(1, 2))
	for _, most := range []int{1, 4} {
		r := newRig(engine(1e6))
		var entries []*Entry
		for name := range uint64(streams) {
			entries = append(entries, r.send(prompt(Decode, name, 100)))
		}
		var tokens, steps int
		var worst float64
		for tokens < 2000 {
			count := 1 + random.IntN(most)
			tokens += count
			r.now = time.Second + time.Duration(tokens)*step + time.Duration(random.Int64N(int64(step)*8/10))
			for _, i := range random.Perm(streams) {
				r.Tokens(r.now, entries[i], count)
			}
			for _, got := range r.read(r.now).GetSteps() {
				if steps++; steps > 20 {
					worst = max(worst, math.Abs(float64(got.GetDurationNanos())/float64(step)-1))
				}
				if got.GetDecodeSequences() != streams {
					t.Fatalf("%v", got)
				}
			}
		}
		if worst > 0.3 || steps < tokens-2*most || steps > tokens {
			t.Errorf("up to %d at a time: %d steps for %d tokens, off by up to %.2f", most, steps, tokens, worst)
		}
	}
}

func TestStepsGoOnWhenTheTimedStreamStalls(t *testing.T) {
	r := newRig(engine(1e6))
	retracted, other := r.send(prompt(Decode, 1, 100)), r.send(prompt(Decode, 2, 100))
	for range 5 {
		r.token(10*ms, retracted, other)
	}
	for range 20 {
		r.token(10*ms, other)
	}
	r.read(r.now)
	r.token(10*ms, retracted, other)
	r.expect(t, timing{0, 10 * ms})
}

func TestOpaqueRequestsAreLoadAndTeachNothing(t *testing.T) {
	r := newRig(engine(1e6))
	r.finish(100*ms, r.send(prompt(Prefill, 1, 1000)), driver.Outcome{})
	r.expect(t, timing{1000, 100 * ms})

	image, unstreamed := prompt(Unified, 2, 100), prompt(Unified, 3, 500)
	image.Forwarded, unstreamed.Forwarded, unstreamed.Silent = true, true, true
	e := r.send(image)
	r.token(time.Second, e)
	r.finish(0, e, driver.Outcome{})
	e = r.send(unstreamed)
	if got := r.Gauges(r.now + 40*ms); got.GetPendingPrefillTokens() != 500 {
		t.Errorf("before its prompt's usual time: %v", got)
	}
	if got := r.Gauges(r.now + 60*ms); got.GetPendingPrefillTokens() != 0 || got.GetRunningTokens() != 500 {
		t.Errorf("after its prompt's usual time: %v", got)
	}
	r.finish(time.Minute, e, driver.Outcome{})

	// Nor does a prompt that waited behind an opaque or a cancelled one.
	e, behind := r.send(unstreamed), r.send(prompt(Unified, 4, 100))
	r.token(300*ms, behind)
	r.End(r.now, e)
	e, behind = r.send(prompt(Prefill, 5, 900)), r.send(prompt(Prefill, 6, 100))
	r.End(r.now+ms, e)
	r.finish(100*ms, behind, driver.Outcome{})
	r.expect(t)
}

func TestAnEngineThatOnlyEmbedsIsTimed(t *testing.T) {
	info := engine(1e6)
	info.Generates = false
	r := newRig(info)
	r.finish(20*ms, r.send(Attempt{Tokens: 200, Forwarded: true, Silent: true}), driver.Outcome{})
	r.expect(t, timing{200, 20 * ms})
}

func TestCacheKeepsTheLatestPrefixesInWhatIsNotInUse(t *testing.T) {
	r := newRig(engine(1600))
	for _, name := range []uint64{1, 2, 1, 3} {
		r.finish(ms, r.send(prompt(Prefill, name, 640)), driver.Outcome{})
	}
	if got := []int{r.holds(1), r.holds(2), r.holds(3)}; !slices.Equal(got, []int{640, 320, 640}) {
		t.Errorf("holds %v", got)
	}
	stream := r.send(prompt(Decode, 4, 160))
	r.Tokens(r.now, stream, 320)
	r.Poll(r.now, driver.Load{Running: 1})
	if got := []int{r.holds(1), r.holds(2), r.holds(3)}; !slices.Equal(got, []int{480, 0, 640}) {
		t.Errorf("beside an answer, holds %v", got)
	}
	if r.Flush(); r.holds(3) != 0 || r.holds(4) != 160 {
		t.Errorf("after a flush, holds %v", r.pages)
	}
	if r.End(r.now, r.send(prompt(Prefill, 5, 160))); r.holds(5) != 0 {
		t.Error("holds a prompt that was never computed")
	}
}

func TestAReportedMissDropsAllThatIsOlder(t *testing.T) {
	r := newRig(engine(1e6))
	for name := range uint64(3) {
		r.finish(ms, r.send(prompt(Prefill, name, 320)), driver.Outcome{})
	}
	r.finish(ms, r.send(prompt(Prefill, 1, 400)), driver.Outcome{CachedTokens: new(0)})
	if got := []int{r.holds(0), r.holds(1), r.holds(2)}; !slices.Equal(got, []int{0, 400, 320}) {
		t.Errorf("holds %v", got)
	}
}

func TestWithoutAPrefixCacheNothingIsHeldOrShared(t *testing.T) {
	info := engine(1e6)
	info.PrefixCache = false
	r := newRig(info)
	r.send(prompt(Decode, 1, 320))
	r.send(prompt(Decode, 1, 320))
	if used := r.Gauges(r.now).GetPools()[0].GetUsedTokens(); r.holds(1) != 0 || used != 640 {
		t.Errorf("holds %d, and uses %d", r.holds(1), used)
	}
}

func TestOtherClientsCountAndLateGaugesDoNot(t *testing.T) {
	r := newRig(engine(1e6))
	own := r.send(prompt(Decode, 1, 160))
	r.Poll(r.now, driver.Load{Running: 1, UsedTokens: 160})
	r.End(r.now, own)
	for range 2 {
		r.Poll(r.now, driver.Load{Running: 1, UsedTokens: 160})
		if got := r.Gauges(r.now); got.GetRunningRequests() != 0 {
			t.Errorf("an ended request is counted: %v", got)
		}
	}
	r.send(prompt(Decode, 2, 160))
	for range 2 {
		r.Poll(r.now, driver.Load{Running: 3, UsedTokens: 1160, Queues: &batonv1.Queues{Prealloc: 1, Waiting: 2}})
	}
	got := r.Gauges(r.now)
	if q := got.GetQueues(); got.GetRunningRequests() != 3 || q.GetWaiting() != 2 || q.GetPrealloc() != 1 || q.GetTransfer() != 0 ||
		got.GetPools()[0].GetUsedTokens() != 1160 {
		t.Errorf("%v", got)
	}
}

func TestAnyOrderOfEventsLeaksNothingAndEveryWatcherAgrees(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(engine(20_000))
		sometimes := func() bool { return random.IntN(4) == 0 }
		laggard := view{watcher: r.Watch()}
		laggard.read(r.now)
		var entries []*Entry
		for range 2000 {
			r.now += time.Duration(random.IntN(3)) * ms
			if len(entries) < 12 {
				attempt := prompt(Role(random.IntN(3)), random.Uint64N(20), 1+random.IntN(3000))
				attempt.Offline, attempt.Forwarded, attempt.Silent, attempt.Uncached = sometimes(), sometimes(), sometimes(), sometimes()
				entries = append(entries, r.Arrive(attempt))
			}
			switch e := entries[random.IntN(len(entries))]; random.IntN(10) {
			case 0, 1, 2:
				r.Send(r.now, e)
			case 3, 4, 5:
				r.Tokens(r.now, e, random.IntN(40))
			case 6:
				r.Answered(r.now, e, driver.Outcome{CachedTokens: new(random.IntN(4000) - 100)})
			case 7:
				r.End(r.now, e)
				r.End(r.now, e)
				entries = without(entries, e)
			case 8:
				r.Poll(r.now, driver.Load{Running: random.IntN(20), UsedTokens: random.IntN(30_000)})
			case 9:
				pool := r.read(r.now).GetPools()[0]
				if parts := []uint64{pool.GetUsedTokens(), pool.GetEvictableTokens(), pool.GetFreeTokens()}; slices.Max(parts) > 20_000 {
					t.Fatalf("seed %d: %v", seed, pool)
				}
			}
		}
		for _, e := range entries {
			r.End(r.now, e)
		}
		r.Poll(r.now, driver.Load{})
		got := r.read(r.now)
		if got.GetRunningRequests() != 0 || got.GetPools()[0].GetUsedTokens() != 0 || got.GetQueues().String() != "" ||
			r.runningTokens != 0 || r.pace.pacer != nil || len(r.prompts.queue) > 0 || len(r.pages)*testPage > 20_000 {
			t.Fatalf("seed %d leaves %v", seed, got)
		}
		newcomer := view{watcher: r.Watch()}
		for _, v := range []*view{&laggard, &newcomer, &r.view} {
			v.read(r.now)
			v.watcher.Close()
			for hash := range r.cache.pages {
				if !v.pages[hash] || len(v.pages) != len(r.cache.pages) {
					t.Fatalf("seed %d: a watcher has %d pages of %d", seed, len(v.pages), len(r.cache.pages))
				}
			}
		}
		if len(r.cache.feeds) > 0 {
			t.Fatal("a closed watcher is still fed")
		}
	}
}

func busyRig() (*rig, []*Entry) {
	r := newRig(engine(1e6))
	var streams []*Entry
	for name := range uint64(256) {
		streams = append(streams, r.send(prompt(Decode, name, 1000)))
	}
	return r, streams
}

func TestAStepIsCountedOnceWhenThePacerEndsInIt(t *testing.T) {
	r := newRig(engine(1e6))
	first, second := r.send(prompt(Decode, 1, 100)), r.send(prompt(Decode, 2, 100))
	r.token(10*ms, first, second)
	r.token(10*ms, first, second)
	r.token(10*ms, first)
	r.End(r.now, first)
	r.token(0, second)
	r.token(10*ms, second)
	r.expect(t, timing{0, 10 * ms}, timing{0, 10 * ms})
}

func TestATokenAllocatesNothing(t *testing.T) {
	r, streams := busyRig()
	if allocations := testing.AllocsPerRun(500, func() { r.token(10*ms, streams...) }); allocations > 0 {
		t.Errorf("%v allocations a step", allocations)
	}
}

func BenchmarkToken(b *testing.B) {
	r, streams := busyRig()
	for i := 0; b.Loop(); i++ {
		r.token(time.Microsecond, streams[i%len(streams)])
	}
}
