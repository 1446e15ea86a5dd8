package discovery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// Run keeps the view current until ctx ends.
func (v *View) Run(ctx context.Context) {
	v.registry.keep(ctx, "watch", v.follow)
}

func (v *View) follow(ctx context.Context, etcd *clientv3.Client, established func()) error {
	revision, err := v.list(ctx, etcd)
	if err != nil {
		return err
	}
	established()
	v.setConnected(true)
	defer v.setConnected(false)

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return v.watch(ctx, etcd, revision+1) })
	g.Go(func() error { return v.probe(ctx, etcd) })
	g.Go(func() error { return v.keepRepaired(ctx, etcd) })
	return g.Wait()
}

func (v *View) list(ctx context.Context, etcd *clientv3.Client) (revision int64, err error) {
	// This comes first, so that a new worker hears of the wanted weights before this process calls it.
	v.repair(ctx, etcd)

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listing, err := etcd.Get(ctx, v.registry.root, clientv3.WithPrefix())
	if err != nil {
		return 0, err
	}
	v.startListing(time.Now())
	for _, kv := range listing.Kvs {
		v.apply(listing.Header, kv)
	}
	return listing.Header.Revision, nil
}

// watch uses the bare stream. The client's own watcher would resume after a break, and
// on an emptied etcd wait in silence for a revision that lies far in the future.
func (v *View) watch(ctx context.Context, etcd *clientv3.Client, from int64) error {
	root := v.registry.root
	stream, err := etcdserverpb.NewWatchClient(etcd.ActiveConnection()).Watch(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return err
	}
	err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{
			Key:           []byte(root),
			RangeEnd:      []byte(clientv3.GetPrefixRangeEnd(root)),
			StartRevision: from,
		},
	}})
	if err != nil {
		return err
	}
	for {
		update, err := stream.Recv()
		if err != nil {
			return err
		}
		if update.Canceled {
			return fmt.Errorf("etcd ended the watch (compacted up to %d): %s", update.CompactRevision, update.CancelReason)
		}
		for _, event := range update.Events {
			switch name := strings.TrimPrefix(string(event.Kv.Key), root); {
			case event.Type != clientv3.EventTypeDelete:
				v.apply(update.Header, event.Kv)
			case name == settledKey:
				return errors.New("the cluster's keys were deleted")
			default:
				v.remove(name)
			}
		}
	}
}

// probe tells a quiet watch from a dead one. Members expire and the view settles only here,
// on proof that etcd was answering when their time ran out.
func (v *View) probe(ctx context.Context, etcd *clientv3.Client) error {
	began, marked := time.Now(), v.Settled()
	beat := time.NewTicker(beatInterval)
	defer beat.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-beat.C:
		}
		asked := time.Now()
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := etcd.Get(callCtx, v.registry.prefix, clientv3.WithCountOnly())
		if err == nil && !marked && asked.Sub(began) >= grace {
			marked = v.registry.writeMark(callCtx, etcd) == nil // a full etcd still settles this view
			v.setMarked(true)
		}
		cancel()
		if err != nil {
			return err
		}
		v.expire(asked)
	}
}

// apply takes in a key that etcd holds. It passes over the kinds of key that it does not know.
func (v *View) apply(header *etcdserverpb.ResponseHeader, kv *mvccpb.KeyValue) {
	r, key := v.registry, string(kv.Key)
	name := strings.TrimPrefix(key, r.root)
	var err error
	switch {
	case strings.HasPrefix(name, membersFolder):
		var rec record
		if rec, err = r.decode(key, kv.Value); err == nil {
			v.put(rec)
		}
	case strings.HasPrefix(name, routersFolder):
		var router Router
		if err = r.unseal(key, kv.Value, &router); err == nil {
			v.putRouter(strings.TrimPrefix(name, routersFolder), router)
		}
	case strings.HasPrefix(name, controlFolder):
		var control Control
		if err = r.unseal(key, kv.Value, &control); err == nil {
			v.putControl(control)
		} else {
			v.askRepair()
		}
	case name == settledKey && string(kv.Value) == mark(header):
		v.setMarked(true)
	}
	if err != nil {
		r.log.Warn("ignoring a registration", "key", key, "reason", err)
	}
	v.setIgnored(name, err)
}

// remove takes in that a key has left etcd.
func (v *View) remove(name string) {
	v.setIgnored(name, nil)
	switch {
	case strings.HasPrefix(name, membersFolder):
		v.doubt(strings.TrimPrefix(name, membersFolder), time.Now())
	case strings.HasPrefix(name, routersFolder):
		v.dropRouter(strings.TrimPrefix(name, routersFolder))
	case strings.HasPrefix(name, controlFolder):
		v.askRepair()
	}
}
