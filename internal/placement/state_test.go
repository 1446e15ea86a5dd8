package placement

import (
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func (r *rig) withState(slots uint32) *rig {
	for _, w := range r.byID {
		w.Capacity.StateSlots, w.StateBytes = slots, 1e6
	}
	return r
}

func TestAWorkerWithFreePagesAndNoSlotOfStateIsFull(t *testing.T) {
	for _, policy := range Policies() {
		r := newRig(t, Config{Policy: policy}, 0, 1).withState(2)
		first := r.place(Request{Tokens: 1})
		r.FirstToken(r.time, first.ID)
		r.FirstToken(r.time, r.place(Request{Tokens: 1}).ID)
		r.submit(Request{Tokens: 1})
		if got := r.decide(); len(got) > 0 || r.Obstacle() != stage.StateSlots {
			t.Errorf("%s: a third request led to %+v, and waits for %q", policy, got, r.Obstacle())
		}
		r.Finished(r.time, first.ID, 1, true)
		if got := r.decide(); len(got) != 1 {
			t.Errorf("%s: a free slot led to %+v", policy, got)
		}
	}
}

func TestAStreamThatIsStillBeingRelayedKeepsTheBlameOnState(t *testing.T) {
	r := newRig(t, Config{}, 0, 1).withState(1)
	first := r.place(Request{Tokens: 1})
	r.FirstToken(r.time, first.ID)
	r.report("d0", &batonv1.LoadReport{SeenAttempts: []string{first.ID}}) // the worker has finished it
	r.submit(Request{Tokens: 1})
	if got := r.decide(); len(got) > 0 || r.Obstacle() != stage.StateSlots {
		t.Errorf("a second request led to %+v, and waits for %q", got, r.Obstacle())
	}
}

func TestRequestsOutsideTheBatchHoldSlotsOfState(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 2, 2).withState(4)
	r.report("p0", &batonv1.LoadReport{Queues: &batonv1.Queues{Inflight: 4}})
	r.report("d1", &batonv1.LoadReport{RunningRequests: 1, Queues: &batonv1.Queues{Grammar: 3}})
	r.report("d0", &batonv1.LoadReport{RunningRequests: 3})
	for range 8 {
		if got := r.try(Request{Tokens: 100}).Route; got != (Route{Prefill: "p1", Decode: "d0"}) {
			t.Fatalf("went to %+v", got)
		}
	}
}

func TestAHitEndsAtTheLastSnapshot(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 2, 1).withState(8)
	stores := func(id string, tokens int, snapshots ...int) {
		hashes := pages(tokens)
		for _, position := range snapshots {
			hashes = append(hashes, pagehash.Snapshot(uint64(position/testPage)))
		}
		r.report(id, &batonv1.LoadReport{Cache: &batonv1.CacheUpdate{Stored: hashes}})
	}
	stores("p0", 480, 32, 480) // the last token is always computed, so 480 is of no use
	stores("p1", 320, 128, 256)
	if got := r.try(Request{Tokens: 480}); got.Route.Prefill != "p1" || got.PredictedTTFT.Round(time.Millisecond) != 224*time.Millisecond {
		t.Errorf("got %+v, want p1 for the 224 tokens after its snapshot", got)
	}
}

func TestStateCrossesTheLinkAfterThePrefillEvenIfThePagesAreThere(t *testing.T) {
	r := newRig(t, Config{}, 1, 1).withState(8)
	from, to := r.byID["p0"], r.byID["d0"]
	to.learnLink(1, from, &batonv1.Transfer{Bytes: 1e6, ActiveNanos: 1e9})
	r.holds("d0", 1600)
	if got := to.transferTail(1, &request{Request: Request{Tokens: 1601, PageHashes: pages(1601)}}, from, 0.5); got != 1 {
		t.Errorf("the tail takes %v s, want 1", got)
	}
}

func TestALongPromptFindsOnlyPagesWithLongPositions(t *testing.T) {
	r := newRig(t, Config{AlwaysSplit: true}, 2, 1)
	long := pages(320)
	for i, hash := range long {
		long[i] = pagehash.Long(hash)
	}
	r.holds("p0", 320)
	r.report("p1", &batonv1.LoadReport{Cache: &batonv1.CacheUpdate{Stored: long}})
	for _, w := range r.prefills {
		w.Capacity.LongRopeAfter = 400
	}
	for tokens, want := range map[int]string{400: "p0", 401: "p1"} {
		if got := r.try(Request{Tokens: tokens}).Route.Prefill; got != want {
			t.Errorf("%d tokens went to %s, want %s", tokens, got, want)
		}
	}
}
