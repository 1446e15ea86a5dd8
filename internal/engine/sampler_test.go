package engine

import (
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model/modeltest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestPromptLogprobsMatchTransformersEvenWhenThePromptIsCached(t *testing.T) {
	for _, name := range []string{"llama", "mistral", "gemma3"} {
		e, reference := setup{model: name, chunk: 50, windowTokens: 112}.start(t), modeltest.Expected(t, name)
		attempt := greedy(reference.Tokens, 1)
		generate(t, e, attempt)
		attempt.Sampling.PromptLogprobs, attempt.Sampling.TopLogprobs = true, 1
		got := generate(t, e, attempt)
		if len(got.GetPromptLogprobs()) != len(reference.Tokens)-1 || len(got.GetLogprobs()) != 0 {
			t.Fatalf("%s: %d logprobs for %d tokens", name, len(got.GetPromptLogprobs()), len(reference.Tokens))
		}
		for i, scored := range got.GetPromptLogprobs() {
			next, best := scored.GetLogprob()-reference.NextLogprobs[i], scored.GetTopLogprobs()[0]-reference.BestLogprobs[i]
			if near := math.Abs(float64(next)) < 0.05 && math.Abs(float64(best)) < 0.05; !near {
				t.Fatalf("%s: position %d is off by %v, and its best token by %v", name, i+1, next, best)
			}
		}
	}
}

func TestAPromptRetractedWhileScoredIsScoredOnce(t *testing.T) {
	scored := greedy(prompt(2, 90), 1)
	scored.Sampling.PromptLogprobs = true
	e := setup{poolTokens: 160, chunk: 1}.build(t)
	older, job := must(e.Generate(Request{Attempt: greedy(prompt(1, 2), 120)})), must(e.Generate(Request{Attempt: scored}))
	defer older.Release()
	run(t, e)
	got := must(gather(patient(t), job))
	if !proto.Equal(answer(got), answer(generate(t, e, scored))) || e.Stats().RecomputedTokens == 0 {
		t.Errorf("got %d logprobs, after recomputing %d tokens", len(got.GetPromptLogprobs()), e.Stats().RecomputedTokens)
	}
}

func TestMinTokensHoldsAStopTokenBack(t *testing.T) {
	e := setup{speculate: 4}.start(t) // so that the limit also falls within a draft
	for minTokens := range 16 {
		attempt := greedy(prompt(1, 5), 20)
		attempt.StopTokens, attempt.MinTokens = []int32{9, 4, 9}, uint32(minTokens)
		attempt.Sampling.LogitBias = map[int32]float32{9: 100, 7: 50}
		got := generate(t, e, attempt)
		if slices.Index(got.GetTokens(), 9) != minTokens || len(got.GetTokens()) != minTokens+1 || got.GetResult() != batonv1.Result_RESULT_STOP {
			t.Errorf("min_tokens %d gave %v, %v", minTokens, got.GetTokens(), got.GetResult())
		}
	}
}

func TestPenaltiesCountThePromptOnlyForRepetition(t *testing.T) {
	attempt := greedy([]int32{1, 2, 2, 3, 3}, 9)
	attempt.PromptLength = 2
	attempt.Sampling = &batonv1.Sampling{
		RepetitionPenalty: 2, PresencePenalty: 0.5, FrequencyPenalty: 0.25, LogitBias: map[int32]float32{3: 10, 4: -1},
	}
	p := newPenalties(attempt)
	banned := float32(math.Inf(-1))
	for _, c := range []struct {
		guesses, banned []int32
		want            map[int32][2]float32
	}{
		{[]int32{5, 3, 5, 6}, []int32{1, 6, 7}, map[int32][2]float32{
			1: {2, banned}, 2: {2, -0.75}, 3: {2, 8.75}, 4: {1, -1}, 5: {2, -1}, 6: {2, banned}, 7: {1, banned},
		}},
		{nil, nil, map[int32][2]float32{1: {2, 0}, 2: {2, -0.75}, 3: {2, 9}, 4: {1, -1}}},
	} {
		got := p.append(make([]backend.Adjustment, 1), c.guesses, c.banned)[1:]
		wrong := func(a backend.Adjustment) bool { return c.want[a.Token] != [2]float32{a.Repetition, a.Add} }
		if len(got) != len(c.want) || slices.ContainsFunc(got, wrong) {
			t.Errorf("after guesses %v: %v, want %v", c.guesses, got, c.want)
		}
	}
}

func TestDrawsAreUniformAndIndependentOfNeighbours(t *testing.T) {
	draw := func(seed, choice, position int) float64 {
		attempt := greedy([]int32{1}, 1)
		attempt.Sampling.Seed, attempt.Sampling.Choice = uint64(seed), uint32(choice)
		s := newSampler(attempt, tinyVocab)
		return s.draw(position)
	}
	// A stream must go on unchanged on a worker of another release.
	if got := draw(1, 2, 3); got != 0.22022212373710803 {
		t.Errorf("the draw has changed to %v", got)
	}
	const samples, bins = 8000, 8
	for name, at := range map[string]func(int) float64{
		"seed":     func(i int) float64 { return draw(i, 0, 7) },
		"choice":   func(i int) float64 { return draw(7, i, 7) },
		"position": func(i int) float64 { return draw(0, 0, i) },
	} {
		var counts [bins * bins]float64
		for i := range samples {
			counts[int(at(2*i)*bins)*bins+int(at(2*i+1)*bins)]++
		}
		chiSquare, expected := 0.0, float64(samples)/(bins*bins)
		for _, count := range counts {
			chiSquare += (count - expected) * (count - expected) / expected
		}
		if chiSquare > 104 { // the 99.9th percentile for 63 degrees of freedom
			t.Errorf("pairs of draws by %s have a chi-square of %.0f", name, chiSquare)
		}
	}
}
