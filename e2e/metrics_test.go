package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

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

// settled returns the router's finished requests, newest first, once none is running.
func settled(t *testing.T, r *harness.Router) []adminapi.Request {
	t.Helper()
	var all adminapi.Requests
	harness.Await(t, "no request is running", func() bool {
		all = timelines(r)
		return len(all.Running) == 0
	})
	return all.Recent
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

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

// firstChunk sends a streamed chat, and returns its first line and the time until that came.
func firstChunk(t *testing.T, r *harness.Router, content string) (line string, took time.Duration) {
	began := time.Now()
	body, err := r.Do(t.Context(), http.MethodPost, "/v1/chat/completions", harness.JSON{
		"messages":   []harness.JSON{{"role": "user", "content": content}},
		"max_tokens": 1, "stream": true, "return_token_ids": true,
	})
	if err != nil {
		return err.Error(), time.Since(began)
	}
	defer body.Close()
	line, _ = bufio.NewReader(body).ReadString('\n')
	return line, time.Since(began)
}

func TestTheFirstChunkHoldsTheFirstTokenAndTTFTAgreesWithTheClient(t *testing.T) {
	const held = 400 * time.Millisecond
	c := harness.New(t)
	p, _, r := c.Prefill(), c.Decode(), c.Router()
	total := func() (sum float64) {
		for _, m := range r.Metrics().Families["baton_time_to_first_token_seconds"].GetMetric() {
			sum += m.GetHistogram().GetSampleSum()
		}
		return sum
	}
	harness.Measured(t, func(try int) []harness.UpperBound {
		settled(t, r)
		before := total()
		thaw := p.Freeze()
		ahead := r.Begin(t.Context(), harness.Completion(harness.Prompt(100+try, 500), 1))
		var first string
		var client time.Duration
		var chat sync.WaitGroup
		chat.Go(func() { first, client = firstChunk(t, r, fmt.Sprint(try, strings.Repeat(" long", 200))) })
		harness.Await(t, "both requests have arrived", func() bool { return len(timelines(r).Running) == 2 })
		time.Sleep(held)
		thaw()
		chat.Wait()

		if !strings.Contains(first, `"token_ids":[`) || strings.Contains(first, `"token_ids":[]`) {
			t.Fatalf("the first chunk is %s", first)
		}
		other := result(t, ahead).Timings.TTFT
		router := seconds(total() - before - other)
		if router < held || router > client {
			t.Errorf("a request that was held for %v had a TTFT of %v for the router and %v for the client", held, router, client)
		}
		return []harness.UpperBound{{What: "the part of the client's wait that TTFT leaves out", Took: client - router, Limit: client * 15 / 100}}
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
	harness.Measured(t, func(try int) (bounds []harness.UpperBound) {
		sent, received := speeds(p), speeds(d)
		r.Complete(harness.Completion(harness.Prompt(try, 300), 2))
		c.AwaitClean()
		for verb, speed := range map[string]float64{"sending": speeds(p) - sent, "receiving": speeds(d) - received} {
			t.Logf("%s at %.1f MB/s", verb, speed/1e6)
			// A busy machine can make a transfer slower than the link, but not faster.
			if speed <= 0 || speed > 1.15*limit {
				t.Fatalf("%s on a link of %v B/s was reported as %v", verb, limit, speed)
			}
			bounds = append(bounds, harness.UpperBound{What: verb + " what the link carries in a second", Took: seconds(limit / speed), Limit: seconds(1 / 0.85)})
		}
		return bounds
	})
}
