package placement

import "slices"

// A model with recurrent layers needs one slot of state for each sequence that has pages, on
// both of its workers. Snapshots fill the other slots, and give way.

// stateSlots is 0 for a model without recurrent layers.
func (w *worker) stateSlots() int { return int(w.Capacity.GetStateSlots()) }

func (w *worker) hasFewerSlotsThanBatch() bool {
	return w.slots() < int(w.Capacity.GetMaxRunningRequests())
}

// lacksState reports that every slot is held or waited for. Unlike a place in the batch, a slot
// stays taken while its request waits for a token mask or for its transfer to end.
func (w *worker) lacksState() bool {
	slots := w.stateSlots()
	return slots > 0 && w.sequences()+w.reported.inflight+w.reported.masking >= slots
}

// limitedByState reports that the slots, and not the batch, keep r from a decode worker.
func (w *worker) limitedByState(r *request) bool {
	switch {
	case w.stateSlots() == 0 || !w.couldDecode(r):
		return false
	case w.hasFewerSlotsThanBatch():
		// The router's own count can be the higher one, while it relays the ends of streams.
		return w.lacksState() || w.sequences() >= w.usableSlots(r) || !w.hasSlot(r)
	}
	return w.lacksState() && w.sequences() < w.usableSlots(r)
}

// stateIsTheLimit reports that some decode worker would take r if it had more slots.
func (p *Placer) stateIsTheLimit(r *request) bool {
	return slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.limitedByState(r) })
}
