//go:build cudatest || gpucheck

package cuda

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/bench"
)

// server is `baton up` with a model of random weights.
type server struct {
	*harness.Router
	t             testing.TB
	vocab, answer int
	random        *rand.Rand
}

func startServer(t testing.TB, z sizes, d deployment, flags ...string) *server {
	if d.recurs() {
		flags = append(flags, fmt.Sprint("--max-mamba-cache-size=", d.config.MaxMambaCacheSize))
	}
	router := harness.Up(t, nil, onGPU(t, append(flags,
		"--model="+d.dir, "--served-model-name="+harness.ModelName, "--load-format=dummy", "--local-prefill=never",
		fmt.Sprint("--mem-fraction-static=", d.config.MemFractionStatic), fmt.Sprint("--page-size=", d.config.PageSize),
		fmt.Sprint("--max-total-tokens=", d.config.MaxTotalTokens), fmt.Sprint("--max-running-requests=", d.config.MaxRunningRequests),
		fmt.Sprint("--chunked-prefill-size=", d.config.ChunkedPrefillSize))...)...)
	return &server{Router: router, t: t, vocab: d.Vocab, answer: z.answer, random: rand.New(rand.NewPCG(3, 4))}
}

// measure returns the time of a decode step, or of a prefill.
func (s *server) measure(l load) time.Duration {
	if l.decodes() {
		return s.decodeStep(l)
	}
	prefix := randomTokens(s.random, l.cached, s.vocab)
	if l.cached > 0 {
		s.prefill(prefix, 0)
	}
	return median(l.rounds, func() time.Duration {
		return s.prefill(slices.Concat(prefix, randomTokens(s.random, l.tokens, s.vocab)), l.cached)
	})
}

// prefill is the time of the stage prefill_forward. It asks for a second token, so that a split cluster sends the KV.
func (s *server) prefill(prompt []int32, cached int) (took time.Duration) {
	answer := s.Complete(harness.Completion(prompt, 2, harness.JSON{"temperature": 0, "logprobs": nil}))
	if got := answer.Usage.Details.CachedTokens; got != cached {
		s.t.Fatalf("%d of %d prompt tokens were cached, want %d", got, len(prompt), cached)
	}
	for _, stage := range answer.Timings.Stages {
		if stage.Stage == "prefill_forward" {
			took += seconds(stage.Seconds)
		}
	}
	return took
}

// decodeStep is the median stream's time for each token, at the worker or, if that is longer, at the
// client. The prompts are cached first, so that the streams start together and share every step.
func (s *server) decodeStep(l load) time.Duration {
	seed, prompt := s.random.Uint64(), l.cached-s.answer/2
	s.streams(seed, l.streams, prompt, 1)
	report := s.streams(seed, l.streams, prompt, s.answer)
	if want := l.streams * (prompt - harness.PageSize); report.CachedTokens < want {
		s.t.Fatalf("%d prompt tokens were cached, want %d", report.CachedTokens, want)
	}
	step := report.TPOT.P50
	for _, stage := range report.Stages {
		if stage.Stage == "decode_forward" {
			step = max(step, stage.Seconds.P50/float64(s.answer-1))
		}
	}
	s.t.Logf("%s: a mean of %.1f streams ran at once", l, report.OutputTokensPerSecond*step)
	return seconds(step)
}

// streams sends requests all at once. Equal seeds give equal prompts.
func (s *server) streams(seed uint64, count, prompt, answer int) *bench.Report {
	trace, _, err := bench.Load{
		Requests: count, Concurrency: count, InputTokens: prompt, OutputTokens: answer, TimeScale: 1, InputScale: 1, OutputScale: 1,
	}.Build(seed)
	check(s.t, err)
	report, err := bench.Run(s.t.Context(), bench.Config{
		Target: bench.Target{URL: s.URL, Timeout: harness.Patience}, Trace: trace, Concurrency: count, Seed: seed,
	})
	check(s.t, err)
	if report.Completed != count {
		s.t.Fatalf("%d of %d requests completed: %v", report.Completed, count, report.Problems)
	}
	return report
}
