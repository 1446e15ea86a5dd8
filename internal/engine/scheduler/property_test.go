package scheduler

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/engine/kvcache"
)

// world drives a scheduler at random against a model of the pools' memory, in which a
// slot holds a digest of the salt and the tokens up to its position. A page that is freed
// early, shared wrongly or trusted before it is written shows as a wrong digest.
type world struct {
	*testing.T
	random   *rand.Rand
	config   Config
	s        *Scheduler
	memory   [][]uint64 // [group][page * pageSize + offset]
	states   []stateSlot
	live     []*Sequence
	launched []launchedBatch
	feed     *kvcache.Feed
	listed   map[uint64]bool
	// offlineQuarters is the share of the arrivals that are offline work.
	offlineQuarters int
	// scale stretches sequences, pools and steps, so that they span several blocks of a scan.
	scale            int
	pauses, outgrown int
}

// launchedBatch has the entries and page tables as the device got them.
type launchedBatch struct {
	*Batch
	entries []Entry
	tables  [][][]int32 // [entry][group]
}

// newWorld gives every second seed recurrent state, and every third LongRoPE.
func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{T: t, random: random, listed: map[uint64]bool{}, scale: 1 + 2*int(seed%2)}
	full := kvcache.Group{Pages: 4 + random.IntN(40*w.scale)}
	window := kvcache.Group{Pages: 3 + random.IntN(30), Window: 1 + random.IntN(12)}
	w.config = Config{
		PageSize:      1 + random.IntN(4),
		Groups:        [][]kvcache.Group{{full}, {window}, {full, window}}[random.IntN(3)],
		StepTokens:    1 + random.IntN(24*w.scale),
		PrefillTokens: random.IntN(12 * w.scale),
		LogitRows:     random.IntN(12),
		MaxRunning:    1 + random.IntN(8),
		MaxQueued:     1 + random.IntN(30),
		MaxDraft:      random.IntN(4),
		Pipelined:     random.IntN(2) == 0,
		OnChange:      w.changed,
	}
	if seed%2 == 1 {
		w.config.StateSlots, w.config.SnapshotInterval = 1+random.IntN(1<<random.IntN(6)), random.IntN(40)
		w.states = make([]stateSlot, w.config.StateSlots)
	}
	if seed%3 == 2 {
		w.config.LongAfter = 1 + random.IntN(30*w.scale)
	}
	w.offlineQuarters = random.IntN(4)
	w.s = New(w.config)
	w.feed = w.s.Subscribe()
	for _, group := range w.config.Groups {
		w.memory = append(w.memory, make([]uint64, group.Pages*w.config.PageSize))
	}
	return w
}

func (w *world) changed(q *Sequence) {
	if admitted := q.State() == Transfer || q.State() == Running && q.launched < q.prefillEnd; admitted && q.Offline && w.s.online.waits() {
		w.Fatal("admitted an offline sequence while an online one waits")
	}
	if q.State() == Transfer && w.states != nil {
		w.states[q.StateSlot()] = stateSlot{} // the import may begin at once
	}
	if q.State() != Retracted {
		return
	}
	if q.Role == Prefill || q.steps > 0 || q.lease != nil {
		w.Fatalf("retracted a sequence of role %d in %d launched steps", q.Role, q.steps)
	}
	if q.Obstacle() == NoState {
		return // it was retracted before, and now waits for a slot
	}
	if q.Obstacle() == NoBudget && q.Length == w.config.LongAfter+1 {
		w.outgrown++
		return
	}
	// Offline work makes way for online work of any age.
	older := func(other *Sequence) bool {
		if other.Offline != q.Offline {
			return q.Offline
		}
		return other.lease != nil && other.arrival < q.arrival
	}
	if !q.Offline && slices.ContainsFunc(slices.Concat(w.s.running, w.s.committed), (*Sequence).displaceable) {
		w.Fatal("retracted an online sequence before an offline one")
	}
	if !slices.ContainsFunc(w.live, older) {
		w.Fatal("retracted the oldest sequence")
	}
}

// script is all the tokens that a sequence will have, and the digest after each.
type script struct {
	tokens  []int32
	digests []uint64
}

// digest stands for a sequence's KV at a position.
func digest(q *Sequence, position int) uint64 {
	if position < 0 {
		return 1
	}
	value := q.Owner.(script).digests[position]
	if q.Long() {
		return ^value
	}
	return value
}

func (w *world) arrive() {
	salt := []string{"", "", "", "tenant"}[w.random.IntN(4)]
	maxLength := 2 + w.random.IntN(min(w.s.MaxLength(), 60*w.scale)-1)
	var plot script
	hash := pagehash.Root(salt)
	for range maxLength {
		var token int32 // mostly 0, so that prefixes are shared
		if w.random.IntN(12*w.scale*w.scale) == 0 {
			token = 1
		}
		hash = pagehash.Next(hash, []int32{token})
		plot.tokens, plot.digests = append(plot.tokens, token), append(plot.digests, hash)
	}
	length := 1 + w.random.IntN(maxLength-1)
	q := &Sequence{
		Role:      Role(w.random.IntN(3)),
		Key:       kvcache.Key{Salt: salt, Tokens: plot.tokens[:length]},
		Length:    length,
		MaxLength: maxLength,
		Priority:  int64(w.random.IntN(8) / 7),
		Offline:   w.random.IntN(4) < w.offlineQuarters,
		Yields:    w.random.IntN(8) == 0,
		Owner:     plot,
	}
	q.Score = q.Role != Decode && w.random.IntN(8) == 0
	w.live = append(w.live, q) // one that is refused stays in state Ended
	if err := w.s.Add(q); err != nil && !errors.Is(err, ErrQueueFull) {
		w.Fatal(err)
	}
}

func (w *world) slot(table []int32, group, position int) *uint64 {
	return &w.memory[group][int(table[position/w.config.PageSize])*w.config.PageSize+position%w.config.PageSize]
}

// attend checks the slots that the token at position reads, short of its own.
func (w *world) attend(q *Sequence, table []int32, group, position int) {
	start := 0
	if window := w.config.Groups[group].Window; window > 0 {
		start = max(0, position-window+1)
	}
	for p := start; p < position; p++ {
		if *w.slot(table, group, p) != digest(q, p) {
			w.Fatalf("sequence %d reads wrong KV at position %d of group %d", q.arrival, p, group)
		}
	}
}

func (w *world) schedule() bool {
	if len(w.launched) == 2 || len(w.launched) == 1 && !w.config.Pipelined {
		return false
	}
	b := w.s.Schedule()
	w.checkNoOnlineWaitsForOffline()
	if b == nil {
		return false
	}
	launched, tokens, rows := launchedBatch{Batch: b, entries: slices.Clone(b.Entries)}, 0, 0
	var offline Size
	for _, entry := range b.Entries {
		if q := entry.Sequence; q.Offline && entry.Start < q.prefillEnd {
			offline.PrefillTokens += entry.Len
		} else if q.Offline {
			offline.DecodeSequences++
		}
		w.checkRope(entry)
		var tables [][]int32
		for g := range w.memory {
			tables = append(tables, entry.Sequence.Pages(g))
		}
		launched.tables = append(launched.tables, tables)
		tokens, rows = tokens+entry.Len, rows+entry.Rows
	}
	if offline.PrefillTokens != b.OfflinePrefillTokens || offline.DecodeSequences != b.OfflineDecodeSequences ||
		offline.PrefillTokens > 0 && offline.PrefillTokens < b.PrefillTokens {
		w.Fatalf("a batch with the offline work %+v says %+v", offline, b.Size)
	}
	limits := w.s.config
	if tokens != b.Tokens || tokens > limits.StepTokens || b.PrefillTokens > limits.PrefillTokens ||
		rows > limits.LogitRows || len(b.Entries) > limits.MaxRunning {
		w.Fatalf("a batch of %d tokens and %d rows breaks its limits: %+v", tokens, rows, b.Size)
	}
	if w.states != nil {
		w.checkStates(b)
	}
	w.launched = append(w.launched, launched)
	return true
}

// checkRope compares an entry's class with the sequence's length at each token that the entry may sample.
func (w *world) checkRope(entry Entry) {
	q, end := entry.Sequence, entry.Start+entry.Len
	for _, length := range []int{max(q.Length, end-entry.Draft), max(q.Length, end)} {
		if after := w.config.LongAfter; q.Long() != (after > 0 && length > after) {
			w.Fatalf("sequence %d has %d tokens, and long is %v", q.arrival, length, q.Long())
		}
	}
}

// checkNoOnlineWaitsForOffline looks for an imported online sequence that offline work keeps from a slot.
func (w *world) checkNoOnlineWaitsForOffline() {
	waits := len(w.s.committed) > 0 && !w.s.committed[0].Offline
	if waits && !w.s.withheld && slices.ContainsFunc(w.s.running, holdsSlot) {
		w.Fatal("an online sequence waits for a slot that offline work holds")
	}
}

// pause finds that a mask is not ready for the step that is about to be sampled.
func (w *world) pause() {
	if len(w.launched) != 1 {
		return
	}
	entries := w.launched[0].Entries
	if entry := &entries[w.random.IntN(len(entries))]; entry.Samples {
		w.s.Pause(entry)
		w.pauses++
	}
}

func (w *world) finish() bool {
	if len(w.launched) == 0 {
		return false
	}
	b := w.launched[0]
	w.launched = w.launched[1:]
	wanted := slices.ContainsFunc(b.Entries, func(entry Entry) bool { return entry.Sequence.State() != Ended })
	b.Abandoned = !wanted && w.random.IntN(2) == 0
	for i := range b.Entries {
		entry := &b.Entries[i]
		q, plot := entry.Sequence, entry.Sequence.Owner.(script)
		entry.Accepted = w.random.IntN(entry.Draft + 1)
		if w.states != nil {
			w.scan(b.entries[i], q.Length+entry.Accepted, b.Abandoned)
		}
		for g, table := range b.tables[i] {
			for p := entry.Start; p < entry.Start+entry.Len; p++ {
				*w.slot(table, g, p) = 0 // a rejected guess, or an abandoned step
				if q.State() != Ended && p < entry.Start+entry.Len-entry.Draft+entry.Accepted {
					w.attend(q, table, g, p)
					*w.slot(table, g, p) = digest(q, p)
				}
			}
		}
		if entry.Samples && q.State() != Ended {
			q.Key.Tokens = plot.tokens[:q.Length+1+entry.Accepted]
			q.Draft = w.random.IntN(5)
		}
	}
	w.s.Finish(b.Batch)
	return true
}

// settle plays the other worker of a sequence that waits for one, or its mask.
func (w *world) settle(q *Sequence) bool {
	plot := q.Owner.(script)
	switch q.State() {
	case Transfer:
		for g := range w.memory {
			first, _ := q.Lacking(g)
			for p := first * w.config.PageSize; p < q.Length; p++ {
				*w.slot(q.Pages(g), g, p) = digest(q, p)
			}
		}
		if w.states != nil {
			w.states[q.StateSlot()] = stateAt(q, backend.BlockStart(q.Length-1), q.Length)
		}
		q.Key.Tokens = plot.tokens[:q.Length+1]
		w.s.Commit(q)
	case Inflight:
		for g := range w.memory {
			w.attend(q, q.Pages(g), g, q.Length-1)
		}
		if end := q.Length - 1; w.states != nil && !w.states[q.StateSlot()].holds(stateAt(q, backend.BlockStart(end-1), end)) {
			w.Fatalf("sequence %d exports wrong state", q.arrival)
		}
		w.s.Remove(q)
	case Running:
		defer w.s.Resume(q)
		return q.paused
	default:
		return false
	}
	return true
}

func (w *world) act() {
	w.live = slices.DeleteFunc(w.live, func(q *Sequence) bool { return q.State() == Ended })
	switch roll := w.random.IntN(100); {
	case roll < 12 || len(w.live) == 0:
		w.arrive()
	case roll < 15:
		w.s.Remove(w.live[w.random.IntN(len(w.live))])
	case roll < 16:
		w.s.FlushCache()
	case roll < 18:
		w.follow()
	case roll < 22:
		w.s.reserve = 0 // rash admission brings retractions
	case roll < 36:
		w.settle(w.live[w.random.IntN(len(w.live))])
	case roll < 40:
		w.pause()
	case roll < 72:
		w.schedule()
	default:
		w.finish()
	}
}

// follow applies the cache's feed, and compares the result with a fresh snapshot.
func (w *world) follow() {
	update, _ := w.feed.Drain()
	if update.Snapshot {
		clear(w.listed)
	}
	for _, hash := range update.Stored {
		w.listed[hash] = true
	}
	for _, hash := range update.Removed {
		delete(w.listed, hash)
	}
	fresh := w.s.Subscribe()
	defer fresh.Close()
	if snapshot, _ := fresh.Drain(); !slices.Equal(slices.Sorted(maps.Keys(w.listed)), snapshot.Stored) {
		w.Fatalf("the feed gives %d hashes, and a snapshot %d", len(w.listed), len(snapshot.Stored))
	}
}

func (w *world) verify() {
	if err := w.s.Verify(); err != nil {
		w.Fatal(err)
	}
}

// drain runs everything to its end, which must come without cancels.
func (w *world) drain() {
	for steps := 0; w.schedule() || w.finish() || slices.ContainsFunc(w.live, w.settle); steps++ {
		if steps > 100_000 {
			w.Fatal("livelock")
		}
	}
	w.verify()
	if load := w.s.Load(); load != (Load{Reserve: load.Reserve}) || w.s.Leaks() {
		w.Fatalf("stuck, or leaking, at %+v", load)
	}
	w.s.FlushCache()
	w.follow()
	if usage := w.s.StateUsage(); usage.Free != w.config.StateSlots {
		w.Fatalf("after a flush the state pool has %+v", usage)
	}
	for g, group := range w.config.Groups {
		if usage := w.s.Usage(g); usage.Free != group.Pages || len(w.listed) > 0 {
			w.Fatalf("after a flush group %d has %+v, and %d hashes are listed", g, usage, len(w.listed))
		}
	}
}

func TestPagesAndStateAreConservedUnderAnyOrderOfEvents(t *testing.T) {
	seeds := uint64(800)
	if testing.Short() {
		seeds = 60
	}
	var retracted, cached, accepted, evicted, pauses, resumed, snapshotsEvicted, outgrown uint64
	for seed := range seeds {
		w := newWorld(t, seed)
		func() {
			defer func() {
				if t.Failed() {
					t.Logf("seed %d: %+v", seed, w.config)
				}
			}()
			for range 500 {
				w.act()
				w.verify()
			}
			w.drain()
		}()
		counters := w.s.Counters()
		retracted += counters.RetractedSequences
		pauses += uint64(w.pauses)
		cached += counters.CachedTokens
		accepted += counters.AcceptedTokens
		evicted += w.s.Usage(0).Evicted
		snapshotsEvicted += w.s.StateUsage().Evicted
		outgrown += uint64(w.outgrown)
		if w.states != nil {
			resumed += counters.CachedTokens
		}
	}
	if min(resumed, snapshotsEvicted, outgrown) == 0 {
		t.Errorf("the runs were too tame: %d tokens from snapshots, %d snapshots evicted, %d sequences outgrown", resumed, snapshotsEvicted, outgrown)
	}
	if min(retracted, cached, accepted, evicted, pauses) == 0 {
		t.Errorf("the runs were too tame: %d retractions, %d cached, %d accepted, %d evicted, %d pauses", retracted, cached, accepted, evicted, pauses)
	}
	t.Logf("%d retractions, %d cached tokens, %d accepted guesses, %d evictions", retracted, cached, accepted, evicted)
}
