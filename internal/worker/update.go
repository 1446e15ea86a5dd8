package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/model"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// A worker that cannot take the wanted weights tries again, ever less often.
const (
	firstWeightsRetry = time.Second
	lastWeightsRetry  = 30 * time.Second
)

const forgetAdvice = "DELETE /admin/weights on a router forgets the wanted weights"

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
	defer w.state.update(func() { w.state.problem = nil })

	for delay := firstWeightsRetry; ctx.Err() == nil; delay = min(2*delay, lastWeightsRetry) {
		weights := &checkedWeights{Weights: wanted}
		err := w.verify(ctx, weights)
		if err == nil {
			w.state.update(func() { w.state.problem = nil })
			err = install(ctx, weights)
		}
		if errors.Is(err, model.ErrMixedWeights) {
			return fmt.Errorf("out of service: the update to the weights %q failed half way: %w", wanted.Version, err)
		}
		if err == nil || ctx.Err() != nil {
			return nil
		}
		w.cfg.Log.Warn("cannot take the wanted weights", "version", wanted.Version, "error", err, "retry_in", delay, "advice", forgetAdvice)
		problem := &batonv1.WeightsProblem{Digest: wanted.Digest, Version: wanted.Version, Message: printable(err)}
		w.state.update(func() { w.state.problem = problem })

		// An operator's check that finds the folder mended ends the wait.
		pause, cancel := context.WithTimeout(ctx, delay)
		_ = w.state.await(pause, func() bool { return w.state.problem == nil })
		cancel()
	}
	return nil
}

// update takes a serving worker through its turn, a drain and the overwrite, into a new membership.
// It lets stop, and not a newer record, cut short its wait for the routers.
func (w *Worker) update(ctx, stop context.Context, weights *checkedWeights) error {
	turn := w.registry.AwaitTurn(w.alive, w.state.current().Member)
	defer turn.End()
	w.cfg.Log.Info("the wanted weights are verified; waiting for this worker's turn", "version", weights.Version)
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
		w.rejoin(stop)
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
	if err := w.awaitView(ctx, w.View.Connected); err != nil {
		return err
	}
	return ctx.Err()
}

// drainForUpdate goes back to serving if ctx ends, or if etcd goes away: no router would then
// hear of a new id.
func (w *Worker) drainForUpdate(ctx context.Context) error {
	ctx, stop := w.while(ctx, w.View.Connected)
	defer stop()
	m := w.state.current()
	w.state.update(func() { m.phase = updating })
	w.cfg.Log.Info("draining for new weights")
	err := w.drain(ctx)
	if err != nil {
		w.state.update(func() { m.phase = serving })
	}
	return err
}

// overwrite puts the weights on the device of a worker that admits no attempt. No KV survives it.
func (w *Worker) overwrite(ctx context.Context, weights *checkedWeights) error {
	began := time.Now()
	if err := w.state.await(ctx, func() bool { return len(w.state.attempts) == 0 }); err != nil {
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
	w.cfg.Log.Info("weights replaced", "version", weights.Version, "path", weights.Path, "took", time.Since(began).Round(time.Millisecond))
	return nil
}
