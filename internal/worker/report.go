package worker

import (
	"slices"
	"sync"

	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/observe/metrics"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxReportedSteps bounds the steps kept for a router that is slow to read.
const maxReportedSteps = 64

// reporters has one reporter for each router that follows the worker's load.
type reporters struct {
	mu  sync.Mutex
	all []*reporter
}

type reporter struct {
	*engine.Watcher
	worker *Worker
	// steps, which reporters.mu guards, are those that the router has not been told of. They
	// trade places with spare, so that the step loop never allocates.
	steps, spare []loadreport.Step
}

func (w *Worker) watch() member.Reporter {
	r := &reporter{Watcher: w.Engine.Watch(), worker: w}
	w.reporters.mu.Lock()
	defer w.reporters.mu.Unlock()
	w.reporters.all = append(w.reporters.all, r)
	return r
}

func (r *reporter) Close() {
	r.Watcher.Close()
	rs := &r.worker.reporters
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.all = slices.DeleteFunc(rs.all, func(other *reporter) bool { return other == r })
}

func (r *reporter) Report() *batonv1.LoadReport {
	r.worker.reporters.mu.Lock()
	r.steps, r.spare = r.spare[:0], r.steps
	r.worker.reporters.mu.Unlock()

	contents := r.worker.gauges()
	contents.Steps = r.spare
	contents.Cache = r.CacheUpdate()
	return loadreport.Build(nil, contents)
}

func (rs *reporters) addStep(step loadreport.Step) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.all {
		if len(r.steps) == maxReportedSteps {
			r.steps = r.steps[:copy(r.steps, r.steps[maxReportedSteps/2:])]
		}
		r.steps = append(r.steps, step)
	}
}

// gauges is the part of a load report that is the same for every router.
func (w *Worker) gauges() loadreport.Contents {
	bootstrapping, offline := w.bootstrapping.counts()
	compiling, offlineCompiling := w.compiling.counts()
	stats := w.Engine.Stats()
	return loadreport.Contents{
		Load:            stats.Load,
		Pools:           stats.Pools,
		StateSlots:      stats.State,
		Bootstrap:       bootstrapping.attempts,
		BootstrapTokens: bootstrapping.tokens,
		OfflineRequests: offline.attempts + offlineCompiling.attempts,
		OfflineTokens:   offline.tokens,
		Grammar:         compiling.attempts,
		GPUs:            w.monitor.Telemetry(),
		PeakMemoryBytes: w.peakMemory(),
		WeightsProblem:  w.problem.Load(),
	}
}

// snapshot is the same state as gauges, for /metrics.
func (w *Worker) snapshot() metrics.WorkerSnapshot {
	bootstrapping, _ := w.bootstrapping.counts()
	compiling, _ := w.compiling.counts()
	s := w.Engine.Stats()
	snapshot := metrics.WorkerSnapshot{
		Bootstrap: bootstrapping.attempts, Waiting: s.Waiting, Inflight: s.Inflight, Prealloc: s.Prealloc,
		Transfer: s.Transfer, Retracted: s.Retracted, Running: s.Running, RunningOffline: s.Offline.Running,
		Held: int(w.heldTransfers.Load()), Grammar: compiling.attempts + s.Paused,
		RunningTokens: s.RunningTokens, PendingPreallocTokens: s.PendingPreallocTokens,
		QueuedTokens: s.QueuedTokens + bootstrapping.tokens, QueuedUncachedTokens: s.QueuedUncachedTokens + bootstrapping.tokens,
		NewTokenRatio: s.NewTokenRatio(), SLOTPOT: w.StrictestTPOT(), Busy: s.Busy, Scheduling: s.Scheduling,
		ComputedTokens: s.ComputedTokens, CachedTokens: s.CachedTokens,
		RecomputedTokens: s.RecomputedTokens, GeneratedTokens: s.GeneratedTokens,
		CacheQueryTokens: s.CacheQueryTokens, CacheHitTokens: s.CacheHitTokens,
		RetractedRequests: s.RetractedRequests, RetractedTokens: s.RetractedTokens, OfflineRetracted: s.OfflineRetracted,
		Drafts: s.Drafts, AcceptedTokens: s.AcceptedTokens, RejectedTokens: s.RejectedTokens,
	}
	snapshot.GPUs, snapshot.Graphs = w.monitor.Telemetry(), w.graphs()
	snapshot.State = metrics.StateSlots(s.State)
	for _, pool := range s.Pools {
		snapshot.Pools = append(snapshot.Pools, metrics.Pool(pool))
	}
	return snapshot
}

func (w *Worker) stepEnded(step engine.Step) {
	w.reporters.addStep(step.Step)
	w.Metrics.ObserveStep(metrics.Step{
		Duration: step.Duration, Tokens: step.Tokens, PrefillTokens: step.PrefillTokens,
		DecodeSequences: step.DecodeSequences, PartialChunks: step.PartialChunks, Evicting: step.Evicting,
	})
}
