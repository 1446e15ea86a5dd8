package diagnosis

import (
	"slices"
	"strconv"

	"github.com/baton-serving/baton/internal/observe/metrics/page"
	"github.com/baton-serving/baton/internal/observe/stage"
)

// Old releases of SGLang have no engine_type, and are unsplit.
const unsplitOrPrefill, unsplitOrDecode = "engine_type=|unified|prefill", "engine_type=|unified|decode"

func sglangReader() pageReader {
	stages := func(p page.Page) map[stage.Stage]page.Histogram {
		all := map[stage.Stage]page.Histogram{
			stage.PrefillWaiting: p.Histogram("sglang:queue_time_seconds", unsplitOrPrefill),
			stage.DecodeWaiting:  p.Histogram("sglang:queue_time_seconds", "engine_type=decode"),
			ttftRow:              p.Histogram("sglang:time_to_first_token_seconds"),
			e2eRow:               p.Histogram("sglang:e2e_request_latency_seconds"),
		}
		for ours, theirs := range map[stage.Stage]string{
			stage.Tokenize: "request_process", stage.PrefillBootstrap: "prefill_bootstrap", stage.PrefillForward: "prefill_forward",
			stage.PrefillTransfer: "prefill_transfer_kv_cache", stage.DecodePrealloc: "decode_bootstrap", stage.DecodeTransfer: "decode_transferred",
		} {
			all[ours] = p.Histogram("sglang:per_stage_req_latency_seconds", "stage="+theirs)
		}
		return all
	}
	return pageReader{sglangServer(), "model_name", stages, readSGLang}
}

func readSGLang(f *facts, p page.Page) {
	f.split = len(p.Select("sglang:num_running_reqs", "engine_type=prefill|decode")) > 0
	f.decode = sglangPool(p, "unified", unsplitOrDecode)
	f.queue(stage.PrefillWaiting, p.Select("sglang:num_queue_reqs", unsplitOrPrefill))
	if f.split {
		f.decode.Role, f.prefill = "decode", sglangPool(p, "prefill", "engine_type=prefill")
		bootstrap := p.Select("sglang:num_prefill_bootstrap_queue_reqs")
		if len(bootstrap) == 0 {
			bootstrap = p.Select("sglang:num_prefill_prealloc_queue_reqs")
		}
		f.queue(stage.PrefillBootstrap, bootstrap)
		f.queue(stage.PrefillTransfer, p.Select("sglang:num_prefill_inflight_queue_reqs"))
		f.queue(stage.DecodePrealloc, p.Select("sglang:num_decode_prealloc_queue_reqs"))
		f.queue(stage.DecodeTransfer, p.Select("sglang:num_decode_transfer_queue_reqs"))
		f.queue(stage.DecodeWaiting, p.Select("sglang:num_queue_reqs", "engine_type=decode"))
	}
	if e2e := p.Histogram("sglang:e2e_request_latency_seconds", unsplitOrDecode).Mean(); e2e > 0 && len(f.mean) > 0 {
		f.mean[stage.DecodeForward] = max(0, e2e-p.Histogram("sglang:time_to_first_token_seconds", unsplitOrDecode).Mean())
	}
	f.requestTokens = ratio(p.Sum("sglang:prompt_tokens_total", unsplitOrDecode)+p.Sum("sglang:generation_tokens_total", unsplitOrDecode),
		p.Sum("sglang:num_requests_total", unsplitOrDecode))
	f.batch = ratio(p.Sum("sglang:realtime_tokens_total", "mode=decode"), p.Sum("sglang:cuda_graph_passes_total", "mode=decode_cuda_graph|decode_none"))
	f.retractions = p.Sum("sglang:num_retracted_requests_total")
	f.transferBytes = p.Histogram("sglang:kv_transfer_total_mb").Mean() * (1 << 20)
	f.transferSeconds = p.Histogram("sglang:kv_transfer_latency_ms").Mean() / 1000
}

// sglangPool counts a worker once, though each of its tensor-parallel ranks may report.
func sglangPool(p page.Page, role, engine string) Pool {
	where := []string{engine, "tp_rank=|0", "pp_rank=|0"}
	pool := Pool{
		Role: role, Workers: len(p.Select("sglang:num_running_reqs", where...)), Running: int(p.Sum("sglang:num_running_reqs", where...)),
		KVTokens: p.Sum("sglang:max_total_num_tokens", where...), KVUsage: mean(p.Select("sglang:token_usage", where...)),
		FreeBytes: mean(p.Select("sglang:startup_available_gpu_memory_gb", where...)) * gibibyte,
		StateUsed: int(p.Sum("sglang:mamba_used_tokens", where...)),
	}
	pool.StateSlots = pool.StateUsed + int(p.Sum("sglang:mamba_evictable_tokens", where...)+p.Sum("sglang:mamba_available_tokens", where...))
	if pool.StateSlots > 0 {
		pool.KVUsage = mean(p.Select("sglang:full_token_usage", where...)) // token_usage is that of the fullest pool
	}
	return pool
}

func vllmReader() pageReader {
	stages := func(p page.Page) map[stage.Stage]page.Histogram {
		return map[stage.Stage]page.Histogram{
			stage.PrefillWaiting: p.Histogram("vllm:request_queue_time_seconds"),
			stage.PrefillForward: p.Histogram("vllm:request_prefill_time_seconds"),
			stage.DecodeForward:  p.Histogram("vllm:request_decode_time_seconds"),
			ttftRow:              p.Histogram("vllm:time_to_first_token_seconds"),
			e2eRow:               p.Histogram("vllm:e2e_request_latency_seconds"),
		}
	}
	return pageReader{vllmServer(), "model_name", stages, readVLLM}
}

func readVLLM(f *facts, p page.Page) {
	f.decode = Pool{
		Role: "unified", Workers: len(p.Select("vllm:num_requests_running")), Running: int(p.Sum("vllm:num_requests_running")),
		KVUsage: mean(slices.Concat(p.Select("vllm:kv_cache_usage_perc"), p.Select("vllm:gpu_cache_usage_perc"))),
	}
	for _, info := range p.Select("vllm:cache_config_info") {
		size, _ := strconv.Atoi(info.Labels["block_size"])
		blocks, _ := strconv.Atoi(info.Labels["num_gpu_blocks"])
		f.decode.KVTokens += float64(size) * float64(blocks)
	}
	f.queue(stage.PrefillWaiting, p.Select("vllm:num_requests_waiting"))
	f.requestTokens = p.Histogram("vllm:request_prompt_tokens").Mean() + p.Histogram("vllm:request_generation_tokens").Mean()
	f.batch = ratio(p.Sum("vllm:generation_tokens_total"), p.Sum("vllm:iteration_tokens_total_count"))
	f.retractions = p.Sum("vllm:num_preemptions_total")
}
