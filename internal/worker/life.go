package worker

import (
	"context"
	"errors"
	"time"

	"github.com/baton-serving/baton/internal/model"
)

// live keeps the worker in the cluster, with the wanted weights, until stop ends. It then
// drains and leaves. It fails only if the device is left with a mix of weights.
func (w *Worker) live(stop context.Context) error {
	err := w.followWeights(stop)
	m := w.state.current()
	if m != nil {
		defer m.leave()
	}
	w.state.update(func() { w.state.stopping = true })
	if errors.Is(err, model.ErrMixedWeights) {
		return err
	}
	if m != nil {
		w.cfg.Log.Info("draining")
		_ = w.drain(w.alive) // a part that has failed gives its own error
	}
	return nil
}

func (w *Worker) followWeights(stop context.Context) error {
	if err := w.enter(stop); err != nil {
		return err
	}
	w.logReady()
	update := func(ctx context.Context, weights *checkedWeights) error { return w.update(ctx, stop, weights) }
	for {
		err := w.awaitView(stop, w.wantsOtherWeights)
		switch {
		case err != nil:
		case w.withdrawIfUnseen():
			err = w.enter(stop)
		default:
			err = w.obtainWeights(stop, update)
		}
		if err != nil {
			return err
		}
	}
}

// enter joins the cluster, as soon as the worker has the weights that a settled etcd wants.
func (w *Worker) enter(ctx context.Context) error {
	for !w.View.Settled() || w.wantsOtherWeights() {
		if err := w.awaitView(ctx, w.View.Settled); err != nil {
			return err
		}
		if err := w.obtainWeights(ctx, w.overwrite); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		w.join()
	}
	return ctx.Err()
}

// withdrawIfUnseen ends the membership of a worker that no router has used yet. Such a worker has
// registered on the word of an etcd that was behind, and must not serve while it catches up.
func (w *Worker) withdrawIfUnseen() (withdrawn bool) {
	s := w.state
	s.update(func() {
		if withdrawn = !s.watched; withdrawn {
			s.member.phase, s.joined = drained, false
			s.endAttempts(errDraining)
			s.member.leave()
		}
	})
	return withdrawn
}

func (w *Worker) logReady() {
	m, info, capacity := w.state.current(), w.loaded.device.Info(), w.Engine.Capacity()
	w.cfg.Log.Info("worker ready", "model", m.Model, "device", info.Name, "kv_tokens", capacity.GetKvTokens(),
		"address", m.Address, "metrics_url", m.MetricsURL, "startup", w.loaded.startup.Total.Round(time.Millisecond))
	if info.Warning != "" {
		w.cfg.Log.Warn(info.Warning)
	}
	if longest := int(capacity.GetMaxSequenceTokens()); longest < w.loaded.checkpoint.ContextLength {
		w.cfg.Log.Warn("the KV pool is smaller than the context, so longer requests are refused",
			"longest", longest, "context_length", w.loaded.checkpoint.ContextLength)
	}
}
