package scheduler

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// Load is the scheduler's gauges.
type Load struct {
	// Sequences in each state.
	Waiting, Retracted, Inflight, Prealloc, Transfer, Running int
	// Paused sequences are in state Running. They hold no slot, so the gauge Running leaves them out.
	Paused int
	// RunningTokens sums the lengths of the running and paused sequences.
	RunningTokens int
	// QueuedTokens sums the lengths of the waiting and retracted sequences, and
	// QueuedUncachedTokens the part of them whose KV was missing when they were queued.
	QueuedTokens, QueuedUncachedTokens int
	// PendingPrefillTokens are still to compute, for queued and running sequences.
	PendingPrefillTokens int
	// PendingPreallocTokens sums the lengths of the sequences in state Prealloc.
	PendingPreallocTokens int
	// Reserve is the share of the remaining tokens that admission reserves, in thousandths.
	Reserve int
	// Offline is the part of the gauges above that is offline work.
	Offline OfflineLoad
}

// OfflineLoad has the meanings of the fields of Load.
type OfflineLoad struct {
	// Queued counts all the sequences that Running does not.
	Running, Queued                             int
	RunningTokens, QueuedTokens                 int
	PendingPrefillTokens, PendingPreallocTokens int
}

// NewTokenRatio is Reserve as a fraction.
func (l Load) NewTokenRatio() float64 { return float64(l.Reserve) / 1000 }

// PoolUsage is the state of one layer group's pool, in tokens.
type PoolUsage struct {
	Used, Evictable, Free int
	// Evicted counts what the prefix cache has dropped to make room.
	Evicted uint64
	// Window is the group's attention window; 0 is full attention.
	Window int
}

// Counters are the scheduler's totals.
type Counters struct {
	// QueriedTokens were looked up in the prefix cache, and CachedTokens found there.
	QueriedTokens, CachedTokens uint64
	// Prefill tokens. Recomputed ones had lost their KV in a retraction.
	ComputedTokens, RecomputedTokens    uint64
	GeneratedTokens                     uint64
	RetractedSequences, RetractedTokens uint64
	// OfflineRetracted counts the retractions of offline work, which the two above leave out.
	OfflineRetracted uint64
	// Drafts counts the entries that had guesses.
	Drafts, AcceptedTokens, RejectedTokens uint64
}

// tally sums over the sequences in one state.
type tally struct {
	sequences, tokens, missing int
	// Of the sequences, so many are paused, and so many others are displaceable.
	paused, displaceable int
}

type tallies [stateCount]tally

func (t *tallies) add(q *Sequence, sign int) {
	t[q.state].sequences += sign
	t[q.state].tokens += sign * q.Length
	t[q.state].missing += sign * q.missing
	if q.paused {
		t[q.state].paused += sign
	} else if q.displaceable() {
		t[q.state].displaceable += sign
	}
}

// tally brackets, with signs -1 and +1, every change to what it sums.
func (s *Scheduler) tally(q *Sequence, sign int) {
	if q.state == Ended {
		return
	}
	s.tallies.add(q, sign)
	s.classOf(q).tallies.add(q, sign)
}

func (s *Scheduler) count(entry *Entry) {
	q, c := entry.Sequence, &s.counters
	if entry.Start < q.prefillEnd {
		again := min(max(q.lost-entry.Start, 0), entry.Len)
		c.RecomputedTokens += uint64(again)
		c.ComputedTokens += uint64(entry.Len - again)
	}
	if entry.Samples {
		c.GeneratedTokens += uint64(1 + entry.Accepted)
	}
	if entry.Draft > 0 {
		c.Drafts++
		c.AcceptedTokens += uint64(entry.Accepted)
		c.RejectedTokens += uint64(entry.Draft - entry.Accepted)
	}
}

// Load takes constant time.
func (s *Scheduler) Load() Load {
	load, offline := s.tallies.load(), s.offline.tallies.load()
	load.Reserve = s.reserve
	load.Offline = OfflineLoad{
		Running:               offline.Running,
		Queued:                offline.Waiting + offline.Retracted + offline.Inflight + offline.Prealloc + offline.Transfer + offline.Paused,
		RunningTokens:         offline.RunningTokens,
		QueuedTokens:          offline.QueuedTokens,
		PendingPrefillTokens:  offline.PendingPrefillTokens,
		PendingPreallocTokens: offline.PendingPreallocTokens,
	}
	return load
}

func (t *tallies) load() Load {
	uncached := t[Waiting].missing + t[Retracted].missing
	return Load{
		Waiting:               t[Waiting].sequences,
		Retracted:             t[Retracted].sequences,
		Inflight:              t[Inflight].sequences,
		Prealloc:              t[Prealloc].sequences,
		Transfer:              t[Transfer].sequences,
		Running:               t[Running].sequences - t[Running].paused,
		Paused:                t[Running].paused,
		RunningTokens:         t[Running].tokens,
		QueuedTokens:          t[Waiting].tokens + t[Retracted].tokens,
		QueuedUncachedTokens:  uncached,
		PendingPrefillTokens:  uncached + t[Running].missing,
		PendingPreallocTokens: t[Prealloc].tokens,
	}
}

// Counters returns the totals since New.
func (s *Scheduler) Counters() Counters { return s.counters }

// Usage is the state of a group's pool, in pages.
func (s *Scheduler) Usage(group int) kvcache.Usage { return s.cache.Usage(group) }

// StateUsage is the state of the pool of recurrent state, in slots. The evictable ones are snapshots.
func (s *Scheduler) StateUsage() kvcache.Usage { return s.cache.SlotUsage() }

// AppendPools appends the state of each group's pool to a buffer, which may be nil.
func (s *Scheduler) AppendPools(buffer []PoolUsage) []PoolUsage {
	pageSize := s.config.PageSize
	for g := range s.groups {
		pages := s.Usage(g)
		buffer = append(buffer, PoolUsage{
			Used:      pages.Used * pageSize,
			Evictable: pages.Evictable * pageSize,
			Free:      pages.Free * pageSize,
			Evicted:   pages.Evicted * uint64(pageSize),
			Window:    s.groups[g].Window,
		})
	}
	return buffer
}

// Leaks reports, in constant time, pages or state that are held although no sequence is left.
func (s *Scheduler) Leaks() bool {
	if s.unfinished+len(s.running)+len(s.committed)+len(s.parked) > 0 {
		return false
	}
	for g, group := range s.groups {
		if s.cache.Usage(g).Used > 0 || group.charged > 0 {
			return true
		}
	}
	return s.StateUsage().Used > 0
}

// Verify checks the gauges, the charges and every page and slot against the sequences.
func (s *Scheduler) Verify() error {
	all := slices.Concat(s.online.queue, s.online.retracted, s.offline.queue, s.offline.retracted, s.parked, s.committed, s.running)
	var recount Scheduler
	for _, q := range all {
		recount.tally(q, +1)
	}
	if recount.tallies != s.tallies || recount.online.tallies != s.online.tallies || recount.offline.tallies != s.offline.tallies {
		return fmt.Errorf("the gauges are %v, and the sequences add up to %v", s.tallies, recount.tallies)
	}
	for age := 1; age <= s.unfinished; age++ {
		for _, entry := range s.batches[(s.scheduled-age)%len(s.batches)].Entries {
			if !slices.Contains(all, entry.Sequence) {
				all = append(all, entry.Sequence)
			}
		}
	}
	holders := slices.DeleteFunc(all, func(q *Sequence) bool { return q.lease == nil })
	leases := make([]*kvcache.Lease, len(holders))
	for i, q := range holders {
		leases[i] = q.lease
	}
	for g := range s.groups {
		if err := s.verifyCharges(g, holders); err != nil {
			return fmt.Errorf("group %d: %w", g, err)
		}
	}
	return s.cache.Verify(leases)
}

func (s *Scheduler) verifyCharges(g int, holders []*Sequence) error {
	charged := 0
	for _, q := range holders {
		if held := q.lease.Held(g); held > q.charged[g] {
			return fmt.Errorf("sequence %d holds %d pages and is charged %d", q.arrival, held, q.charged[g])
		}
		charged += q.charged[g]
	}
	if group := s.groups[g]; group.Window > 0 && (charged != group.charged || charged > group.Pages) {
		return fmt.Errorf("%d pages are charged and %d counted, of %d", charged, group.charged, group.Pages)
	}
	return nil
}
