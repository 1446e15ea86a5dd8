package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/feature"
)

// followCluster keeps the worker's state in step with its view until ctx ends.
func (n *Node) followCluster(ctx context.Context) {
	_ = n.AwaitView(ctx, func() bool { // only ctx ends it
		n.state.update(func() {
			n.followPause()
			n.noteJoined()
		})
		return false
	})
}

// AwaitView waits until holds is true of the view.
func (n *Node) AwaitView(ctx context.Context, holds func() bool) error {
	for {
		_, changed := n.View.Snapshot()
		if holds() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// followPause is called under the state's lock. The routers hold the requests of the attempts
// that it ends, and submit them again after the pause.
func (n *Node) followPause() {
	m := n.state.member
	if m == nil || !slices.Contains(feature.Of(m.offer.Description), feature.Pause) {
		return
	}
	paused := n.View.Control(m.Model).Pause != nil
	if paused == n.state.paused {
		return
	}
	n.state.paused = paused
	if paused {
		n.Log.Info("generation paused", "attempts", n.state.endAttempts(errPaused))
	} else {
		n.Log.Info("generation continues")
	}
}

// noteJoined is called under the state's lock.
func (n *Node) noteJoined() {
	n.state.joined = n.state.joined || n.whyNotJoined() == nil
}

// whyNotJoined is called under the state's lock. Only a router's call proves that the worker's
// credentials are right, so that is waited for unless the cluster has no sign of a router, or of
// another secret.
func (n *Node) whyNotJoined() error {
	s := n.state
	var registered bool
	if s.member != nil && s.member.phase != drained {
		_, registered = n.View.Lookup(s.member.ID)
	}
	switch {
	case registered && s.watched:
		return nil
	case !n.View.Connected():
		return errors.New("etcd cannot be reached; check --etcd and the log")
	case !n.View.Settled():
		return errors.New("etcd is new or was emptied, and other processes get a few seconds to restore the cluster's state")
	case !registered:
		return cmp.Or(s.obstacle(), errors.New("the worker is not registered in etcd yet"))
	}
	if err := n.View.SecretMismatch(); err != nil {
		return fmt.Errorf("no router has called, and the cluster secret may be wrong: %w", err)
	}
	if len(n.View.Routers()) > 0 {
		return fmt.Errorf("no router has called at %s; check --advertise-host and the --cluster-tls-* files", s.member.Address)
	}
	return nil
}
