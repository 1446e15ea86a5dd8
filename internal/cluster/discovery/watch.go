package discovery

import (
	"context"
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
	return g.Wait()
}

func (v *View) list(ctx context.Context, etcd *clientv3.Client) (revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listing, err := etcd.Get(ctx, v.registry.prefix, clientv3.WithPrefix())
	if err != nil {
		return 0, err
	}
	v.doubtAll(time.Now())
	for _, kv := range listing.Kvs {
		v.apply(kv)
	}
	return listing.Header.Revision, nil
}

// watch uses the bare stream. The client's own watcher would resume after a break, and
// on an emptied etcd wait in silence for a revision that lies far in the future.
func (v *View) watch(ctx context.Context, etcd *clientv3.Client, from int64) error {
	prefix := v.registry.prefix
	stream, err := etcdserverpb.NewWatchClient(etcd.ActiveConnection()).Watch(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return err
	}
	err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{
			Key:           []byte(prefix),
			RangeEnd:      []byte(clientv3.GetPrefixRangeEnd(prefix)),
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
			if event.Type == clientv3.EventTypeDelete {
				v.doubt(strings.TrimPrefix(string(event.Kv.Key), prefix), time.Now())
			} else {
				v.apply(event.Kv)
			}
		}
	}
}

// probe tells a quiet watch from a dead one. Members expire only here, on proof that
// etcd was answering when their time ran out.
func (v *View) probe(ctx context.Context, etcd *clientv3.Client) error {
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
		cancel()
		if err != nil {
			return err
		}
		v.expire(asked)
	}
}

func (v *View) apply(kv *mvccpb.KeyValue) {
	rec, err := v.registry.decode(string(kv.Key), kv.Value)
	if err != nil {
		v.registry.log.Warn("ignoring a registration", "key", string(kv.Key), "reason", err)
		v.ignore(strings.TrimPrefix(string(kv.Key), v.registry.prefix), err)
		return
	}
	v.put(rec)
}
