package metrics

import "strconv"

func vllm() dialect {
	router, worker := on(routerSide).by("model_name=model"), on(workerSide).by("model_name=model")
	latency := []float64{.3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680}
	perToken := router.buckets(.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
	sizes, stages := router.buckets(decades(0, 6, 1, 2, 5)...), worker.buckets(latency...)
	finished := func(reason, outcome string) rule {
		return router.of("request_success_total", "baton_requests_total outcome="+outcome).with("finished_reason=" + reason)
	}
	whole := func(v float64) string { return strconv.Itoa(int(v)) }
	return dialect{"vllm", "vllm:", []rule{
		router.of("prompt_tokens_total", "baton_prompt_tokens_total"),
		router.of("generation_tokens_total", "baton_generation_tokens_total"),
		finished("stop", "stop"),
		finished("length", "length"),
		finished("abort", "cancelled|aborted"),
		finished("error", "failed"),
		router.of("time_to_first_token_seconds", "baton_time_to_first_token_seconds").buckets(
			.001, .005, .01, .02, .04, .06, .08, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560),
		perToken.of("inter_token_latency_seconds", "baton_inter_token_latency_seconds"),
		perToken.of("request_time_per_output_token_seconds", "baton_time_per_output_token_seconds"),
		router.of("e2e_request_latency_seconds", "baton_request_duration_seconds").buckets(latency...),
		sizes.of("request_prompt_tokens", "baton_request_tokens part=prompt"),
		sizes.of("request_generation_tokens", "baton_request_tokens part=generation"),
		sizes.of("request_max_num_generation_tokens", "baton_request_tokens part=longest_choice"),

		worker.of("num_requests_running", "baton_running_requests"),
		// A split request is in a queue of each of its workers. It counts at the one that holds it up.
		worker.of("num_requests_waiting", "baton_queue_requests queue=grammar|prealloc|waiting|retracted"),
		worker.of("kv_cache_usage_perc", "baton_kv_tokens").derived(kvUsageFormula, kvUsage),
		worker.of("cache_config_info", "baton_kv_page_tokens").
			derived("1, labelled from baton_kv_page_tokens and baton_kv_tokens", func(facts) float64 { return 1 }).
			labelled("block_size", func(f facts) string { return whole(f("baton_kv_page_tokens")) }).
			labelled("num_gpu_blocks", func(f facts) string { return whole(ratio(f("baton_kv_tokens"), f("baton_kv_page_tokens"))) }),
		worker.of("num_preemptions_total", "baton_retracted_requests_total"),
		worker.of("prefix_cache_queries_total", "baton_prefix_cache_query_tokens_total"),
		worker.of("prefix_cache_hits_total", "baton_prefix_cache_hit_tokens_total"),
		stages.of("request_queue_time_seconds", "baton_stage_duration_seconds stage=prefill_waiting|decode_waiting"),
		stages.of("request_prefill_time_seconds", "baton_stage_duration_seconds stage=prefill_forward"),
		stages.of("request_decode_time_seconds", "baton_stage_duration_seconds stage=decode_forward"),
		stages.of("request_inference_time_seconds", "baton_attempt_forward_seconds"),
		worker.of("iteration_tokens_total", "baton_step_tokens").buckets(1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384),
	}}
}

// vllmOmni shows the cluster as a pipeline of two stages: 0 is prefill and 1 is decode.
func vllmOmni() dialect {
	r := on(routerSide).by("model_name=model")
	long := r.buckets(.05, .1, .25, .5, 1, 2, 5, 10, 20, 30, 60, 120, 300)
	short := r.buckets(.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 60)
	return dialect{"vllm-omni", "vllm_omni:", []rule{
		r.of("num_requests_running", "baton_dispatched_requests"),
		r.of("num_requests_waiting", "baton_queue_requests"),
		r.of("stage_waiting_requests", "baton_fleet_waiting_requests role=prefill").with("stage=0"),
		r.of("stage_waiting_requests", "baton_fleet_waiting_requests role=decode").with("stage=1"),
		r.of("peak_memory_mb", "baton_fleet_peak_memory_bytes role=prefill").with("stage=0").in(mebibyte),
		r.of("peak_memory_mb", "baton_fleet_peak_memory_bytes role=decode").with("stage=1").in(mebibyte),
		r.of("requests_success_total", "baton_requests_total outcome=stop").with("finished_reason=stop"),
		r.of("requests_success_total", "baton_requests_total outcome=length").with("finished_reason=length"),
		r.of("requests_success_total", "baton_requests_total outcome=cancelled|refused|failed|limited|aborted|invalid|deferred").with("finished_reason=abort"),
		r.of("requests_failed_total", "baton_requests_total outcome=cancelled").with("reason=client_disconnect"),
		r.of("requests_failed_total", "baton_requests_total outcome=failed").with("reason=stage_error"),
		r.of("requests_failed_total", "baton_requests_total outcome=refused|limited|aborted|invalid|deferred").with("reason=unknown"),
		r.of("requests_failed_total", "baton_requests_total").with("reason=client_abort").
			derived("0, since a client aborts by disconnecting", func(facts) float64 { return 0 }),
		r.of("prompt_tokens_total", "baton_prompt_tokens_total"),
		r.of("generation_tokens_total", "baton_generation_tokens_total"),
		long.of("e2e_request_latency_s", "baton_request_duration_seconds"),
		long.of("request_queue_wait_s", "baton_stage_duration_seconds stage=router_queue"),
		long.of("stage_gen_time_s", "baton_request_phase_seconds phase=prefill").with("stage=0 stage_type=llm"),
		long.of("stage_gen_time_s", "baton_request_phase_seconds phase=decode").with("stage=1 stage_type=llm"),
		long.of("kv_wait_s", "baton_request_phase_seconds phase=kv_wait").with("connector_type=tcp"),
		short.of("stage_in_queue_s", "baton_request_phase_seconds phase=prefill_queue").with("stage=0"),
		short.of("stage_in_queue_s", "baton_request_phase_seconds phase=decode_queue").with("stage=1"),
	}}
}
