package cpu

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// checkStates reports why the layer's pool cannot serve sequences.
func (j *recurJob) checkStates(sequences []backend.Sequence) error {
	j.written = j.written[:0]
	for i := range sequences {
		s := &sequences[i]
		if s.Len == 0 {
			continue
		}
		if err := checkPositions(s); err != nil {
			return err
		}
		j.written = append(j.written, s.State.Slot)
		for _, snapshot := range s.State.Snapshots {
			j.written = append(j.written, snapshot.Slot)
		}
	}
	if err := j.pool.check(j.layer.Layer, j.written); err != nil {
		return err
	}
	slices.Sort(j.written)
	for i := 1; i < len(j.written); i++ {
		if j.written[i] == j.written[i-1] {
			return fmt.Errorf("a step writes slot %d twice", j.written[i])
		}
	}
	for i := range sequences {
		if err := j.checkSource(&sequences[i]); err != nil {
			return err
		}
	}
	return nil
}

func checkPositions(s *backend.Sequence) error {
	base := s.State.Base
	if base < 0 || base%scanBlock != 0 || s.Start < base || s.Start > base+scanBlock {
		return fmt.Errorf("position %d does not follow from a state whose base is %d", s.Start, base)
	}
	least := max(base, 1)
	for _, snapshot := range s.State.Snapshots {
		if at := snapshot.Position; at%scanBlock != 0 || at < least || at >= s.Start+s.Len {
			return fmt.Errorf("a snapshot at %d is not on the way from %d to %d", at, base, s.Start+s.Len)
		}
		least = snapshot.Position
	}
	return nil
}

// checkSource checks the snapshot that a sequence starts from, if it does.
func (j *recurJob) checkSource(s *backend.Sequence) error {
	from := s.State.From
	if s.Len == 0 || s.Start == 0 || from == s.State.Slot {
		return nil
	}
	if s.State.Base != s.Start {
		return fmt.Errorf("a sequence cannot start at %d from a snapshot at %d", s.Start, s.State.Base)
	}
	// A sequence reads its source before it takes a snapshot, so that may replace it.
	own := slices.ContainsFunc(s.State.Snapshots, func(snapshot backend.Snapshot) bool { return snapshot.Slot == from })
	if _, written := slices.BinarySearch(j.written, from); written && !own {
		return fmt.Errorf("a sequence starts from slot %d, which another writes", from)
	}
	return j.pool.check(j.layer.Layer, []int32{from})
}
