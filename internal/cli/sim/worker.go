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

	// batch is the step under way, and stepTime its length.
	batch    *scheduler.Batch
	stepTime time.Duration
	finish   func()
	// bootstrap is the requests that the scheduler does not know yet, and offlineBootstrap the offline part.
	bootstrap, offlineBootstrap bootstrapQueue
	// linkFree is when the worker's link has moved all that is queued on it.
	linkFree time.Duration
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
	pages := min(max(spec.KVTokens/s.pageSize, 1), 1<<16)
	w.scheduler = scheduler.New(scheduler.Config{
		PageSize: s.pageSize, Groups: []kvcache.Group{{Pages: pages}}, OnChange: w.changed,
		StepTokens: spec.ChunkTokens + spec.MaxRunningRequests, PrefillTokens: spec.ChunkTokens,
		MaxRunning: spec.MaxRunningRequests, MaxQueued: math.MaxInt,
	})
	w.finish = w.finishStep
	s.workers[w.id] = w

	maxSequence := min(spec.MaxSequenceTokens, w.scheduler.MaxLength())
	if role == stage.Decode {
		s.maxSequence = max(s.maxSequence, maxSequence)
	}
	for _, rt := range s.routers {
		rt.placer.AddWorker(s.Now(), placement.Worker{
			ID: w.id, Role: role, KVBytesPerToken: s.cfg.Profile.KVBytesPerToken,
			Capacity: &batonv1.Capacity{
				PageSize: uint32(s.pageSize), KvTokens: uint64(pages * s.pageSize), MaxSequenceTokens: uint32(maxSequence),
				MaxStepTokens: uint32(spec.ChunkTokens), MaxRunningRequests: uint32(spec.MaxRunningRequests),
			},
		})
	}
	w.reporter.start(w)
}

type bootstrapQueue struct{ requests, tokens int }

func (q *bootstrapQueue) count(r *request, sign int) {
	q.requests += sign
	q.tokens += sign * r.outcome.Input
}

func (w *worker) countBootstrap(r *request, sign int) {
	w.bootstrap.count(r, sign)
	if r.outcome.Client.Offline {
		w.offlineBootstrap.count(r, sign)
	}
}

func (w *worker) awaitHandshake(r *request) {
	w.countBootstrap(r, +1)
	w.reporter.acknowledge(r)
}

func (w *worker) startDecode(r *request) {
	role := scheduler.Decode
	if r.prefill == nil {
		role, r.queued = scheduler.Local, w.sim.Now()
	}
	w.reporter.acknowledge(r)
	w.add(r, &r.onDecode, role)
}

func (w *worker) startPrefill(r *request) {
	w.countBootstrap(r, -1)
	r.queued = w.sim.Now()
	w.add(r, &r.onPrefill, scheduler.Prefill)
}

func (w *worker) add(r *request, q *scheduler.Sequence, role scheduler.Role) {
	*q = scheduler.Sequence{
		Role: role, Key: kvcache.Key{Hashes: r.hashes}, Length: r.outcome.Input, MaxLength: r.maxLength,
		Offline: r.outcome.Client.Offline, Yields: r.yields, Owner: r,
	}
	if err := w.scheduler.Add(q); err != nil {
		panic(fmt.Sprintf("request %s was placed on %s: %v", r.id, w.id, err))
	}
	w.wake()
}

// changed sends the handshake once a decode worker has reserved pages.
func (w *worker) changed(q *scheduler.Sequence) {
	r := q.Owner.(*request)
	switch {
	case q.State() == scheduler.Transfer && !r.transfer.granted:
		first, _ := q.Lacking(0)
		r.transfer = transfer{granted: true, sent: first * w.sim.pageSize}
		w.sim.After(r.hop(), func() { r.prefill.startPrefill(r) })
	case q.State() == scheduler.Running && q.Role != scheduler.Decode && r.started == 0:
		r.started = w.sim.Now()
	}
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
	w.reporter.addStep(w.batch.Size, w.stepTime)
	for _, entry := range w.batch.Entries {
		q, r := entry.Sequence, entry.Sequence.Owner.(*request)
		if entry.Samples && q.Length == r.outcome.Input+1 {
			w.sim.sendFirstToken(r, q.Cached())
		}
		if q.Role == scheduler.Prefill {
			w.sendKV(r, entry)
		} else if entry.Samples {
			w.endIfComplete(r)
		}
	}
	w.batch = nil
	w.wake()
}

// endIfComplete is the stop token, which nothing saw coming.
func (w *worker) endIfComplete(r *request) {
	if r.onDecode.Length == r.outcome.Input+r.outcome.Output {
		w.scheduler.Remove(&r.onDecode)
		w.sim.sendLastToken(r)
	}
}
