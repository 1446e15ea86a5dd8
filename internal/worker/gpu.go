package worker

import (
	"context"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

// DeviceOptions are the settings of the worker's device, for a checkpoint of the given type.
func (c Config) DeviceOptions(weights backend.DType) open.Options {
	return open.Options{
		Name: c.Device, Threads: c.Threads, Quantization: backend.Quantization(c.Quantization), Weights: weights,
		CUDALibraryPath: c.CUDALibraryPath, KernelCacheDir: c.KernelCacheDir, MemoryFraction: c.MemFractionStatic,
	}
}

// openMonitor connects to the worker's GPU, if it has one. Without NVML the worker serves unwatched.
func (w *Worker) openMonitor(watch func(uuid string) (*nvml.Monitor, error)) (closeMonitor func()) {
	uuid := w.loaded.device.Info().GPU
	if uuid == "" {
		return func() {}
	}
	var err error
	if w.monitor, err = watch(uuid); err != nil {
		w.Log.Warn("the GPU is not monitored", "error", err)
		return func() {}
	}
	return func() { _ = w.monitor.Close() } // the worker is exiting
}

// watchGPU ends the worker, with no drain, when its card can no longer be trusted. Routers then
// move its requests elsewhere.
func (w *Worker) watchGPU(ctx context.Context) error {
	if w.monitor == nil {
		return nil
	}
	if err := w.monitor.Run(ctx); err != nil {
		return fmt.Errorf("out of service: %w", err)
	}
	return nil
}

func (w *Worker) graphs() *metrics.Graphs {
	recorder, ok := w.loaded.device.(backend.Recorder)
	if !ok {
		return nil
	}
	return new(metrics.Graphs(recorder.GraphStats()))
}
