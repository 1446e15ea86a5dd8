package ledger

import (
	"container/list"
	"slices"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// cache mirrors the engine's KV pool: the pages in use, and in the rest those that were used last.
type cache struct {
	// keeps is false for an engine without a prefix cache, which shares no page either.
	keeps    bool
	pageSize int

	pages map[uint64]*page
	// idle has the pages that no attempt uses, the next to be evicted first.
	idle list.List
	// In tokens: shared is the named pages in use, private all else in use, and evictable the idle pages.
	shared, private, evictable int
	// age counts the releases.
	age   uint64
	feeds []*feed
}

// page is a page of a prompt or, without a name, the pages of an answer.
type page struct {
	hash   uint64
	named  bool
	tokens int
	// users is 0 exactly while place is set.
	users int
	place *list.Element
	// usedAt is the cache's age when a computed prompt last released it, or 0 if none has.
	usedAt uint64
}

func newCache(keeps bool, capacity *batonv1.Capacity) cache {
	return cache{keeps: keeps, pageSize: int(capacity.GetPageSize()), pages: map[uint64]*page{}}
}

func (c *cache) used() int { return c.shared + c.private }

func (c *cache) hashesOf(a *Attempt) []uint64 {
	if !c.keeps {
		return nil
	}
	return a.PageHashes[:min(len(a.PageHashes), a.Tokens/c.pageSize)]
}

// match returns how much of a prompt need not be computed, and when the last page of that was
// used. That age is 0 for a page in use.
func (c *cache) match(a *Attempt) (tokens int, age uint64) {
	if a.Uncached {
		return 0, 0
	}
	for _, hash := range c.hashesOf(a) {
		p := c.pages[hash]
		if p == nil || tokens+c.pageSize >= a.Tokens {
			break
		}
		tokens += c.pageSize
		if age = 0; p.users == 0 {
			age = p.usedAt
		}
	}
	return tokens, age
}

// acquire stores a prompt before it is computed, since any prompt that is sent later will find it.
func (c *cache) acquire(e *Entry) {
	hashes := c.hashesOf(&e.attempt)
	c.private += e.length() - len(hashes)*c.pageSize
	for _, hash := range hashes {
		p := c.pages[hash]
		if p == nil {
			p = &page{hash: hash, named: true, tokens: c.pageSize}
			c.pages[hash] = p
			c.publish(hash)
		}
		if p.place != nil {
			c.leaveIdle(p)
		}
		if p.users++; p.users == 1 {
			c.shared += p.tokens
		}
	}
}

// release leaves an attempt's pages to be evicted from the last on. If its prompt was never
// computed, those that only it brought are dropped.
func (c *cache) release(e *Entry, computed bool) {
	hashes := c.hashesOf(&e.attempt)
	unnamed := e.length() - len(hashes)*c.pageSize
	c.private -= unnamed
	c.age++
	if c.keeps && computed && unnamed >= c.pageSize {
		c.joinIdle(&page{tokens: unnamed / c.pageSize * c.pageSize, usedAt: c.age})
	}
	for _, hash := range slices.Backward(hashes) {
		p := c.pages[hash]
		if computed || p.usedAt > 0 {
			p.usedAt = c.age
		}
		if p.users--; p.users > 0 {
			continue
		}
		c.shared -= p.tokens
		if c.joinIdle(p); p.usedAt == 0 {
			c.drop(p)
		}
	}
}

func (c *cache) joinIdle(p *page) {
	p.place = c.idle.PushBack(p)
	c.evictable += p.tokens
}

func (c *cache) leaveIdle(p *page) {
	c.idle.Remove(p.place)
	p.place = nil
	c.evictable -= p.tokens
}

func (c *cache) drop(p *page) {
	c.leaveIdle(p)
	if p.named {
		delete(c.pages, p.hash)
		c.publish(p.hash)
	}
}

func (c *cache) oldest() *page { return c.idle.Front().Value.(*page) }

// shrinkTo evicts until all fits in a pool, and returns the tokens that went.
func (c *cache) shrinkTo(tokens int) int {
	before := c.evictable
	for c.evictable > 0 && c.used()+c.evictable > tokens {
		c.drop(c.oldest())
	}
	return before - c.evictable
}

func (c *cache) dropUsedUntil(age uint64) {
	for c.evictable > 0 && c.oldest().usedAt <= age {
		c.drop(c.oldest())
	}
}

// feed collects the changes to a cache for one reader, in bounded memory.
type feed struct {
	// changed has the hashes that were stored or removed.
	changed []uint64
	// current is false while the reader needs a snapshot.
	current bool
	sent    uint64
}

// minFeed is how many changes a feed keeps, however small the cache.
const minFeed = 4096

func (c *cache) publish(hash uint64) {
	for _, f := range c.feeds {
		// Beyond that, a snapshot is shorter.
		if f.current = f.current && len(f.changed) < max(minFeed, 2*len(c.pages)); f.current {
			f.changed = append(f.changed, hash)
		}
	}
}

// drain returns what has changed since the last call, or nil.
func (c *cache) drain(f *feed) *batonv1.CacheUpdate {
	if f.current && len(f.changed) == 0 {
		return nil
	}
	f.sent++
	update := &batonv1.CacheUpdate{Sequence: f.sent, Snapshot: !f.current}
	if update.Snapshot {
		f.changed = f.changed[:0]
		for hash := range c.pages {
			update.Stored = append(update.Stored, hash)
		}
	}
	for _, hash := range f.changed {
		if c.pages[hash] != nil {
			update.Stored = append(update.Stored, hash)
		} else {
			update.Removed = append(update.Removed, hash)
		}
	}
	f.changed, f.current = f.changed[:0], true
	return update
}
