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
	reg := &registration{key: r.prefix + m.ID, value: value}
	r.keep(ctx, "register", reg.hold)
	if reg.lease != clientv3.NoLease {
		if err := r.withdraw(context.WithoutCancel(ctx), m, reg.lease); err != nil {
			r.log.Warn("cannot deregister; the lease will run out instead", "error", err)
		}
	}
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

// withdraw writes a farewell, on which views drop the member at once.
func (r *Registry) withdraw(ctx context.Context, m Member, lease clientv3.LeaseID) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	farewell, err := r.encode(record{Member: m, Left: true})
	if err != nil {
		return err
	}
	etcd, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer etcd.Close()
	if _, err := etcd.Put(ctx, r.prefix+m.ID, farewell, clientv3.WithLease(lease)); err != nil {
		return err
	}
	_, err = etcd.Revoke(ctx, lease)
	return err
}
