package engine

import (
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Stats is the engine's state at one moment, and its counts since the start.
type Stats struct {
	// Requests in each queue, and those in the running batch.
	Waiting, Retracted, Inflight, Prealloc, Transfer, Running int
	// RunningTokens sums the lengths of the running sequences.
	RunningTokens int
	// QueuedTokens sums the lengths of the waiting and retracted requests, and
	// QueuedUncachedTokens the part of them whose KV was missing when they were queued.
	QueuedTokens, QueuedUncachedTokens int
	// PendingPrefillTokens are still to compute, for queued and running requests.
	PendingPrefillTokens int
	// PendingPreallocTokens are those that the prealloc queue needs pages for.
	PendingPreallocTokens int
	// Pools has one entry for each layer group.
	Pools []PoolUsage
	// NewTokenRatio is the share of the remaining max_tokens that admission reserves.
	NewTokenRatio float64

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
	// Drafts counts the times that a sequence's guessed tokens were checked.
	Drafts, AcceptedTokens, RejectedTokens uint64
}

// PoolUsage is the state of one layer group's pool, in tokens.
type PoolUsage struct {
	Used, Evictable, Free int
	// Evicted counts what the prefix cache has dropped to make room.
	Evicted uint64
	// Window is the group's attention window; 0 is full attention.
	Window int
}

// Step describes a step that has ended.
type Step struct {
	// Duration leaves out any time spent queued behind the step before.
	Duration time.Duration
	// Tokens is the size of the batch.
	Tokens        int
	PrefillTokens int
	// PrefillPairs is the number of query-key pairs that the prefill tokens attended over.
	PrefillPairs int
	// PartialChunks counts the prefills that the step advanced and did not finish.
	PartialChunks   int
	DecodeSequences int
	// DecodeContextTokens sums the lengths of the decoding sequences.
	DecodeContextTokens int
	// Evicting is the time that the step took to plan, if that evicted cached pages.
	Evicting time.Duration
}

// Proto is the step as a load report carries it.
func (s Step) Proto() *batonv1.StepReport {
	return &batonv1.StepReport{
		DurationNanos:       int64(s.Duration),
		PrefillTokens:       uint32(s.PrefillTokens),
		PrefillPairs:        uint64(s.PrefillPairs),
		DecodeSequences:     uint32(s.DecodeSequences),
		DecodeContextTokens: uint64(s.DecodeContextTokens),
	}
}

// Report fills in the engine's part of a load report: its queues, token sums and pools.
func (s *Stats) Report() *batonv1.LoadReport {
	report := &batonv1.LoadReport{
		Queues: &batonv1.Queues{
			Waiting:   uint32(s.Waiting),
			Inflight:  uint32(s.Inflight),
			Prealloc:  uint32(s.Prealloc),
			Transfer:  uint32(s.Transfer),
			Retracted: uint32(s.Retracted),
		},
		RunningRequests:       uint32(s.Running),
		RunningTokens:         uint64(s.RunningTokens),
		QueuedTokens:          uint64(s.QueuedTokens),
		PendingPrefillTokens:  uint64(s.PendingPrefillTokens),
		PendingPreallocTokens: uint64(s.PendingPreallocTokens),
	}
	for _, pool := range s.Pools {
		report.Pools = append(report.Pools, &batonv1.PoolUsage{
			UsedTokens:      uint64(pool.Used),
			EvictableTokens: uint64(pool.Evictable),
			FreeTokens:      uint64(pool.Free),
		})
	}
	return report
}

// Stats takes constant time.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	load, counters := e.scheduler.Load(), e.scheduler.Counters()
	stats := Stats{
		Waiting:               load.Waiting,
		Retracted:             load.Retracted,
		Inflight:              load.Inflight,
		Prealloc:              load.Prealloc,
		Transfer:              load.Transfer,
		Running:               load.Running,
		RunningTokens:         load.RunningTokens,
		QueuedTokens:          load.QueuedTokens,
		QueuedUncachedTokens:  load.QueuedUncachedTokens,
		PendingPrefillTokens:  load.PendingPrefillTokens,
		PendingPreallocTokens: load.PendingPreallocTokens,
		Pools:                 e.poolUsage(),
		NewTokenRatio:         float64(load.Reserve) / 1000,
		Stepping:              e.launched > 0,
		Progress:              e.progress.Load(),
		Steps:                 e.steps,
		Busy:                  e.busy,
		Scheduling:            e.scheduling,
		ComputedTokens:        counters.ComputedTokens,
		CachedTokens:          counters.CachedTokens,
		RecomputedTokens:      counters.RecomputedTokens,
		GeneratedTokens:       counters.GeneratedTokens,
		CacheQueryTokens:      counters.QueriedTokens,
		CacheHitTokens:        counters.CachedTokens,
		RetractedRequests:     counters.RetractedSequences,
		RetractedTokens:       counters.RetractedTokens,
		Drafts:                counters.Drafts,
		AcceptedTokens:        counters.AcceptedTokens,
		RejectedTokens:        counters.RejectedTokens,
	}
	if stats.Stepping {
		stats.Busy += e.config.Now().Sub(e.stepStart)
	}
	return stats
}

func (e *Engine) poolUsage() []PoolUsage {
	pools := make([]PoolUsage, len(e.layouts))
	for g, layout := range e.layouts {
		usage := e.scheduler.Usage(g)
		pools[g] = PoolUsage{
			Used:      usage.Used * layout.PageSize,
			Evictable: usage.Evictable * layout.PageSize,
			Free:      usage.Free * layout.PageSize,
			Evicted:   usage.Evicted * uint64(layout.PageSize),
			Window:    layout.Window,
		}
	}
	return pools
}
