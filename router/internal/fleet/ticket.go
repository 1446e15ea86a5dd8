package fleet

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/baton-serving/baton/internal/cluster/feature"
)

// What Place returns when a request is to go on in another way, or to end without a fault.
var (
	// ErrSuperseded asks for the request to be planned again. It has had no token.
	ErrSuperseded = errors.New("the request's revision has been replaced")
	// ErrAborted ends a sequence where it stands, as an operator has asked.
	ErrAborted = errors.New("an operator has aborted the request")
	// ErrOutgrown ends an open-ended sequence that has filled the largest worker that is left.
	ErrOutgrown = errors.New("no worker has room for another token")
)

// binding is how firmly a request is tied to its pool. It moves only along these arrows:
//
//	free → bound ⇄ loose
//	free → superseded
//	any  → aborted
type binding int

const (
	// free requests have had no token, so any revision will do.
	free binding = iota
	// bound requests keep their fingerprint.
	bound
	// loose requests have been paused since their last token, and may go on under other weights.
	loose
	superseded
	aborted
)

// Ticket is a request's place in the fleet, shared by all of its sequences.
type Ticket struct {
	fleet    *Fleet
	revision *Revision
	features feature.Set
	// room is the most that any of the sequences needs of a worker.
	room atomic.Int64
	// stalled counts the sequences that wait for their client to read.
	stalled atomic.Int32

	// The rest is guarded by the fleet's mutex.

	pool    *pool
	binding binding
	offline bool
}

// Open gives a ticket to a request that was planned against the revision. The caller must close it.
func (r *Revision) Open(needs feature.Set) *Ticket {
	f := r.pool.fleet
	t := &Ticket{fleet: f, revision: r, features: needs, pool: r.pool}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.pools, r.pool) { // it was forgotten while the request was planned
		t.binding = superseded
	}
	r.pool.tickets[t] = struct{}{}
	return t
}

// Close is called once no sequence of the request is waiting or running.
func (t *Ticket) Close() {
	t.fleet.mu.Lock()
	defer t.fleet.mu.Unlock()
	delete(t.pool.tickets, t)
}

// Needs says that a sequence cannot go on with a worker that holds fewer tokens. It takes no lock.
func (t *Ticket) Needs(room int) {
	for {
		before := t.room.Load()
		if int64(room) <= before || t.room.CompareAndSwap(before, int64(room)) {
			return
		}
	}
}

func (t *Ticket) demand() demand { return demand{features: t.features, room: int(t.room.Load())} }

// Stalled says that a sequence waits for its client, until resumed is called.
func (t *Ticket) Stalled() (resumed func()) {
	t.stalled.Add(1)
	return func() { t.stalled.Add(-1) }
}

// stranded reports that only a draining worker of its own pool could finish the request.
func (t *Ticket) stranded() bool {
	d, own := t.demand(), t.pool
	switch {
	case own.offers(d):
		return false
	case t.binding == free: // it does not suit the revision that has taken over
		return t.fleet.offered(own.name, demand{}) && !t.fleet.offered(own.name, d)
	case t.binding == loose:
		return !own.hasHeir()
	}
	return t.binding == bound
}

// verdict is why no more attempts may be made with the ticket, or nil.
func (t *Ticket) verdict() error {
	switch t.binding {
	case superseded:
		return ErrSuperseded
	case aborted:
		return ErrAborted
	}
	return nil
}

// bind is told of an attempt's first token, and reports whether the request may have it.
func (t *Ticket) bind(l *Lease) bool {
	if t.verdict() != nil || l.pool != t.pool || l.Paused() {
		return false
	}
	if t.binding != bound {
		t.binding = bound
		if t.stranded() {
			t.pool.review()
		}
	}
	return true
}
