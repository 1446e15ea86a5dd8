// Package budget shares out the router's memory and parsing time, so that no client can
// take all of either. An owner is a team, or else a client's address.
package budget

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// A waiter asks again after firstPoll, and then ever more rarely. Memory can be had once its
// holder has stalled, and no event tells of that.
const firstPoll, slowestPoll = 5 * time.Millisecond, 250 * time.Millisecond

// Pool is an amount of memory that requests hold parts of. Four rules keep it fair:
//
//   - A hold's first bytes, its allowance, are not counted, so a small request always fits.
//   - The larger a hold, the more it must leave free for smaller ones.
//   - One hold at a time, the debtor, may grow beyond the pool. So holds that are all
//     half way to their sizes cannot wait for each other for ever.
//   - A hold that is on offer goes to one that deserves it more.
type Pool struct {
	size, allowance int64

	mu sync.Mutex
	// used sums the counted bytes of all holds: used <= size.
	used   int64
	debtor *Hold
	// holds and owners have only those that are beyond their allowance.
	holds  map[*Hold]struct{}
	owners map[string]int64
	opened int64
	// fruitless is the last search for a victim that found none.
	fruitless struct {
		Claim
		at time.Time
	}
}

// NewPool returns an empty pool.
func NewPool(size, allowance int64) *Pool {
	return &Pool{size: size, allowance: allowance, holds: map[*Hold]struct{}{}, owners: map[string]int64{}}
}

// Claim says who asks for memory.
type Claim struct {
	Owner   string
	Offline bool
	// Priority counts only among the holds of one owner. A lower number goes first.
	Priority int64
	// Expected is the size that the hold will grow to, if that is known.
	Expected int64
}

// Hold is one request's part of a pool. It is safe for concurrent use.
type Hold struct {
	Claim
	pool   *Pool
	number int64
	// size leaves out the allowance. Only the debtor has counted < size.
	size, counted int64
	// revoke is set while the hold is on offer.
	revoke  func()
	stalls  time.Time
	revoked bool
}

// Open returns an empty hold, which must be resized to 0 after use.
func (p *Pool) Open(claim Claim) *Hold {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opened++
	return &Hold{Claim: claim, pool: p, number: p.opened}
}

// Resize reports whether the hold now has that size. It never waits.
func (h *Hold) Resize(bytes int64) bool {
	p := h.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	size := max(0, bytes-p.allowance)
	for !h.revoked {
		if debtor := p.debtor; debtor != nil && p.fits(debtor, debtor.size) {
			p.set(debtor, debtor.size, debtor.size)
		}
		switch {
		case size <= h.counted || p.fits(h, size):
			p.set(h, size, size)
			return true
		case p.debtor == nil || p.debtor == h:
			p.set(h, size, h.counted)
			return true
		}
		victim := p.victim(h, size)
		if victim == nil {
			break
		}
		p.set(victim, 0, 0)
		victim.revoked = true
		victim.revoke()
	}
	return false
}

// Offer lets the pool take the hold back for a more deserving one, and from the time stalls
// on, unless that is zero, for any. Revoke must make the holder let go of its memory soon.
// It must neither block nor use the pool.
func (h *Hold) Offer(stalls time.Time, revoke func()) {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	h.stalls, h.revoke = stalls, revoke
}

// Keep ends an offer, and reports whether it did so in time.
func (h *Hold) Keep() bool {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	h.revoke = nil
	return !h.revoked
}

func (p *Pool) fits(h *Hold, size int64) bool {
	spare := min(8*max(size, h.Expected), p.size/4)
	return p.used-h.counted+size+spare <= p.size
}

func (p *Pool) set(h *Hold, size, counted int64) {
	p.used += counted - h.counted
	if p.owners[h.Owner] += size - h.size; p.owners[h.Owner] == 0 {
		delete(p.owners, h.Owner)
	}
	h.size, h.counted = size, counted
	if p.holds[h] = struct{}{}; size == 0 {
		delete(p.holds, h)
	}
	if counted < size {
		p.debtor = h
	} else if p.debtor == h {
		p.debtor = nil
	}
}

// victim is the hold that gives way first so that h can reach size, or nil.
func (p *Pool) victim(h *Hold, size int64) *Hold {
	now, claim := time.Now(), h.Claim
	claim.Expected = 0
	if p.fruitless.Claim == claim && now.Sub(p.fruitless.at) < firstPoll {
		return nil // or each of a crowd of waiters would look at all the others
	}
	stalled := func(other *Hold) bool { return !other.stalls.IsZero() && !now.Before(other.stalls) }
	yields := func(other *Hold) bool {
		switch {
		case stalled(other):
			return true
		case other.Offline != h.Offline:
			return other.Offline
		case other.Owner == h.Owner:
			return other.Priority > h.Priority
		}
		return p.owners[other.Owner] > p.owners[h.Owner]-h.size+max(size, h.Expected)
	}
	var first *Hold
	for other := range p.holds {
		if other == h || other.revoke == nil || !yields(other) {
			continue
		}
		if first == nil || cmp.Or(
			compareFlags(stalled(other), stalled(first)), compareFlags(other.Offline, first.Offline),
			cmp.Compare(p.owners[other.Owner], p.owners[first.Owner]),
			cmp.Compare(other.Priority, first.Priority), cmp.Compare(other.number, first.number),
		) > 0 {
			first = other
		}
	}
	if first == nil {
		p.fruitless.Claim, p.fruitless.at = claim, now
	}
	return first
}

func compareFlags(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// Await calls try, which resizes a hold, until it succeeds. The error is the cause of ctx.
func Await(ctx context.Context, try func() bool) error {
	for wait := firstPoll; !try(); wait = min(wait*3/2, slowestPoll) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
