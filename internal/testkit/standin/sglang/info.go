package sglang

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

const (
	// healthPoll is how long /health sleeps before each look, so it is also its least duration.
	healthPoll           = time.Second
	defaultBootstrapPort = 8998
	maxSplitTopLogprobs  = 128
	// inputMargin is the part of the context that no prompt may use.
	inputMargin = 6
)

// health succeeds once the scheduler has made any step.
func (s *Server) health(w http.ResponseWriter, r *http.Request) error {
	began, steps := time.Now(), s.engine.Stats().Steps
	probe, err := s.engine.Submit(standin.Request{Prompt: []int32{0}, MaxTokens: 1})
	if err != nil {
		return err
	}
	defer probe.Close()
	for time.Since(began) < s.config.HealthTimeout.duration() {
		if err := standin.SleepUntil(r.Context(), time.Now().Add(healthPoll)); err != nil {
			return err
		}
		if s.engine.Stats().Steps > steps {
			return nil
		}
	}
	w.WriteHeader(http.StatusServiceUnavailable)
	return nil
}

func (s *Server) poolTokens() int { return s.engine.Limits.Pages * s.engine.Limits.PageSize }

func (s *Server) bootstrapPort() int {
	switch {
	case s.bootstrap != nil:
		return s.bootstrap.port
	case s.config.DisaggregationBootstrapPort != 0:
		return s.config.DisaggregationBootstrapPort
	}
	return defaultBootstrapPort
}

// arguments leaves null the limits that SGLang works out only after it has read its flags.
func (s *Server) arguments() object {
	c := s.config
	var key, adapters any
	if c.APIKey != "" {
		key = "<redacted>"
	}
	if c.EnableLora {
		list := []object{}
		for _, name := range slices.Sorted(maps.Keys(c.LoraPaths)) {
			list = append(list, object{"lora_name": name, "lora_path": c.LoraPaths[name], "pinned": false})
		}
		adapters = list
	}
	return object{
		"model_path": c.Model, "tokenizer_path": c.Model, "served_model_name": c.ServedModelName,
		"revision": nil, "weight_version": c.WeightVersion, "chat_template": nil, "skip_tokenizer_init": false,
		"host": c.Host, "api_key": key, "admin_api_key": nil, "tokenizer_worker_num": 1,
		"dtype": "auto", "kv_cache_dtype": "auto", "quantization": nil, "speculative_algorithm": nil,
		"tp_size": 1, "pp_size": 1, "dp_size": 1, "is_embedding": c.IsEmbedding, "enable_multimodal": orNull(c.EnableMultimodal),

		"context_length": orNull(c.ContextLength), "max_total_tokens": orNull(c.MaxTotalTokens),
		"max_running_requests": orNull(c.MaxRunningRequests), "max_queued_requests": orNull(c.MaxQueuedRequests),
		"page_size": c.PageSize, "chunked_prefill_size": s.engine.Limits.PrefillTokens, "max_prefill_tokens": 16384,
		"enable_mixed_chunk": c.EnableMixedChunk, "disable_radix_cache": c.DisableRadixCache, "allow_auto_truncate": false,
		"schedule_policy": "fcfs", "enable_priority_scheduling": c.EnablePriorityScheduling,
		"schedule_low_priority_values_first": c.ScheduleLowPriorityValuesFirst,
		"abort_on_priority_when_disabled":    c.AbortOnPriorityWhenDisabled,

		"enable_metrics": c.EnableMetrics, "enable_cache_report": c.EnableCacheReport,
		"stream_interval": c.StreamInterval, "incremental_streaming_output": c.IncrementalStreamingOutput,
		"tool_call_parser": orNull(c.ToolCallParser), "reasoning_parser": nil, "preferred_sampling_params": nil,
		"enable_lora": orNull(c.EnableLora), "lora_paths": adapters,

		"disaggregation_mode": c.DisaggregationMode, "disaggregation_transfer_backend": c.DisaggregationTransferBackend,
		"disaggregation_bootstrap_port": s.bootstrapPort(), "disaggregation_max_top_logprobs_num": maxSplitTopLogprobs,
		"disaggregation_decode_enable_radix_cache": c.DisaggregationDecodeEnableRadixCache,
	}
}

// serverInfo asks the scheduler, and so gets no answer from a frozen one.
func (s *Server) serverInfo(w http.ResponseWriter, r *http.Request) error {
	if err := s.engine.Pass(r.Context(), standin.Stage("everything")); err != nil {
		return err
	}
	state := s.arguments()
	state["world_size"] = 1
	state["effective_max_running_requests_per_dp"] = s.engine.Limits.MaxRunning
	state["memory_usage"] = object{"token_capacity": s.poolTokens()}
	info := s.arguments()
	maps.Copy(info, object{
		"status": "ready", "version": version, "frontend": "python", "kv_events": nil, "prefill_answers_alone": true,
		"max_total_num_tokens": s.poolTokens(), "internal_states": []object{state},
		"max_req_len": s.engine.Limits.Context, "max_req_input_len": s.engine.Limits.Context - inputMargin,
	})
	writeJSON(w, http.StatusOK, info)
	return nil
}

func (s *Server) modelInfo(w http.ResponseWriter, _ *http.Request) error {
	c := s.config
	writeJSON(w, http.StatusOK, object{
		"model_path": c.Model, "served_model_name": c.ServedModelName, "tokenizer_path": c.Model,
		"is_generation": !c.IsEmbedding, "preferred_sampling_params": nil, "weight_version": c.WeightVersion,
		"load_format": "auto", "reasoning_parser": nil, "tool_call_parser": orNull(c.ToolCallParser),
		"disaggregation_mode":     c.DisaggregationMode,
		"has_image_understanding": c.EnableMultimodal, "has_audio_understanding": false,
		"model_type": "standin", "architectures": []string{"StandinForCausalLM"},
	})
	return nil
}

func (s *Server) models(w http.ResponseWriter, _ *http.Request) error {
	card := func(id, root string, parent, context any) object {
		return object{
			"id": id, "object": "model", "created": time.Now().Unix(), "owned_by": "sglang",
			"root": root, "parent": parent, "max_model_len": context,
		}
	}
	base := s.config.ServedModelName
	cards := []object{card(base, base, nil, s.engine.Limits.Context)}
	for _, name := range slices.Sorted(maps.Keys(s.config.LoraPaths)) {
		cards = append(cards, card(name, s.config.LoraPaths[name], base, nil))
	}
	writeJSON(w, http.StatusOK, object{"object": "list", "data": cards})
	return nil
}

func (s *Server) flushCache(w http.ResponseWriter, r *http.Request) error {
	if s.requests.idle() && s.engine.FlushCache(r.Context()) {
		_, _ = io.WriteString(w, "Cache flushed.\n")
		return nil
	}
	w.WriteHeader(http.StatusBadRequest)
	_, _ = io.WriteString(w, "Flush cache failed.\n")
	return nil
}
