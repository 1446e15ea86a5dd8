package fleet

import (
	"context"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/router/internal/api"
)

// waiter is a sequence that a placer holds.
type waiter struct {
	ticket  *Ticket
	request placement.Request
	demand  demand
	blame   func(stage.Cause)
	// pool is where it was submitted, which a review brings in line with the ticket's.
	pool *pool
	// since leaves out pauses. lastCovered is when a decode worker was last seen to meet the
	// demand: since <= lastCovered.
	since, lastCovered time.Duration
	// accepted requests wait longer for a lost worker than those that came after the loss.
	accepted bool

	done  chan struct{}
	lease *Lease
	err   error
}

// Place waits until a sequence has workers. The caller must release the lease. Errors are
// this package's, of type *api.Error, or the cause of ctx. If it is held, blame is told why.
func (t *Ticket) Place(ctx context.Context, req placement.Request, arrived time.Time, blame func(stage.Cause)) (*Lease, error) {
	f := t.fleet
	req.Arrived = arrived.Sub(f.origin)
	w := &waiter{ticket: t, request: req, demand: demandOf(req), blame: blame, done: make(chan struct{})}
	t.Needs(w.demand.room)
	if err := w.enter(); err != nil {
		return nil, err
	}
	select {
	case <-w.done:
		return w.lease, w.err
	case <-ctx.Done():
	}
	f.mu.Lock()
	if w.pool.waiting[req.ID] == w {
		w.drop(nil)
	}
	f.mu.Unlock()
	if w.lease != nil {
		w.lease.Release(0, false)
	}
	return nil, context.Cause(ctx)
}

// enter submits a new waiter, unless it has nothing to wait for.
func (w *waiter) enter() error {
	t, f := w.ticket, w.ticket.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	t.offline = w.request.Offline
	t.follow(w.demand)
	p, now := t.pool, f.now()
	if t.stranded() {
		p.holdDrains()
	}
	if err := w.verdict(); err != nil {
		return err
	}
	isNew := !w.request.Resumed && !w.request.Admitted
	w.since, w.lastCovered = now, now
	w.accepted = !isNew || p.readyDecode > 0 || f.paused(p.name)
	switch {
	case !w.accepted && !p.expectsDecode(now):
		return p.unavailable()
	case isNew && p.lacks(w.demand):
		return p.demandUnmet(w.demand)
	}
	w.submit()
	p.decide()
	if p.waiting[w.request.ID] == w && !f.paused(p.name) {
		w.blame(p.placer.Obstacle())
	}
	return nil
}

func (w *waiter) submit() {
	p := w.ticket.pool
	w.pool, w.request.LastResort = p, w.lastResort()
	p.waiting[w.request.ID] = w
	p.queuedTokens += w.request.Tokens
	p.placer.Submit(p.fleet.now(), w.request)
	if p.fleet.paused(p.name) {
		w.blame(stage.Operator)
	}
}

// withdraw takes a held request back from the placer.
func (w *waiter) withdraw() {
	w.pool.placer.Finished(w.pool.fleet.now(), w.request.ID, 0, false)
	w.leave()
}

func (w *waiter) leave() {
	delete(w.pool.waiting, w.request.ID)
	w.pool.queuedTokens -= w.request.Tokens
}

// drop ends the wait without a decision of the placer's.
func (w *waiter) drop(err error) {
	w.withdraw()
	w.err = err
	close(w.done)
}

// decide carries out the placer's decisions.
func (p *pool) decide() {
	for _, decision := range p.placer.Decide(p.fleet.now()) {
		w := p.waiting[decision.ID]
		if decision.WaitedFor != "" {
			w.blame(decision.WaitedFor)
		}
		if decision.Refused {
			p.fleet.cfg.OnRefusal(p.name, decision.Reason)
			w.err = p.refusal(decision)
		} else {
			w.lease = p.newLease(w.ticket, decision)
		}
		w.leave()
		close(w.done)
	}
	if len(p.waiting) > 0 {
		select {
		case p.fleet.holding <- struct{}{}:
		default:
		}
	}
}

func (p *pool) refusal(decision placement.Decision) error {
	err := api.Errorf(http.StatusTooManyRequests, string(decision.Reason), "the cluster is too busy to meet this request's latency limits")
	if decision.Reason == placement.QueueFull {
		err = api.Errorf(http.StatusTooManyRequests, string(decision.Reason),
			"the queue is full: %d requests are waiting (--max-queued-requests)", p.fleet.cfg.Placement.MaxQueued)
	}
	err.RetryAfter = max(time.Second, decision.RetryAfter)
	return err
}

// expire ends the waits that are past their deadline. None runs out during a pause, which has its own limit.
func (p *pool) expire(now time.Duration) {
	if p.fleet.paused(p.name) {
		return
	}
	cfg, bare := &p.fleet.cfg, p.bareFor(now)
	for _, w := range p.waiting {
		if !p.lacks(w.demand) || p.held(w.demand) {
			w.lastCovered = now
		}
		switch {
		case min(bare, now-w.since) > cfg.FailoverTimeout, !w.accepted && bare > cfg.ArrivalGrace:
			w.drop(p.unavailable())
		case now-w.lastCovered > cfg.FailoverTimeout:
			w.drop(p.demandUnmet(w.demand))
		case now-w.since > cfg.QueueTimeout:
			err := api.Errorf(http.StatusServiceUnavailable, "queue_timeout", "no worker had room for the request within %v (--queue-timeout)", cfg.QueueTimeout)
			err.RetryAfter = time.Second
			w.drop(err)
		}
	}
}
