package sim

import (
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// reportInterval is both the shortest gap between a worker's reports, as on a real one,
// and the time that each takes to arrive, which is far longer than on a real network.
const reportInterval = 10 * time.Millisecond

// reporter sends a worker's load reports. One is in flight at a time.
type reporter struct {
	w    *worker
	feed *kvcache.Feed
	// steps and seen, by router, collect what the next report will say.
	steps []step
	seen  [][]string

	dirty, inFlight bool
	report          *batonv1.LoadReport
	seenInFlight    [][]string
	deliver         func()
}

type step struct {
	scheduler.Size
	took time.Duration
}

func (r *reporter) start(w *worker) {
	routers := len(w.sim.routers)
	*r = reporter{
		w: w, feed: w.scheduler.Subscribe(), seen: make([][]string, routers), seenInFlight: make([][]string, routers),
		deliver: r.arrive,
		report: &batonv1.LoadReport{
			State: batonv1.WorkerState_WORKER_STATE_READY, Queues: &batonv1.Queues{}, Pools: []*batonv1.PoolUsage{{}},
		},
	}
	r.fill()
	r.arrive()
}

func (r *reporter) acknowledge(req *request) {
	r.seen[req.router.index] = append(r.seen[req.router.index], req.id)
	r.touch()
}

func (r *reporter) addStep(size scheduler.Size, took time.Duration) {
	r.steps = append(r.steps, step{size, took})
}

// touch notes that the worker's state has changed.
func (r *reporter) touch() {
	if r.dirty = r.inFlight; !r.inFlight {
		r.fill()
		r.inFlight = true
		r.w.sim.After(reportInterval, r.deliver)
	}
}

func (r *reporter) arrive() {
	s := r.w.sim
	for i, rt := range s.routers {
		r.report.SeenAttempts = r.seenInFlight[i]
		rt.placer.Report(s.Now(), r.w.id, r.report)
		r.seenInFlight[i] = r.seenInFlight[i][:0]
		rt.decide()
	}
	if r.inFlight = false; r.dirty {
		r.touch()
	}
}

// fill reuses one message, since there is one for nearly every step.
func (r *reporter) fill() {
	w, report := r.w, r.report
	load := w.scheduler.Load()
	q := report.Queues
	q.Bootstrap, q.Waiting, q.Inflight = uint32(w.bootstrap), uint32(load.Waiting), uint32(load.Inflight)
	q.Prealloc, q.Transfer, q.Retracted = uint32(load.Prealloc), uint32(load.Transfer), uint32(load.Retracted)
	report.RunningRequests, report.RunningTokens = uint32(load.Running), uint64(load.RunningTokens)
	report.QueuedTokens = uint64(load.QueuedTokens + w.bootstrapTokens)
	report.PendingPrefillTokens = uint64(load.PendingPrefillTokens + w.bootstrapTokens)
	report.PendingPreallocTokens = uint64(load.PendingPreallocTokens)
	report.Pools[0].UsedTokens = uint64(w.scheduler.Usage(0).Used * w.sim.pageSize)

	report.Cache = nil
	if update, ok := r.feed.Drain(); ok {
		report.Cache = &batonv1.CacheUpdate{Snapshot: update.Snapshot, Stored: update.Stored, Removed: update.Removed}
	}
	report.Steps = slices.Grow(report.Steps[:0], len(r.steps))[:len(r.steps)]
	for i, step := range r.steps {
		if report.Steps[i] == nil {
			report.Steps[i] = &batonv1.StepReport{}
		}
		out := report.Steps[i]
		out.DurationNanos, out.PrefillTokens, out.PrefillPairs = int64(step.took), uint32(step.PrefillTokens), uint64(step.PrefillPairs)
		out.DecodeSequences, out.DecodeContextTokens = uint32(step.DecodeSequences), uint64(step.DecodeContextTokens)
	}
	r.steps = r.steps[:0]
	r.seen, r.seenInFlight = r.seenInFlight, r.seen
}
