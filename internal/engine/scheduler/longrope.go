package scheduler

import (
	"cmp"
	"math"
)

// Long reports that the sequence had more than Config.LongAfter tokens when it was last queued.
// LongRoPE then rotates every position differently, so long and short sequences share no pages,
// and one that grows across the limit is computed again.
func (q *Sequence) Long() bool { return q.Key.Long }

// setRope classes a sequence that has no pages by its present length.
func (s *Scheduler) setRope(q *Sequence) {
	q.ropeLimit = cmp.Or(s.config.LongAfter, math.MaxInt)
	q.Key.Long = q.Length > q.ropeLimit
	if q.Key.Long {
		q.ropeLimit = math.MaxInt
	}
}

// outgrown reports that a short sequence has crossed the limit. No step includes it then.
func (q *Sequence) outgrown() bool { return q.Length > q.ropeLimit }
