package discovery

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Register keeps m in the cluster until ctx ends, and then withdraws it. It outlasts any
// fault of etcd, and returns an error only for a member that cannot be registered.
func (r *Registry) Register(ctx context.Context, m Member) error {
	if m.ID == "" || m.Address == "" {
		return errors.New("a member needs an id and an address")
	}
	value, err := r.encode(record{Member: m})
	if err != nil {
		return err
	}
	// Views drop a member at once on its farewell.
	farewell, err := r.encode(record{Member: m, Left: true})
	if err != nil {
		return err
	}
	reg := &registration{key: r.prefix + m.ID, value: value}
	r.keep(ctx, "register", reg.hold)
	r.withdraw(ctx, reg.lease, clientv3.OpPut(reg.key, farewell, clientv3.WithLease(reg.lease)))
	return nil
}

type registration struct {
	key, value string
	lease      clientv3.LeaseID
}

func (reg *registration) hold(ctx context.Context, etcd *clientv3.Client, established func()) error {
	beat := time.NewTicker(beatInterval)
	defer beat.Stop()
	for {
		if err := reg.renew(ctx, etcd); err != nil {
			return err
		}
		established()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-beat.C:
		}
	}
}

// renew extends the lease, and makes anew whichever of lease and record etcd has lost.
func (reg *registration) renew(ctx context.Context, etcd *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := reg.renewLease(ctx, etcd); err != nil {
		return err
	}
	// A read, unlike a conditional write, adds nothing to etcd's log. A stale one costs only a write.
	stored, err := etcd.Get(ctx, reg.key, clientv3.WithSerializable())
	if err != nil {
		return err
	}
	if len(stored.Kvs) == 1 && stored.Kvs[0].Lease == int64(reg.lease) && string(stored.Kvs[0].Value) == reg.value {
		return nil
	}
	_, err = etcd.Put(ctx, reg.key, reg.value, clientv3.WithLease(reg.lease))
	return err
}

func (reg *registration) renewLease(ctx context.Context, etcd *clientv3.Client) error {
	if reg.lease != clientv3.NoLease {
		_, err := etcd.KeepAliveOnce(ctx, reg.lease)
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			reg.lease = clientv3.NoLease
		} else if err != nil {
			return err
		}
	}
	if reg.lease == clientv3.NoLease {
		granted, err := etcd.Grant(ctx, int64(leaseTTL/time.Second))
		if err != nil {
			return err
		}
		reg.lease = granted.ID
	}
	return nil
}

// withdraw does the last operations and revokes a lease, even if ctx has ended.
func (r *Registry) withdraw(ctx context.Context, lease clientv3.LeaseID, last ...clientv3.Op) {
	if lease == clientv3.NoLease {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	etcd, err := r.dial(ctx)
	if err == nil {
		defer etcd.Close()
		_, err = etcd.Txn(ctx).Then(last...).Commit()
	}
	if err == nil {
		_, err = etcd.Revoke(ctx, lease)
	}
	if err != nil {
		r.log.Warn("cannot deregister; the lease will run out instead", "error", err)
	}
}
