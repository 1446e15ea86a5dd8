package kvcache

import (
	"slices"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
)

// heldSlots is the part of a lease that is recurrent state.
type heldSlots struct {
	// own is noSlot in a cache without slots. source is the snapshot that the sequence
	// starts from until it has been read, and otherwise noSlot.
	own, source int32
	// writing has the snapshots that launched steps are taking.
	writing []int32
}

// Slot is the sequence's own slot.
func (l *Lease) Slot() int32 { return l.slots.own }

// Source is the slot that has the state at the position of the lease's match. It may be the lease's own.
func (l *Lease) Source() int32 {
	if l.slots.source == noSlot {
		return l.slots.own
	}
	return l.slots.source
}

// SlotUsage is the state of the pool of slots. The evictable ones are snapshots.
func (c *Cache) SlotUsage() Usage {
	p := &c.slots
	return Usage{Used: p.used, Evictable: p.available() - len(p.free), Free: len(p.free), Evicted: p.evicted}
}

// AvailableSlots is how many more leases the pool of slots allows.
func (c *Cache) AvailableSlots() int { return c.slots.available() }

func (c *Cache) recurrent() bool { return len(c.slots.slots) > 0 }

// acquireSlots needs only one available slot: if that is the match's snapshot, the lease takes it over.
func (c *Cache) acquireSlots(match Match) heldSlots {
	held := heldSlots{own: noSlot, source: noSlot}
	if !c.recurrent() {
		return held
	}
	if match.resumes {
		held.source = c.tree.nodes[match.path[len(match.path)-1]].snapshot
		c.slots.hold(held.source)
		c.slots.touch(held.source, Major)
	}
	if held.own = c.allocateSlot(Major); held.own != noSlot {
		return held
	}
	if held.source == noSlot || c.slots.slots[held.source].holders > 1 {
		panic("kvcache: allocation from a full pool of slots")
	}
	c.detachSnapshot(held.source)
	c.slots.slots[held.source] = slotState{holders: 1}
	c.slots.evicted++
	return heldSlots{own: held.source, source: noSlot}
}

// allocateSlot returns noSlot if nothing makes way for the rank.
func (c *Cache) allocateSlot(rank Rank) int32 {
	if len(c.slots.free) == 0 {
		victim := c.slots.victim(rank)
		if victim == noSlot {
			return noSlot
		}
		c.prune(c.evictSnapshot(victim))
		c.slots.evicted++
	}
	return c.slots.take()
}

// evictSnapshot frees an evictable slot, and returns the node that had it.
func (c *Cache) evictSnapshot(slot int32) nodeID {
	id := c.slots.slots[slot].node
	c.detachSnapshot(slot)
	c.slots.makeFree(slot)
	return id
}

func (c *Cache) detachSnapshot(slot int32) {
	node := &c.tree.nodes[c.slots.slots[slot].node]
	node.snapshot = noSlot
	c.publish(pagehash.Snapshot(node.hash), false)
}

// DropSource says that no step will read the lease's [Lease.Source] again.
func (c *Cache) DropSource(lease *Lease) {
	if lease.slots.source != noSlot {
		c.slots.drop(lease.slots.source)
		lease.slots.source = noSlot
	}
}

// BeginSnapshot finds a slot for a step to write a snapshot to, if one can be spared.
// The lease holds it until KeepSnapshot or its release.
func (c *Cache) BeginSnapshot(lease *Lease, rank Rank) (slot int32, ok bool) {
	if slot = c.allocateSlot(rank); slot == noSlot {
		return noSlot, false
	}
	c.slots.slots[slot].snapshot, c.slots.slots[slot].rank = true, rank
	lease.slots.writing = append(lease.slots.writing, slot)
	return slot, true
}

// KeepSnapshot lets other sequences find a slot of BeginSnapshot, which now has the state before
// position. That is the end of a page which the lease has offered.
func (c *Cache) KeepSnapshot(lease *Lease, slot int32, position int) {
	index := slices.Index(lease.slots.writing, slot)
	lease.slots.writing = slices.Delete(lease.slots.writing, index, index+1)
	c.attachSnapshot(c.nodeAt(lease, position), slot, c.slots.slots[slot].rank)
	c.slots.drop(slot)
}

// KeepOwnSlot is KeepSnapshot for the lease's own slot. The lease can then only be released.
func (c *Cache) KeepOwnSlot(lease *Lease, position int, rank Rank) {
	c.attachSnapshot(c.nodeAt(lease, position), lease.slots.own, rank)
}

// RefreshSnapshot makes the snapshot at a position of the lease, if there is one, the most recently used.
func (c *Cache) RefreshSnapshot(lease *Lease, position int) {
	if slot := c.tree.nodes[c.nodeAt(lease, position)].snapshot; slot != noSlot {
		c.slots.touch(slot, Minor)
	}
}

// nodeAt is the node of the lease's page that ends at position, or root if the tree does not have it.
func (c *Cache) nodeAt(lease *Lease, position int) nodeID {
	behind := lease.offered - position/c.pageSize
	if behind < 0 {
		return root
	}
	id := lease.tip
	for range behind {
		id = c.tree.nodes[id].parent
	}
	return id
}

// attachSnapshot makes a used slot the node's, unless the node has an equal one.
func (c *Cache) attachSnapshot(id nodeID, slot int32, rank Rank) {
	if id == root {
		return
	}
	node := &c.tree.nodes[id]
	if node.snapshot == noSlot {
		node.snapshot = slot
		c.slots.slots[slot].snapshot, c.slots.slots[slot].node = true, id
		c.publish(pagehash.Snapshot(node.hash), true)
	}
	c.slots.touch(node.snapshot, rank)
}

func (c *Cache) releaseSlots(lease *Lease) {
	if !c.recurrent() {
		return
	}
	c.DropSource(lease)
	for _, slot := range lease.slots.writing {
		c.slots.drop(slot)
	}
	c.slots.drop(lease.slots.own)
}

// evictable reports a snapshot that only the tree holds.
func (c *Cache) evictable(slot int32) bool {
	return slot != noSlot && c.slots.slots[slot].node != root && c.slots.slots[slot].holders == 0
}
