package discovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A newcomer cannot tell a new cluster from an etcd that has just lost its data. So it trusts
// the control records only when etcd has been answering for the grace period, in which every
// live process writes its own back. The first process to see that leaves a mark under
// settledKey, which spares later ones the wait.

// mark is the value under settledKey. A restarted etcd has a new term, so the mark in an
// old copy of its data does not count. It tells only of etcd's age, and is not signed.
func mark(header *etcdserverpb.ResponseHeader) string {
	return fmt.Sprintf(`{"format":%d,"etcd":"%x","term":%d}`, recordFormat, header.GetClusterId(), header.GetRaftTerm())
}

// MarkNew spares the cluster's first processes their wait for records that others might write
// back. It is for a caller that has just made the etcd, and knows that there are no others.
func (r *Registry) MarkNew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	etcd, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer etcd.Close()
	return r.writeMark(ctx, etcd)
}

func (r *Registry) writeMark(ctx context.Context, etcd *clientv3.Client) error {
	stored, err := etcd.Get(ctx, r.root+settledKey)
	if err != nil {
		return err
	}
	_, err = etcd.Put(ctx, r.root+settledKey, mark(stored.Header))
	return err
}

// Settled reports whether the view follows an etcd that the cluster's other processes have had
// time to write back to. Until then, a control record may be missing or out of date.
func (v *View) Settled() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.connected && v.marked
}

func (v *View) setMarked(marked bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.marked != marked {
		v.marked = marked
		v.notify()
	}
}

// awaitSettled waits for as long as a working etcd may take.
func (v *View) awaitSettled(ctx context.Context) error {
	patience := time.NewTimer(callTimeout)
	defer patience.Stop()
	for {
		_, changed := v.Snapshot()
		if v.Settled() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-patience.C:
			if !v.Connected() {
				return errors.New("this process has no connection to it")
			}
			// A session either settles or breaks.
			patience.Reset(retryDelay)
		}
	}
}
