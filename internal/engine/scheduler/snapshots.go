package scheduler

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/kvcache"
)

const (
	// DefaultSnapshotInterval is the most tokens between two snapshots of an answer, or of a prompt's end.
	DefaultSnapshotInterval = 256
	// denseIntervals is how many intervals before a prompt's end each have a snapshot.
	denseIntervals = 8
	// turnMargin is how many tokens at the end of a prompt a chat template may write differently in the next turn.
	turnMargin = 16
	// A branch gets a snapshot if that saves this fraction of an interval.
	branchGainDivisor = 4
)

// SnapshotInterval is the interval in use: that of the Config, rounded up to where snapshots can be.
// It is 0 without recurrent state.
func (s *Scheduler) SnapshotInterval() int {
	if s.state.slots == 0 {
		return 0
	}
	return s.state.interval
}

// alignDown is the last position up to the given one at which a snapshot can be.
func (p *statePool) alignDown(position int) int { return position / p.alignment * p.alignment }

// nextTurn is the position from which the next turn of a chat is sure to go on.
func (s *Scheduler) nextTurn(q *Sequence) int {
	prompt := q.firstLength - q.Resumed
	return s.state.alignDown(max(0, prompt-turnMargin))
}

// branchSnapshot is where the next request that leaves the cached pages at the same place should go on, or 0.
func (s *Scheduler) branchSnapshot(match kvcache.Match) int {
	branch := s.state.alignDown(match.Branch)
	if saved := branch - match.Position; s.state.slots == 0 || saved < s.state.interval/branchGainDivisor {
		return 0
	}
	return branch
}

// snapshotRank says whether an aligned position of a sequence is worth a snapshot, and how much.
func (s *Scheduler) snapshotRank(q *Sequence, position int) (rank kvcache.Rank, wanted bool) {
	switch position {
	case s.nextTurn(q), q.recurrent.branch:
		return q.bestRank(), true
	case s.state.alignDown(q.firstLength - 1): // serves the same prompt again, as for its other choices
		if q.Role == Decode {
			return q.bestRank(), true // an import has no earlier state
		}
		return kvcache.Minor, true
	}
	if position%s.state.interval != 0 {
		return kvcache.Minor, false
	}
	// Further back, the gaps double as the distance does.
	stride := 1
	if distance := (q.prefillEnd - position) / s.state.interval; distance >= denseIntervals {
		stride <<= bits.Len(uint(distance)) - 1
	}
	return kvcache.Minor, position/s.state.interval%stride == 0
}

// bestRank keeps bulk work from flushing the snapshots of online work.
func (q *Sequence) bestRank() kvcache.Rank {
	if q.Offline {
		return kvcache.Minor
	}
	return kvcache.Major
}

// planSnapshots finds slots for the snapshots that an entry passes. If there are too few,
// the major snapshots go first, and then the later ones.
func (s *Scheduler) planSnapshots(b *Batch, entry *Entry) []backend.Snapshot {
	q, first := entry.Sequence, len(b.snapshots)
	end := entry.Start + entry.Len
	for _, turn := range [...]kvcache.Rank{kvcache.Major, kvcache.Minor} {
		for position := s.state.alignDown(end - 1); position >= max(1, q.recurrent.planned); position -= s.state.alignment {
			if rank, wanted := s.snapshotRank(q, position); !wanted || rank != turn {
				continue
			}
			slot, ok := s.cache.BeginSnapshot(q.lease, turn)
			if !ok {
				break
			}
			b.snapshots = append(b.snapshots, backend.Snapshot{Position: position, Slot: slot})
		}
	}
	q.recurrent.planned = max(q.recurrent.planned, end)
	planned := slices.Clip(b.snapshots[first:])
	slices.SortFunc(planned, func(a, b backend.Snapshot) int { return cmp.Compare(a.Position, b.Position) })
	return planned
}

// keepSnapshots puts those of a finished entry into the prefix cache.
func (s *Scheduler) keepSnapshots(entry *Entry) {
	q := entry.Sequence
	s.cache.DropSource(q.lease)
	if len(entry.State.Snapshots) > 0 {
		s.offer(q)
	}
	for _, snapshot := range entry.State.Snapshots {
		s.cache.KeepSnapshot(q.lease, snapshot.Slot, snapshot.Position)
	}
}

// leaveState makes the slot of a sequence that is being released a snapshot at its base, which
// costs no copy. A step that ended after the sequence was removed may have taken the base too far.
func (s *Scheduler) leaveState(q *Sequence) {
	state := q.recurrent
	if s.state.slots == 0 || !state.filled {
		return
	}
	s.cache.RefreshSnapshot(q.lease, s.nextTurn(q)) // it has aged while the answer was generated
	if !state.spoiled && state.base <= q.done && state.base%s.state.alignment == 0 {
		s.cache.KeepOwnSlot(q.lease, state.base, q.bestRank())
	}
}
