package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/baton-serving/baton/internal/cluster/discovery"
)

func (w *Worker) control() discovery.Control { return w.View.Control(w.cfg.ServedModelName) }

// followCluster keeps the worker's state in step with its view until ctx ends.
func (w *Worker) followCluster(ctx context.Context) {
	_ = w.awaitView(ctx, func() bool { // only ctx ends it
		w.state.update(func() {
			w.followPause()
			w.noteJoined()
		})
		return false
	})
}

// awaitView waits until holds is true of the view.
func (w *Worker) awaitView(ctx context.Context, holds func() bool) error {
	for {
		_, changed := w.View.Snapshot()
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

// while returns a context that ends when holds is no longer true of the view.
func (w *Worker) while(ctx context.Context, holds func() bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer cancel()
		_ = w.awaitView(ctx, func() bool { return !holds() })
	}()
	return ctx, func() { cancel(); <-stopped }
}

// followPause is called under the state's lock. The routers hold the requests of the attempts
// that it ends, and submit them again after the pause.
func (w *Worker) followPause() {
	paused := w.control().Pause != nil
	if paused == w.state.paused {
		return
	}
	w.state.paused = paused
	if paused {
		w.cfg.Log.Info("generation paused", "attempts", w.state.endAttempts(errPaused))
	} else {
		w.cfg.Log.Info("generation continues")
	}
}

// noteJoined is called under the state's lock.
func (w *Worker) noteJoined() {
	w.state.joined = w.state.joined || w.whyNotJoined() == nil
}

// whyNotJoined is called under the state's lock. Only a router's call proves that the worker's
// credentials are right, so that is waited for unless the cluster has no sign of a router, or of
// another secret.
func (w *Worker) whyNotJoined() error {
	s := w.state
	var registered bool
	if s.member != nil && s.member.phase != drained {
		_, registered = w.View.Lookup(s.member.ID)
	}
	switch {
	case registered && s.watched:
		return nil
	case !w.View.Connected():
		return errors.New("etcd cannot be reached; check --etcd and the log")
	case !w.View.Settled():
		return errors.New("etcd is new or was emptied, and other processes get a few seconds to restore the cluster's state")
	case !registered && s.problem != nil:
		return fmt.Errorf("the wanted weights %q cannot be loaded: %s; %s", s.problem.GetVersion(), s.problem.GetMessage(), forgetAdvice)
	case !registered && w.wantsOtherWeights():
		return errors.New("the wanted weights are being loaded")
	case !registered:
		return errors.New("the worker is not registered in etcd yet")
	}
	if err := w.View.SecretMismatch(); err != nil {
		return fmt.Errorf("no router has called, and the cluster secret may be wrong: %w", err)
	}
	if len(w.View.Routers()) > 0 {
		return fmt.Errorf("no router has called at %s; check --advertise-host and the --cluster-tls-* files", s.member.Address)
	}
	return nil
}
