package fleet

import (
	"context"
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/router/internal/api"
)

// waiter is a request that the placer holds.
type waiter struct {
	tokens int
	since  time.Duration
	needs  feature.Set
	// lastCovered is when a decode worker was last seen to have all of needs: since <= lastCovered.
	lastCovered time.Duration
	// accepted requests wait longer for a lost worker than those that came after the loss.
	accepted bool
	blame    func(stage.Cause)
	done     chan struct{}
	lease    *Lease
	err      error
}

// Place waits until the request has workers. The caller must release the lease. Errors
// are of type *api.Error, or the cause of ctx. If the request is held, blame is told why.
func (p *Pool) Place(ctx context.Context, req placement.Request, arrived time.Time, blame func(stage.Cause)) (*Lease, error) {
	f := p.fleet
	req.Arrived = arrived.Sub(f.origin)
	f.mu.Lock()
	now := f.now()
	w := &waiter{tokens: req.Tokens, since: now, needs: req.Needs, lastCovered: now, blame: blame, done: make(chan struct{})}
	w.accepted = req.Resumed || req.Admitted || p.readyDecode > 0
	if !w.accepted && !p.expectsDecode(w.since) {
		defer f.mu.Unlock()
		return nil, p.unavailable()
	}
	if !req.Resumed && !req.Admitted && p.lacks(req.Needs) {
		defer f.mu.Unlock()
		return nil, p.featureUnavailable(req.Needs)
	}
	p.waiting[req.ID] = w
	p.queuedTokens += w.tokens
	p.placer.Submit(w.since, req)
	p.decide()
	if p.waiting[req.ID] == w {
		blame(p.placer.Obstacle())
	}
	f.mu.Unlock()

	select {
	case <-w.done:
		return w.lease, w.err
	case <-ctx.Done():
	}
	f.mu.Lock()
	if p.waiting[req.ID] == w {
		p.drop(req.ID, nil)
	}
	f.mu.Unlock()
	if w.lease != nil {
		w.lease.Release(0, false)
	}
	return nil, context.Cause(ctx)
}

// decide carries out the placer's decisions.
func (p *Pool) decide() {
	for _, decision := range p.placer.Decide(p.fleet.now()) {
		if decision.WaitedFor != "" {
			p.waiting[decision.ID].blame(decision.WaitedFor)
		}
		if decision.Refused {
			p.fleet.cfg.OnRefusal(p.Model.GetName(), decision.Reason)
			p.answer(decision.ID, nil, p.refusal(decision))
		} else {
			p.answer(decision.ID, p.newLease(decision), nil)
		}
	}
	if len(p.waiting) > 0 {
		select {
		case p.fleet.holding <- struct{}{}:
		default:
		}
	}
}

func (p *Pool) answer(id string, lease *Lease, err error) {
	w := p.waiting[id]
	delete(p.waiting, id)
	p.queuedTokens -= w.tokens
	w.lease, w.err = lease, err
	close(w.done)
}

// drop takes a held request back from the placer.
func (p *Pool) drop(id string, err error) {
	p.placer.Finished(p.fleet.now(), id, 0, false)
	p.answer(id, nil, err)
}

func (p *Pool) refusal(decision placement.Decision) error {
	err := api.Errorf(http.StatusTooManyRequests, string(decision.Reason), "the cluster is too busy to meet this request's latency limits")
	if decision.Reason == placement.QueueFull {
		err = api.Errorf(http.StatusTooManyRequests, string(decision.Reason),
			"the queue is full: %d requests are waiting (--max-queued-requests)", p.fleet.cfg.Placement.MaxQueued)
	}
	err.RetryAfter = max(time.Second, decision.RetryAfter)
	return err
}

// expire ends the waits that are past their deadline.
func (p *Pool) expire(now time.Duration) {
	cfg, bare := &p.fleet.cfg, p.bareFor(now)
	for id, w := range p.waiting {
		if !p.lacks(w.needs) {
			w.lastCovered = now
		}
		switch {
		case min(bare, now-w.since) > cfg.FailoverTimeout, !w.accepted && bare > cfg.ArrivalGrace:
			p.drop(id, p.unavailable())
		case now-w.lastCovered > cfg.FailoverTimeout:
			p.drop(id, p.featureUnavailable(w.needs))
		case now-w.since > cfg.QueueTimeout:
			err := api.Errorf(http.StatusServiceUnavailable, "queue_timeout", "no worker had room for the request within %v (--queue-timeout)", cfg.QueueTimeout)
			err.RetryAfter = time.Second
			p.drop(id, err)
		}
	}
}
