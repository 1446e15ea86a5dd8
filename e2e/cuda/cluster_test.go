//go:build cudatest || gpucheck

package cuda

import (
	"math"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func cluster(t *testing.T, name string) *harness.Cluster {
	c := harness.New(t)
	c.Model = modeltest.Dir(name)
	return c
}

func answer(t *testing.T, p *harness.Pending) harness.Answer {
	t.Helper()
	got, err := p.Result()
	check(t, err)
	return got
}

func TestASplitClusterGivesTheBitsOfOneWorker(t *testing.T) {
	for _, name := range []string{"llama", "qwen3-moe", "gemma3", "qwen3.5-moe"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cluster(t, name)
			decode, router := c.Decode(onGPU(t)...), c.Router()
			var cases []harness.Case
			for seed, length := range []int{1, harness.PageSize - 1, harness.PageSize, harness.ChunkSize + 1, 270} {
				request := harness.Completion(harness.Prompt(seed, length), 6, harness.JSON{"cache_salt": "alone"})
				cases = append(cases, harness.Case{Request: request, Want: router.Complete(request)})
			}
			matchesTheCPU(t, name, router)

			prefill := c.Prefill(onGPU(t, "--chunked-prefill-size=50")...)
			for _, round := range []string{"cold", "cached"} {
				var pending []*harness.Pending
				for _, each := range cases {
					each.Request["cache_salt"] = "split"
					pending = append(pending, router.Begin(t.Context(), each.Request))
				}
				for i, p := range pending {
					got := answer(t, p)
					if err := got.Diff(cases[i].Want); err != nil || got.Timings.Worker("prefill_forward") != prefill.ID {
						t.Errorf("%s, %d prompt tokens, prefilled by %s: %v", round, got.Usage.PromptTokens, got.Timings.Worker("prefill_forward"), err)
					}
				}
			}
			c.AwaitClean()
			if page := decode.Metrics(); page.Sum("baton_kv_transfer_bytes_total") == 0 || page.Sum("baton_cuda_graph_steps_total", "launch=graph") == 0 {
				t.Error("the decode worker received no KV, or replayed no graph")
			}
		})
	}
}

// matchesTheCPU compares the logprobs of a greedy answer with the CPU backend's, for as long as the two agree on its tokens.
func matchesTheCPU(t *testing.T, name string, gpu *harness.Router) {
	c, reference := cluster(t, name), modeltest.Expected(t, name)
	c.Decode()
	request := harness.Completion(reference.Tokens[:150], 8, harness.JSON{"temperature": 0})
	got, want := gpu.Complete(request), c.Router().Complete(request)
	for i := range want.Tokens {
		if math.Abs(got.Logprobs[i]-want.Logprobs[i]) > 2*reference.BF16MaxError {
			t.Errorf("the GPU gave %v with %v, and the CPU %v with %v", got.Tokens, got.Logprobs, want.Tokens, want.Logprobs)
		}
		if got.Tokens[i] != want.Tokens[i] {
			return
		}
	}
}

// Failover submits a prompt with its generated tokens again, and speculation feeds several tokens to a step.
func TestResumingAndSpeculatingChangeNoBit(t *testing.T) {
	plain, guessing := cluster(t, "qwen3"), cluster(t, "qwen3")
	plain.Decode(onGPU(t)...)
	guesser := guessing.Decode(onGPU(t, "--speculative-ngram=3")...)
	prompt, greedy := slices.Repeat(harness.Prompt(1, 6), 5), harness.JSON{"temperature": 0}
	router := plain.Router()
	want := router.Complete(harness.Completion(prompt, 40, greedy))

	check(t, guessing.Router().Complete(harness.Completion(prompt, 40, greedy)).Diff(want))
	if guesser.Metrics().Sum("baton_speculative_drafts_total") == 0 {
		t.Error("nothing was guessed")
	}
	rest := router.Complete(harness.Completion(slices.Concat(prompt, want.Tokens[:25]), 15, greedy, harness.JSON{"cache_salt": "cold"}))
	if !slices.Equal(rest.Logprobs, want.Logprobs[25:]) {
		t.Errorf("resumed as %v, want %v", rest.Logprobs, want.Logprobs[25:])
	}
}
