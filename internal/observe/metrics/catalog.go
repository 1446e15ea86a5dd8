package metrics

import (
	"slices"
	"strings"
)

// describer returns a constructor of families that all start with the given labels.
func describer(common ...string) func(k kind, name, labels, help string) family {
	return func(k kind, name, labels, help string) family {
		return family{name: name, kind: k, labels: slices.Concat(common, strings.Fields(labels)), help: help}
	}
}

// sharedFamilies are served by routers and workers alike, each about itself.
func sharedFamilies() []family {
	f := describer("model", "role")
	return []family{
		f(histogram, "baton_stage_duration_seconds", "stage", "Time that a request spent in a stage.").buckets(stageBounds(-5)),
		f(counter, "baton_stage_wait_seconds_total", "stage cause", "Time that requests waited in a stage, by what they waited for."),
		f(gauge, "baton_queue_requests", "queue", "Requests in a queue: router, bootstrap, waiting, inflight, prealloc, transfer, retracted or grammar."),
		f(gauge, "baton_queue_tokens", "", "Tokens of the requests that wait to be dispatched or computed."),
		describer("role")(gauge, "baton_build_info", "version", "Always 1; the labels name the release."),
	}
}

// routerFamilies lists the router's own families. Custom labels go on those about requests.
func routerFamilies(custom []string) []family {
	const (
		teams = "the router has a tenants file"
		files = "the router has such a file"
	)
	plain, f := describer(), describer("model")
	request := describer(slices.Concat([]string{"model"}, custom)...)
	return []family{
		plain(counter, "baton_http_requests_total", "endpoint method", "HTTP requests that have begun."),
		plain(counter, "baton_http_responses_total", "endpoint method code", "HTTP requests that have been answered."),
		plain(gauge, "baton_http_active_requests", "endpoint method", "HTTP requests under way."),

		request(counter, "baton_requests_total", "streaming outcome", "Generation requests that have ended: stop, length, cancelled, refused, failed, limited by their team's limits, aborted by a pause, invalid in an attached engine's eyes, or deferred (offline work that found no room)."),
		request(counter, "baton_prompt_tokens_total", "streaming", "Prompt tokens billed."),
		request(counter, "baton_cached_prompt_tokens_total", "", "Billed prompt tokens that the prefill skipped."),
		request(counter, "baton_generation_tokens_total", "streaming", "Generated tokens billed."),
		request(histogram, "baton_time_to_first_token_seconds", "streaming", "Time from a request's arrival to its first token (TTFT).").buckets(latencyBounds()),
		request(histogram, "baton_inter_token_latency_seconds", "", "Time from one token of a choice to the next.").buckets(perTokenBounds()),
		request(histogram, "baton_time_per_output_token_seconds", "streaming", "Mean time for each of a request's tokens after the first (TPOT).").buckets(perTokenBounds()),
		request(histogram, "baton_request_duration_seconds", "streaming", "Time from a completed request's arrival to its last token.").buckets(latencyBounds()),
		f(histogram, "baton_request_tokens", "part", "Size of a completed request: prompt, uncached_prompt, generation or longest_choice.").buckets(tokenBounds()),
		f(histogram, "baton_request_phase_seconds", "phase", "Time that a completed request spent in prefill_queue, prefill, kv_wait, decode_queue or decode, over all its attempts.").buckets(latencyBounds()),
		f(gauge, "baton_dispatched_requests", "", "Requests that workers are working on."),
		f(gauge, "baton_paused", "", "1 while a pause of generation is in force."),
		f(gauge, "baton_paused_requests", "", "Requests that a pause holds in the router."),
		f(histogram, "baton_offline_time_to_first_token_seconds", "", "The TTFT of offline requests, which are in no other latency histogram and no SLO figure.").buckets(decades(-2, 3, 1, 2, 5)),
		f(counter, "baton_slo_requests_total", "result", "Requests that met their SLO, missed it on ttft or else on tpot, or were unserved. With no SLO a completed request meets it. Offline requests are left out, as are misses after a pause or a wait for a slow client."),
		plain(gauge, "baton_slo_seconds", "limit", "The router's limit on ttft or tpot; 0 is none."),
		f(counter, "baton_stragglers_total", "", "Requests whose TTFT was past the 99.9th percentile."),
		f(gauge, "baton_routing_keys", "state requests", "Routing keys in use, by how many running or active (running or held) requests each has."),

		plain(counter, "baton_tenant_tokens_total", "tenant kind", "Tokens billed to a team: prompt, cached (a part of prompt) or generated.").when(teams),
		plain(counter, "baton_tenant_requests_total", "tenant outcome", "A team's requests that have ended, with the outcomes of baton_requests_total.").when(teams),
		plain(gauge, "baton_tenant_active_requests", "tenant", "A team's requests that are held or running.").when(teams),
		plain(gauge, "baton_access_file_valid", "flag", "0 while the api-key-file, admin-key-file or tenants-file has a mistake, so that its old settings stay in force.").when(files),

		f(counter, "baton_placements_total", "mode reason", "Placement decisions, split or local, by the reason for the choice."),
		f(counter, "baton_refusals_total", "reason", "Requests that admission refused with a 429, by the limit that they would have broken."),
		f(histogram, "baton_prediction_error_ratio", "quantity", "Distance of the predicted ttft or tpot from the measured one, over the measured one.").buckets(decades(-2, 0, 1, 2, 3, 5)),
		f(counter, "baton_failovers_total", "reason", "Attempts that were given up and replaced by another."),
		f(gauge, "baton_desired_workers", "role", "Workers that the offered load needs: the signal to scale on."),
		f(gauge, "baton_workers", "role state", "Workers that the router knows."),
		f(gauge, "baton_fleet_waiting_requests", "role", "Requests that wait on the workers of a role, by their load reports."),
		f(gauge, "baton_fleet_kv_usage_ratio", "role", "Share of a role's KV pools that requests hold, by the load reports."),
		f(gauge, "baton_fleet_peak_memory_bytes", "role", "The most memory that any one worker of a role has held, by the load reports."),
	}
}

func workerFamilies() []family {
	const (
		window      = "the model has sliding-window layers"
		recurrent   = "the model has recurrent layers"
		speculation = "speculation is on"
		grammar     = "the worker compiles grammars"
		attached    = "the worker is a sidecar"
		graphs      = "CUDA graphs are on"
		gpu         = "the worker has a GPU and NVML"
	)
	f := describer("model", "role")
	return []family{
		f(gauge, "baton_engine_info", "kind version", "Always 1. The labels name the attached engine.").when(attached),
		f(gauge, "baton_engine_needs_prefill", "", "1 if the attached engine cannot compute a prompt itself.").when(attached),
		f(counter, "baton_stage_derived_total", "stage", "Times that the attached engine did not report a stage, which was then timed from outside.").when(attached),
		f(gauge, "baton_running_requests", "", "Requests in the running batch."),
		f(gauge, "baton_offline_running_requests", "", "Those of them that are offline work."),
		f(gauge, "baton_running_tokens", "", "Sum of the lengths of the running sequences."),
		f(gauge, "baton_queue_uncached_tokens", "", "Queued tokens, less those that the prefix cache holds."),
		f(gauge, "baton_prealloc_pending_tokens", "", "Tokens that the prealloc queue needs pages for."),
		f(gauge, "baton_admission_reserve_ratio", "", "Share of the remaining max_tokens that admission reserves."),
		f(gauge, "baton_running_requests_limit", "", "The most requests in a batch, which a hybrid model's slots of state also limit."),
		f(gauge, "baton_running_requests_slo_limit", "", "The largest batch that the measured step time keeps within the routers' TPOT limit."),
		f(gauge, "baton_step_limit_tokens", "", "The most tokens in a step."),
		f(gauge, "baton_context_limit_tokens", "", "The most tokens in a sequence."),
		f(counter, "baton_attempt_failures_total", "reason", "Attempts that ended early: in the bootstrap, in the transfer, or aborted by the router."),
		f(histogram, "baton_attempt_forward_seconds", "", "Time that an attempt spent in prefill_forward and decode_forward together.").buckets(latencyBounds()),

		f(counter, "baton_prefill_tokens_total", "source", "Prompt tokens: computed, cached, or recomputed after a retraction."),
		f(counter, "baton_decode_tokens_total", "", "Tokens sampled by this worker."),
		f(histogram, "baton_step_duration_seconds", "phase", "Time of a step that held only prefill, only decode, or mixed work.").buckets(decades(-4, 1, 1, 2, 3, 5)),
		f(histogram, "baton_step_tokens", "", "Tokens in a step.").buckets(decades(0, 4, 1, 2, 5)),
		f(histogram, "baton_prefill_token_seconds", "", "Time for each computed token in a step that held prefill work.").buckets(briefBounds()),
		f(histogram, "baton_prefill_chunk_seconds", "", "Time of each chunk of a prefill but the last.").buckets(stageBounds(0)),
		f(counter, "baton_engine_seconds_total", "activity", "Wall time of the step loop: forward, schedule or idle."),
		f(gauge, "baton_recent_forward_ratio", "", "Forward time over wall time between recent scrapes; 0 when idle."),
		f(gauge, "baton_recent_tokens_per_second", "", "Rate of sampled tokens between recent scrapes; 0 when idle."),
		f(gauge, "baton_recent_cache_hit_ratio", "", "Share of the prompt tokens read from the prefix cache between recent scrapes; 0 when idle."),

		f(gauge, "baton_kv_tokens", "state", "Tokens of the KV pool: used by requests, evictable from the prefix cache, or free."),
		f(gauge, "baton_kv_page_tokens", "", "Tokens in a page."),
		f(gauge, "baton_window_kv_tokens", "state", "As baton_kv_tokens, for the pool of the sliding-window layers.").when(window),
		f(gauge, "baton_state_slots", "state", "Slots of the pool of recurrent state: used by requests, evictable snapshots in the prefix cache, or free.").when(recurrent),
		f(gauge, "baton_state_snapshot_interval_tokens", "", "Tokens from one regular snapshot of that state to the next.").when(recurrent),
		f(counter, "baton_state_evicted_snapshots_total", "", "Snapshots that the prefix cache dropped to make room.").when(recurrent),
		f(gauge, "baton_kv_held_requests", "", "Failed transfers whose pages are held until their readers and writers stop."),
		f(counter, "baton_prefix_cache_query_tokens_total", "", "Prompt tokens looked up in the prefix cache by the worker that prefills them."),
		f(counter, "baton_prefix_cache_hit_tokens_total", "", "Those of them that were found."),
		f(counter, "baton_kv_evicted_tokens_total", "", "Tokens that the prefix cache dropped to make room."),
		f(histogram, "baton_kv_eviction_seconds", "", "Time of a scheduling pass that evicted pages.").buckets(briefBounds()),
		f(counter, "baton_retracted_requests_total", "", "Times that a running request lost its pages."),
		f(counter, "baton_offline_retracted_requests_total", "", "Times that an offline request lost its slot or its pages. The other two families of retractions leave these out."),
		f(counter, "baton_retracted_tokens_total", "", "Tokens whose KV was lost in retractions."),

		f(counter, "baton_kv_transfer_bytes_total", "direction", "KV bytes of finished transfers, sent or received."),
		f(histogram, "baton_kv_transfer_seconds", "direction", "Time that a transfer's bytes were really moving.").buckets(decades(-4, 1, 1, 2, 5)),
		f(histogram, "baton_kv_transfer_size_bytes", "direction", "Size of a transfer.").buckets(decades(4, 10, 1, 3)),
		f(histogram, "baton_kv_transfer_speed_bytes_per_second", "direction", "A transfer's bytes over the time that they were moving.").buckets(decades(6, 11, 1, 2, 5)),

		f(gauge, "baton_startup_seconds", "phase", "All of start-up: download, weights, kv_pool, kernel_compile, graph_capture and other."),
		f(gauge, "baton_memory_bytes", "use", "Memory of the weights, of the KV pools, of any recurrent state, and left free after start-up."),
		f(counter, "baton_speculative_tokens_total", "outcome", "Guessed tokens that were accepted or rejected.").when(speculation),
		f(counter, "baton_speculative_drafts_total", "", "Times that a sequence's guessed tokens were checked.").when(speculation),
		f(gauge, "baton_speculative_limit_tokens", "", "The most tokens guessed for a sequence in one step.").when(speculation),
		f(counter, "baton_grammar_requests_total", "result", "Grammars that were compiled, found in the cache, or aborted.").when(grammar),
		f(histogram, "baton_grammar_compile_seconds", "", "Time to compile a grammar.").buckets(decades(-4, 1, 1, 2, 5)).when(grammar),
		f(histogram, "baton_grammar_schemas", "", "JSON schemas in a compiled grammar, nested ones included.").buckets(decades(0, 2, 1, 2, 5)).when(grammar),
		f(histogram, "baton_grammar_mask_seconds", "statistic", "Mean and longest time that an attempt took to compute a token mask.").buckets(briefBounds()).when(grammar),
		f(counter, "baton_cuda_graph_steps_total", "launch", "Steps that replayed a graph or launched their kernels one by one (eager).").when(graphs),
		f(gauge, "baton_cuda_graph_active", "", "1 while the latest step of a running batch replayed a graph.").when(graphs),
		f(gauge, "baton_cuda_graph_memory_bytes", "", "Device memory that captured graphs hold.").when(graphs),
		f(gauge, "baton_gpu_utilization_ratio", "gpu", "Share of the time that a kernel was running.").when(gpu),
		f(gauge, "baton_gpu_memory_bytes", "gpu state", "Device memory, used or free.").when(gpu),
		f(gauge, "baton_gpu_power_watts", "gpu", "Power draw.").when(gpu),
		f(gauge, "baton_gpu_temperature_celsius", "gpu", "Temperature of the die.").when(gpu),
		f(gauge, "baton_gpu_throttled", "gpu", "1 while heat or a fault in the power supply holds the clocks down.").when(gpu),
	}
}
