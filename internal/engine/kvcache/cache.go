// Package kvcache decides which KV pages hold what. It owns a page pool for each layer
// group and a radix tree, with one page of tokens on each edge, that finds the pages of
// a prefix again. It deals in page ids only, and is not safe for concurrent use.
//
// A page is free, used (some [Lease] holds it) or evictable (only the tree does). Each
// pool evicts its least recently used page without regard to the others. A node that
// loses a page stays as a tombstone while anything hangs below it, and a prefix is usable
// when every group still has the pages that the next token attends to.
//
// A model with recurrent layers also has a pool of slots. Each lease holds one, and the rest keep
// snapshots: the state at the end of a node's page. A prefix is then usable only up to a snapshot.
package kvcache

// Group is the pool of one layer group.
type Group struct {
	Pages int
	// Window is how many positions a query sees, its own included; 0 is all of them.
	Window int
}

// Usage is the state of one pool, in pages.
type Usage struct {
	Used, Evictable, Free int
	// Evicted counts the pages dropped to make room.
	Evicted uint64
}

// Cache is the pools and the prefix tree of one worker.
type Cache struct {
	pageSize int
	pools    []pool
	slots    slotPool
	tree     tree
	// listed is the first full-attention group: a hash is reported to feeds while its
	// node has that group's page. With none (-1), it is while the node exists.
	listed int
	feeds  []*Feed

	path []nodeID // backs the latest Match
	runs []int    // scratch for Lookup
}

// New returns an empty cache. slots is 0 for a model without recurrent state.
func New(pageSize int, groups []Group, slots int) *Cache {
	c := &Cache{pageSize: pageSize, tree: newTree(pageSize, len(groups)), listed: -1, runs: make([]int, len(groups))}
	c.slots = newSlotPool(slots)
	for g, group := range groups {
		c.pools = append(c.pools, newPool(group))
		if group.Window == 0 && c.listed < 0 {
			c.listed = g
		}
	}
	return c
}

// PagesFor is the number of pages that tokens fill, the last perhaps in part.
func (c *Cache) PagesFor(tokens int) int { return (tokens + c.pageSize - 1) / c.pageSize }

// FirstPage is the index of the first page of a group that the token at position attends to.
func (c *Cache) FirstPage(group, position int) int {
	window := c.pools[group].Window
	if window == 0 {
		return 0
	}
	return max(0, position-window+1) / c.pageSize
}

// Usage takes constant time.
func (c *Cache) Usage(group int) Usage {
	p := &c.pools[group]
	return Usage{Used: p.used, Evictable: p.evictable, Free: p.Pages - p.used - p.evictable, Evicted: p.evicted}
}

// Available is how many pages of a group can be allocated.
func (c *Cache) Available(group int) int { return c.pools[group].Pages - c.pools[group].used }

// Flush frees every evictable page and snapshot.
func (c *Cache) Flush() {
	for slot := range int32(len(c.slots.slots)) {
		if c.evictable(slot) {
			c.prune(c.evictSnapshot(slot))
		}
	}
	for g := range c.pools {
		for c.pools[g].evictable > 0 {
			c.evictOldest(g)
		}
	}
}

func (c *Cache) allocate(group int) int32 {
	p := &c.pools[group]
	if p.used == p.Pages {
		panic("kvcache: allocation from a full pool")
	}
	if p.used+p.evictable == p.Pages {
		c.evictOldest(group)
		p.evicted++
	}
	return p.take()
}

func (c *Cache) evictOldest(group int) {
	p := &c.pools[group]
	page := p.oldest()
	id := p.pages[page].node
	p.disown(page)
	*c.tree.page(id, group) = noPage
	if group == c.listed {
		c.publish(c.tree.nodes[id].hash, false)
		if slot := c.tree.nodes[id].snapshot; c.evictable(slot) {
			c.evictSnapshot(slot) // no lookup reaches it now
			c.slots.evicted++
		}
	}
	c.prune(id)
}

// attach makes a used page the node's. Where the node already has one, both hold the
// same KV: one that is in use stays, and an idle one is freed in favour of the newcomer.
func (c *Cache) attach(id nodeID, group int, page int32) {
	p := &c.pools[group]
	slot := c.tree.page(id, group)
	switch {
	case *slot == noPage:
		if group == c.listed {
			c.publish(c.tree.nodes[id].hash, true)
		}
	case p.pages[*slot].holders > 0:
		return
	default:
		p.disown(*slot)
	}
	*slot = page
	p.pages[page].node = id
}

// prune removes a node, and then its ancestors, while nothing keeps them.
func (c *Cache) prune(id nodeID) {
	for id != root && c.tree.bare(id) {
		if c.listed < 0 {
			c.publish(c.tree.nodes[id].hash, false)
		}
		id = c.tree.remove(id)
	}
}
