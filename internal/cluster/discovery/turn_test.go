package discovery

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func awaitTaken(t *testing.T, turn *Turn) {
	t.Helper()
	select {
	case <-turn.Taken():
	case <-time.After(time.Minute):
		t.Error("the turn never came")
	}
}

func queue(t *testing.T, r *Registry, m Member) *Turn {
	turn := r.AwaitTurn(t.Context(), m)
	t.Cleanup(turn.End)
	return turn
}

func TestWorkersOfOneModelAndRoleTakeTurns(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	awaitTaken(t, queue(t, r, Member{ID: "other role", Role: Prefill, Model: "<m>"}))
	awaitTaken(t, queue(t, r, Member{ID: "other model", Role: Decode, Model: "other"}))
	var holders atomic.Int32
	var workers sync.WaitGroup
	for _, id := range []string{"a", "b", "c"} {
		workers.Go(func() {
			turn := queue(t, r, member(id))
			awaitTaken(t, turn)
			if holders.Add(1) > 1 {
				t.Error("two workers have the turn")
			}
			time.Sleep(2 * turnPoll)
			holders.Add(-1)
			turn.End()
		})
	}
	workers.Wait()
}

func TestADeadOrForgedHolderFreesTheTurn(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	etcd := client(t, r)
	first := queue(t, r, member("first"))
	awaitTaken(t, first)
	first.End()
	for value, ttl := range map[string]int64{first.value: 1, "forged": 3600} {
		must(etcd.Put(t.Context(), first.key, value, clientv3.WithLease(must(etcd.Grant(t.Context(), ttl)).ID)))
		next := queue(t, r, member("next"))
		awaitTaken(t, next)
		next.End()
	}
}

func TestTheHolderKeepsItsTurnWhenEtcdIsEmptied(t *testing.T) {
	t.Parallel()
	r := fresh(t)
	v, holder := settled(t, r), queue(t, r, member("holder"))
	awaitTaken(t, holder)
	waiter := queue(t, r, member("waiter"))
	must(client(t, r).Delete(t.Context(), "/baton/", clientv3.WithPrefix()))
	await(t, v, "the view notices", func() bool { return !v.Settled() })
	await(t, v, "it settles again", v.Settled)
	if waiter.isTaken() {
		t.Fatal("two workers have the turn")
	}
	holder.End()
	awaitTaken(t, waiter)
}
