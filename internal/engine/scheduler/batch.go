package scheduler

import (
	"cmp"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// contextPools bounds the tokens that a step's long sequences attend to, in multiples of the
// pool. Only shared pages can exceed that, as with many choices after one long prompt.
const contextPools = 2

// Batch is the work of one step. It is valid until Schedule is called after its Finish.
type Batch struct {
	Entries []Entry
	Size
	// Abandoned is set by the driver before Finish, if the step was cut short.
	Abandoned bool

	snapshots []backend.Snapshot // backs those of the entries
	// What is left of the step's budgets.
	tokens, prefill, rows, entries, context int
	// youngest is the latest arrival among the prefills in the batch.
	youngest uint64
	// awaited says that the batch has a prefill which does not yield.
	awaited bool
	// rotated says that the next step's order is settled, which offline work must not undo.
	rotated bool
}

// Size is what a step's duration depends on.
type Size struct {
	Tokens        int
	PrefillTokens int
	// PrefillPairs counts the query-key pairs of the prefill tokens, under full attention.
	PrefillPairs int
	// PartialChunks counts the prefills that the step advances and does not finish.
	PartialChunks   int
	DecodeSequences int
	// DecodeContextTokens sums the lengths of the decoding sequences.
	DecodeContextTokens int
	// The part of the counts above that is offline work.
	OfflinePrefillTokens, OfflinePrefillPairs, OfflineDecodeSequences int
}

// Entry is one sequence's part of a batch: the Len tokens from position Start on. In a
// pipelined step, the token at Sequence.Length is the one that the step before samples.
type Entry struct {
	Sequence   *Sequence
	Start, Len int
	// Rows is how many of the last tokens need logits.
	Rows int
	// Samples reports that the step adds a token to the sequence.
	Samples bool
	// Draft is how many of the last tokens are guesses. The driver sets Accepted to the
	// number that proved right, each of which adds one more token.
	Draft, Accepted int
	// State is zero for a model without recurrent layers.
	State backend.State
}

// Schedule returns the next batch, or nil if nothing can run until something else happens.
// Online decoding goes first, then online prefills, then offline work, and guesses get the rest.
func (s *Scheduler) Schedule() *Batch {
	s.withheld = false
	s.seatCommitted()
	if s.lacksPages() {
		if s.unfinished > 0 {
			return nil // pages cannot be taken from under a launched step
		}
		s.relieve()
	}
	b := &s.batches[s.scheduled%len(s.batches)]
	clear(b.Entries)
	*b = Batch{
		Entries:   b.Entries[:0],
		snapshots: b.snapshots[:0],
		tokens:    s.config.StepTokens,
		prefill:   s.config.PrefillTokens,
		rows:      s.config.LogitRows,
		entries:   s.config.MaxRunning,
		context:   contextPools * s.poolTokens(),
	}
	s.addOnline(b)
	online := len(b.Entries)
	s.addOffline(b)
	// Offline guesses would lengthen a step that online work shares.
	for i := range cmp.Or(online, len(b.Entries)) {
		s.addDraft(b, &b.Entries[i])
	}
	if len(b.Entries) == 0 {
		return nil
	}
	s.planStates(b)
	if b.DecodeSequences > 0 {
		s.reserve = max(minReserve, s.reserve-reserveDecay)
	}
	s.scheduled++
	s.unfinished++
	return b
}

func (s *Scheduler) addOnline(b *Batch) {
	if !s.config.Unmixed {
		s.addDecodes(b, &s.online)
	}
	s.addOnlinePrefills(b)
	if s.config.Unmixed && b.PrefillTokens == 0 {
		s.addDecodes(b, &s.online)
	}
}

func (b *Batch) hasRoom() bool { return min(b.tokens, b.rows, b.entries) > 0 }

// addDecodes adds a token for each decoding sequence of a class. If some are left out, because
// their contexts are too long or a Resume has left too few slots, they go first in the next step.
func (s *Scheduler) addDecodes(b *Batch, c *class) {
	if c.tallies[Running].sequences == 0 {
		return
	}
	fairContext := s.poolTokens() / s.config.MaxRunning
	firstLeftOut := len(s.running)
	for i, q := range s.running {
		if q.Offline != c.offline || !q.decodable() {
			continue
		}
		excess := max(0, min(q.launched, s.widestWindow)-fairContext)
		if !b.hasRoom() || excess > 0 && b.context <= 0 {
			firstLeftOut = min(firstLeftOut, i)
		} else if s.claim(q, q.launched+1) && s.reach(q) > q.launched {
			b.context -= excess
			b.DecodeSequences++
			b.DecodeContextTokens += q.launched + 1
			s.add(b, Entry{Sequence: q, Start: q.launched, Len: 1, Rows: 1, Samples: true})
		}
	}
	if firstLeftOut < len(s.running) && !b.rotated {
		rotate(s.running, firstLeftOut)
		b.rotated = true
	}
}

func (s *Scheduler) poolTokens() int { return s.groups[0].Pages * s.config.PageSize }

// rotate makes list[first] the first.
func rotate(list []*Sequence, first int) {
	slices.Reverse(list[:first])
	slices.Reverse(list[first:])
	slices.Reverse(list)
}

func (s *Scheduler) add(b *Batch, entry Entry) {
	q := entry.Sequence
	q.steps++
	if entry.Samples {
		q.unsampled++
	}
	s.launch(b, q, entry.Len, entry.Rows)
	b.entries--
	b.Entries = append(b.Entries, entry)
}

// addDraft extends a decoding entry. A guess is never worth a retraction.
func (s *Scheduler) addDraft(b *Batch, entry *Entry) {
	q := entry.Sequence
	useful := min(q.MaxLength-q.Length-1, q.ropeLimit-q.launched, s.revocable(entry.Start))
	count := min(q.Draft, s.config.MaxDraft, b.tokens, b.rows, useful)
	if count <= 0 || q.steps > 1 || entry.Start < q.prefillEnd {
		return
	}
	s.claim(q, q.launched+count)
	count = min(count, s.reach(q)-q.launched)
	entry.Draft = count
	entry.Len += count
	entry.Rows += count
	s.launch(b, q, count, count)
}

func (s *Scheduler) launch(b *Batch, q *Sequence, tokens, rows int) {
	q.launched += tokens
	for g := range s.groups {
		s.cache.Grow(q.lease, g, q.launched)
	}
	b.Tokens += tokens
	b.tokens -= tokens
	b.rows -= rows
}

// Finish reports that the oldest unfinished batch has been computed. The step may have
// been abandoned only if all of its sequences were removed.
func (s *Scheduler) Finish(b *Batch) {
	s.unfinished--
	for i := range b.Entries {
		entry := &b.Entries[i]
		q := entry.Sequence
		q.steps--
		q.recurrent.spoiled = q.recurrent.spoiled || b.Abandoned
		if q.state == Running {
			s.advance(entry)
		} else if q.steps == 0 {
			s.release(q) // removed meanwhile: what the step wrote is not trusted
		}
	}
	s.running = slices.DeleteFunc(s.running, func(q *Sequence) bool { return q.state != Running })
	s.grant()
}

func (s *Scheduler) advance(entry *Entry) {
	q := entry.Sequence
	rejected := entry.Draft - entry.Accepted
	s.count(entry)
	s.tally(q, -1)
	q.done = entry.Start + entry.Len - rejected
	q.launched -= rejected
	q.missing = max(0, q.prefillEnd-q.done)
	if entry.Samples {
		q.unsampled--
		q.Length += 1 + entry.Accepted
		q.Score = false
	}
	s.tally(q, +1)
	if entry.Start < q.prefillEnd {
		s.offer(q) // generated pages wait for the release, which keeps decode steps cheap
	}
	s.keepSnapshots(entry)
	s.slide(q)
	switch {
	case q.Length < q.MaxLength && q.outgrown():
		s.running = remove(s.running, q)
		s.requeue(q, NoBudget)
	case q.Length < q.MaxLength:
	case q.Role == Prefill:
		s.parked = append(s.parked, q)
		s.move(q, Inflight)
	default:
		s.end(q)
	}
}
