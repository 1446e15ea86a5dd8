// Package router is Baton's HTTP front door. It turns text into token ids and back,
// places each request on a prefill and a decode worker, and carries it on elsewhere when
// one of them is lost. It learns of workers from etcd and of models from the workers.
package router

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/placement"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/generate"
	"github.com/baton-serving/baton/router/internal/history"
	"github.com/baton-serving/baton/router/internal/otel"
	"github.com/baton-serving/baton/router/internal/server"
	"github.com/baton-serving/baton/router/internal/tenant"
)

// arrivalGrace is how long after the loss of a model's last decode worker new requests
// still wait for another, so that a quick restart fails none.
const arrivalGrace = 5 * time.Second

// Run serves until ctx ends, then drains and returns nil.
func Run(ctx context.Context, cfg Config) error {
	cfg, err := cfg.complete()
	if err != nil {
		return err
	}
	guard, err := auth.New(cfg.Credentials)
	if err != nil {
		return err
	}
	registry, err := discovery.New(cfg.Membership, guard, cfg.Log)
	if err != nil {
		return err
	}
	view := registry.NewView()
	defer background(ctx, func(ctx context.Context) { view.Run(ctx) })()
	defer background(ctx, func(ctx context.Context) {
		if err := registry.RegisterRouter(ctx, discovery.Router{ID: cfg.id, Version: version.String()}); err != nil {
			cfg.Log.Error("the router cannot register", "error", err)
		}
	})()
	return run(ctx, cfg, view, guard.DialOptions())
}

// background runs a task that outlives ctx, because a draining router still fails over.
func background(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func run(ctx context.Context, cfg Config, members fleet.Membership, dial []grpc.DialOption) error {
	slo := placement.SLO{TTFT: cfg.SLOTTFT, TPOT: cfg.SLOTPOT}

	keys, err := tenant.Open(cfg.keySources())
	if err != nil {
		return err
	}
	defer background(ctx, func(ctx context.Context) { keys.Watch(ctx, cfg.Log) })()

	tracer, err := otel.New(ctx, cfg.Log)
	if err != nil {
		return err
	}
	defer tracer.Close(ctx)

	var workers *fleet.Fleet
	recorder, err := metrics.NewRouter(metrics.RouterConfig{
		TTFTBuckets: cfg.Metrics.TTFTBuckets, InterTokenBuckets: cfg.Metrics.InterTokenBuckets, E2EBuckets: cfg.Metrics.E2EBuckets,
		CustomLabels: cfg.Metrics.CustomLabels, MaxCustomValues: cfg.Metrics.MaxCustomValues,
		SLOTTFT: slo.TTFT, SLOTPOT: slo.TPOT,
		PlacementReasons: placement.Reasons(), RefusalReasons: placement.Refusals(),
		FailoverReasons: []string{failover.Lost.String(), failover.Broken.String(), failover.Declined.String()},
		Snapshot:        func() []metrics.ModelSnapshot { return workers.Snapshot() },
		Access:          keys,
	})
	if err != nil {
		return err
	}
	workers, err = fleet.New(fleet.Config{
		RouterID: cfg.id, Membership: members, DialOptions: dial, SLO: slo,
		Placement: placement.Config{
			Policy: cfg.Policy, AlwaysSplit: cfg.AlwaysSplit, Enforce: cfg.EnforceSLO, MaxQueued: cfg.MaxQueuedRequests,
		},
		QueueTimeout: cfg.QueueTimeout, FailoverTimeout: cfg.FailoverTimeout, ArrivalGrace: min(arrivalGrace, cfg.FailoverTimeout),
		PauseTimeout: cfg.PauseTimeout,
		OnModel:      func(name string) { recorder.Model(name) },
		OnRefusal:    func(model string, reason placement.Reason) { recorder.Model(model).ObserveRefusal(string(reason)) },
		Log:          cfg.Log,
	})
	if err != nil {
		return err
	}
	defer background(ctx, workers.Run)()

	return serve(ctx, cfg, server.New(server.Config{
		Fleet:   workers,
		Service: &generate.Service{RouterID: cfg.id, Patience: cfg.FailoverTimeout, Metrics: recorder, History: &history.History{}, Tracer: tracer, Log: cfg.Log},
		Access:  server.Access{Keys: keys, Hosts: cfg.AllowedHosts, Origins: cfg.AllowedOrigins},
		SLO:     slo, MaxBodyBytes: cfg.MaxBodyBytes, MaxMemoryBytes: cfg.MaxMemoryBytes, MinPrefill: cfg.MinPrefill, MinDecode: cfg.MinDecode,
		Metrics: cfg.Metrics.options(),
	}))
}
