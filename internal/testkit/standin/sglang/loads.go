package sglang

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/testkit/standin"
)

// queues counts the requests that wait for the other engine of their pair.
type queues struct{ bootstrap, inflight, prealloc, transfer queue }

type queue struct{ atomic.Int64 }

func (q *queue) enter() (leave func()) {
	q.Add(1)
	return func() { q.Add(-1) }
}

func (s *Server) usedTokens(stats standin.Stats) int {
	return (stats.UsedPages - stats.UnwrittenPages) * s.config.PageSize
}

// stepTotals has only two of the six sums over decode steps: their number, and their tokens.
func (s *Server) stepTotals(stats standin.Stats) (prefills int, decodes []int) {
	if s.config.DisaggregationMode == prefill || stats.Steps == 0 {
		return stats.Steps, nil
	}
	return 0, []int{stats.Steps, 0, 0, 0, 0, stats.GeneratedTokens}
}

func (s *Server) loads(w http.ResponseWriter, r *http.Request) error {
	include := []string{"all"}
	if list := r.URL.Query().Get("include"); list != "" {
		include = strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	}
	all := slices.Contains(include, "all")
	valid := []string{"all", "core", "disagg", "lora", "memory", "queues", "spec"}
	for _, section := range include {
		if !all && !slices.Contains(valid, section) {
			return &statusError{status: http.StatusBadRequest, message: fmt.Sprintf("Invalid include sections: %s. Valid options: %v", section, valid)}
		}
	}
	stats, q := s.engine.Stats(), &s.queues
	used := s.usedTokens(stats)
	load := object{
		"timestamp": unixSeconds(time.Now()), "dp_rank": 0, "num_running_reqs": stats.Running,
		"num_waiting_reqs":            int64(stats.Waiting) + q.bootstrap.Load() + q.prealloc.Load() + q.transfer.Load(),
		"num_waiting_uncached_tokens": stats.WaitingTokens, "num_unreceived_reqs": 0,
		"num_used_tokens": used, "num_total_tokens": used + stats.WaitingTokens,
		"max_total_num_tokens": s.poolTokens(), "max_running_requests": s.engine.Limits.MaxRunning,
		"token_usage":                   float64(used) / float64(s.poolTokens()),
		"total_prefill_uncached_tokens": stats.ComputedTokens,
	}
	load["total_prefill_steps"], load["decode_moments"] = s.stepTotals(stats)
	if all || slices.Contains(include, "memory") {
		load["memory"] = object{
			"weight_gb": 0, "graph_gb": 0, "token_capacity": s.poolTokens(),
			"kv_cache_gb": float64(s.poolTokens()) * float64(s.engine.Profile.KVBytesPerToken) / (1 << 30),
		}
	}
	if all || slices.Contains(include, "disagg") {
		load["disaggregation"] = object{
			"mode":                         s.config.DisaggregationMode,
			"prefill_bootstrap_queue_reqs": q.bootstrap.Load(), "prefill_inflight_queue_reqs": q.inflight.Load(),
			"decode_prealloc_queue_reqs": q.prealloc.Load(), "decode_transfer_queue_reqs": q.transfer.Load(),
			"decode_retracted_queue_reqs": 0,
		}
	}
	if all || slices.Contains(include, "queues") {
		load["queues"] = object{"waiting": stats.Waiting, "grammar": 0, "paused": 0, "retracted": 0, "prealloc_ready": 0}
	}
	writeJSON(w, http.StatusOK, object{
		"timestamp": time.Now().UTC().Format("2006-01-02T15:04:05.000000-07:00"), "version": version,
		"accelerator": nil, "num_accelerators": 1, "process_start_time": unixSeconds(s.started), "loads": []object{load},
	})
	return nil
}
