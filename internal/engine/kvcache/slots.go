package kvcache

const (
	noSlot int32 = -1
	// majorsPerMinor is how many major snapshots a full pool keeps for each minor one.
	majorsPerMinor = 2
)

// Rank says how likely a snapshot is to be used.
type Rank uint8

// The ranks. Minor snapshots have a share of the pool, beyond which they only replace each other.
const (
	Minor Rank = iota
	Major
)

// slotPool is the slots of recurrent state. Like a page, a slot is free, used or evictable.
// Slots are few and large, so eviction simply looks at all of them.
type slotPool struct {
	slots []slotState
	// free is a stack, so that memory nobody needs is never faulted in.
	free    []int32
	used    int
	evicted uint64
	clock   uint64
}

type slotState struct {
	holders int32
	// snapshot is false for a sequence's own slot. node is root until a snapshot is in the tree.
	snapshot bool
	rank     Rank
	node     nodeID
	lastUse  uint64
}

func newSlotPool(count int) slotPool {
	p := slotPool{slots: make([]slotState, count)}
	for slot := count - 1; slot >= 0; slot-- {
		p.free = append(p.free, int32(slot))
	}
	return p
}

func (p *slotPool) available() int { return len(p.slots) - p.used }

// take turns a free slot into a used one.
func (p *slotPool) take() int32 {
	last := len(p.free) - 1
	slot := p.free[last]
	p.free = p.free[:last]
	p.hold(slot)
	return slot
}

func (p *slotPool) hold(slot int32) {
	if p.slots[slot].holders++; p.slots[slot].holders == 1 {
		p.used++
	}
}

// drop removes a holder. The last one leaves a slot of the tree evictable, and any other free.
func (p *slotPool) drop(slot int32) {
	state := &p.slots[slot]
	if state.holders--; state.holders > 0 {
		return
	}
	p.used--
	if state.node == root {
		p.makeFree(slot)
	}
}

func (p *slotPool) makeFree(slot int32) {
	p.slots[slot] = slotState{}
	p.free = append(p.free, slot)
}

// touch makes a snapshot the most recently used, and of at least the given rank.
func (p *slotPool) touch(slot int32, rank Rank) {
	p.clock++
	state := &p.slots[slot]
	state.lastUse, state.rank = p.clock, max(state.rank, rank)
}

// victim is the snapshot to evict for a newcomer of the given rank, or noSlot. It is the least
// recently used of all or, once the minor ones have their share, of those.
func (p *slotPool) victim(newcomer Rank) int32 {
	var counts [Major + 1]int
	oldest, oldestMinor := noSlot, noSlot
	for i, state := range p.slots {
		if state.snapshot {
			counts[state.rank]++
		}
		if !state.snapshot || state.holders > 0 {
			continue
		}
		if oldest == noSlot || state.lastUse < p.slots[oldest].lastUse {
			oldest = int32(i)
		}
		if state.rank == Minor && (oldestMinor == noSlot || state.lastUse < p.slots[oldestMinor].lastUse) {
			oldestMinor = int32(i)
		}
	}
	// The shares are those after a major snapshot has made way.
	counts[newcomer]++
	counts[Major]--
	if counts[Minor]*majorsPerMinor > counts[Major] && (oldestMinor != noSlot || newcomer == Minor) {
		return oldestMinor
	}
	return oldest
}
