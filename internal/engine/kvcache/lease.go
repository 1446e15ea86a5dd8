package kvcache

// Lease is the pages and slots that one sequence holds.
type Lease struct {
	tables []table
	slots  heldSlots
	// The first offered pages are in the tree, and tip is the node of the last.
	offered int
	tip     nodeID
}

// table is a page table. Its entries never change, so a launched step or an export can
// read a copy of the slice while the lease grows and slides.
type table struct {
	pages []int32
	// The lease holds pages[first:], and pages[:matched] came from the cache.
	first, matched int
}

// Pages is a group's page table. Entries behind the window are meaningless.
func (l *Lease) Pages(group int) []int32 { return l.tables[group].pages }

// Matched is the index of the first page of a group that the sequence needs and the
// cache did not supply.
func (l *Lease) Matched(group int) int { return l.tables[group].matched }

// Held is the number of a group's pages that the lease holds.
func (l *Lease) Held(group int) int { return len(l.tables[group].pages) - l.tables[group].first }

// Acquire pins the pages of a match. The lease can grow to maxTokens without allocating memory.
// In a cache with slots, one must be available.
func (c *Cache) Acquire(match Match, maxTokens int) *Lease {
	lease := &Lease{tables: make([]table, len(c.pools)), offered: len(match.path)}
	for g := range c.pools {
		first, end := c.held(match, g)
		pages := make([]int32, end, max(end, c.PagesFor(maxTokens)))
		for index := first; index < end; index++ {
			pages[index] = *c.tree.page(match.path[index], g)
			c.pools[g].hold(pages[index])
		}
		lease.tables[g] = table{pages: pages, first: first, matched: end}
		lease.offered = min(lease.offered, end)
	}
	if lease.offered > 0 {
		lease.tip = match.path[lease.offered-1]
	}
	c.tree.nodes[lease.tip].pins++
	lease.slots = c.acquireSlots(match)
	return lease
}

// Grow extends a group's page table to cover tokens, evicting where it must. The pages
// must be [Cache.Available].
func (c *Cache) Grow(lease *Lease, group, tokens int) {
	t := &lease.tables[group]
	for len(t.pages)*c.pageSize < tokens {
		t.pages = append(t.pages, c.allocate(group))
	}
}

// Slide gives up the pages that no token from position on attends to.
func (c *Cache) Slide(lease *Lease, position int) {
	for g := range lease.tables {
		t := &lease.tables[g]
		for end := c.FirstPage(g, position); t.first < end; t.first++ {
			c.pools[g].drop(t.pages[t.first])
		}
	}
}

// Offer lets other sequences find the whole pages among the first written tokens.
// Nothing may write those pages again.
func (c *Cache) Offer(lease *Lease, key *Key, written int) {
	for end := min(written/c.pageSize, key.pages(c.pageSize)); lease.offered < end; lease.offered++ {
		id, taken := c.tree.child(lease.tip, key, lease.offered)
		if id == root {
			if taken {
				return // another prefix has this hash, so the rest stays private
			}
			id = c.tree.add(lease.tip, key, lease.offered)
			if c.listed < 0 {
				c.publish(c.tree.nodes[id].hash, true)
			}
		}
		c.tree.nodes[id].pins++
		c.tree.nodes[lease.tip].pins--
		lease.tip = id
		for g, t := range lease.tables {
			if lease.offered >= t.first {
				c.attach(id, g, t.pages[lease.offered])
			}
		}
	}
}

// Release ends a lease. Its pages become evictable from the last to the first, so that
// a prefix outlives what follows it.
func (c *Cache) Release(lease *Lease) { c.release(lease, false) }

// ReleaseCold is Release, but the pages that the cache did not supply are the next to be evicted.
func (c *Cache) ReleaseCold(lease *Lease) { c.release(lease, true) }

func (c *Cache) release(lease *Lease, cold bool) {
	c.releaseSlots(lease)
	for g, t := range lease.tables {
		p := &c.pools[g]
		id, coldest := lease.tip, p.head()
		for index := len(t.pages) - 1; index >= t.first; index-- {
			if index < lease.offered {
				// A page that was a duplicate when offered may be the only copy by now.
				c.attach(id, g, t.pages[index])
				id = c.tree.nodes[id].parent
			}
			if page := t.pages[index]; !cold || index < t.matched {
				p.drop(page)
			} else if p.dropAfter(page, coldest) {
				coldest = page
			}
		}
	}
	c.tree.nodes[lease.tip].pins--
	c.prune(lease.tip)
	*lease = Lease{}
}
