package fleet

import (
	"net/http"
	"slices"
	"strings"

	"github.com/baton-serving/baton/router/internal/api"
)

// review reconsiders every request of a model, after its workers or its control record have changed.
func (f *Fleet) review(name string) {
	f.benchStaleWorkers(name)
	pools := f.poolsOf(name)
	for _, p := range pools {
		p.review()
	}
	for _, p := range pools {
		p.decide()
	}
}

// review holds the drains that the pool's requests depend on, and reconsiders those that wait.
func (p *pool) review() {
	p.holdDrains()
	for _, w := range p.waiting {
		w.review()
	}
}

// review moves a held request to the pool where it belongs, or ends its wait.
func (w *waiter) review() {
	t := w.ticket
	t.follow(w.demand)
	if err := w.verdict(); err != nil {
		w.drop(err)
		return
	}
	if w.pool != t.pool || w.request.LastResort != w.lastResort() {
		w.withdraw()
		w.request.Admitted = true
		w.submit()
	}
}

// follow applies the rules by which a request leaves its pool.
func (t *Ticket) follow(d demand) {
	f, own := t.fleet, t.pool
	switch {
	case f.paused(own.name):
	case t.binding == free && t.outdated(d):
		t.binding = superseded
	case t.binding == loose:
		delete(own.tickets, t)
		t.pool = own.successor(d)
		t.pool.tickets[t] = struct{}{}
	}
}

// outdated reports that a request with no token is better off under a new plan.
func (t *Ticket) outdated(d demand) bool {
	f, own := t.fleet, t.pool
	if f.offered(own.name, d) {
		return !own.offers(d) || !own.readyRevisions[t.revision.ID]
	}
	// No worker that it suits is left, and the new plan will tell the client why.
	return own.readyDecode+own.leavingDecode == 0 && f.offered(own.name, demand{})
}

// hasHeir reports that a decode worker, ready or paused, could go on with the pool's sequences after a pause.
func (p *pool) hasHeir() bool {
	return slices.ContainsFunc(p.fleet.poolsOf(p.name), func(other *pool) bool {
		return other.readyDecode+other.pausedDecode > 0 && (other == p || p.differsInWeightsAlone(other))
	})
}

// successor is where a sequence goes on after a pause: under the wanted weights if it can,
// else here, and else under any others.
func (p *pool) successor(d demand) *pool {
	wanted, best := p.fleet.controls[p.name].Weights, p
	for _, other := range p.fleet.poolsOf(p.name) {
		if !other.offers(d) || !p.differsInWeightsAlone(other) {
			continue
		}
		if !best.offers(d) || wanted != nil && wanted.Digest == other.fingerprint.GetWeights() {
			best = other
		}
	}
	return best
}

// lastResort reports that the sequence may use a worker whose drain is held.
func (w *waiter) lastResort() bool {
	t := w.ticket
	return t.pool.held(w.demand) && t.stranded()
}

// verdict is why the sequence should wait no longer, or nil.
func (w *waiter) verdict() error {
	t := w.ticket
	p := t.pool
	switch {
	case t.binding != bound && t.binding != loose, t.fleet.paused(p.name), p.offers(w.demand), p.held(w.demand):
		return t.verdict()
	case w.request.OpenEnded && w.request.Resumed && w.request.MinNewTokens == 0 && p.lacks(demand{room: w.demand.room}):
		return ErrOutgrown
	case t.binding == loose && p.hasHeir():
	case p.ending == outlasted:
		return revisionRetired(p, "has reached its --drain-limit")
	case p.ending == drained && p.leavingDecode == 0 && t.fleet.offered(p.name, demand{}):
		return revisionRetired(p, "has been replaced by one that differs in "+strings.Join(p.mismatch(), ", "))
	}
	return nil
}

func revisionRetired(p *pool, why string) error {
	return api.Errorf(http.StatusServiceUnavailable, "revision_retired",
		"the answer cannot be finished: the last worker of %q that could go on with it %s. Send the request again", p.name, why)
}
