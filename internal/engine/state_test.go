package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/model/modeltest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// scored is a greedy attempt whose logprobs show any change in the logits.
func scored(tokens []int32, maxTokens int) *batonv1.Attempt {
	attempt := greedy(tokens, maxTokens)
	attempt.Sampling.Logprobs = true
	return attempt
}

func TestAHybridsSecondTurnGoesOnFromASnapshot(t *testing.T) {
	for _, model := range []string{"qwen3.5", "nemotron-h"} {
		s := setup{model: model, poolTokens: 4096, pipelined: true}
		reference, unsplit, p, d := s.start(t), s.start(t), s.start(t), s.start(t)
		question := prompt(1, 515)
		reply := generate(t, unsplit, greedy(question, 300)).GetTokens()
		must(split(patient(t), p, d, greedy(question, 300)))
		first := slices.Concat(question, reply)
		for _, shared := range []int{len(question) - 5, len(question) + 280, len(first)} {
			second := scored(slices.Concat(first[:shared], prompt(2, 20)), 4)
			reference.FlushCache()
			want := answer(generate(t, reference, second))
			for _, c := range []struct {
				way  string
				got  *batonv1.AttemptEvent
				seen int
			}{
				{"unsplit", generate(t, unsplit, second), shared},
				{"split", must(split(patient(t), p, d, second)), min(shared, len(question))},
			} {
				again := c.seen - int(c.got.GetCachedTokens())
				if again > scheduler.DefaultSnapshotInterval || !proto.Equal(answer(c.got), want) {
					t.Errorf("%s, %s, %d shared tokens: %d were computed again, and the answer is\n%v\nwant\n%v", model, c.way, shared, again, answer(c.got), want)
				}
			}
		}
	}
}

func TestAResumedAnswerKeepsASnapshotAtTheEndOfItsPrompt(t *testing.T) {
	e := setup{model: "nemotron-h", interval: 32}.start(t)
	question := prompt(1, 200)
	resumed := greedy(question, 1001)
	resumed.Tokens = slices.Concat(question, prompt(2, 1000)) // reasoning, which the next turn drops
	generate(t, e, resumed)
	next := greedy(slices.Concat(question[:196], prompt(3, 20)), 1)
	if cached := generate(t, e, next).GetCachedTokens(); cached != 176 {
		t.Errorf("%d tokens were cached, want 176", cached)
	}
}

func TestStateIsSentOnceBesideThePagesThatDecodeLacks(t *testing.T) {
	s := setup{model: "qwen3.5", chunk: 16, slots: 1}
	p, d := s.start(t), s.start(t)
	state := d.config.State.Pool.Layout()
	pageBytes := d.layouts[0].Layers * d.layouts[0].PageBytes()
	for _, pages := range []int{3, 1} { // one slot keeps no snapshot, and the pages are of use all the same
		got := must(split(patient(t), p, d, greedy(prompt(1, 40), 20)))
		if want := pages*pageBytes + state.Layers*state.SlotBytes(); int(got.GetTransfer().GetBytes()) != want {
			t.Errorf("moved %d bytes, want %d", got.GetTransfer().GetBytes(), want)
		}
	}
}

func TestImportedStateSurvivesRetraction(t *testing.T) {
	for _, s := range []setup{
		{model: "qwen3.5", poolTokens: 256, slots: 3, speculate: 3},
		{model: "nemotron-h", poolTokens: 256, pageSize: 32, pipelined: true},
	} {
		p, d := s.start(t), s.build(t)
		var clients sync.WaitGroup
		for seed := range uint64(3) {
			attempt := scored(prompt(seed, 5), 100)
			want := answer(generate(t, p, attempt))
			clients.Go(func() {
				if got, err := split(patient(t), p, d, attempt); err != nil || !proto.Equal(answer(got), want) {
					t.Errorf("%+v: got %v and %v, want %v", s, got.GetTokens(), err, want.GetTokens())
				}
			})
		}
		await(t, d, "all imported", func(s Stats) bool { return s.Waiting == 3 })
		run(t, d)
		if clients.Wait(); d.Stats().RetractedRequests == 0 {
			t.Errorf("%+v: nothing was retracted", s)
		}
	}
}

func TestAnAbandonedStepLeavesNoSnapshot(t *testing.T) {
	g := newGate()
	var steps atomic.Int32 // the model has one layer of attention
	holdSecond := func() {
		if steps.Add(1) == 2 {
			g.hold()
		}
	}
	e := setup{model: "nemotron-h", chunk: 16, onLayer: holdSecond}.start(t)
	job := must(e.Generate(Request{Attempt: greedy(prompt(1, 64), 4)}))
	<-g.reached
	job.Release()
	close(g.open)
	awaitClean(t, e)
	if s := e.Stats(); s.Pools[0].Evictable != 16 || s.State.Evictable != 0 {
		t.Errorf("the cache has %d tokens and %d snapshots, want 16 and none", s.Pools[0].Evictable, s.State.Evictable)
	}
}

// closedMask has no answer until it is opened.
type closedMask struct {
	evenMask
	open atomic.Bool
}

func (m *closedMask) Answer() ([][]uint32, bool, error) {
	if !m.open.Load() {
		return nil, false, nil
	}
	return m.evenMask.Answer()
}

// The step that follows a pause writes the slot again.
func TestStateIsNotSentWhileTheFirstTokenWaitsForItsMask(t *testing.T) {
	e, mask := setup{model: "qwen3.5"}.start(t), &closedMask{}
	sender := must(e.Prefill(Request{Attempt: greedy(prompt(1, 20), 4), Mask: mask}))
	defer sender.Release()
	generate(t, e, greedy(prompt(2, 5), 3)) // a job is paused only for another's sake

	var progress KVProgress
	if err := sender.AwaitKV(patient(t), &progress); err != nil || progress.Complete {
		t.Fatalf("during the pause: %+v, %v", progress, err)
	}
	mask.open.Store(true)
	generate(t, e, greedy(prompt(3, 5), 1)) // wakes the step loop
	for !progress.Complete {
		if err := sender.AwaitKV(patient(t), &progress); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAWaitForStateIsOnTheTimeline(t *testing.T) {
	e, attempt := setup{model: "qwen3.5", slots: 1}.start(t), greedy(prompt(1, 20), 2)
	holder := must(e.Reserve(Request{Attempt: attempt}))
	local := must(e.Generate(Request{Attempt: attempt}))
	reserved := must(e.Reserve(Request{Attempt: attempt}))
	if spans := reserved.Release(); len(spans) != 1 || spans[0].WaitedFor != "state_slots" {
		t.Errorf("a reservation has the stages %+v", spans)
	}
	holder.Release()
	if got := stages(must(gather(patient(t), local))); !slices.Contains(got, "unified prefill_waiting for state_slots") {
		t.Errorf("a prompt has the stages %q", got)
	}
}

func TestNewWeightsDropSnapshots(t *testing.T) {
	e := setup{model: "nemotron-h"}.start(t)
	generate(t, e, greedy(prompt(1, 100), 20))
	before := e.Stats().State
	if err := e.Exclusive(patient(t), func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	if after := e.Stats().State; before.Evictable == 0 || after.Free != e.config.State.Slots {
		t.Errorf("the slots were %+v, and are %+v", before, after)
	}
}

func TestLongRopeFollowsThePromptsLengthAsTransformersDoes(t *testing.T) {
	e := setup{model: "phi3", chunk: 24}.start(t)
	for _, name := range []string{"phi3-short", "phi3"} {
		want := modeltest.Expected(t, name)
		attempt := greedy(want.Tokens, 1)
		attempt.Sampling.PromptLogprobs = true
		got := generate(t, e, attempt).GetPromptLogprobs()
		for i, logprob := range want.NextLogprobs {
			if own := got[len(got)-len(want.NextLogprobs)+i].GetLogprob(); own < logprob-0.05 || own > logprob+0.05 {
				t.Fatalf("%s: token %d has the logprob %v, want %v", name, i+1, own, logprob)
			}
		}
	}
}

func TestEachTokenOfLongRopeIsThatOfAFreshPrompt(t *testing.T) {
	reference := setup{model: "phi3"}.start(t)
	after := reference.config.LongRope.After
	tokens, want := prompt(1, after-10), &batonv1.AttemptEvent{}
	looping := func(tokens []int32, maxTokens int) *batonv1.Attempt {
		attempt := scored(tokens, maxTokens)
		attempt.Sampling.LogitBias = map[int32]float32{7: 100} // so that guesses reach the limit
		return attempt
	}
	for range 20 {
		reference.FlushCache()
		proto.Merge(want, answer(generate(t, reference, looping(slices.Concat(tokens, want.GetTokens()), 1))))
	}
	for _, s := range []setup{{model: "phi3", pipelined: true}, {model: "phi3", speculate: 4, chunk: 7}} {
		p, d := s.start(t), s.start(t)
		got := generate(t, d, looping(tokens, 20))
		if stats := d.Stats(); !proto.Equal(answer(got), want) || int(stats.RecomputedTokens) != after+1 || stats.RetractedRequests != 0 {
			t.Errorf("%+v: got %v, want %v, and counted %+v", s, answer(got), want, stats)
		}
		for _, kept := range []int{9, 10, 11} { // a failover on either side of the limit
			attempt := looping(tokens, 20)
			attempt.Tokens = slices.Concat(tokens, want.GetTokens()[:kept])
			rest := &batonv1.AttemptEvent{Tokens: want.GetTokens()[kept:], Logprobs: want.GetLogprobs()[kept:], Result: want.GetResult()}
			if got := answer(must(split(patient(t), p, d, attempt))); !proto.Equal(got, rest) {
				t.Errorf("%+v, after %d tokens: got %v, want %v", s, kept, got, rest)
			}
		}
	}
}
