package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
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

	ticket       *Ticket
	pool         *pool
	prefillEnded bool
}

// Endpoint is a worker, for the length of one attempt.
type Endpoint struct {
	ID         string
	Arithmetic string
	Revision   *Revision
	// Longest is the longest sequence that the worker can hold.
	Longest int
	Client  batonv1.WorkerServiceClient
	// Session ends, with a cause, if the worker is found frozen or unhealthy, or is paused.
	Session context.Context

	worker *worker
}

func (p *pool) newLease(t *Ticket, decision placement.Decision) *Lease {
	endpoint := func(id string) *Endpoint {
		w := p.workers[id]
		if w == nil {
			return nil
		}
		w.inFlight++
		return &Endpoint{
			ID: id, Arithmetic: w.description.GetDevice().GetArithmetic(), Revision: w.revision, Longest: limitsOf(w.description).Sequence,
			Client: w.client, Session: w.session, worker: w,
		}
	}
	return &Lease{Decision: decision, Prefill: endpoint(decision.Route.Prefill), Decode: endpoint(decision.Route.Decode), ticket: t, pool: p}
}

// SystemFingerprint differs between two leases if their weights or their arithmetic do.
func (l *Lease) SystemFingerprint() string {
	return "fp_" + shortDigest(l.Decode.Revision.computes, cmp.Or(l.Prefill, l.Decode).Arithmetic, l.Decode.Arithmetic)
}

// Paused reports that a pause has begun since the lease was given.
func (l *Lease) Paused() bool { return l.Decode.Paused() }

// Paused reports that a pause has ended the session.
func (e *Endpoint) Paused() bool { return errors.Is(context.Cause(e.Session), errPaused) }

// Silent reports that the session has ended for want of heartbeats, which shows no death.
func (e *Endpoint) Silent() bool { return errors.Is(context.Cause(e.Session), errFrozen) }

// Survived asks a worker that was lost whether it lives. Its stream also breaks when it is
// the router that has been suspended for a while.
func (e *Endpoint) Survived(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	w := e.worker
	if description, err := w.client.Describe(ctx, &batonv1.DescribeRequest{}); err != nil || description.GetWorkerId() != w.ID {
		return false
	}
	stalled := false
	w.fleet.await(ctx, func() bool {
		stalled = w.state() == adminapi.Unhealthy
		return w.report != nil
	})
	return !stalled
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

// FirstToken reports the attempt's first token. It returns false if the request has been
// paused or has moved meanwhile, and the attempt must be given up with its token unused.
func (l *Lease) FirstToken() (usable bool) {
	l.tell(func(placer *placement.Placer, now time.Duration) {
		placer.FirstToken(now, l.ID)
		usable = l.ticket.bind(l)
	})
	return usable
}

// Prefilled and Bind are the halves of FirstToken, for a reply that may come long after that token.
func (l *Lease) Prefilled() {
	l.tell(func(placer *placement.Placer, now time.Duration) { placer.FirstToken(now, l.ID) })
}

// Bind reports whether the request may have the attempt's reply.
func (l *Lease) Bind() (usable bool) {
	l.tell(func(*placement.Placer, time.Duration) { usable = l.ticket.bind(l) })
	return usable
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
