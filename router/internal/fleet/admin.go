package fleet

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement/profile"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
)

// Describe returns every worker and pool.
func (f *Fleet) Describe() adminapi.Workers {
	view := adminapi.Workers{
		Workers: []adminapi.Worker{}, Models: []adminapi.Model{},
		EtcdConnected: f.cfg.Membership.Connected(), Ignored: f.cfg.Membership.Ignored(),
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(f.workers)) {
		view.Workers = append(view.Workers, f.workers[id].describe())
	}
	for _, pool := range f.pools {
		if len(pool.workers)+len(pool.waiting) > 0 {
			view.Models = append(view.Models, adminapi.Model{
				Name: pool.Model.GetName(), Fingerprint: pool.digest,
				Prefill: pool.readyPrefill, Decode: pool.readyDecode, Queued: len(pool.waiting),
			})
		}
	}
	return view
}

func (w *worker) describe() adminapi.Worker {
	device, queues := w.description.GetDevice(), w.report.GetQueues()
	view := adminapi.Worker{
		ID: w.ID, Role: string(w.Role), Model: w.Model, State: w.state(), StateDetail: w.report.GetStateDetail(), Problem: w.problem,
		PID: w.PID, Host: w.Host, Address: w.Address, MetricsURL: w.MetricsURL, Version: w.Version,
		Device: device.GetName(), Arithmetic: device.GetArithmetic(), DeviceWarning: device.GetWarning(),
		InFlight:           w.inFlight,
		RunningRequests:    int(w.report.GetRunningRequests()),
		MaxRunningRequests: int(w.description.GetCapacity().GetMaxRunningRequests()),
		QueuedTokens:       int64(w.report.GetQueuedTokens()),
		Queues: map[string]int{
			"bootstrap": int(queues.GetBootstrap()), "waiting": int(queues.GetWaiting()), "inflight": int(queues.GetInflight()),
			"prealloc": int(queues.GetPrealloc()), "transfer": int(queues.GetTransfer()),
			"retracted": int(queues.GetRetracted()), "grammar": int(queues.GetGrammar()),
		},
	}
	if pools := w.report.GetPools(); len(pools) > 0 {
		view.KVTokens = adminapi.KVTokens{
			Used: int64(pools[0].GetUsedTokens()), Evictable: int64(pools[0].GetEvictableTokens()), Free: int64(pools[0].GetFreeTokens()),
		}
	}
	if gpu := w.report.GetGpu(); gpu != nil {
		view.GPU = &adminapi.GPU{
			UUID: gpu.GetUuid(), Utilization: gpu.GetUtilization(),
			MemoryUsedBytes: gpu.GetMemoryUsedBytes(), MemoryTotalBytes: gpu.GetMemoryTotalBytes(),
			PowerWatts: gpu.GetPowerWatts(), TemperatureCelsius: gpu.GetTemperatureCelsius(), Throttled: gpu.GetThrottled(),
		}
	}
	if w.pool != nil {
		view.Features = feature.Of(w.description)
		view.Fingerprint, view.Mismatch = w.pool.digest, w.pool.mismatch()
	}
	if view.Problem == "" && len(view.Mismatch) > 0 {
		view.Problem = "cannot pair with some workers of this model, which differ in " + strings.Join(view.Mismatch, ", ")
	}
	return view
}

// Snapshot returns the gauges of each model.
func (f *Fleet) Snapshot() []metrics.ModelSnapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	var models []metrics.ModelSnapshot
	for _, pool := range f.pools {
		if len(pool.workers)+len(pool.waiting) == 0 {
			continue
		}
		at := slices.IndexFunc(models, func(m metrics.ModelSnapshot) bool { return m.Model == pool.Model.GetName() })
		if at < 0 {
			at, models = len(models), append(models, metrics.ModelSnapshot{Model: pool.Model.GetName()})
		}
		model := &models[at]
		prefill, decode := pool.placer.Desired(f.now())
		model.DesiredPrefill += prefill
		model.DesiredDecode += decode
		model.Queued += len(pool.waiting)
		model.QueuedTokens += pool.queuedTokens
		for _, w := range pool.workers {
			model.Workers = append(model.Workers, metrics.WorkerLoad{Role: stage.Role(w.Role), State: string(w.state()), Report: w.report})
		}
	}
	return models
}

// Profile returns the costs that have been learnt for a model. An empty name stands for the only one.
func (f *Fleet) Profile(model string) (profile.Profile, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pools, err := f.named(model)
	if err != nil {
		return profile.Profile{}, err
	}
	learnt := pools[0].placer.Profile()
	learnt.Name = pools[0].Model.GetName()
	return learnt, nil
}

// Command has one worker carry out a command, and returns the worker as it then is.
func (f *Fleet) Command(ctx context.Context, id string, command batonv1.Command) (adminapi.Worker, error) {
	f.mu.Lock()
	w := f.workers[id]
	f.mu.Unlock()
	if w == nil {
		return adminapi.Worker{}, api.Errorf(http.StatusNotFound, "worker_not_found", "there is no worker %q", api.Clip(id))
	}
	if err := w.command(ctx, command); err != nil {
		return adminapi.Worker{}, err
	}
	// The new state comes by load report. Waiting for it means that the caller's next
	// request is placed with that state known.
	for deadline := time.Now().Add(callTimeout); ; time.Sleep(2 * time.Millisecond) {
		f.mu.Lock()
		view, gone := w.describe(), f.workers[id] != w
		f.mu.Unlock()
		if obeyed(command, view.State) || gone || time.Now().After(deadline) {
			return view, nil
		}
	}
}

func obeyed(command batonv1.Command, state adminapi.WorkerState) bool {
	switch command {
	case batonv1.Command_COMMAND_UNCORDON:
		return state != adminapi.Cordoned
	case batonv1.Command_COMMAND_DRAIN:
		return state != adminapi.Ready && state != adminapi.Cordoned
	}
	return state != adminapi.Ready
}

// FlushCaches has every reachable worker drop the prefixes that no request is using.
func (f *Fleet) FlushCaches(ctx context.Context) error {
	f.mu.Lock()
	workers := slices.DeleteFunc(slices.Collect(maps.Values(f.workers)), func(w *worker) bool { return w.report == nil })
	f.mu.Unlock()
	errs := make([]error, len(workers))
	var calls sync.WaitGroup
	for i, w := range workers {
		calls.Go(func() { errs[i] = w.command(ctx, batonv1.Command_COMMAND_FLUSH_CACHE) })
	}
	calls.Wait()
	return errors.Join(errs...)
}

func (w *worker) command(ctx context.Context, command batonv1.Command) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The command must not reach a process that has taken over the address.
	description, err := w.client.Describe(ctx, &batonv1.DescribeRequest{})
	if err == nil && description.GetWorkerId() != w.ID {
		err = errors.New("it is gone")
	}
	if err == nil {
		_, err = w.client.Control(ctx, &batonv1.ControlRequest{Command: command})
	}
	if err != nil {
		return api.Errorf(http.StatusBadGateway, "worker_error", "worker %s did not take the command: %s", w.ID, status.Convert(err).Message())
	}
	return nil
}
