package metrics

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// splitCluster has served one request of 100 tokens in and 20 out, and lost another's client.
func splitCluster(t *testing.T) []Source {
	onPrefill := []stage.Span{span(stage.Prefill, stage.PrefillBootstrap, 4), span(stage.Prefill, stage.PrefillWaiting, 0),
		span(stage.Prefill, stage.PrefillForward, 400), span(stage.Prefill, stage.PrefillTransfer, 20)}
	onDecode := []stage.Span{span(stage.Decode, stage.DecodePrealloc, 3), span(stage.Decode, stage.DecodeTransfer, 420),
		span(stage.Decode, stage.DecodeWaiting, 7), span(stage.Decode, stage.DecodeForward, 1900)}
	p := plainWorker(stage.Prefill, &WorkerSnapshot{Bootstrap: 2, ComputedTokens: 68, CachedTokens: 32, GeneratedTokens: 1, Pools: []Pool{{Free: 1600}}})
	d := plainWorker(stage.Decode, &WorkerSnapshot{Prealloc: 2, Running: 8, RecomputedTokens: 5, GeneratedTokens: 19, Pools: []Pool{{Used: 720, Evictable: 480, Free: 400}}})
	p.ObserveAttempt(onPrefill, "")
	d.ObserveAttempt(onDecode, "")
	p.ObserveTransfer(3<<20, 20*time.Millisecond)
	d.ObserveTransfer(3<<20, 20*time.Millisecond)

	r := testRouter(t, RouterConfig{Snapshot: func() []ModelSnapshot {
		return []ModelSnapshot{{Model: "m", Queued: 5, Workers: []WorkerLoad{
			{stage.Prefill, "joining", nil},
			{stage.Decode, "ready", &batonv1.LoadReport{Queues: &batonv1.Queues{Prealloc: 2}, PeakMemoryBytes: 7 << 20}},
		}}}
	}})
	q := r.Model("m").Begin(Arrival{Streaming: true})
	q.FirstToken(450 * time.Millisecond)
	q.Tokens(19, 1900*time.Millisecond)
	own := []stage.Span{span(stage.Router, stage.Tokenize, 1), span(stage.Router, stage.RouterQueue, 45)}
	q.End(Result{Outcome: Length, PromptTokens: 100, CachedTokens: 32, GeneratedTokens: 20,
		E2E: 2350 * time.Millisecond, TPOT: 100 * time.Millisecond, Spans: slices.Concat(own, onPrefill, onDecode)})
	r.Model("m").Begin(Arrival{}).End(Result{Outcome: Cancelled})
	return []Source{r, p, d}
}

func TestASumOverAllPagesCountsEachFactOnce(t *testing.T) {
	cluster := splitCluster(t)
	for dialect, want := range map[string]map[string]float64{
		"baton": {
			"baton_prompt_tokens_total": 100, "baton_generation_tokens_total": 20, "baton_requests_total": 2,
			"baton_stage_duration_seconds_count": 10, "baton_queue_requests": 9,
			"baton_kv_transfer_bytes_total direction=sent": 3 << 20, "baton_workers state=ready": 1,
		},
		"sglang": {
			"sglang:prompt_tokens_total": 100, "sglang:cached_tokens_total": 32, "sglang:num_requests_total is_streaming=true": 1,
			"sglang:num_aborted_requests_total": 1, "sglang:prefill_effective_tokens_total mode=input": 68,
			"sglang:realtime_tokens_total mode=prefill_compute": 73, "sglang:realtime_tokens_total mode=decode": 19,
			"sglang:time_to_first_token_seconds_bucket le=0.4": 0, "sglang:time_to_first_token_seconds_bucket le=1.0": 1,
			"sglang:inter_token_latency_seconds_count": 19, "sglang:uncached_prompt_tokens_histogram_sum": 68,
			"sglang:per_stage_req_latency_seconds_sum stage=decode_bootstrap engine_type=decode": 0.003,
			"sglang:per_stage_req_latency_seconds_sum stage=request_process":                     0.001,
			"sglang:queue_time_seconds_bucket le=0.0":                                            1,
			"sglang:kv_transfer_total_mb_sum":                                                    3,
			"sglang:kv_transfer_latency_ms_bucket le=10.0":                                       0,
			"sglang:kv_transfer_latency_ms_bucket le=25.0":                                       1,
			"sglang:kv_transfer_bootstrap_ms_sum":                                                4,
			"sglang:num_prefill_prealloc_queue_reqs":                                             2, "sglang:num_decode_prealloc_queue_reqs engine_type=prefill": 0,
			"sglang:token_usage": 0.45, "sglang:utilization": 0.5, "sglang:num_pages engine_type=decode": 100,
		},
		"vllm": {
			"vllm:prompt_tokens_total": 100, "vllm:request_success_total finished_reason=length": 1, "vllm:num_requests_waiting": 2,
			"vllm:kv_cache_usage_perc": 0.45, "vllm:cache_config_info block_size=16 num_gpu_blocks=100": 2,
			"vllm:request_prefill_time_seconds_sum": 0.4, "vllm:request_inference_time_seconds_sum": 2.3,
			"vllm:request_decode_time_seconds_bucket le=1.5": 0, "vllm:request_decode_time_seconds_bucket le=2.0": 1,
			"vllm:request_max_num_generation_tokens_bucket le=20.0": 1,
		},
		"vllm-omni": {
			"vllm_omni:num_requests_waiting": 5, "vllm_omni:stage_waiting_requests stage=1": 2, "vllm_omni:peak_memory_mb stage=1": 7,
			"vllm_omni:requests_success_total finished_reason=abort": 1, "vllm_omni:requests_failed_total reason=client_disconnect": 1,
			"vllm_omni:stage_gen_time_s_sum stage=0": 0.4, "vllm_omni:stage_in_queue_s_sum stage=1": 0.01,
			"vllm_omni:kv_wait_s_sum": 0.42, "vllm_omni:request_queue_wait_s_bucket le=0.05": 1,
		},
	} {
		expect(t, scrape(t, dialect, cluster...), want)
	}
}

func TestBoundsAreSpeltAsPythonSpellsThem(t *testing.T) {
	sglang := text(t, testRouter(t, RouterConfig{}), "sglang")
	for _, le := range []string{"1.0", "100000.0", "1e+06", "1.1e+06", "0.0016200000000000001", "0.004251528", "0.8574527619520282", "1191.064887146242"} {
		if !strings.Contains(sglang, `le="`+le+`"`) {
			t.Errorf("no bucket is spelt %s", le)
		}
	}
}

func TestEachPageShowsItsOwnBounds(t *testing.T) {
	r := testRouter(t, RouterConfig{TTFTBuckets: Buckets{0.33, 7}})
	bounds := func(dialect, name string) []float64 {
		return slices.Sorted(maps.Keys(scrape(t, dialect, r).Histogram(name).Below))
	}
	for dialect, name := range map[string]string{"baton": "baton_time_to_first_token_seconds", "sglang": "sglang:time_to_first_token_seconds"} {
		if got := bounds(dialect, name); !slices.Equal(got, []float64{0.33, 7}) {
			t.Errorf("%s has %v despite the bucket rule", name, got)
		}
	}
	native, theirs := bounds("baton", "baton_stage_duration_seconds"), bounds("sglang", "sglang:per_stage_req_latency_seconds")
	if len(native) != 35 || !slices.Equal(native[5:], theirs) {
		t.Errorf("stage bounds are %v, and SGLang's %v", native, theirs)
	}
	if got := bounds("vllm", "vllm:time_to_first_token_seconds"); len(got) != 22 {
		t.Errorf("vLLM's bounds became %v", got)
	}
}

func TestAModelsNameStaysText(t *testing.T) {
	const name = "a\"b\\c\n} 1\nd"
	r := testRouter(t, RouterConfig{})
	r.Model(name).Begin(Arrival{}).End(Result{Outcome: Stop, PromptTokens: 3})
	if got := scrape(t, "vllm", r).Sum("vllm:prompt_tokens_total", "model_name="+name); got != 3 {
		t.Errorf("got %v tokens", got)
	}
}

func TestOnlyAModelWithRecurrentStateHasItsFamilies(t *testing.T) {
	expect(t, scrape(t, "sglang", fullWorker(stage.Decode)), map[string]float64{
		"sglang:mamba_used_tokens": 6, "sglang:mamba_evictable_tokens": 3, "sglang:mamba_available_tokens": 1,
		"sglang:mamba_usage": 0.6, "sglang:token_usage": 0.6, "sglang:full_token_usage": 0,
	})
	plain := plainWorker(stage.Decode, &WorkerSnapshot{Pools: []Pool{{Free: 64}}})
	for dialect, family := range map[string]string{"sglang": "mamba_", "baton": "baton_state_"} {
		if strings.Contains(text(t, plain, dialect), family) {
			t.Errorf("a model without recurrent layers has %s families", family)
		}
	}
}
