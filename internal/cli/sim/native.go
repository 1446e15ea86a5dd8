package sim

import (
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// layers is the number of pieces in which a step's KV becomes ready to send.
const layers = 32

// native is one of Baton's own workers.
type native struct {
	*worker
	// bootstrap is the requests that the scheduler does not know yet, and offlineBootstrap the offline part.
	bootstrap, offlineBootstrap bootstrapQueue

	cache loadreport.CacheFeed
	// steps collects what the next report will say.
	steps []loadreport.Step
	// last and pools are reused, since there is a report for nearly every step.
	last  *batonv1.LoadReport
	pools []scheduler.PoolUsage
}

func newNative(w *worker) *native {
	return &native{worker: w, cache: loadreport.CacheFeed{Feed: w.scheduler.Subscribe()}}
}

type bootstrapQueue struct{ requests, tokens int }

func (q *bootstrapQueue) count(r *request, sign int) {
	q.requests += sign
	q.tokens += sign * r.outcome.Input
}

func (w *native) countBootstrap(r *request, sign int) {
	w.bootstrap.count(r, sign)
	if r.outcome.Client.Offline {
		w.offlineBootstrap.count(r, sign)
	}
}

func (w *native) arrive(r *request) {
	if w.worker == r.prefill {
		w.countBootstrap(r, +1)
		w.reporter.acknowledge(r)
		return
	}
	role := scheduler.Decode
	if r.prefill == nil {
		role, r.queued = scheduler.Local, w.sim.Now()
	}
	w.reporter.acknowledge(r)
	w.add(r, &r.onDecode, role, r.outcome.Input)
}

func (w *native) startPrefill(r *request) {
	w.countBootstrap(r, -1)
	r.queued = w.sim.Now()
	w.add(r, &r.onPrefill, scheduler.Prefill, r.outcome.Input)
}

// changed sends the handshake once a decode worker has reserved pages.
func (w *native) changed(r *request, q *scheduler.Sequence) {
	switch {
	case w.grant(r, q):
		w.sim.After(r.hop(), func() { r.prefill.kind.startPrefill(r) })
	case q.State() == scheduler.Running && q.Role != scheduler.Decode && r.started == 0:
		r.started = w.sim.Now()
	}
}

func (w *native) stepEnded() {
	w.steps = append(w.steps, loadreport.Step{Size: w.batch.Size, Duration: w.stepTime})
	for _, entry := range w.batch.Entries {
		q, r := entry.Sequence, entry.Sequence.Owner.(*request)
		if entry.Samples && q.Length == r.outcome.Input+1 {
			r.computed = w.sim.Now()
			w.sim.sendFirstToken(r, q.Cached())
		}
		if q.Role == scheduler.Prefill {
			w.sendKV(r, entry)
		} else if entry.Samples {
			w.endIfComplete(r)
		}
	}
}

// sendKV queues what the step that just ended has written. The bytes started to flow with its first layer.
func (w *native) sendKV(r *request, entry scheduler.Entry) {
	s, t := w.sim, &r.transfer
	if moving := r.moveKV(entry.Start+entry.Len, s.Now()-w.stepTime+w.stepTime/layers); moving > 0 {
		t.done = max(t.done, s.Now()+moving/layers)
	}
	if entry.Samples {
		r.moveState()
		s.At(max(t.done, s.Now())+r.hop(), func() { w.handOff(r) })
	}
}

func (w *native) handOff(r *request) {
	w.scheduler.Remove(&r.onPrefill)
	w.wake()
	r.decode.scheduler.Commit(&r.onDecode)
	r.decode.endIfComplete(r)
	r.decode.wake()
	r.router.placer.Transferred(w.sim.Now(), r.id, &batonv1.Transfer{Bytes: r.transfer.bytes, ActiveNanos: int64(r.transfer.active)})
	r.router.placer.PrefillEnded(w.sim.Now(), r.id)
}

func (w *native) report() *batonv1.LoadReport {
	w.pools = w.scheduler.AppendPools(w.pools[:0])
	w.last = loadreport.Build(w.last, loadreport.Contents{
		State:           batonv1.WorkerState_WORKER_STATE_READY,
		Load:            w.scheduler.Load(),
		Pools:           w.pools,
		StateSlots:      w.scheduler.StateUsage(),
		Bootstrap:       w.bootstrap.requests,
		BootstrapTokens: w.bootstrap.tokens,
		OfflineRequests: w.offlineBootstrap.requests,
		OfflineTokens:   w.offlineBootstrap.tokens,
		Steps:           w.steps,
		Cache:           w.cache.Next(),
	})
	w.steps = w.steps[:0]
	return w.last
}
