package fleet

import (
	"context"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Lease is an attempt's claim on its workers. Its methods pass the attempt's events on to
// the placer.
type Lease struct {
	placement.Decision
	// Prefill is nil for a local prefill.
	Prefill, Decode *Endpoint

	pool         *Pool
	prefillEnded bool
}

// Endpoint is a worker, for the length of one attempt.
type Endpoint struct {
	ID         string
	Arithmetic string
	Client     batonv1.WorkerServiceClient
	// Session ends, with a cause, if the worker is found frozen or unhealthy.
	Session context.Context

	worker *worker
}

func (p *Pool) newLease(decision placement.Decision) *Lease {
	endpoint := func(id string) *Endpoint {
		w := p.workers[id]
		if w == nil {
			return nil
		}
		w.inFlight++
		return &Endpoint{ID: id, Arithmetic: w.description.GetDevice().GetArithmetic(), Client: w.client, Session: w.session, worker: w}
	}
	return &Lease{Decision: decision, Prefill: endpoint(decision.Route.Prefill), Decode: endpoint(decision.Route.Decode), pool: p}
}

// Lost takes the worker out of placement until a new load stream shows it alive, so that
// retries do not race the news of its death. It returns the time of its last report.
func (e *Endpoint) Lost(cause error) time.Time {
	w := e.worker
	w.fleet.mu.Lock()
	defer w.fleet.mu.Unlock()
	if w.report != nil && e.Session.Err() == nil {
		w.unreachable(cause)
	}
	return w.reportedAt
}

func (l *Lease) tell(event func(placer *placement.Placer, now time.Duration)) {
	f := l.pool.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	event(l.pool.placer, f.now())
	if len(l.pool.waiting) > 0 {
		l.pool.decide()
	}
}

// FirstToken reports the attempt's first token.
func (l *Lease) FirstToken() {
	l.tell(func(placer *placement.Placer, now time.Duration) { placer.FirstToken(now, l.ID) })
}

// Observe reports the stages that have ended, and the transfer if it has.
func (l *Lease) Observe(spans []stage.Span, transfer *batonv1.Transfer) {
	l.tell(func(placer *placement.Placer, now time.Duration) {
		for _, span := range spans {
			placer.Observe(now, l.ID, span)
		}
		if transfer != nil {
			placer.Transferred(now, l.ID, transfer)
		}
	})
}

// Cleared reports that an attempt on trial has done its worker no harm.
func (l *Lease) Cleared() {
	l.tell(func(placer *placement.Placer, now time.Duration) { placer.Cleared(now, l.ID) })
}

// PrefillEnded releases the prefill worker.
func (l *Lease) PrefillEnded() {
	l.tell(func(placer *placement.Placer, now time.Duration) {
		l.releasePrefill()
		placer.PrefillEnded(now, l.ID)
	})
}

// Release gives both workers back. Complete says that the answer reached its end.
func (l *Lease) Release(generated int, complete bool) {
	l.tell(func(placer *placement.Placer, now time.Duration) {
		l.releasePrefill()
		l.Decode.worker.inFlight--
		placer.Finished(now, l.ID, generated, complete)
	})
}

func (l *Lease) releasePrefill() {
	if l.Prefill != nil && !l.prefillEnded {
		l.prefillEnded = true
		l.Prefill.worker.inFlight--
	}
}
