package main

import "fmt"

const (
	ttft      = "baton_time_to_first_token_seconds"
	tpot      = "baton_time_per_output_token_seconds"
	stageTime = "baton_stage_duration_seconds"
)

func overview() board {
	attainment := share("", "baton_slo_requests_total", `result="met"`)
	limit := func(name string) line {
		return line{fmt.Sprintf(`max(baton_slo_seconds{namespace=~"$namespace",limit=%q} > 0)`, name), "SLO"}
	}
	return board{"overview", "Overview", []row{
		{"Now", []panel{
			number("Requests", "Requests that end, each second.", requests, sum("", rate("baton_requests_total"))),
			number("Errors", "Share of requests that were refused or failed.", ratio, share("", "baton_requests_total", `outcome=~"refused|failed"`)),
			number("TTFT p99", "Time to first token.", seconds, quantile(0.99, "", ttft)),
			number("TPOT p99", "Time per output token.", seconds, quantile(0.99, "", tpot)),
			number("SLO attainment", "Share of requests that were served within both limits.", ratio, attainment),
			number("Output tokens", "Generated tokens billed, each second.", perSecond, sum("", rate("baton_generation_tokens_total"))),
		}},
		{"Latency", []panel{
			graph("Time to first token", "From a request's arrival at the router.", seconds, append([]line{limit("ttft")}, percentiles(ttft)...)...),
			graph("Time per output token", "Each request's mean after its first token.", seconds, append([]line{limit("tpot")}, percentiles(tpot)...)...),
			graph("Whole request", "From arrival to the last token.", seconds, percentiles("baton_request_duration_seconds")...),
		}},
		{"Traffic", []panel{
			stacked("Requests by outcome", "Cancelled: the client went away. Limited: over its team's limits. Aborted: by a pause.", requests, line{sum("outcome", rate("baton_requests_total")), "{{outcome}}"}),
			stacked("SLO results", "Met, missed on TTFT, missed on TPOT alone, or not served.", requests, line{sum("result", rate("baton_slo_requests_total")), "{{result}}"}),
			graph("Tokens billed", "Cached tokens are part of the prompt tokens.", perSecond,
				line{sum("", rate("baton_prompt_tokens_total")), "prompt"},
				line{sum("", rate("baton_cached_prompt_tokens_total")), "cached"},
				line{sum("", rate("baton_generation_tokens_total")), "generated"}),
			graph("HTTP answers", "Of the generation routes, for all models.", requests,
				line{sum("code", `rate(baton_http_responses_total{namespace=~"$namespace",method="POST",endpoint!~"/admin/.*|/(pause|continue)_generation|/update_weights_from_disk"}[$__rate_interval])`), "{{code}}"}),
			graph("Failovers", "Attempts that were replaced by another.", perSecond, line{sum("reason", rate("baton_failovers_total")), "{{reason}}"}),
			graph("Gap between tokens", "Stalls show here, and hardly in TPOT.", seconds, percentiles("baton_inter_token_latency_seconds")...),
		}},
		{"Placement", []panel{
			graph("Workers", "Ready, and needed for the offered load.", count,
				line{agreed("role", series("baton_workers", `state="ready"`)), "{{role}} ready"},
				line{agreed("role", series("baton_desired_workers")), "{{role}} desired"}),
			stacked("Decisions", "Split or local prefill, and why.", requests, line{sum("mode, reason", rate("baton_placements_total")), "{{mode}}: {{reason}}"}),
			graph("Prediction error", "Median distance of a prediction from what was measured.", ratio,
				line{quantile(0.5, "quantity", "baton_prediction_error_ratio"), "{{quantity}}"}),
		}},
	}}
}

func stages() board {
	perRequest := func(stages string) line {
		return line{sum("stage", rate(stageTime+"_sum", `stage=~"`+stages+`"`)) + " / scalar(" + sum("", rate(stageTime+"_count", `stage="tokenize"`)) + ")", "{{stage}}"}
	}
	var heatmaps []panel
	for _, stage := range []string{"router_queue", "prefill_bootstrap", "prefill_waiting", "prefill_forward", "prefill_transfer", "decode_prealloc", "decode_transfer", "decode_waiting", "decode_forward"} {
		heatmaps = append(heatmaps, distribution(stage, "Requests each second, by their time in the stage.", rate(stageTime+"_bucket", `stage="`+stage+`"`)))
	}
	return board{"stages", "Stages", []row{
		{"Where the time goes", []panel{
			stacked("To the first token", "Mean time for each request. The stack is TTFT, less the network. With attached engines that split, TTFT also includes the transfer.", seconds,
				perRequest("tokenize|router_queue|prefill_bootstrap|prefill_waiting|prefill_forward")).Span(12),
			stacked("After the first token", "Mean time for each request.", seconds,
				perRequest("prefill_transfer|decode_waiting|decode_forward|retracted|failover")).Span(12),
			stacked("What requests wait for", "Requests waiting at any moment, by cause. The stages that mirror the other worker's wait are left out.", count,
				line{sum("cause", rate("baton_stage_wait_seconds_total", `stage!~"prefill_bootstrap|decode_transfer"`)), "{{cause}}"}).Span(12),
			graph("p99 of each stage", "decode_forward is left out: it follows the length of the answer.", seconds,
				line{quantile(0.99, "stage", stageTime, `stage!="decode_forward"`), "{{stage}}"}).Span(12),
		}},
		{"Queues", []panel{
			graph("Router", "Requests held until a worker can start them, or until a pause ends.", count,
				line{sum("", series("baton_queue_requests", `role="router"`)), "router"}, line{sum("", series("baton_paused_requests")), "paused"}),
			stacked("Prefill", "A long bootstrap queue means that decode workers are short of pages.", count,
				line{sum("queue", series("baton_queue_requests", `role="prefill"`)), "{{queue}}"}),
			stacked("Decode", "The transfer queue includes requests that prefill is still computing.", count,
				line{sum("queue", series("baton_queue_requests", `role="decode"`)), "{{queue}}"}),
			graph("Queued tokens", "Uncached ones are those that must be computed.", count,
				line{sum("role", series("baton_queue_tokens")), "{{role}}"}, line{sum("role", series("baton_queue_uncached_tokens")), "{{role}} uncached"}).Span(12),
			graph("Running requests", "In the workers' batches. The offline ones are part of each role's total.", count,
				line{sum("role", series("baton_running_requests")), "{{role}}"}, line{sum("", series("baton_offline_running_requests")), "offline"}).Span(12),
		}},
		{"Attached engines", []panel{
			graph("Derived stages", "Share of each stage's times that the engine did not report, and that were timed from outside.", ratio,
				line{sum("stage", rate("baton_stage_derived_total")) + " / (" + sum("stage", rate(stageTime+"_count")) + " > 0)", "{{stage}}"}).Span(24),
		}},
		{"Distributions", heatmaps},
	}}
}

func workers() board {
	const worker, name = "role, instance", "{{role}} {{instance}}"
	each := func(title, help, unit, expr string) panel { return graph(title, help, unit, line{expr, name}) }
	eachCard := func(title, help, unit, gauge string) panel {
		return graph(title, help, unit, line{sum(worker+", gpu", gauge), name + " {{gpu}}"})
	}
	return board{"workers", "Workers", []row{
		{"KV", []panel{
			each("KV in use", "Share of the pool that requests hold.", ratio, sum(worker, series("baton_kv_tokens", `state="used"`))+" / "+sum(worker, series("baton_kv_tokens"))),
			stacked("KV tokens", "Evictable tokens are the prefix cache, and give way when needed.", count, line{sum("role, state", series("baton_kv_tokens")), "{{role}} {{state}}"}),
			graph("KV lost", "Eviction is normal. A retraction makes a running request compute its KV again.", perSecond,
				line{sum("role", rate("baton_kv_evicted_tokens_total")), "{{role}} evicted"}, line{sum("role", rate("baton_retracted_tokens_total")), "{{role}} retracted"}),
			each("Prefix cache hits", "Share of the tokens looked up that were found.", ratio,
				sum(worker, rate("baton_prefix_cache_hit_tokens_total"))+" / "+sum(worker, rate("baton_prefix_cache_query_tokens_total"))),
			stacked("Prompt tokens", "Where their KV came from.", perSecond, line{sum("source", rate("baton_prefill_tokens_total")), "{{source}}"}),
			each("Time per prefill token", "Mean, over computed tokens.", seconds, mean(worker, "baton_prefill_token_seconds")),
		}},
		{"Recurrent state (hybrid models)", []panel{
			each("State slots in use", "Share of the pool that requests hold. Each needs one slot.", ratio,
				sum(worker, series("baton_state_slots", `state="used"`))+" / "+sum(worker, series("baton_state_slots"))),
			stacked("State slots", "Evictable slots are the prefix cache's snapshots.", count, line{sum("role, state", series("baton_state_slots")), "{{role}} {{state}}"}),
			each("Snapshots evicted", "A prefix is a hit only up to its last snapshot.", perSecond, sum(worker, rate("baton_state_evicted_snapshots_total"))),
		}},
		{"Engine", []panel{
			each("Busy", "Share of the time that a step was under way.", ratio, sum(worker, rate("baton_engine_seconds_total", `activity="forward"`))),
			each("Running requests", "In each worker's batch.", count, sum(worker, series("baton_running_requests"))),
			each("Tokens in a step", "Mean.", count, mean(worker, "baton_step_tokens")),
			graph("Step time p99", "By the work that the step held.", seconds, line{quantile(0.99, "role, phase", "baton_step_duration_seconds"), "{{role}}: {{phase}}"}),
			each("Speculation", "Share of guessed tokens that were accepted. Empty without --speculative-ngram.", ratio,
				share(worker, "baton_speculative_tokens_total", `outcome="accepted"`)),
			stacked("Start-up", "The slowest worker's time in each phase.", seconds, line{aggregate("max", "phase", series("baton_startup_seconds")), "{{phase}}"}),
			stacked("Attached engines", "By kind and version. For them the panels of steps, speculation, start-up and GPUs stay empty.", count,
				line{sum("role, kind, version", series("baton_engine_info")), "{{role}}: {{kind}} {{version}}"}).Span(24),
		}},
		{"Transfer", []panel{
			each("KV traffic", "Sent by prefill workers, received by decode workers.", bandwidth, sum(worker, rate("baton_kv_transfer_bytes_total"))),
			each("Transfer speed", "Bytes over the time that they were moving.", bandwidth,
				sum(worker, rate("baton_kv_transfer_size_bytes_sum"))+" / "+sum(worker, rate("baton_kv_transfer_seconds_sum"))),
			graph("Failed handoffs", "Each is retried by the router.", perSecond,
				line{sum("role, reason", rate("baton_attempt_failures_total", `reason!="aborted"`)), "{{role}}: {{reason}}"}),
		}},
		{"GPU", []panel{
			eachCard("Utilization", "Share of the time that a kernel was running.", ratio, series("baton_gpu_utilization_ratio")),
			eachCard("Memory in use", "By every process on the card.", bytes, series("baton_gpu_memory_bytes", `state="used"`)),
			eachCard("Power", "Draw of the card.", "watt", series("baton_gpu_power_watts")),
			eachCard("Temperature", "Of the die.", "celsius", series("baton_gpu_temperature_celsius")),
			eachCard("Throttled", "1 while heat or a fault in the power supply holds the clocks down.", count, series("baton_gpu_throttled")),
			each("CUDA graphs", "Share of steps that replayed a graph.", ratio, share(worker, "baton_cuda_graph_steps_total", `launch="graph"`)),
		}},
	}}
}
