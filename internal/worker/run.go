package worker

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// streamFlushGrace is how long a stopping worker gives its streams to deliver what they hold.
const streamFlushGrace = 2 * time.Second

// Run loads the model and serves until ctx ends or an operator asks for a drain. It then
// finishes or hands over its work, and returns nil.
func Run(ctx context.Context, cfg Config, role stage.Role, newRole func(*Worker) Role) error {
	began := time.Now()
	if err := cfg.Validate(); err != nil {
		return err
	}
	w := &Worker{id: discovery.NewID(discovery.Role(role)), role: role, cfg: cfg.withDefaults()}
	w.cfg.Log = w.cfg.Log.With("worker", w.id)
	w.state = newState(w.watchers.notify)
	sockets, err := w.open()
	if err != nil {
		return err
	}
	defer sockets.close()

	// Probes are answered while the model loads.
	mux := w.probes()
	defer serveHTTP(mux, sockets)()
	if w.loaded, err = load(ctx, w.cfg); err != nil {
		return err
	}
	defer w.openMonitor(nvml.Watch)()
	if err = w.start(began); err == nil {
		err = metrics.Mount(mux, w.Metrics, metrics.Options{Dialect: cfg.MetricsDialect, Pprof: cfg.Pprof})
	}
	if err == nil {
		err = w.serve(ctx, sockets, newRole(w))
	}
	return errors.Join(err, w.loaded.device.Close())
}

// open does what can fail quickly.
func (w *Worker) open() (sockets *listeners, err error) {
	if w.Guard, err = auth.New(w.cfg.Auth); err != nil {
		return nil, err
	}
	if err := w.Guard.CheckListen(w.cfg.Host); err != nil {
		return nil, err
	}
	if w.Registry, err = discovery.New(w.cfg.Discovery, w.Guard, w.cfg.Log); err != nil {
		return nil, err
	}
	if sockets, err = listen(w.cfg, w.role == stage.Prefill); err != nil {
		return nil, err
	}
	w.KVListener = sockets.kv
	w.Server = grpc.NewServer(append(w.Guard.ServerOptions(), grpc.WaitForHandlers(true))...)
	return sockets, nil
}

func serveHTTP(handler http.Handler, sockets *listeners) (stop func()) {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = server.Serve(sockets.metrics) // only Close ends it
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
}

// serve runs the worker's parts. They outlive stop by as long as the drain takes.
func (w *Worker) serve(stop context.Context, sockets *listeners, role Role) error {
	background, end := context.WithCancel(context.WithoutCancel(stop))
	defer end()
	parts, ctx := errgroup.WithContext(background)
	membership, leave := context.WithCancel(ctx)
	defer leave()

	batonv1.RegisterWorkerServiceServer(w.Server, service{Role: role, worker: w, stopping: membership.Done()})
	grpc_health_v1.RegisterHealthServer(w.Server, healthService{state: w.state})
	reflection.Register(w.Server)
	member := w.member(sockets)
	w.state.update(func() { w.state.started = true })

	parts.Go(func() error { return w.Engine.Run(ctx) })
	parts.Go(func() error { return role.Run(ctx) })
	parts.Go(func() error { return w.watchGPU(ctx) })
	parts.Go(func() error { w.watchProgress(ctx); return nil })
	parts.Go(func() error { return w.Registry.Register(membership, member) })
	parts.Go(func() error {
		if err := w.Server.Serve(sockets.grpc); !errors.Is(err, grpc.ErrServerStopped) {
			return err
		}
		return nil
	})
	w.logReady(member)

	select {
	case <-stop.Done():
	case <-w.state.drainAsked:
	case <-ctx.Done():
	}
	w.drain(ctx)
	leave()
	force := time.AfterFunc(streamFlushGrace, w.Server.Stop)
	w.Server.GracefulStop()
	force.Stop()
	end()
	return parts.Wait()
}

func (w *Worker) member(sockets *listeners) discovery.Member {
	host, _ := os.Hostname() // only shown to operators
	member := discovery.Member{
		ID: w.id, Role: discovery.Role(w.role), Model: w.cfg.ServedModelName,
		Address:    advertised(sockets.grpc, w.cfg.AdvertiseHost),
		MetricsURL: "http://" + advertised(sockets.metrics, w.cfg.AdvertiseHost) + "/metrics",
		Host:       host, PID: os.Getpid(), Version: version.String(),
	}
	if sockets.kv != nil {
		member.KVAddress = advertised(sockets.kv, cmp.Or(w.cfg.KVAdvertiseHost, w.cfg.AdvertiseHost))
	}
	return member
}

func (w *Worker) logReady(member discovery.Member) {
	info, capacity := w.loaded.device.Info(), w.Engine.Capacity()
	w.cfg.Log.Info("worker ready", "model", member.Model, "device", info.Name, "kv_tokens", capacity.GetKvTokens(),
		"address", member.Address, "metrics_url", member.MetricsURL, "startup", w.loaded.startup.Total.Round(time.Millisecond))
	if info.Warning != "" {
		w.cfg.Log.Warn(info.Warning)
	}
	if longest := int(capacity.GetMaxSequenceTokens()); longest < w.loaded.checkpoint.ContextLength {
		w.cfg.Log.Warn("the KV pool is smaller than the context, so longer requests are refused",
			"longest", longest, "context_length", w.loaded.checkpoint.ContextLength)
	}
}
