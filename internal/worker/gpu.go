package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

// faultGrace is how long a worker whose GPU has failed takes, at most, to tell its routers and etcd.
const faultGrace = 2 * time.Second

// DeviceOptions are the settings of the worker's device, for a checkpoint of the given type.
func (c Config) DeviceOptions(weights backend.DType) open.Options {
	return open.Options{
		Name: c.Device, TensorParallelSize: c.TensorParallelSize, Threads: c.Threads,
		Quantization: c.deviceQuantization(), Weights: weights, KV: c.kvType(), Eager: c.EnforceEager, NoPeerAccess: c.NoPeerAccess,
		CUDALibraryPath: c.CUDALibraryPath, KernelCacheDir: c.KernelCacheDir, MemoryFraction: c.MemFractionStatic, Log: c.Log,
	}
}

// DeviceOptionsFor adds a checkpoint's packed formats and recurrent layers to [Config.DeviceOptions].
func DeviceOptionsFor(c Config, checkpoint *model.Checkpoint) open.Options {
	opts := c.DeviceOptions(checkpoint.DType)
	opts.Encodings = checkpoint.Encodings
	opts.State = checkpoint.StateLayout()
	opts.Uses = checkpoint.Uses()
	return opts
}

// openMonitor connects to the GPUs that the worker will use, if any. Without NVML the worker serves unwatched.
func (w *Worker) openMonitor() error {
	target, err := open.Find(w.cfg.DeviceOptions(backend.BF16))
	if err != nil {
		return err
	}
	cards, err := target.Cards()
	if err != nil || len(cards) == 0 {
		return err
	}
	w.monitor, err = nvml.Watch(cards...)
	return err
}

// untilFault runs life, which opens, uses and closes the device. Any call to a faulty card may
// hang, so after a fault life gets only faultGrace to end.
func (w *Worker) untilFault(ctx context.Context, life func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		stopWatching := w.watchGPU()
		err := life(ctx)
		stopWatching()
		ended <- err
	}()

	var err error
	select {
	case err = <-ended:
	case <-w.Sound().Done():
		cancel()
		select {
		case <-ended:
		case <-time.After(faultGrace):
		}
	}
	if fault := context.Cause(w.Sound()); fault != nil {
		return fmt.Errorf("out of service: %w", fault)
	}
	return err
}

// watchGPU fails the worker when any of its cards can no longer be trusted. Routers then move its requests.
func (w *Worker) watchGPU() (stop func()) {
	if w.monitor == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := w.monitor.Run(ctx, w.Log); err != nil {
			w.Fail(err)
			return
		}
		_ = w.monitor.Close() // the worker is exiting
	}()
	return func() { cancel(); <-stopped }
}

// runEngine takes a failed step on a GPU for a fault of the card, which NVML may never report.
func (w *Worker) runEngine(ctx context.Context) error {
	err := w.Engine.Run(ctx)
	if err != nil && w.loaded.plan.gpu {
		w.Fail(err)
	}
	return err
}

// closeDevice leaves a faulty card alone. The driver frees its memory when the process exits.
func (w *Worker) closeDevice() error {
	if fault := context.Cause(w.Sound()); fault != nil {
		return fault
	}
	return w.loaded.device.Close()
}

func (w *Worker) graphs() *metrics.Graphs {
	recorder, ok := w.loaded.device.(backend.Recorder)
	if !ok {
		return nil
	}
	return new(metrics.Graphs(recorder.GraphStats()))
}
