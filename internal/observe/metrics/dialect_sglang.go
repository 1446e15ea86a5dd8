package metrics

import (
	"fmt"
	"os"
	"slices"
	"strconv"
)

const sglangRanks = "moe_ep_rank=0 pp_rank=0 tp_rank=0"

func sglang() dialect {
	engine := on(workerSide).by("model_name=model engine_type=role")
	scheduler := engine.with(sglangRanks)
	return dialect{"sglang", "sglang:", slices.Concat(
		sglangRouter(), sglangRoutingKeys(), sglangQueues(scheduler), sglangStages(scheduler), sglangPools(scheduler),
		sglangWork(scheduler), sglangStartup(engine, scheduler), sglangFeatures(scheduler),
	)}
}

func sglangRouter() []rule {
	route := on(routerSide).by("endpoint=endpoint method=method")
	model := on(routerSide).by("model_name=model").with("engine_type=unified")
	request := model.withCustom()
	streamed := request.by("is_streaming=streaming")
	ttft := []float64{.1, .2, .4, .6, .8, 1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400}
	perToken := []float64{.002, .004, .006, .008, .01, .015, .02, .025, .03, .035, .04, .06, .08, .1, .2, .4, .6, .8, 1, 2, 4, 6, 8}
	sizes := model.buckets(100, 300, 500, 700, 1000, 1500, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000, 10000, 12500, 15000,
		17500, 20000, 22500, 25000, 27500, 30000, 35000, 40000, 60000, 80000, 1e5, 2e5, 3e5, 4e5, 6e5, 8e5, 1e6, 1.1e6)
	return []rule{
		route.of("http_requests_total", "baton_http_requests_total"),
		route.of("http_responses_total", "baton_http_responses_total").by("status_code=code"),
		route.of("http_requests_active", "baton_http_active_requests"),
		on(routerSide).of("process_cpu_seconds_total", "process_cpu_seconds_total").with("component=tokenizer"),
		streamed.of("num_requests_total", "baton_requests_total outcome=stop|length"),
		request.of("num_aborted_requests_total", "baton_requests_total outcome=cancelled|aborted"),
		model.of("num_paused_reqs", "baton_paused_requests").with(sglangRanks),
		streamed.of("prompt_tokens_total", "baton_prompt_tokens_total"),
		streamed.of("generation_tokens_total", "baton_generation_tokens_total"),
		request.of("cached_tokens_total", "baton_cached_prompt_tokens_total").with("cache_source=device"),
		streamed.of("time_to_first_token_seconds", "baton_time_to_first_token_seconds").buckets(ttft...).following(),
		streamed.of("e2e_request_latency_seconds", "baton_request_duration_seconds").buckets(slices.Concat(ttft, []float64{600, 1200, 1800, 2400})...).following(),
		streamed.of("request_time_per_output_token_seconds", "baton_time_per_output_token_seconds").buckets(perToken...).following(),
		request.of("inter_token_latency_seconds", "baton_inter_token_latency_seconds").buckets(perToken...).following(),
		sizes.of("prompt_tokens_histogram", "baton_request_tokens part=prompt"),
		sizes.of("uncached_prompt_tokens_histogram", "baton_request_tokens part=uncached_prompt"),
		sizes.of("generation_tokens_histogram", "baton_request_tokens part=generation"),
		model.of("per_stage_req_latency_seconds", "baton_stage_duration_seconds stage=tokenize").with("stage=request_process " + sglangRanks).buckets(stageBounds(0)...),
	}
}

func sglangRoutingKeys() []rule {
	model := on(routerSide).by("model_name=model").with("engine_type=unified " + sglangRanks)
	rules := []rule{
		on(routerSide).of("routing_keys_active", "baton_routing_keys state=active"),
		model.of("num_unique_running_routing_keys", "baton_routing_keys state=running"),
	}
	above := "0"
	for group := range keyGroups {
		upTo := "+Inf"
		if bounds := keyGroupBounds(); group < len(bounds) {
			upTo = strconv.Itoa(bounds[group])
		}
		keys, source := model.with(fmt.Sprintf("gt=%s le=%s", above, upTo)), "baton_routing_keys requests="+keyGroupName(group)
		rules = append(rules, keys.of("routing_key_running_req_count", source+" state=running"), keys.of("routing_key_all_req_count", source+" state=active"))
		above = upTo
	}
	return rules
}

func sglangQueues(s rule) []rule {
	pid := func(facts) string { return strconv.Itoa(os.Getpid()) }
	return []rule{
		s.of("num_running_reqs", "baton_running_requests"),
		s.of("num_running_reqs_offline_batch", "baton_offline_running_requests"),
		s.of("num_queue_reqs", "baton_queue_requests queue=waiting|retracted"),
		s.of("num_retracted_reqs", "baton_queue_requests queue=retracted").labelled("pid", pid),
		s.of("num_prefill_bootstrap_queue_reqs", "baton_queue_requests queue=bootstrap"),
		s.of("num_prefill_prealloc_queue_reqs", "baton_queue_requests queue=bootstrap"),
		s.of("num_prefill_inflight_queue_reqs", "baton_queue_requests queue=inflight"),
		s.of("num_decode_prealloc_queue_reqs", "baton_queue_requests queue=prealloc"),
		s.of("num_decode_transfer_queue_reqs", "baton_queue_requests queue=transfer"),
		s.of("num_decode_deferred_kv_release_reqs", "baton_kv_held_requests role=decode"),
		s.of("decode_sum_seq_lens", "baton_running_tokens role=decode"),
		s.of("new_token_ratio", "baton_admission_reserve_ratio"),
		s.of("max_running_requests_under_SLO", "baton_running_requests_slo_limit"),
		s.of("utilization", "baton_running_requests").derived("max(num_running_reqs / max_running_requests_under_SLO, token_usage / 0.9)",
			func(f facts) float64 {
				return max(ratio(f("baton_running_requests"), f("baton_running_requests_slo_limit")), kvUsage(f)/0.9)
			}),
		s.of("num_retracted_requests_total", "baton_retracted_requests_total"),
		s.of("num_bootstrap_failed_reqs_total", "baton_attempt_failures_total reason=bootstrap"),
		s.of("num_transfer_failed_reqs_total", "baton_attempt_failures_total reason=transfer"),
	}
}

func sglangStages(s rule) []rule {
	stages := s.buckets(stageBounds(0)...)
	perStage := func(theirs, ours string) rule {
		return stages.of("per_stage_req_latency_seconds", "baton_stage_duration_seconds stage="+ours).with("stage=" + theirs)
	}
	milliseconds := s.in(millisecond).buckets(1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000)
	return []rule{
		perStage("prefill_bootstrap", "prefill_bootstrap"),
		perStage("prefill_forward", "prefill_forward"),
		perStage("prefill_transfer_kv_cache", "prefill_transfer"),
		perStage("decode_bootstrap", "decode_prealloc"),
		perStage("decode_transferred", "decode_transfer"),
		perStage("decode_waiting", "decode_waiting"),
		stages.of("per_stage_req_latency_seconds", "baton_prefill_chunk_seconds role=prefill").with("stage=chunked_prefill"),
		stages.of("per_stage_req_latency_seconds", "baton_prefill_chunk_seconds role=decode").with("stage=chunked_prefill engine_type=unified"),
		s.of("queue_time_seconds", "baton_stage_duration_seconds stage=prefill_waiting|decode_waiting").buckets(
			0, .001, .005, .01, .05, .1, .2, .5, 1, 2, 3, 4, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 100,
			200, 300, 400, 500, 600, 700, 800, 900, 1000, 1200, 1400, 1600, 1800, 2000, 2500, 3000),
		milliseconds.of("kv_transfer_bootstrap_ms", "baton_stage_duration_seconds stage=prefill_bootstrap"),
		milliseconds.of("kv_transfer_latency_ms", "baton_kv_transfer_seconds direction=sent"),
		s.of("kv_transfer_speed_gb_s", "baton_kv_transfer_speed_bytes_per_second direction=sent").in(gibibyte).buckets(.1, .5, 1, 5, 10, 25, 50, 100, 200, 400),
		s.of("kv_transfer_total_mb", "baton_kv_transfer_size_bytes direction=sent").in(mebibyte).buckets(1, 5, 10, 50, 100, 500, 1000, 5000, 10000),
	}
}

// kvUsage is the share that requests hold of the fullest pool.
func kvUsage(f facts) float64 {
	return max(ratio(f("baton_kv_tokens state=used"), f("baton_kv_tokens")),
		ratio(f("baton_window_kv_tokens state=used"), f("baton_window_kv_tokens")),
		ratio(f("baton_state_slots state=used"), f("baton_state_slots")))
}

const kvUsageFormula = "the used share of baton_kv_tokens, baton_window_kv_tokens or baton_state_slots, whichever is largest"

func sglangPools(s rule) []rule {
	cache := on(workerSide).with("cache_type=RadixCache dp_rank=0 pp_rank=0 tp_rank=0")
	return []rule{
		s.of("max_total_num_tokens", "baton_kv_tokens"),
		s.of("page_size", "baton_kv_page_tokens"),
		s.of("num_pages", "baton_kv_tokens").quotient("baton_kv_tokens", "baton_kv_page_tokens"),
		s.of("context_len", "baton_context_limit_tokens"),
		s.of("token_usage", "baton_kv_tokens").derived(kvUsageFormula, kvUsage),
		s.of("full_token_usage", "baton_kv_tokens").quotient("baton_kv_tokens state=used", "baton_kv_tokens"),
		s.of("pending_prealloc_token_usage", "baton_kv_tokens").quotient("baton_prealloc_pending_tokens", "baton_kv_tokens"),
		s.of("num_used_tokens", "baton_kv_tokens state=used"),
		s.of("kv_used_tokens", "baton_kv_tokens state=used"),
		s.of("kv_evictable_tokens", "baton_kv_tokens state=evictable"),
		s.of("kv_available_tokens", "baton_kv_tokens state=free"),
		s.of("swa_token_usage", "baton_window_kv_tokens").quotient("baton_window_kv_tokens state=used", "baton_window_kv_tokens"),
		s.of("swa_used_tokens", "baton_window_kv_tokens state=used"),
		s.of("swa_evictable_tokens", "baton_window_kv_tokens state=evictable"),
		s.of("swa_available_tokens", "baton_window_kv_tokens state=free"),
		// SGLang calls a slot a token.
		s.of("mamba_usage", "baton_state_slots").quotient("baton_state_slots state=used", "baton_state_slots"),
		s.of("mamba_used_tokens", "baton_state_slots state=used"),
		s.of("mamba_evictable_tokens", "baton_state_slots state=evictable"),
		s.of("mamba_available_tokens", "baton_state_slots state=free"),
		cache.of("evicted_tokens_total", "baton_kv_evicted_tokens_total"),
		cache.of("eviction_duration_seconds", "baton_kv_eviction_seconds").buckets(
			.001, .002, .003, .004, .005, .006, .007, .008, .009, .01, .02, .03, .04, .05, .1, .2, .5, 1),
	}
}

func sglangWork(s rule) []rule {
	loop := func(category, activity string) rule {
		return s.of("scheduler_stage_seconds_total", "baton_engine_seconds_total activity="+activity).with("forward_overlap=none category=" + category)
	}
	return []rule{
		s.of("gen_throughput", "baton_recent_tokens_per_second"),
		s.of("cache_hit_rate", "baton_recent_cache_hit_ratio"),
		s.of("fwd_occupancy", "baton_recent_forward_ratio").in(percent),
		s.of("prefill_effective_tokens_total", "baton_prefill_tokens_total source=computed").with("mode=input"),
		s.of("prefill_effective_tokens_total", "baton_prefill_tokens_total source=cached").with("mode=device_hit"),
		s.of("realtime_tokens_total", "baton_prefill_tokens_total source=computed|recomputed").with("mode=prefill_compute"),
		s.of("realtime_tokens_total", "baton_prefill_tokens_total source=cached").with("mode=prefill_cache"),
		s.of("realtime_tokens_total", "baton_decode_tokens_total role=decode").with("mode=decode"),
		s.of("scheduler_idle_seconds_total", "baton_engine_seconds_total activity=idle"),
		s.of("scheduler_process_cpu_seconds_total", "baton_running_requests").as(counter).derived("process_cpu_seconds_total",
			func(f facts) float64 { return f("process_cpu_seconds_total") }),
		loop("run_batch", "forward"),
		loop("get_next_batch_to_run", "schedule"),
		loop("idle", "idle"),
	}
}

func sglangStartup(engine, s rule) []rule {
	memory := s.in(gibibyte)
	return []rule{
		engine.of("startup_time_seconds", "baton_startup_seconds phase=weights").with("phase=load_weight"),
		engine.of("startup_time_seconds", "baton_startup_seconds phase=kv_pool").with("phase=kv_cache_allocation"),
		engine.of("startup_time_seconds", "baton_startup_seconds").with("phase=scheduler_e2e"),
		engine.of("startup_cuda_graph_time_seconds", "baton_cuda_graph_memory_bytes").with("phase=decode").derived("baton_startup_seconds{phase=graph_capture}",
			func(f facts) float64 { return f("baton_startup_seconds phase=graph_capture") }),
		memory.of("weight_memory_usage_gb", "baton_memory_bytes use=weights"),
		memory.of("kv_cache_memory_usage_gb", "baton_memory_bytes use=kv"),
		memory.of("startup_available_gpu_memory_gb", "baton_memory_bytes use=free"),
		memory.of("graph_memory_usage_gb", "baton_cuda_graph_memory_bytes").with("phase=decode"),
	}
}

func sglangFeatures(s rule) []rule {
	const accepted = "baton_speculative_tokens_total outcome=accepted"
	seconds := s.buckets(0, .01, .02, .05, .1, .2, .5, 1, 2, 5, 10, 20, 30, 60, 90, 120, 240)
	return []rule{
		s.of("is_cuda_graph", "baton_cuda_graph_active"),
		s.of("cuda_graph_passes_total", "baton_cuda_graph_steps_total launch=graph").with("mode=decode_cuda_graph"),
		s.of("cuda_graph_passes_total", "baton_cuda_graph_steps_total launch=eager").with("mode=prefill_none"),

		s.of("spec_accept_rate", "baton_speculative_limit_tokens").quotient(accepted, "baton_speculative_tokens_total"),
		s.of("spec_accept_length", "baton_speculative_limit_tokens").derived("1 + "+promQL(accepted)+" / baton_speculative_drafts_total",
			func(f facts) float64 {
				drafts := f("baton_speculative_drafts_total")
				return ratio(drafts+f(accepted), drafts)
			}),
		s.of("spec_num_steps", "baton_speculative_limit_tokens"),
		s.of("spec_num_draft_tokens", "baton_speculative_limit_tokens").derived("baton_speculative_limit_tokens + 1",
			func(f facts) float64 { return f("baton_speculative_limit_tokens") + 1 }),

		s.of("num_grammar_queue_reqs", "baton_queue_requests queue=grammar"),
		s.of("num_grammar_cache_hit_total", "baton_grammar_requests_total result=cached"),
		s.of("num_grammar_aborted_total", "baton_grammar_requests_total result=aborted"),
		s.of("grammar_schema_count", "baton_grammar_schemas").buckets(0, 1, 2, 5, 10, 20, 30, 40, 60, 80, 100, 120, 140, 160, 180, 200, 300, 400, 500, 700, 1000),
		seconds.of("grammar_compilation_time_seconds", "baton_grammar_compile_seconds"),
		seconds.of("grammar_tree_traversal_time_avg", "baton_grammar_mask_seconds statistic=mean"),
		seconds.of("grammar_tree_traversal_time_max", "baton_grammar_mask_seconds statistic=max"),
	}
}
