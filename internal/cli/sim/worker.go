package sim

import (
	"fmt"
	"math"
	"time"

	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/internal/placement/profile"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// worker is a real scheduler on a modelled device.
type worker struct {
	sim       *simulation
	id        string
	spec      profile.Worker
	device    devicemodel.Device
	slowdowns []Slowdown
	scheduler *scheduler.Scheduler
	reporter  reporter
	kind      kind
	// caches says that it keeps prefixes.
	caches bool

	// batch is the step under way, and stepTime its length.
	batch    *scheduler.Batch
	stepTime time.Duration
	finish   func()
	// linkFree is when the worker's link has moved all that is queued on it.
	linkFree time.Duration
}

// kind is what differs between Baton's own workers and attached engines.
type kind interface {
	// arrive takes in a router's call, and startPrefill queues a prompt whose turn in the handoff has come.
	arrive(r *request)
	startPrefill(r *request)
	// changed is the scheduler's OnChange.
	changed(r *request, q *scheduler.Sequence)
	// stepEnded passes on what the worker's batch has produced.
	stepEnded()
	// report is valid until the next call.
	report() *batonv1.LoadReport
}

// WorkerID is the name of a simulated worker in routes.
func WorkerID(role stage.Role, index int) string { return fmt.Sprintf("%s:%d", role, index) }

func (s *simulation) addWorker(role stage.Role, index int) {
	specs := s.cfg.Profile.Decode
	if role == stage.Prefill && len(s.cfg.Profile.Prefill) > 0 {
		specs = s.cfg.Profile.Prefill
	}
	spec := specs[index%len(specs)]
	w := &worker{sim: s, id: WorkerID(role, index), spec: spec, device: devicemodel.Device{Costs: spec.Seconds, Random: s.random}}
	for _, slow := range s.cfg.Slow {
		if slow.Role == role && slow.Index == index {
			w.slowdowns = append(w.slowdowns, slow)
		}
	}
	engine := s.cfg.Profile.Engine
	w.caches = role == stage.Prefill || s.cfg.Prefill == 0 || engine.DecodeCaches()
	pages := min(max(spec.KVTokens/s.pageSize, 1), 1<<16)
	stateSlots := min(spec.StateSlots, 1<<16)
	if engine != nil {
		stateSlots = 0 // a sidecar does not know of its engine's state
	}
	w.scheduler = scheduler.New(scheduler.Config{
		PageSize: s.pageSize, Groups: []kvcache.Group{{Pages: pages}},
		OnChange:   func(q *scheduler.Sequence) { w.kind.changed(q.Owner.(*request), q) },
		StepTokens: spec.ChunkTokens + spec.MaxRunningRequests, PrefillTokens: spec.ChunkTokens,
		MaxRunning: spec.MaxRunningRequests, MaxQueued: math.MaxInt,
		StateSlots: stateSlots, SnapshotInterval: spec.SnapshotInterval,
		InOrder: engine != nil, Unmixed: engine.Unmixed(),
	})
	w.finish = w.finishStep
	s.workers[w.id] = w

	maxSequence := min(spec.MaxSequenceTokens, w.scheduler.MaxLength())
	if role == stage.Decode {
		s.maxSequence = max(s.maxSequence, maxSequence)
	}
	described := placement.Worker{
		ID: w.id, Role: role, Engine: s.cfg.describeEngine(role),
		Capacity: &batonv1.Capacity{
			PageSize: uint32(s.pageSize), KvTokens: uint64(pages * s.pageSize), MaxSequenceTokens: uint32(maxSequence),
			MaxStepTokens: uint32(spec.ChunkTokens), MaxRunningRequests: uint32(spec.MaxRunningRequests),
			StateSlots: uint32(stateSlots), SnapshotInterval: uint32(spec.SnapshotInterval),
		},
	}
	if engine == nil {
		w.kind = newNative(w)
		described.KVBytesPerToken, described.StateBytes = s.cfg.Profile.KVBytesPerToken, s.cfg.Profile.StateBytes
	} else {
		w.kind = newAttached(w, described.Engine, described.Capacity)
	}
	for _, rt := range s.routers {
		rt.placer.AddWorker(s.Now(), described)
	}
	w.reporter.start(w)
}

// add gives the scheduler the first length tokens of r's prompt.
func (w *worker) add(r *request, q *scheduler.Sequence, role scheduler.Role, length int) {
	*q = scheduler.Sequence{
		Role: role, Length: length, MaxLength: r.maxLength,
		Offline: r.outcome.Client.Offline, Yields: r.yields, Owner: r,
	}
	if w.caches {
		q.Key.Hashes = r.hashes
	}
	if err := w.scheduler.Add(q); err != nil {
		panic(fmt.Sprintf("request %s was placed on %s: %v", r.id, w.id, err))
	}
	w.wake()
}

// wake starts a step, if there is work and none is under way.
func (w *worker) wake() {
	w.reporter.touch()
	if w.batch != nil {
		return
	}
	if w.batch = w.scheduler.Schedule(); w.batch != nil {
		w.stepTime = w.device.StepTime(w.sim.Now(), w.batch.Size, slowdownAt(w.sim.Now(), w.slowdowns))
		w.sim.After(w.stepTime, w.finish)
	}
}

func (w *worker) finishStep() {
	w.scheduler.Finish(w.batch)
	w.kind.stepEnded()
	w.batch = nil
	w.wake()
}

// endIfComplete is the stop token, which nothing saw coming. It reports whether that came.
func (w *worker) endIfComplete(r *request) bool {
	if r.onDecode.Length != r.outcome.Input+r.outcome.Output {
		return false
	}
	w.scheduler.Remove(&r.onDecode)
	w.sim.sendLastToken(r)
	return true
}
