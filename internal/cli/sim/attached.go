package sim

import (
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// pollInterval is the least time between two looks at an engine's gauges.
const pollInterval = 250 * time.Millisecond

// attached is another engine behind a sidecar. Routers see only what the sidecar's ledger makes
// of it, and it runs without the options that would report its times and cached counts.
type attached struct {
	*worker
	engine  *batonv1.Engine
	ledger  *ledger.Ledger
	watcher *ledger.Watcher
	polled  time.Duration
}

func newAttached(w *worker, described *batonv1.Engine, capacity *batonv1.Capacity) *attached {
	book := ledger.New(driver.Info{
		Engine: described, Generates: true, PrefixCache: w.caches, PageSize: int(capacity.GetPageSize()), KVTokens: int(capacity.GetKvTokens()),
		MaxStepTokens: int(capacity.GetMaxStepTokens()),
	})
	return &attached{worker: w, engine: described, ledger: book, watcher: book.Watch()}
}

func (w *attached) arrive(r *request) {
	attempt := ledger.Attempt{Role: ledger.Decode, Tokens: r.outcome.Input, PageHashes: r.hashes, Offline: r.outcome.Client.Offline}
	switch {
	case w.worker == r.prefill:
		attempt.Role = ledger.Prefill
		r.prefillEntry = w.ledger.Arrive(attempt)
	case r.prefill == nil:
		attempt.Role = ledger.Unified
		r.decodeEntry = w.ledger.Arrive(attempt)
		r.queued, r.started = w.sim.Now(), w.sim.Now()
		w.ledger.Send(w.sim.Now(), r.decodeEntry)
		w.add(r, &r.onDecode, scheduler.Local, r.outcome.Input)
	default:
		r.decodeEntry = w.ledger.Arrive(attempt)
		w.sim.After(r.hop(), func() { w.joined(r) })
	}
	w.reporter.acknowledge(r)
}

// joined is when the decode worker's call has reached the prefill worker.
func (w *attached) joined(r *request) {
	prefill := r.prefill.kind.(*attached)
	r.queued, r.started = w.sim.Now(), w.sim.Now()
	prefill.ledger.Send(w.sim.Now(), r.prefillEntry)
	if w.engine.GetSerialHandoff() {
		prefill.startPrefill(r)
	} else {
		w.startImport(r, r.outcome.Input)
	}
}

func (w *attached) startPrefill(r *request) {
	w.add(r, &r.onPrefill, scheduler.Prefill, r.outcome.Input)
}

func (w *attached) startImport(r *request, tokens int) {
	w.ledger.Send(w.sim.Now(), r.decodeEntry)
	w.add(r, &r.onDecode, scheduler.Decode, tokens)
}

// changed goes on with the handoff once a decode engine has reserved pages.
func (w *attached) changed(r *request, q *scheduler.Sequence) {
	switch {
	case !w.grant(r, q):
	case w.engine.GetSerialHandoff():
		r.moveKV(r.outcome.Input, w.sim.Now())
		w.sim.At(r.transfer.done, func() { w.commit(r) })
	default:
		w.sim.After(r.hop(), func() { r.prefill.kind.startPrefill(r) })
	}
}

func (w *attached) stepEnded() {
	for _, entry := range w.batch.Entries {
		q, r := entry.Sequence, entry.Sequence.Owner.(*request)
		if q.Role == scheduler.Prefill {
			w.chunkEnded(r, entry)
		} else if entry.Samples {
			w.emit(r)
		}
	}
	if now := w.sim.Now(); now-w.polled >= pollInterval {
		w.polled = now
		w.ledger.Poll(now, w.gauges())
	}
}

func (w *attached) chunkEnded(r *request, entry scheduler.Entry) {
	s, decode := w.sim, r.decode.kind.(*attached)
	if !w.engine.GetSerialHandoff() {
		r.moveKV(entry.Start+entry.Len, s.Now())
	}
	switch {
	case !entry.Samples:
	case w.engine.GetSerialHandoff():
		w.answer(r)
		// The decode engine computes the last token of the prompt again.
		s.After(r.hop(), func() { decode.startImport(r, max(1, r.outcome.Input-1)) })
	default:
		s.At(r.transfer.done, func() {
			w.answer(r)
			decode.commit(r)
		})
	}
}

// answer ends the prefill engine's call.
func (w *attached) answer(r *request) {
	s := w.sim
	r.computed, r.outcome.Cached = s.Now(), r.onPrefill.Cached()
	w.ledger.Answered(s.Now(), r.prefillEntry, driver.Outcome{})
	w.ledger.End(s.Now(), r.prefillEntry)
	w.reporter.touch()
	s.After(r.hop(), func() {
		r.router.placer.PrefillEnded(s.Now(), r.id)
		r.router.decide()
	})
}

func (w *attached) commit(r *request) {
	r.prefill.scheduler.Remove(&r.onPrefill)
	r.prefill.wake()
	w.scheduler.Commit(&r.onDecode)
	if r.onDecode.Length > r.outcome.Input {
		w.emit(r)
	}
	w.wake()
}

// emit passes on a request's newest token.
func (w *attached) emit(r *request) {
	now := w.sim.Now()
	w.ledger.Tokens(now, r.decodeEntry, 1)
	if r.onDecode.Length == r.outcome.Input+1 {
		if r.prefill == nil {
			r.computed, r.outcome.Cached = now, r.onDecode.Cached()
		}
		w.sim.sendFirstToken(r, r.outcome.Cached)
	}
	if w.endIfComplete(r) {
		w.ledger.Answered(now, r.decodeEntry, driver.Outcome{})
		w.ledger.End(now, r.decodeEntry)
	}
}

func (w *attached) gauges() driver.Load {
	load := w.scheduler.Load()
	return driver.Load{
		Running: load.Running, UsedTokens: w.scheduler.Usage(0).Used * w.sim.pageSize,
		Queues: &batonv1.Queues{
			Waiting: uint32(load.Waiting), Prealloc: uint32(load.Prealloc), Transfer: uint32(load.Transfer), Retracted: uint32(load.Retracted),
		},
	}
}

func (w *attached) report() *batonv1.LoadReport {
	report := w.watcher.Report(w.sim.Now())
	report.State = batonv1.WorkerState_WORKER_STATE_READY
	return report
}

// describeEngine is what the sidecar of a worker says of its engine, or nil for Baton's own.
func (c Config) describeEngine(role stage.Role) *batonv1.Engine {
	e := c.Profile.Engine
	if e == nil {
		return nil
	}
	return &batonv1.Engine{Kind: e.Kind, SerialHandoff: e.SerialHandoff, NeedsPrefill: e.NeedsPrefill && role == stage.Decode && c.Prefill > 0}
}
