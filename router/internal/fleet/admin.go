package fleet

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/fingerprint"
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
				Name: pool.name, Fingerprint: pool.digest,
				Prefill: pool.readyPrefill, Decode: pool.readyDecode, Queued: len(pool.waiting),
			})
		}
	}
	view.Revisions = f.describeRevisions()
	for _, name := range slices.Sorted(maps.Keys(f.controls)) {
		if control := f.controls[name]; control.Weights != nil || control.Pause != nil {
			view.Controls = append(view.Controls, describeControl(name, control))
		}
	}
	return view
}

func describeGPUs(report *batonv1.LoadReport) (views []adminapi.GPU) {
	gpus := report.GetGpus()
	if len(gpus) == 0 && report.GetGpu() != nil { // as from release 3e08e8c
		gpus = []*batonv1.GpuTelemetry{report.GetGpu()}
	}
	for _, gpu := range gpus {
		views = append(views, adminapi.GPU{
			UUID: gpu.GetUuid(), Utilization: gpu.GetUtilization(),
			MemoryUsedBytes: gpu.GetMemoryUsedBytes(), MemoryTotalBytes: gpu.GetMemoryTotalBytes(),
			PowerWatts: gpu.GetPowerWatts(), TemperatureCelsius: gpu.GetTemperatureCelsius(), Throttled: gpu.GetThrottled(),
		})
	}
	return views
}

func (w *worker) describe() adminapi.Worker {
	device, queues := w.description.GetDevice(), w.report.GetQueues()
	view := adminapi.Worker{
		ID: w.ID, Role: string(w.Role), Model: w.Model, State: w.state(), StateDetail: w.report.GetStateDetail(), Problem: w.problem,
		PID: w.PID, Host: w.Host, Address: w.Address, MetricsURL: w.MetricsURL, Version: w.Version,
		Device: device.GetName(), Arithmetic: device.GetArithmetic(), DeviceWarning: device.GetWarning(),
		TensorParallelSize: int(device.GetTensorParallelSize()),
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
	if slots := w.report.GetStateSlots(); slots != nil {
		view.StateSlots = &adminapi.StateSlots{Used: int(slots.GetUsed()), Evictable: int(slots.GetEvictable()), Free: int(slots.GetFree())}
	}
	if view.GPUs = describeGPUs(w.report); len(view.GPUs) > 0 {
		view.GPU = &view.GPUs[0]
	}
	if engine := w.description.GetEngine(); engine != nil {
		view.Engine = &adminapi.Engine{
			Kind: engine.GetKind(), Version: engine.GetVersion(), URL: engine.GetUrl(), NeedsPrefill: engine.GetNeedsPrefill(),
			ForwardAll: engine.GetForwardAll(), ForwardChats: engine.GetForwardChats(), Adapters: w.report.GetAdapters(),
		}
	}
	if w.pool != nil {
		view.Features = feature.Of(w.description)
		view.Fingerprint, view.Mismatch = w.pool.digest, w.pool.mismatch()
		view.Revision, view.WeightVersion = w.revision.ID, w.revision.Model.GetWeightVersion()
		if !w.attached() {
			view.KVCacheDType = fingerprint.KVCacheDType(w.pool.fingerprint)
		}
	}
	switch {
	case view.Problem != "":
	case w.report.GetWeightsProblem() != nil:
		view.Problem = "cannot take the wanted weights: " + w.report.GetWeightsProblem().GetMessage()
	case w.stale:
		view.Problem = "gets no work, because it lacks the wanted weights (DELETE /admin/weights forgets them)"
	case view.State == adminapi.Ready && w.Role == discovery.Decode && w.unfed():
		view.Problem = "gets no work, because its engine cannot compute a prompt and no prefill worker is ready"
	default:
		view.Problem = w.pairingProblem()
	}
	return view
}

// describeRevisions lists what the workers serve, and each revision's part of its model's new requests.
func (f *Fleet) describeRevisions() []adminapi.Revision {
	revisions, decodes := []adminapi.Revision{}, map[string]int{}
	for _, p := range f.pools {
		decodes[p.name] += p.readyDecode
		for _, id := range slices.Sorted(maps.Keys(p.workers)) {
			w := p.workers[id]
			at := slices.IndexFunc(revisions, func(r adminapi.Revision) bool { return r.Model == p.name && r.ID == w.revision.ID })
			if at < 0 {
				at, revisions = len(revisions), append(revisions, adminapi.Revision{
					Model: p.name, ID: w.revision.ID, Fingerprint: p.digest,
					Source: w.revision.Model.GetSource(), WeightVersion: w.revision.Model.GetWeightVersion(),
				})
			}
			revisions[at].Workers++
			switch {
			case w.state() != adminapi.Ready:
			case w.Role == discovery.Prefill:
				revisions[at].Prefill++
			case !w.unfed():
				revisions[at].Decode++
			}
		}
	}
	for i, r := range revisions {
		revisions[i].Share = float64(r.Decode) / float64(max(1, decodes[r.Model]))
	}
	return revisions
}

func describeControl(name string, control discovery.Control) adminapi.Control {
	view := adminapi.Control{Model: name}
	if weights := control.Weights; weights != nil {
		view.Weights = &adminapi.WantedWeights{Path: weights.Path, Version: weights.Version, Digest: weights.Digest}
	}
	if pause := control.Pause; pause != nil {
		view.Pause = &adminapi.Pause{Mode: pause.Mode, LimitSeconds: pause.Limit.Seconds()}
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
		at := slices.IndexFunc(models, func(m metrics.ModelSnapshot) bool { return m.Model == pool.name })
		if at < 0 {
			at, models = len(models), append(models, metrics.ModelSnapshot{Model: pool.name})
		}
		model := &models[at]
		for _, w := range pool.workers {
			model.Workers = append(model.Workers, metrics.WorkerLoad{Role: stage.Role(w.Role), State: string(w.state()), Report: w.report})
		}
		prefill, decode := pool.placer.Desired(f.now())
		model.DesiredPrefill += prefill
		model.DesiredDecode += decode
		if model.Pausing = f.paused(pool.name); model.Pausing {
			model.Paused += len(pool.waiting)
			continue
		}
		model.Queued += len(pool.waiting)
		model.QueuedTokens += pool.queuedTokens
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
	learnt.Name = pools[0].name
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
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var view adminapi.Worker
	f.await(ctx, func() bool {
		view = w.describe()
		return obeyed(command, view.State) || view.StateDetail == feature.StatePaused || w.stale || f.workers[id] != w
	})
	return view, nil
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
