package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/model"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// A worker that cannot take the wanted weights tries again, ever less often.
const (
	firstWeightsRetry = time.Second
	lastWeightsRetry  = 30 * time.Second
)

const forgetAdvice = "DELETE /admin/weights on a router forgets the wanted weights"

func (w *Worker) control() discovery.Control { return w.View.Control(w.cfg.ServedModelName) }

func (w *Worker) wantsOtherWeights() bool {
	wanted := w.control().Weights
	return wanted != nil && !w.loaded.has(*wanted)
}

// obtainWeights returns when the worker has the wanted weights, when ctx ends, or when the device
// holds a mix of two. It calls install with each folder that passes its check, under a context
// that ends when those weights are no longer wanted.
func (w *Worker) obtainWeights(ctx context.Context, install func(context.Context, *checkedWeights) error) error {
	for ctx.Err() == nil {
		wanted := w.control().Weights
		if wanted == nil || w.loaded.has(*wanted) {
			return nil
		}
		if err := w.pursue(ctx, *wanted, install); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// pursue tries for one set of weights until it has them or they are no longer wanted.
func (w *Worker) pursue(ctx context.Context, wanted discovery.Weights, install func(context.Context, *checkedWeights) error) error {
	ctx, stop := w.while(ctx, func() bool {
		now := w.control().Weights
		return now != nil && *now == wanted
	})
	defer stop()
	defer w.setProblem(nil)

	for delay := firstWeightsRetry; ctx.Err() == nil; delay = min(2*delay, lastWeightsRetry) {
		weights := &checkedWeights{Weights: wanted}
		err := w.verify(ctx, weights)
		if err == nil {
			w.setProblem(nil)
			err = install(ctx, weights)
		}
		if errors.Is(err, model.ErrMixedWeights) {
			return fmt.Errorf("out of service: the update to the weights %q failed half way: %w", wanted.Version, err)
		}
		if err == nil || ctx.Err() != nil {
			return nil
		}
		w.Log.Warn("cannot take the wanted weights", "version", wanted.Version, "error", err, "retry_in", delay, "advice", forgetAdvice)
		problem := &batonv1.WeightsProblem{Digest: wanted.Digest, Version: wanted.Version, Message: member.Printable(err)}
		w.setProblem(problem)

		// An operator's check that finds the folder mended ends the wait.
		select {
		case <-w.mended:
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return nil
}

func (w *Worker) setProblem(problem *batonv1.WeightsProblem) {
	w.problem.Store(problem)
	w.Notify()
}

// update takes a serving worker through its turn, a drain and the overwrite, into a new membership.
// It lets stop, and not a newer record, cut short its wait for the routers.
func (w *Worker) update(ctx, stop context.Context, weights *checkedWeights) error {
	self, _ := w.Current()
	turn := w.Registry.AwaitTurn(context.WithoutCancel(ctx), self)
	defer turn.End()
	w.Log.Info("the wanted weights are verified; waiting for this worker's turn", "version", weights.Version)
	for {
		if err := w.awaitTurn(ctx, turn); err != nil {
			return err
		}
		if err := w.verify(ctx, weights); err != nil {
			return err
		}
		if w.drainForUpdate(ctx) == nil {
			break
		}
	}
	err := w.overwrite(ctx, weights)
	if stop.Err() == nil && !errors.Is(err, model.ErrMixedWeights) {
		// A membership that has drained is over, even if the weights have stayed.
		w.Rejoin(stop, w.offer())
	}
	return err
}

// awaitTurn does not wait under a pause, when nobody needs the worker.
func (w *Worker) awaitTurn(ctx context.Context, turn *discovery.Turn) error {
	needed, stop := w.while(ctx, func() bool { return w.control().Pause == nil })
	defer stop()
	select {
	case <-turn.Taken():
	case <-needed.Done():
	}
	if err := w.AwaitView(ctx, w.View.Connected); err != nil {
		return err
	}
	return ctx.Err()
}

// drainForUpdate goes back to serving if ctx ends, or if etcd goes away: no router would then
// hear of a new id.
func (w *Worker) drainForUpdate(ctx context.Context) error {
	ctx, stop := w.while(ctx, w.View.Connected)
	defer stop()
	w.Log.Info("draining for new weights")
	return w.DrainForUpdate(ctx)
}

// overwrite puts the weights on the device of a worker that admits no attempt. No KV survives it.
func (w *Worker) overwrite(ctx context.Context, weights *checkedWeights) error {
	began := time.Now()
	if err := w.AwaitIdle(ctx); err != nil {
		return err
	}
	if err := w.verify(ctx, weights); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if weights.Digest != w.loaded.weights.Load().Digest {
		replace := func() error { return w.loaded.model.ReplaceWeights(weights.dir, weights.Digest) }
		if err := w.Engine.Exclusive(ctx, replace); err != nil {
			return err
		}
	}
	w.loaded.weights.Store(&weights.Weights)
	w.Log.Info("weights replaced", "version", weights.Version, "path", weights.Path, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// while returns a context that ends when holds is no longer true of the view.
func (w *Worker) while(ctx context.Context, holds func() bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer cancel()
		_ = w.AwaitView(ctx, func() bool { return !holds() })
	}()
	return ctx, func() { cancel(); <-stopped }
}
