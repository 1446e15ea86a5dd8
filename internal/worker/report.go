package worker

import (
	"context"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/engine"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/observe/metrics"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// reportHeartbeat is the longest gap between load reports; routers take a silence for a freeze.
	reportHeartbeat = 500 * time.Millisecond
	// reportSpacing is the shortest, so that fast steps share a report.
	reportSpacing = 10 * time.Millisecond
)

// reportLoad sends a router the worker's state whenever it changes, until the membership ends.
func (w *Worker) reportLoad(ctx context.Context, m *membership, req *batonv1.WatchLoadRequest, send func(*batonv1.LoadReport) error) error {
	router := w.watchers.add(req)
	defer w.watchers.remove(router)
	watch := w.Engine.Watch()
	defer watch.Close()
	heartbeat := time.NewTicker(reportHeartbeat)
	defer heartbeat.Stop()

	reported := sync.OnceFunc(func() {
		w.state.update(func() {
			m.reportedTo[router.routerID] = true
			w.state.watched = w.state.watched || m.phase != drained
			w.noteJoined()
		})
	})

	var seen []string
	var steps []loadreport.Step
	for last := false; ; time.Sleep(reportSpacing) {
		// Acknowledgements are taken first, so the gauges count at least those attempts.
		seen, steps = w.watchers.take(router, steps[:0])
		contents := w.gauges(m)
		contents.SeenAttempts = seen
		contents.Steps = steps
		contents.Cache = watch.CacheUpdate()
		if err := send(loadreport.Build(nil, contents)); err != nil || last {
			return err
		}
		reported()
		select {
		case <-watch.Changed():
		case <-router.changed:
		case <-heartbeat.C:
		case <-m.left:
			last = true // so that the router knows of the drain before the stream ends
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// gauges is the part of a load report that is the same for every router.
func (w *Worker) gauges(m *membership) loadreport.Contents {
	bootstrapping, offline := w.bootstrapping.counts()
	compiling, offlineCompiling := w.compiling.counts()
	condition, stats := w.state.condition(m), w.Engine.Stats()
	return loadreport.Contents{
		State:           condition.state,
		StateDetail:     condition.detail,
		Load:            stats.Load,
		Pools:           stats.Pools,
		Bootstrap:       bootstrapping.attempts,
		BootstrapTokens: bootstrapping.tokens,
		OfflineRequests: offline.attempts + offlineCompiling.attempts,
		OfflineTokens:   offline.tokens,
		Grammar:         compiling.attempts,
		GPU:             w.monitor.Telemetry(),
		PeakMemoryBytes: w.peakMemory(),

		RoutersWithoutPause: w.watchers.routerIDs(func(r *watcher) bool { return !r.canPause }),
		WeightsProblem:      condition.problem,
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
		NewTokenRatio: s.NewTokenRatio(), SLOTPOT: w.watchers.strictestTPOT(), Busy: s.Busy, Scheduling: s.Scheduling,
		ComputedTokens: s.ComputedTokens, CachedTokens: s.CachedTokens,
		RecomputedTokens: s.RecomputedTokens, GeneratedTokens: s.GeneratedTokens,
		CacheQueryTokens: s.CacheQueryTokens, CacheHitTokens: s.CacheHitTokens,
		RetractedRequests: s.RetractedRequests, RetractedTokens: s.RetractedTokens, OfflineRetracted: s.OfflineRetracted,
		Drafts: s.Drafts, AcceptedTokens: s.AcceptedTokens, RejectedTokens: s.RejectedTokens,
	}
	snapshot.GPU, snapshot.Graphs = w.monitor.Telemetry(), w.graphs()
	for _, pool := range s.Pools {
		snapshot.Pools = append(snapshot.Pools, metrics.Pool(pool))
	}
	return snapshot
}

func (w *Worker) stepEnded(step engine.Step) {
	w.watchers.addStep(step.Step)
	w.Metrics.ObserveStep(metrics.Step{
		Duration: step.Duration, Tokens: step.Tokens, PrefillTokens: step.PrefillTokens,
		DecodeSequences: step.DecodeSequences, PartialChunks: step.PartialChunks, Evicting: step.Evicting,
	})
}
