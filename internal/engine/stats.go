package engine

import (
	"time"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/engine/scheduler"
)

// Stats is the engine's state at one moment, and its counts since the start.
type Stats struct {
	scheduler.Load
	// Pools has one entry for each layer group.
	Pools []scheduler.PoolUsage
	// State counts the slots of recurrent state. The evictable ones are snapshots.
	State kvcache.Usage

	// Stepping reports that a step is under way. Progress then moves with every layer.
	Stepping bool
	Progress uint64

	Steps uint64
	// Busy is the time during which a step was under way.
	Busy time.Duration
	// Scheduling is the time spent planning steps while none was under way.
	Scheduling time.Duration
	// Prefill tokens by source. Recomputed ones had lost their KV in a retraction.
	ComputedTokens, CachedTokens, RecomputedTokens uint64
	// GeneratedTokens were sampled here.
	GeneratedTokens uint64
	// Tokens looked up in the prefix cache, and found there.
	CacheQueryTokens, CacheHitTokens uint64
	// Retractions, and the tokens whose KV they gave up.
	RetractedRequests, RetractedTokens uint64
	// OfflineRetracted counts the retractions of offline work, which the two above leave out.
	OfflineRetracted uint64
	// Drafts counts the times that a sequence's guessed tokens were checked.
	Drafts, AcceptedTokens, RejectedTokens uint64
}

// Step describes a step that has ended.
type Step struct {
	loadreport.Step
	// Evicting is the time that the step took to plan, if that evicted cached pages.
	Evicting time.Duration
}

// Stats takes constant time.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.unlock()
	counters := e.scheduler.Counters()
	stats := Stats{
		Load:              e.scheduler.Load(),
		Pools:             e.scheduler.AppendPools(nil),
		State:             e.scheduler.StateUsage(),
		Stepping:          e.launched > 0,
		Progress:          e.progress.Load(),
		Steps:             e.steps,
		Busy:              e.busy,
		Scheduling:        e.scheduling,
		ComputedTokens:    counters.ComputedTokens,
		CachedTokens:      counters.CachedTokens,
		RecomputedTokens:  counters.RecomputedTokens,
		GeneratedTokens:   counters.GeneratedTokens,
		CacheQueryTokens:  counters.QueriedTokens,
		CacheHitTokens:    counters.CachedTokens,
		RetractedRequests: counters.RetractedSequences,
		RetractedTokens:   counters.RetractedTokens,
		OfflineRetracted:  counters.OfflineRetracted,
		Drafts:            counters.Drafts,
		AcceptedTokens:    counters.AcceptedTokens,
		RejectedTokens:    counters.RejectedTokens,
	}
	if stats.Stepping {
		stats.Busy += e.config.Now().Sub(e.stepStart)
	}
	return stats
}
