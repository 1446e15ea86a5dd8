package kvcache

import (
	"errors"
	"fmt"
)

// Verify checks that every page and slot is in exactly one state and that the tree agrees,
// given all the live leases. It visits every page and node.
func (c *Cache) Verify(leases []*Lease) error {
	for g := range c.pools {
		if err := errors.Join(c.verifyHolders(g, leases), c.pools[g].verifyLists()); err != nil {
			return fmt.Errorf("group %d: %w", g, err)
		}
	}
	return errors.Join(c.verifySlots(leases), c.verifyTree(leases))
}

func (c *Cache) verifySlots(leases []*Lease) error {
	if !c.recurrent() {
		return nil
	}
	p := &c.slots
	holders, free := make([]int32, len(p.slots)), make([]int, len(p.slots))
	for _, lease := range leases {
		for _, slot := range append([]int32{lease.slots.own}, lease.slots.writing...) {
			if holders[slot]++; p.slots[slot].node != root {
				return fmt.Errorf("slot %d is being written and is in the tree", slot)
			}
		}
		if lease.slots.source != noSlot {
			holders[lease.slots.source]++
		}
	}
	for _, slot := range p.free {
		free[slot]++
	}
	used := 0
	for slot, state := range p.slots {
		isFree := state.holders == 0 && state.node == root
		switch {
		case state.holders != holders[slot]:
			return fmt.Errorf("slot %d counts %d holders and has %d", slot, state.holders, holders[slot])
		case state.node == root && state.holders > 1:
			return fmt.Errorf("private slot %d has %d holders", slot, state.holders)
		case state.node != root && c.tree.nodes[state.node].snapshot != int32(slot):
			return fmt.Errorf("slot %d is not its node's", slot)
		case free[slot] > 1 || isFree != (free[slot] == 1):
			return fmt.Errorf("slot %d is %+v and is listed as free %d times", slot, state, free[slot])
		case state.holders > 0:
			used++
		}
	}
	if used != p.used {
		return fmt.Errorf("%d slots are used and %d counted", used, p.used)
	}
	return nil
}

func (c *Cache) verifyHolders(group int, leases []*Lease) error {
	p := &c.pools[group]
	holders := make([]int32, p.Pages)
	for _, lease := range leases {
		t := lease.tables[group]
		for _, page := range t.pages[t.first:] {
			holders[page]++
		}
	}
	used := 0
	for page, count := range holders {
		state := p.pages[page]
		switch {
		case state.holders != count:
			return fmt.Errorf("page %d counts %d holders and has %d", page, state.holders, count)
		case state.node == root && count > 1:
			return fmt.Errorf("private page %d has %d holders", page, count)
		case state.node != root && *c.tree.page(state.node, group) != int32(page):
			return fmt.Errorf("page %d is not its node's", page)
		case count > 0:
			used++
		}
	}
	if used != p.used {
		return fmt.Errorf("%d pages are used and %d counted", used, p.used)
	}
	return nil
}

func (p *pool) verifyLists() error {
	evictable, free := 0, p.Pages-int(p.untouched)
	for page := p.oldest(); page != p.head() && evictable <= p.Pages; page = p.pages[page].next {
		if state := p.pages[page]; state.holders != 0 || state.node == root {
			return fmt.Errorf("page %d is wrongly listed as evictable", page)
		}
		evictable++
	}
	for page := p.freed; page != noPage && free <= p.Pages; page = p.pages[page].next {
		if state := p.pages[page]; state.holders != 0 || state.node != root {
			return fmt.Errorf("page %d is wrongly listed as free", page)
		}
		free++
	}
	if evictable != p.evictable || p.used+evictable+free != p.Pages {
		return fmt.Errorf("%d used, %d evictable (%d counted) and %d free pages in a pool of %d",
			p.used, evictable, p.evictable, free, p.Pages)
	}
	return nil
}

func (c *Cache) verifyTree(leases []*Lease) error {
	t := &c.tree
	if len(t.byHash)+len(t.unused)+1 != len(t.nodes) {
		return fmt.Errorf("%d nodes are live and %d unused, of %d", len(t.byHash)+1, len(t.unused), len(t.nodes))
	}
	pins := make([]int32, len(t.nodes))
	for _, lease := range leases {
		pins[lease.tip]++
	}
	for _, id := range t.byHash {
		pins[t.nodes[id].parent]++
		if t.bare(id) {
			return fmt.Errorf("node %d has nothing to keep it", id)
		}
		if slot := t.nodes[id].snapshot; slot != noSlot && c.slots.slots[slot].node != id {
			return fmt.Errorf("node %d names slot %d, which is not its own", id, slot)
		}
		for g := range c.pools {
			if page := *t.page(id, g); page != noPage && c.pools[g].pages[page].node != id {
				return fmt.Errorf("node %d names page %d of group %d, which is not its own", id, page, g)
			}
		}
	}
	for id, count := range pins {
		if t.nodes[id].pins != count {
			return fmt.Errorf("node %d counts %d pins and has %d", id, t.nodes[id].pins, count)
		}
	}
	return nil
}
