package discovery

import (
	"context"
	"net/url"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// turnPoll is how often a worker that waits for its turn looks at the lock.
const turnPoll = 100 * time.Millisecond

// Turn is a place in the queue of workers that go out of service one at a time.
type Turn struct {
	registry *Registry
	registration
	taken chan struct{}
	end   func()
}

// AwaitTurn begins to wait for the turn among the workers of m's model and role. The turn is a
// lock under a lease, so a holder that dies frees it. The caller must call End.
func (r *Registry) AwaitTurn(ctx context.Context, m Member) *Turn {
	key := r.root + turnsFolder + string(m.Role) + "/" + url.PathEscape(m.Model)
	value, _ := r.seal(key, m) // a Member always encodes
	t := &Turn{registry: r, registration: registration{key: key, value: value}, taken: make(chan struct{})}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		r.keep(ctx, "turn", t.contend)
		r.withdraw(ctx, t.lease)
	})
	t.end = func() { cancel(); running.Wait() }
	return t
}

// Taken is closed when the turn has come.
func (t *Turn) Taken() <-chan struct{} { return t.taken }

// End gives up the turn, or the wait for it. It may be called again.
func (t *Turn) End() { t.end() }

func (t *Turn) isTaken() bool {
	select {
	case <-t.taken:
		return true
	default:
		return false
	}
}

func (t *Turn) contend(ctx context.Context, etcd *clientv3.Client, established func()) error {
	for {
		if err := t.lock(ctx, etcd); err != nil {
			return err
		}
		established()
		delay := turnPoll
		if t.isTaken() {
			delay = beatInterval
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

// lock takes the lock if it is free, and keeps it alive if it is this worker's.
func (t *Turn) lock(ctx context.Context, etcd *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stored, err := etcd.Get(ctx, t.key)
	if err != nil {
		return err
	}
	var revision int64
	for _, kv := range stored.Kvs {
		revision = kv.ModRevision
		held := kv.Lease != int64(clientv3.NoLease) && t.registry.unseal(t.key, kv.Value, &Member{}) == nil
		if held && kv.Lease != int64(t.lease) {
			return nil
		}
		if held && t.isTaken() {
			return t.renewLease(ctx, etcd)
		}
	}
	if err := t.renewLease(ctx, etcd); err != nil {
		return err
	}
	free := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(t.key), "=", revision)}
	if !t.isTaken() {
		// In an emptied etcd, the worker whose turn it is gets the time to lock again.
		free = append(free, clientv3.Compare(clientv3.CreateRevision(t.registry.root+settledKey), ">", 0))
	}
	reply, err := etcd.Txn(ctx).If(free...).Then(clientv3.OpPut(t.key, t.value, clientv3.WithLease(t.lease))).Commit()
	if err == nil && reply.Succeeded && !t.isTaken() {
		close(t.taken)
	}
	return err
}
