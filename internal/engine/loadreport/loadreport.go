// Package loadreport builds the message in which a worker tells a router its load. It needs
// a scheduler and no engine, so simulated workers report through the same code as real ones.
package loadreport

import (
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Contents is all that one report says.
type Contents struct {
	State batonv1.WorkerState
	// StateDetail names a state that State only comes close to.
	StateDetail string
	// Load and Pools are the scheduler's, taken at one moment.
	Load  scheduler.Load
	Pools []scheduler.PoolUsage
	// StateSlots is zero for a model without recurrent state.
	StateSlots kvcache.Usage

	// Bootstrap requests wait for their handshake, and Grammar requests for their grammar.
	// Neither has reached the scheduler.
	Bootstrap, Grammar int
	// BootstrapTokens sums the lengths of the Bootstrap requests.
	BootstrapTokens int
	// OfflineRequests of the Bootstrap and Grammar requests are offline work, and so are
	// OfflineTokens of BootstrapTokens.
	OfflineRequests, OfflineTokens int

	// SeenAttempts, Steps and Cache are what is new since the last report to the same router.
	SeenAttempts []string
	Steps        []Step
	Cache        *batonv1.CacheUpdate

	GPUs            []*batonv1.GpuTelemetry
	PeakMemoryBytes uint64

	RoutersWithoutPause []string
	WeightsProblem      *batonv1.WeightsProblem
}

// Step is a step that has ended.
type Step struct {
	scheduler.Size
	// Duration leaves out any time spent queued behind the step before.
	Duration time.Duration
}

// Build returns the report. Unless reuse is nil, it overwrites that earlier result, which
// spares a simulator its allocations. The report shares SeenAttempts, Cache and GPU with c.
func Build(reuse *batonv1.LoadReport, c Contents) *batonv1.LoadReport {
	report := reuse
	if report == nil {
		report = &batonv1.LoadReport{Queues: &batonv1.Queues{}, Offline: &batonv1.OfflineLoad{}}
	}
	report.State = c.State
	report.StateDetail = c.StateDetail
	report.RoutersWithoutPause = c.RoutersWithoutPause
	report.WeightsProblem = c.WeightsProblem

	report.Queues.Bootstrap = uint32(c.Bootstrap)
	report.Queues.Grammar = uint32(c.Grammar + c.Load.Paused)
	report.Queues.Waiting = uint32(c.Load.Waiting)
	report.Queues.Inflight = uint32(c.Load.Inflight)
	report.Queues.Prealloc = uint32(c.Load.Prealloc)
	report.Queues.Transfer = uint32(c.Load.Transfer)
	report.Queues.Retracted = uint32(c.Load.Retracted)

	report.RunningRequests = uint32(c.Load.Running)
	report.RunningTokens = uint64(c.Load.RunningTokens)
	report.QueuedTokens = uint64(c.Load.QueuedTokens + c.BootstrapTokens)
	report.PendingPrefillTokens = uint64(c.Load.PendingPrefillTokens + c.BootstrapTokens)
	report.PendingPreallocTokens = uint64(c.Load.PendingPreallocTokens)

	offline := c.Load.Offline
	report.Offline.RunningRequests = uint32(offline.Running)
	report.Offline.RunningTokens = uint64(offline.RunningTokens)
	report.Offline.QueuedRequests = uint32(offline.Queued + c.OfflineRequests)
	report.Offline.QueuedTokens = uint64(offline.QueuedTokens + c.OfflineTokens)
	report.Offline.PendingPrefillTokens = uint64(offline.PendingPrefillTokens + c.OfflineTokens)
	report.Offline.PendingPreallocTokens = uint64(offline.PendingPreallocTokens)

	report.Pools = resize(report.Pools, len(c.Pools))
	for i, pool := range c.Pools {
		out := report.Pools[i]
		out.UsedTokens = uint64(pool.Used)
		out.EvictableTokens = uint64(pool.Evictable)
		out.FreeTokens = uint64(pool.Free)
	}
	report.StateSlots = slotUsage(report.StateSlots, c.StateSlots)
	report.Steps = resize(report.Steps, len(c.Steps))
	for i, step := range c.Steps {
		out := report.Steps[i]
		out.DurationNanos = int64(step.Duration)
		out.PrefillTokens = uint32(step.PrefillTokens)
		out.PrefillPairs = uint64(step.PrefillPairs)
		out.DecodeSequences = uint32(step.DecodeSequences)
		out.DecodeContextTokens = uint64(step.DecodeContextTokens)
		out.OfflinePrefillTokens = uint32(step.OfflinePrefillTokens)
		out.OfflinePrefillPairs = uint64(step.OfflinePrefillPairs)
		out.OfflineDecodeSequences = uint32(step.OfflineDecodeSequences)
	}

	report.SeenAttempts = c.SeenAttempts
	report.Cache = c.Cache
	report.Gpu, report.Gpus = nil, c.GPUs
	if len(c.GPUs) > 0 {
		report.Gpu = c.GPUs[0]
	}
	report.PeakMemoryBytes = c.PeakMemoryBytes
	return report
}

// slotUsage is nil if there are no slots. It overwrites reuse, unless that is nil.
func slotUsage(reuse *batonv1.SlotUsage, slots kvcache.Usage) *batonv1.SlotUsage {
	if slots.Used+slots.Evictable+slots.Free == 0 {
		return nil
	}
	if reuse == nil {
		reuse = &batonv1.SlotUsage{}
	}
	reuse.Used, reuse.Evictable, reuse.Free = uint32(slots.Used), uint32(slots.Evictable), uint32(slots.Free)
	return reuse
}

// resize returns n messages, of which as many as possible are those that the list has held before.
func resize[T any](list []*T, n int) []*T {
	list = slices.Grow(list[:0], n)[:n]
	for i := range list {
		if list[i] == nil {
			list[i] = new(T)
		}
	}
	return list
}
