package kvcache

const noPage int32 = -1

// pool is the pages of one layer group.
type pool struct {
	Group
	// pages has one extra entry, the head of the ring of evictable pages, oldest first.
	pages []pageState
	// freed is a stack linked through next. Pages from untouched on were never handed
	// out; they are taken last, so that memory nobody needs is never faulted in.
	freed     int32
	untouched int32

	used, evictable int
	evicted         uint64
}

type pageState struct {
	holders    int32
	node       nodeID // root unless the tree has the page
	prev, next int32
}

func newPool(group Group) pool {
	p := pool{Group: group, pages: make([]pageState, group.Pages+1), freed: noPage}
	p.pages[p.head()] = pageState{prev: p.head(), next: p.head()}
	return p
}

func (p *pool) head() int32   { return int32(p.Pages) }
func (p *pool) oldest() int32 { return p.pages[p.head()].next }

// take turns a free page into a used one.
func (p *pool) take() int32 {
	page := p.freed
	if page == noPage {
		page = p.untouched
		p.untouched++
	} else {
		p.freed = p.pages[page].next
	}
	p.pages[page] = pageState{holders: 1}
	p.used++
	return page
}

// hold adds a holder to a page of the tree.
func (p *pool) hold(page int32) {
	if p.pages[page].holders == 0 {
		p.unlink(page)
		p.used++
	}
	p.pages[page].holders++
}

// drop removes a holder.
func (p *pool) drop(page int32) { p.dropAfter(page, p.pages[p.head()].prev) }

// dropAfter removes a holder, and reports whether the page is now evictable, right after another.
func (p *pool) dropAfter(page, other int32) bool {
	state := &p.pages[page]
	if state.holders--; state.holders > 0 {
		return false
	}
	p.used--
	if state.node == root {
		p.free(page)
		return false
	}
	state.prev, state.next = other, p.pages[other].next
	p.pages[state.prev].next = page
	p.pages[state.next].prev = page
	p.evictable++
	return true
}

// disown turns an evictable page into a free one.
func (p *pool) disown(page int32) {
	p.unlink(page)
	p.free(page)
}

func (p *pool) free(page int32) {
	p.pages[page] = pageState{next: p.freed}
	p.freed = page
}

func (p *pool) unlink(page int32) {
	state := p.pages[page]
	p.pages[state.prev].next = state.next
	p.pages[state.next].prev = state.prev
	p.evictable--
}
