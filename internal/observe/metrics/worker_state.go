package metrics

import (
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// WorkerSnapshot is a worker's state at one moment, and its counts since the start.
type WorkerSnapshot struct {
	// Requests in each queue, and those in the running batch.
	Bootstrap, Waiting, Inflight, Prealloc, Transfer, Retracted, Grammar, Running int
	// RunningOffline is the part of Running that is offline work.
	RunningOffline int
	// Held counts failed transfers whose pages are not free yet.
	Held int

	RunningTokens, QueuedTokens, QueuedUncachedTokens, PendingPreallocTokens int
	// Pools has one entry for each layer group.
	Pools         []Pool
	State         StateSlots
	NewTokenRatio float64
	// SLOTPOT is the strictest limit of the routers that watch the worker; 0 is none.
	SLOTPOT time.Duration

	// Busy is the time during which a step was under way, and Scheduling the time that the
	// step loop worked while none was.
	Busy, Scheduling time.Duration

	ComputedTokens, CachedTokens, RecomputedTokens, GeneratedTokens uint64
	CacheQueryTokens, CacheHitTokens                                uint64
	RetractedRequests, RetractedTokens                              uint64
	// OfflineRetracted is not a part of RetractedRequests.
	OfflineRetracted                       uint64
	Drafts, AcceptedTokens, RejectedTokens uint64

	// Graphs and GPUs are nil where the worker has none.
	Graphs *Graphs
	GPUs   []*batonv1.GpuTelemetry
}

// Pool is the state of one layer group's KV pool, in tokens.
type Pool struct {
	Used, Evictable, Free int
	Evicted               uint64
	// Window is the group's attention window; 0 is full attention.
	Window int
}

// StateSlots is the state of the pool of recurrent state. Evictable slots are snapshots.
type StateSlots struct {
	Used, Evictable, Free int
	Evicted               uint64
}

// Graphs is the state of a device's CUDA graphs.
type Graphs struct {
	// Steps that replayed a graph, and steps that did not.
	Replayed, Eager uint64
	// Active reports that the latest step replayed one.
	Active bool
	Bytes  int64
}

func (w *Worker) read(out emit) {
	out("baton_build_info", 1, string(w.cfg.Role), version.String())
	own := func(name string, value float64, labels ...string) {
		out(name, value, append([]string{w.cfg.Model, string(w.cfg.Role)}, labels...)...)
	}
	if w.cfg.Engine != nil {
		own("baton_engine_info", 1, w.cfg.Engine.GetKind(), strings.ToValidUTF8(w.cfg.Engine.GetVersion(), "\uFFFD"))
		own("baton_engine_needs_prefill", flag(w.cfg.Engine.GetNeedsPrefill()))
		own = onlyKnown(own)
	}
	s := w.cfg.Snapshot()
	w.readConfig(own)
	w.readQueues(own, &s)
	w.readWork(own, &s)
	readPools(own, &s)
	w.readState(own, s.State)
	readDevice(own, &s)
}

// onlyKnown passes on what a sidecar knows of its engine.
func onlyKnown(out emit) emit {
	return func(name string, value float64, labels ...string) {
		switch name {
		case "baton_running_requests_limit", "baton_step_limit_tokens", "baton_context_limit_tokens", "baton_kv_page_tokens":
			if value == 0 {
				return
			}
		case "baton_prefill_tokens_total", "baton_engine_seconds_total":
			if labels[0] == "recomputed" || labels[0] == "schedule" {
				return
			}
		case "baton_memory_bytes", "baton_startup_seconds", "baton_kv_held_requests", "baton_admission_reserve_ratio",
			"baton_running_requests_slo_limit", "baton_retracted_requests_total", "baton_offline_retracted_requests_total",
			"baton_retracted_tokens_total":
			return
		}
		out(name, value, labels...)
	}
}

func (w *Worker) readConfig(out emit) {
	cfg, start := &w.cfg, w.cfg.Startup
	out("baton_running_requests_limit", float64(cfg.MaxRunningRequests))
	out("baton_step_limit_tokens", float64(cfg.MaxStepTokens))
	out("baton_context_limit_tokens", float64(cfg.ContextLength))
	out("baton_kv_page_tokens", float64(cfg.PageSize))
	out("baton_memory_bytes", float64(cfg.WeightBytes), "weights")
	out("baton_memory_bytes", float64(cfg.KVBytes), "kv")
	out("baton_memory_bytes", float64(cfg.FreeBytes), "free")
	other := start.Total
	for phase, took := range map[string]time.Duration{
		"download": start.Download, "weights": start.Weights, "kv_pool": start.KVPool,
		"kernel_compile": start.KernelCompile, "graph_capture": start.GraphCapture,
	} {
		out("baton_startup_seconds", took.Seconds(), phase)
		other -= took
	}
	out("baton_startup_seconds", max(0, other.Seconds()), "other")
}

func (w *Worker) readQueues(out emit, s *WorkerSnapshot) {
	queues := map[string]int{"waiting": s.Waiting, "retracted": s.Retracted, "grammar": s.Grammar}
	if w.cfg.Role == stage.Prefill {
		queues["bootstrap"], queues["inflight"] = s.Bootstrap, s.Inflight
	} else {
		queues["prealloc"], queues["transfer"] = s.Prealloc, s.Transfer
	}
	for queue, requests := range queues {
		out("baton_queue_requests", float64(requests), queue)
	}
	out("baton_queue_tokens", float64(s.QueuedTokens))
	out("baton_queue_uncached_tokens", float64(s.QueuedUncachedTokens))
	out("baton_prealloc_pending_tokens", float64(s.PendingPreallocTokens))
	out("baton_running_requests", float64(s.Running))
	out("baton_offline_running_requests", float64(s.RunningOffline))
	out("baton_running_tokens", float64(s.RunningTokens))
	out("baton_kv_held_requests", float64(s.Held))
	out("baton_admission_reserve_ratio", s.NewTokenRatio)
	out("baton_running_requests_slo_limit", float64(w.batch.largest(s.SLOTPOT, w.cfg.MaxRunningRequests)))
}

func (w *Worker) readWork(out emit, s *WorkerSnapshot) {
	out("baton_prefill_tokens_total", float64(s.ComputedTokens), "computed")
	out("baton_prefill_tokens_total", float64(s.CachedTokens), "cached")
	out("baton_prefill_tokens_total", float64(s.RecomputedTokens), "recomputed")
	out("baton_decode_tokens_total", float64(s.GeneratedTokens))
	out("baton_prefix_cache_query_tokens_total", float64(s.CacheQueryTokens))
	out("baton_prefix_cache_hit_tokens_total", float64(s.CacheHitTokens))
	out("baton_retracted_requests_total", float64(s.RetractedRequests))
	out("baton_offline_retracted_requests_total", float64(s.OfflineRetracted))
	out("baton_retracted_tokens_total", float64(s.RetractedTokens))

	recent := w.recent.update(time.Now(), s)
	out("baton_engine_seconds_total", s.Busy.Seconds(), "forward")
	out("baton_engine_seconds_total", s.Scheduling.Seconds(), "schedule")
	out("baton_engine_seconds_total", recent.idle.Seconds(), "idle")
	out("baton_recent_forward_ratio", recent.forward)
	out("baton_recent_tokens_per_second", recent.tokensPerSecond)
	out("baton_recent_cache_hit_ratio", recent.cacheHits)

	if w.cfg.SpeculativeTokens > 0 {
		out("baton_speculative_limit_tokens", float64(w.cfg.SpeculativeTokens))
		out("baton_speculative_drafts_total", float64(s.Drafts))
		out("baton_speculative_tokens_total", float64(s.AcceptedTokens), "accepted")
		out("baton_speculative_tokens_total", float64(s.RejectedTokens), "rejected")
	}
}

func readPools(out emit, s *WorkerSnapshot) {
	if len(s.Pools) == 0 {
		return
	}
	states := func(name string, pool Pool) {
		out(name, float64(pool.Used), "used")
		out(name, float64(pool.Evictable), "evictable")
		out(name, float64(pool.Free), "free")
	}
	states("baton_kv_tokens", s.Pools[0])
	out("baton_kv_evicted_tokens_total", float64(s.Pools[0].Evicted))
	for _, pool := range s.Pools {
		if pool.Window > 0 {
			states("baton_window_kv_tokens", pool)
			break
		}
	}
}

func (w *Worker) readState(out emit, slots StateSlots) {
	if w.cfg.StateBytes == 0 {
		return
	}
	out("baton_memory_bytes", float64(w.cfg.StateBytes), "state")
	out("baton_state_slots", float64(slots.Used), "used")
	out("baton_state_slots", float64(slots.Evictable), "evictable")
	out("baton_state_slots", float64(slots.Free), "free")
	out("baton_state_evicted_snapshots_total", float64(slots.Evicted))
	out("baton_state_snapshot_interval_tokens", float64(w.cfg.SnapshotInterval))
}

func readDevice(out emit, s *WorkerSnapshot) {
	if g := s.Graphs; g != nil {
		out("baton_cuda_graph_steps_total", float64(g.Replayed), "graph")
		out("baton_cuda_graph_steps_total", float64(g.Eager), "eager")
		out("baton_cuda_graph_active", flag(g.Active && s.Running > 0))
		out("baton_cuda_graph_memory_bytes", float64(g.Bytes))
	}
	for _, gpu := range s.GPUs {
		id, used := gpu.GetUuid(), float64(gpu.GetMemoryUsedBytes())
		out("baton_gpu_utilization_ratio", float64(gpu.GetUtilization()), id)
		out("baton_gpu_memory_bytes", used, id, "used")
		out("baton_gpu_memory_bytes", max(0, float64(gpu.GetMemoryTotalBytes())-used), id, "free")
		out("baton_gpu_power_watts", float64(gpu.GetPowerWatts()), id)
		out("baton_gpu_temperature_celsius", float64(gpu.GetTemperatureCelsius()), id)
		out("baton_gpu_throttled", flag(gpu.GetThrottled()), id)
	}
}
