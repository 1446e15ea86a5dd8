package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/model/modeltest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// mixedAttempts share prefixes, and between them use every sampling option.
func mixedAttempts(random *rand.Rand) []*batonv1.Attempt {
	common := prompt(random.Uint64(), 70)
	var attempts []*batonv1.Attempt
	for i, length := range []int{1, 15, 16, 17, 33, 48, 64, 90} {
		shared := min(length, []int{16, 70}[i%2])
		attempt := greedy(slices.Concat(common[:shared], prompt(random.Uint64(), length-shared)), []int{70, 50, 1, 60}[i%4])
		s := attempt.GetSampling()
		s.Logprobs, s.TopLogprobs, s.Seed = true, 5, random.Uint64()
		if i%2 == 1 {
			s.Temperature, s.TopK, s.TopP, s.MinP = 0.9, 50, 0.95, 0.001
		}
		if i%3 == 1 {
			s.RepetitionPenalty, s.PresencePenalty, s.FrequencyPenalty = 1.1, 0.1, 0.01
		}
		switch i {
		case 0, 7: // an answer that repeats itself, so that guesses are made
			s.LogitBias = map[int32]float32{7: 30, 8: 26}
		case 3:
			attempt.StopTokens, attempt.MinTokens, s.LogitBias = []int32{9}, 20, map[int32]float32{9: 50}
		case 4:
			s.PromptLogprobs = true
		}
		attempts = append(attempts, attempt)
	}
	return attempts
}

func randomSetup(random *rand.Rand, model string, pageSize int) setup {
	return setup{
		model:        model,
		pageSize:     pageSize,
		threads:      1 + random.IntN(3),
		chunk:        []int{1, 7, 16, 33, 256}[random.IntN(5)],
		running:      2 + random.IntN(7),
		poolTokens:   []int{176, 224, 1024}[random.IntN(3)],
		windowTokens: []int{96, 160, 1024}[random.IntN(3)],
		speculate:    random.IntN(5),
		pipelined:    random.IntN(2) == 0,
		slots:        []int{1, 3, 8, 40}[random.IntN(4)],
		interval:     []int{16, 32, 0}[random.IntN(3)],
	}
}

// resume fails an attempt over after some of its tokens.
func resume(ctx context.Context, p, d *Engine, attempt *batonv1.Attempt, want *batonv1.AttemptEvent) (*batonv1.AttemptEvent, error) {
	kept := len(want.GetTokens()) / 2
	next := proto.CloneOf(attempt)
	next.Tokens = append(next.Tokens, want.GetTokens()[:kept]...)
	rest, err := split(ctx, p, d, next)
	all := &batonv1.AttemptEvent{Tokens: slices.Clone(want.GetTokens()[:kept]), Logprobs: slices.Clone(want.GetLogprobs()[:kept])}
	if kept > 0 {
		all.PromptLogprobs = want.GetPromptLogprobs()
	}
	proto.Merge(all, rest)
	return all, err
}

// serveAll runs every attempt at once, each in a way drawn at random, among others that are cancelled.
func serveAll(t *testing.T, random *rand.Rand, p, d *Engine, attempts []*batonv1.Attempt, want []*batonv1.AttemptEvent) {
	ctx := patient(t)
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, i := range random.Perm(len(attempts)) {
		way := random.IntN(5)
		clients.Go(func() {
			var got *batonv1.AttemptEvent
			var err error
			switch way {
			case 0:
				got, err = resume(ctx, p, d, attempts[i], want[i])
			case 1, 2:
				got, err = split(ctx, p, d, attempts[i])
			case 3:
				cancelled := must(d.Generate(Request{Attempt: attempts[i]}))
				must(follow(ctx, cancelled)())
				cancelled.Release()
				fallthrough
			default:
				got, err = gather(ctx, must(d.Generate(Request{Attempt: attempts[i]})))
			}
			if err != nil || !proto.Equal(answer(got), want[i]) {
				t.Errorf("attempt %d, served in way %d, differs (error %v):\n got %v\nwant %v", i, way, err, got.GetTokens(), want[i].GetTokens())
			}
		})
	}
}

func TestTheSameTokensHoweverTheyWereComputed(t *testing.T) {
	// These differ in what the engine does for them. The other families get one trial each.
	models := []string{"llama", "qwen3", "qwen3-moe", "mistral", "gemma3", "qwen3.5", "nemotron-h", "phi3"}
	var others []string
	if !testing.Short() {
		others = slices.DeleteFunc(modeltest.Families(), func(name string) bool { return slices.Contains(models, name) })
	}
	var total Stats
	for seed, model := range slices.Concat(models, others) {
		trials := 9
		if seed >= len(models) {
			trials = 1
		} else if testing.Short() {
			trials = 2
		}
		random := rand.New(rand.NewPCG(uint64(seed), 2))
		attempts := mixedAttempts(random)
		reference := setup{model: model}.start(t)
		var want []*batonv1.AttemptEvent
		for _, attempt := range attempts {
			reference.FlushCache()
			want = append(want, answer(generate(t, reference, attempt)))
		}
		for trial := range trials {
			pageSize := []int{1, 4, 16}[random.IntN(3)]
			prefill, decode := randomSetup(random, model, pageSize), randomSetup(random, model, pageSize)
			t.Run(fmt.Sprint(model, "/", trial), func(t *testing.T) {
				t.Logf("prefill %+v\ndecode %+v", prefill, decode)
				p, d := prefill.start(t), decode.start(t)
				serveAll(t, random, p, d, attempts, want) // cold
				serveAll(t, random, p, d, attempts, want) // cached, or evicted
				total.CachedTokens += p.Stats().CachedTokens
				total.AcceptedTokens += d.Stats().AcceptedTokens
				total.RejectedTokens += d.Stats().RejectedTokens
				total.RetractedRequests += d.Stats().RetractedRequests
			})
		}
	}
	t.Logf("%d cached tokens, %d accepted and %d rejected guesses, %d retractions",
		total.CachedTokens, total.AcceptedTokens, total.RejectedTokens, total.RetractedRequests)
}

// The property test retracts only when timing allows. Here it cannot be avoided.
func TestGenerationsThatOutgrowThePoolAreRetractedAndUnchanged(t *testing.T) {
	for _, s := range []setup{
		{model: "llama", poolTokens: 256},
		{model: "llama", poolTokens: 256, pipelined: true, speculate: 3, chunk: 7},
		{model: "gemma3", poolTokens: 256, windowTokens: 256, pageSize: 4, pipelined: true},
		{model: "qwen3.5", poolTokens: 256, interval: 32, pipelined: true, speculate: 3},
		{model: "nemotron-h", poolTokens: 256, slots: 6, chunk: 7},
	} {
		reference, e := setup{model: s.model}.start(t), s.build(t)
		var attempts []*batonv1.Attempt
		var jobs []*Job
		for seed := range uint64(8) {
			attempt := greedy(prompt(seed, 5), 90)
			attempt.Sampling.Temperature, attempt.Sampling.Seed, attempt.Sampling.Logprobs = 1, seed, true
			attempts, jobs = append(attempts, attempt), append(jobs, must(e.Generate(Request{Attempt: attempt})))
		}
		run(t, e)
		var all []string
		for i, job := range jobs {
			got := must(gather(patient(t), job))
			if !proto.Equal(answer(got), answer(generate(t, reference, attempts[i]))) {
				t.Errorf("%+v: attempt %d differs from the reference", s, i)
			}
			all = append(all, stages(got)...)
		}
		stats := e.Stats()
		if stats.RetractedRequests == 0 || stats.RecomputedTokens == 0 || stats.ComputedTokens != 8*5 || stats.GeneratedTokens != 8*90 {
			t.Errorf("%+v: counted %+v", s, stats)
		}
		if !slices.Contains(all, "unified retracted for decode_pages") {
			t.Errorf("%+v: no timeline has the retraction: %q", s, all)
		}
	}
}
