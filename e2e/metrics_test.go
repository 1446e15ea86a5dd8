package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// measured passes if one of several tries does. It is for measurements that a busy machine
// can spoil, and that wrong code never gets right.
func measured(t *testing.T, try func(n int) error) {
	t.Helper()
	var errs []error
	for n := range 10 {
		err := try(n)
		if err == nil {
			return
		}
		errs = append(errs, err)
	}
	t.Error(errors.Join(errs...))
}

// concurrently sends n requests at once, each with a prompt of its own.
func concurrently(t *testing.T, r *harness.Router, n, promptTokens, outputTokens int) {
	t.Helper()
	var clients sync.WaitGroup
	for i := range n {
		clients.Go(func() {
			if _, err := r.Try(t.Context(), harness.Completion(harness.Prompt(i, promptTokens), outputTokens)); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
}

func timelines(r *harness.Router) (all adminapi.Requests) {
	r.Call(http.MethodGet, "/admin/requests", nil, &all)
	return all
}

// wideKV makes the cluster's model one with 32 KiB of KV for each token, and little arithmetic.
func wideKV(t *testing.T, c *harness.Cluster) {
	c.Model = harness.Model(t, harness.JSON{"num_hidden_layers": 8, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128})
	c.Env = append(c.Env, "BATON_LOAD_FORMAT=dummy")
}

func TestABurstIsCountedOnceAndLeavesNoGaugeBehind(t *testing.T) {
	c := harness.New(t)
	p, d, r := c.Prefill(), c.Decode(), c.Router()
	concurrently(t, r, 10, 100, 20)
	c.AwaitClean()

	sum := func(dialect, family string, labels ...string) (total float64) {
		for _, url := range []string{r.URL + "/metrics", p.MetricsURL, d.MetricsURL} {
			if page := harness.Scrape(t, url+"/"+dialect); page.Families[family] != nil {
				total += page.Sum(family, labels...)
			}
		}
		return total
	}
	for selector, want := range map[string]float64{
		"baton baton_prefill_tokens_total source=computed": 1000, "baton baton_prompt_tokens_total": 1000,
		"baton baton_generation_tokens_total": 200, "baton baton_decode_tokens_total": 200, "baton baton_requests_total": 10,
		"baton baton_time_to_first_token_seconds": 10, "baton baton_inter_token_latency_seconds": 190,
		"sglang sglang:prompt_tokens_total": 1000, "sglang sglang:prefill_effective_tokens_total": 1000, "sglang sglang:kv_transfer_total_mb": 10,
		"vllm vllm:generation_tokens_total": 200, "vllm vllm:request_prefill_time_seconds": 10, "vllm vllm:request_decode_time_seconds": 10,
		"vllm-omni vllm_omni:stage_in_queue_s": 20, "vllm-omni vllm_omni:kv_wait_s": 10,
	} {
		if words := strings.Fields(selector); sum(words[0], words[1], words[2:]...) != want {
			t.Errorf("%s adds up to %v, want %v", selector, sum(words[0], words[1], words[2:]...), want)
		}
	}
	for _, w := range []*harness.Worker{p, d} {
		native, sglang := w.Metrics(), harness.Scrape(t, w.MetricsURL+"/sglang")
		for _, name := range strings.Fields("running_requests running_tokens queue_requests queue_tokens queue_uncached_tokens prealloc_pending_tokens kv_held_requests") {
			if got := native.Sum("baton_" + name); got != 0 {
				t.Errorf("%s still has baton_%s at %v", w.ID, name, got)
			}
		}
		for _, name := range strings.Fields("gen_throughput cache_hit_rate fwd_occupancy utilization token_usage decode_sum_seq_lens num_used_tokens") {
			if got := sglang.Sum("sglang:" + name); got != 0 {
				t.Errorf("%s still has sglang:%s at %v", w.ID, name, got)
			}
		}
	}
	if sum("vllm-omni", "vllm_omni:peak_memory_mb") < 10 || sum("baton", "baton_engine_seconds_total", "activity=schedule") == 0 {
		t.Error("peak memory or scheduling time is not measured")
	}
}

func TestTheFirstChunkHoldsTheFirstTokenAndTTFTAgreesWithTheClient(t *testing.T) {
	c := harness.New(t)
	p, _, r := c.Prefill(), c.Decode(), c.Router()
	total := func() float64 {
		var seconds float64
		for _, m := range r.Metrics().Families["baton_time_to_first_token_seconds"].GetMetric() {
			seconds += m.GetHistogram().GetSampleSum()
		}
		return seconds
	}
	measured(t, func(n int) error {
		before := total()
		p.Signal(syscall.SIGSTOP)
		ahead := r.Begin(t.Context(), harness.Completion(harness.Prompt(100+n, 500), 1))
		time.AfterFunc(400*time.Millisecond, func() { p.Signal(syscall.SIGCONT) })
		began := time.Now()
		body, err := r.Do(t.Context(), http.MethodPost, "/v1/chat/completions", harness.JSON{
			"messages":   []harness.JSON{{"role": "user", "content": fmt.Sprint(n, strings.Repeat(" long", 200))}},
			"max_tokens": 1, "stream": true, "return_token_ids": true,
		})
		if err != nil {
			t.Fatal(err)
		}
		defer body.Close()
		first, _ := bufio.NewReader(body).ReadString('\n')
		client := time.Since(began).Seconds()
		if !strings.Contains(first, `"token_ids":[`) || strings.Contains(first, `"token_ids":[]`) {
			t.Fatalf("the first chunk is %s", first)
		}
		other := result(t, ahead).Timings.TTFT
		if router := total() - before - other; router > client || router < 0.85*client {
			return fmt.Errorf("TTFT was %.3f s for the router and %.3f s for the client", router, client)
		}
		return nil
	})
}

func TestNoDurationIsNegativeAfterARetryARetractionOrACancel(t *testing.T) {
	c := harness.New(t)
	p, d, r := c.Proxied(discovery.Prefill), c.Decode("--max-total-tokens=1024"), c.Router()
	p.KV.FlipAfter(5000)
	r.Complete(harness.Completion(harness.Prompt(50, 100), 5))
	cancelled := r.Begin(t.Context(), harness.Completion(harness.Prompt(51, 100), 900, streamed()))
	harness.Await(t, "a token comes", func() bool { return cancelled.Received() > 0 })
	cancelled.Cancel()
	harness.Await(t, "a request is retracted", func() bool {
		concurrently(t, r, 8, 20, 500)
		return d.Metrics().Sum("baton_retracted_requests_total") > 0
	})
	c.AwaitClean()

	var seen []string
	for _, request := range timelines(r).Recent {
		for _, s := range request.Stages {
			seen = append(seen, s.Stage)
			if s.Seconds < 0 || s.StartSeconds < 0 || s.Seconds > request.E2ESeconds+1 || s.Open {
				t.Errorf("a request of %v s has the stage %+v", request.E2ESeconds, s)
			}
		}
	}
	if !slices.Contains(seen, "failover") || !slices.Contains(seen, "retracted") {
		t.Errorf("the timelines have only %q", slices.Compact(slices.Sorted(slices.Values(seen))))
	}
}

func TestTransferSpeedIsTheLinks(t *testing.T) {
	const limit = 10e6
	c := harness.New(t)
	wideKV(t, c)
	p, d, r := c.Proxied(discovery.Prefill, "--max-total-tokens=512"), c.Decode("--max-total-tokens=512"), c.Router()
	p.KV.Limit(limit)
	speeds := func(w *harness.Worker) float64 {
		return w.Metrics().Families["baton_kv_transfer_speed_bytes_per_second"].GetMetric()[0].GetHistogram().GetSampleSum()
	}
	measured(t, func(n int) error {
		sent, received := speeds(p), speeds(d)
		r.Complete(harness.Completion(harness.Prompt(n, 300), 2))
		c.AwaitClean()
		sent, received = speeds(p)-sent, speeds(d)-received
		t.Logf("sent at %.1f MB/s, received at %.1f MB/s", sent/1e6, received/1e6)
		if math.Abs(sent-limit) > 0.15*limit || math.Abs(received-limit) > 0.15*limit {
			return fmt.Errorf("a link of %v B/s was reported as %v and %v", limit, sent, received)
		}
		return nil
	})
}
