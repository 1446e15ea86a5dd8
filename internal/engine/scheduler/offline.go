package scheduler

const (
	// An offline chunk is a fraction of an online one, because an online arrival has to wait
	// for it. It is smaller still while it lengthens the steps of online decoding.
	offlineChunkDivisor       = 4
	sharedOfflineChunkDivisor = 16
	// pinnedDivisor bounds the share of a pool that goes to offline work which cannot be retracted.
	pinnedDivisor = 4
)

// addOffline gives offline work what the online work in b has left.
func (s *Scheduler) addOffline(b *Batch) {
	c := &s.offline
	if s.withheld || c.tallies[Running].sequences == 0 && !c.waits() {
		return
	}
	switch {
	case b.PrefillTokens > 0:
		b.prefill = 0 // a chunk would delay an online first token
	case b.DecodeSequences > 0:
		b.prefill = max(1, b.prefill/sharedOfflineChunkDivisor)
	default:
		b.prefill = max(1, b.prefill/offlineChunkDivisor)
	}
	online := b.Size
	s.addDecodes(b, c)
	s.rankPrefills(c)
	s.addPrefills(b, c)
	b.OfflinePrefillTokens = b.PrefillTokens - online.PrefillTokens
	b.OfflinePrefillPairs = b.PrefillPairs - online.PrefillPairs
	b.OfflineDecodeSequences = b.DecodeSequences - online.DecodeSequences
}

// displaceable reports that a sequence with pages can be retracted for online work.
func (q *Sequence) displaceable() bool {
	return q.Offline && q.Role != Prefill && q.state != Transfer
}

// pins reports that once a queued sequence has pages, another worker reads or writes them.
func (q *Sequence) pins() bool { return q.Role == Prefill || q.imports() }

// canHavePages reports that q fits, or would after displaceFor.
func (s *Scheduler) canHavePages(q *Sequence) bool {
	if q.Offline {
		return s.mayPin(q) && s.fits(q)
	}
	if s.fits(q) {
		return true
	}
	for g, group := range s.groups {
		if s.price(q, g) > group.spare+group.displaceable {
			return false
		}
	}
	return true
}

// mayPin keeps offline work from tying up the pools. A lone sequence may be of any size.
func (s *Scheduler) mayPin(q *Sequence) bool {
	for g, group := range s.groups {
		if q.pins() && group.pinned > 0 && group.pinned+s.initialCharge(q, g) > group.Pages/pinnedDivisor {
			return false
		}
	}
	return true
}

// displaceFor retracts offline work until q has its pages, its state and its slot, and leaves q with a
// fresh quote. It reports false if that must wait for a launched step.
func (s *Scheduler) displaceFor(q *Sequence) bool {
	for {
		useful := (*Sequence).displaceable
		if s.affordable(q) && s.hasState() {
			if q.imports() || s.freeSlots() > 0 {
				return true
			}
			useful = holdsSlot
		}
		if !s.displace(useful) {
			return false
		}
		s.measureSpare(&s.online)
		s.quote(q)
	}
}

func holdsSlot(q *Sequence) bool { return q.displaceable() && q.state == Running && !q.paused }

// displace retracts the least urgent sequence that is useful, and reports whether it could.
func (s *Scheduler) displace(useful func(*Sequence) bool) bool {
	var victim *Sequence
	for _, list := range [...][]*Sequence{s.running, s.committed} {
		for _, q := range list {
			if useful(q) && (victim == nil || compareUrgency(q, victim) > 0) {
				victim = q
			}
		}
	}
	if victim == nil {
		return false
	}
	if victim.steps > 0 {
		s.withheld = true
		return false
	}
	s.retract(victim)
	return true
}
