package scheduler

// Pause says that an entry's token cannot be sampled yet. It takes the entry's last known
// token and its guesses back, as if they were never launched, and the sequence sits out
// until Resume, with its pages and without a slot. The entry's batch must be the only
// unfinished one.
func (s *Scheduler) Pause(entry *Entry) {
	q, taken := entry.Sequence, 1+entry.Draft
	entry.Len -= taken
	entry.Rows -= taken
	entry.Samples, entry.Draft = false, 0
	q.launched -= taken
	q.unsampled--
	s.setPaused(q, true)
}

// Resume ends a pause, if there is one. The sequence does not wait for a slot: if too many
// are running, they take turns until enough have ended.
func (s *Scheduler) Resume(q *Sequence) { s.setPaused(q, false) }

func (s *Scheduler) setPaused(q *Sequence, paused bool) {
	s.tally(q, -1)
	q.paused = paused && q.state == Running
	s.tally(q, +1)
}
