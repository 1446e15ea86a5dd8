package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/model"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// live keeps the worker in the cluster, with the wanted weights, until stop ends. It fails only
// if the device is left with a mix of weights.
func (w *Worker) live(stop context.Context) error {
	if err := w.followWeights(stop); errors.Is(err, model.ErrMixedWeights) {
		return err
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
		err := w.AwaitView(stop, w.wantsOtherWeights)
		switch {
		case err != nil:
		case w.WithdrawIfUnseen():
			// It registered on the word of an etcd that was behind, and must not serve while it catches up.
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
		if err := w.AwaitView(ctx, w.View.Settled); err != nil {
			return err
		}
		if err := w.obtainWeights(ctx, w.overwrite); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		w.Join(w.offer())
	}
	return ctx.Err()
}

// offer describes the worker with its present weights.
func (w *Worker) offer() member.Offer {
	info := w.loaded.device.Info()
	return member.Offer{
		Role: discovery.Role(w.role),
		Description: &batonv1.DescribeResponse{
			Model:    w.loaded.describe(),
			Capacity: w.Engine.Capacity(),
			Device:   &batonv1.Device{Name: info.Name, Arithmetic: info.Arithmetic, Warning: info.Warning, TensorParallelSize: uint32(w.cfg.Ranks())},
			Features: &batonv1.Features{Names: feature.Native()},
		},
		TextFiles: w.loaded.textFiles,
		Watch:     w.watch,
	}
}

// obstacle says what keeps the worker from joining.
func (w *Worker) obstacle() error {
	if problem := w.problem.Load(); problem != nil {
		return fmt.Errorf("the wanted weights %q cannot be loaded: %s; %s", problem.GetVersion(), problem.GetMessage(), forgetAdvice)
	}
	if w.wantsOtherWeights() {
		return errors.New("the wanted weights are being loaded")
	}
	return nil
}

func (w *Worker) logReady() {
	m, _ := w.Current()
	info, capacity := w.loaded.device.Info(), w.Engine.Capacity()
	fields := []any{
		"model", m.Model, "device", info.Name, "tensor_parallel_size", w.cfg.Ranks(),
		"kv_tokens", capacity.GetKvTokens(), "kv_cache_dtype", w.cfg.kvType().String(),
		"quantization", cmp.Or(w.loaded.checkpoint.Quantization, w.cfg.Quantization, "none"),
		"address", m.Address, "metrics_url", m.MetricsURL, "startup", w.loaded.startup.Total.Round(time.Millisecond),
	}
	if slots := capacity.GetStateSlots(); slots > 0 {
		fields = append(fields, "state_slots", slots, "snapshot_interval", capacity.GetSnapshotInterval())
	}
	w.Log.Info("worker ready", fields...)
	if info.Warning != "" {
		w.Log.Warn(info.Warning)
	}
	if warning := KVWarning(w.loaded.checkpoint, w.loaded.plan.Layouts[0].Type); warning != "" {
		w.Log.Warn(warning)
	}
	if w.loaded.hasAdapter {
		w.Log.Warn("the model's folder also holds a PEFT adapter, which is not applied: it must have been merged into the weights")
	}
	if err := w.loaded.templateErr; err != nil {
		w.Log.Warn("chats that need the template are refused; mend it, or give another with --chat-template", "error", err)
	}
	if longest := int(capacity.GetMaxSequenceTokens()); longest < w.loaded.checkpoint.ContextLength {
		w.Log.Warn("the KV pool is smaller than the context, so longer requests are refused",
			"longest", longest, "context_length", w.loaded.checkpoint.ContextLength)
	}
}
