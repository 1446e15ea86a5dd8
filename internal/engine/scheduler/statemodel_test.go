package scheduler

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// stateSlot models a slot of recurrent state. The zero value is garbage.
type stateSlot struct {
	base int
	// digests has that of the token before base, and then those of the tokens computed since.
	digests []uint64
}

// stateAt is what a sequence's slot should hold with the given base and end.
func stateAt(q *Sequence, base, end int) stateSlot {
	slot := stateSlot{base: base}
	for p := base - 1; p < end; p++ {
		slot.digests = append(slot.digests, digest(q, p))
	}
	return slot
}

// holds reports that a step can go on from the slot.
func (s stateSlot) holds(want stateSlot) bool {
	return s.base == want.base && len(s.digests) >= len(want.digests) && slices.Equal(s.digests[:len(want.digests)], want.digests)
}

// checkStates holds a batch to the contract of [backend.State].
func (w *world) checkStates(b *Batch) {
	var written, read []int32
	for _, entry := range b.Entries {
		state := entry.State
		written = append(written, state.Slot)
		if state.From != state.Slot {
			read = append(read, state.From)
		}
		if entry.Start < state.Base || entry.Start > state.Base+backend.ScanBlock || state.From != state.Slot && state.Base != entry.Start {
			w.Fatalf("%+v cannot start from its state", entry)
		}
		earliest := max(1, state.Base)
		for _, snapshot := range state.Snapshots {
			if p := snapshot.Position; p%backend.ScanBlock != 0 || p < earliest || p >= entry.Start+entry.Len {
				w.Fatalf("%+v cannot take a snapshot at %d", entry, p)
			}
			earliest = snapshot.Position + 1
			written = append(written, snapshot.Slot)
		}
	}
	for i, slot := range written {
		if slices.Contains(written[:i], slot) || slices.Contains(read, slot) {
			w.Fatalf("slot %d is written and has another use in the step", slot)
		}
	}
}

// scan does to the slots what a device would, with an entry as it was launched. Tokens from right on are wrong.
func (w *world) scan(entry Entry, right int, abandoned bool) {
	q, state := entry.Sequence, entry.State
	sound := entry.Start == 0 || w.states[state.From].holds(stateAt(q, state.Base, entry.Start))
	if !sound && q.State() != Ended {
		w.Fatalf("sequence %d reads wrong state at position %d", q.arrival, entry.Start)
	}
	write := func(slot int32, base, end int) {
		w.states[slot] = stateSlot{}
		if sound && !abandoned && base <= right {
			w.states[slot] = stateAt(q, base, min(end, right))
		}
	}
	for _, snapshot := range state.Snapshots {
		write(snapshot.Slot, snapshot.Position, snapshot.Position)
	}
	end := entry.Start + entry.Len
	write(state.Slot, backend.BlockStart(end-1), end)
}
