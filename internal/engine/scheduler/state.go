package scheduler

import (
	"cmp"
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// statePool is the accounting of recurrent state.
//
// A sequence needs one slot from its admission to its release and never a second, so state
// causes no retraction. Snapshots get what is left once a step's admissions are settled.
type statePool struct {
	slots int
	// A snapshot's position is a multiple of alignment, and so is interval.
	alignment, interval int
	// What the current admission pass found offline sequences to hold: those that can be retracted, and the others.
	displaceable, pinned int
	// promised counts the sequences which that pass has left waiting only for room in a step. They
	// keep their turn, or imports, which are admitted between steps, would take every slot that comes free.
	promised int
}

func newStatePool(config Config) statePool {
	alignment := config.PageSize
	for alignment%backend.ScanBlock != 0 {
		alignment += config.PageSize
	}
	interval := cmp.Or(config.SnapshotInterval, DefaultSnapshotInterval)
	interval = (interval + alignment - 1) / alignment * alignment
	return statePool{slots: config.StateSlots, alignment: alignment, interval: interval}
}

// recurrentState is what a sequence's own slot will hold once its launched steps have ended.
type recurrentState struct {
	// base is that of [backend.State]. Until the slot is filled, it is the base of the lease's source.
	base   int
	filled bool
	// spoiled says that a step was cut short, which may have left the layers at different bases.
	spoiled bool
	// Snapshots before planned have had their chance.
	planned int
	// branch, unless 0, is where the prompt left the cached pages, well after their last snapshot.
	branch int
}

// StateSlot is the sequence's slot of recurrent state while it has pages.
func (q *Sequence) StateSlot() int32 { return q.lease.Slot() }

func (s *Scheduler) measureState() {
	s.state.displaceable, s.state.pinned, s.state.promised = 0, 0, 0
	if s.state.slots == 0 {
		return
	}
	for _, list := range [...][]*Sequence{s.running, s.committed, s.parked} {
		for _, q := range list {
			if q.displaceable() {
				s.state.displaceable++
			} else if q.Offline {
				s.state.pinned++
			}
		}
	}
}

// hasState reports that one more sequence can have its state at once.
func (s *Scheduler) hasState() bool {
	return s.state.slots == 0 || s.cache.AvailableSlots() > s.state.promised
}

// canHaveState reports that q can have its state, or could after displaceFor.
func (s *Scheduler) canHaveState(q *Sequence) bool {
	switch {
	case s.state.slots == 0:
		return true
	case !q.Offline:
		return s.hasState() || s.state.displaceable > 0
	case q.pins() && s.state.pinned >= max(1, s.state.slots/pinnedDivisor):
		return false
	}
	return s.hasState()
}

// startState follows the acquisition of a match.
func (s *Scheduler) startState(q *Sequence, match kvcache.Match) {
	q.recurrent = recurrentState{base: match.Position, planned: match.Position + 1, branch: s.branchSnapshot(match)}
}

// importedState records that the slot holds what the prefill worker's last chunk left.
func (q *Sequence) importedState() {
	base := backend.BlockStart(q.done - 1)
	q.recurrent = recurrentState{base: base, filled: true, planned: base}
}

// revocable is how many tokens after position a step can compute and then take back.
func (s *Scheduler) revocable(position int) int {
	if s.state.slots == 0 {
		return math.MaxInt
	}
	return backend.BlockStart(position) + backend.ScanBlock - 1 - position
}

// planStates fills in the State of a batch's entries.
func (s *Scheduler) planStates(b *Batch) {
	if s.state.slots == 0 {
		return
	}
	for i := range b.Entries {
		entry := &b.Entries[i]
		q := entry.Sequence
		entry.State = backend.State{Slot: q.lease.Slot(), From: q.lease.Slot(), Base: q.recurrent.base}
		if !q.recurrent.filled {
			entry.State.From = q.lease.Source()
		}
		entry.State.Snapshots = s.planSnapshots(b, entry)
		q.recurrent.base = backend.BlockStart(entry.Start + entry.Len - 1)
		q.recurrent.filled = true
	}
}
