package worker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/metrics"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// streamFlushGrace is how long a stopping worker gives its streams to deliver what they hold.
const streamFlushGrace = 2 * time.Second

// Run loads the model and serves until ctx ends or an operator asks for a drain. It then
// finishes or hands over its work, and returns nil. Meanwhile it follows its model's pauses
// and wanted weights.
func Run(ctx context.Context, cfg Config, role stage.Role, newRole func(*Worker) Role) error {
	began := time.Now()
	if err := cfg.Validate(); err != nil {
		return err
	}
	w, err := newWorker(cfg, role)
	if err != nil {
		return err
	}
	if err := w.listen(); err != nil {
		return err
	}
	defer w.sockets.close()

	// Probes are answered, and the view settles, while the model loads.
	mux := w.probes()
	defer serveHTTP(mux, w.sockets)()
	defer w.runView(ctx)()
	if w.loaded, err = load(ctx, w.cfg); err != nil {
		return err
	}
	defer w.openMonitor(nvml.Watch)()
	if err = w.start(began); err == nil {
		err = metrics.Mount(mux, w.Metrics, metrics.Options{Dialect: cfg.MetricsDialect, Pprof: cfg.Pprof})
	}
	if err == nil {
		err = w.serve(ctx, newRole(w))
	}
	return errors.Join(err, w.loaded.device.Close())
}

// newWorker does what can fail quickly.
func newWorker(cfg Config, role stage.Role) (w *Worker, err error) {
	w = &Worker{role: role, cfg: cfg.withDefaults(), checking: semaphore.NewWeighted(1)}
	w.id.Store(new(discovery.NewID(discovery.Role(role))))
	w.cfg.Log = slog.New(idHandler{w.cfg.Log.Handler(), &w.id})
	w.state = newState(w.watchers.notify)
	if w.Guard, err = auth.New(w.cfg.Auth); err != nil {
		return nil, err
	}
	if err := w.Guard.CheckListen(w.cfg.Host); err != nil {
		return nil, err
	}
	if w.registry, err = discovery.New(w.cfg.Discovery, w.Guard, w.cfg.Log); err != nil {
		return nil, err
	}
	w.View = w.registry.NewView()
	return w, nil
}

func (w *Worker) listen() (err error) {
	if w.sockets, err = listen(w.cfg, w.role == stage.Prefill); err != nil {
		return err
	}
	w.KVListener = w.sockets.kv
	w.Server = grpc.NewServer(append(w.Guard.ServerOptions(), grpc.WaitForHandlers(true))...)
	return nil
}

// runView keeps the view current beyond ctx, since a draining worker still needs it.
func (w *Worker) runView(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { w.View.Run(ctx) })
	return func() { cancel(); running.Wait() }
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

// serve runs the worker's parts. They outlive ctx by as long as the drain takes.
func (w *Worker) serve(ctx context.Context, role Role) error {
	background, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	w.parts, w.alive = errgroup.WithContext(background)

	// The state changes first, so that an update which is cut short shows no moment of readiness.
	stopped, cancel := context.WithCancel(w.alive)
	stop := func() {
		w.state.update(func() { w.state.stopping = true })
		cancel()
	}
	defer stop()
	defer context.AfterFunc(ctx, stop)()

	batonv1.RegisterWorkerServiceServer(w.Server, service{Role: role, worker: w, stop: stop})
	batonv1.RegisterRolloutServiceServer(w.Server, rolloutService{worker: w})
	grpc_health_v1.RegisterHealthServer(w.Server, healthService{worker: w})
	reflection.Register(w.Server)
	w.state.update(func() { w.state.loaded = true })

	w.parts.Go(func() error { return w.Engine.Run(w.alive) })
	w.parts.Go(func() error { return role.Run(w.alive) })
	w.parts.Go(func() error { return w.watchGPU(w.alive) })
	w.parts.Go(func() error { w.watchProgress(w.alive); return nil })
	w.parts.Go(func() error { w.followCluster(w.alive); return nil })
	w.parts.Go(func() error {
		if err := w.Server.Serve(w.sockets.grpc); !errors.Is(err, grpc.ErrServerStopped) {
			return err
		}
		return nil
	})

	err := w.live(stopped)
	force := time.AfterFunc(streamFlushGrace, w.Server.Stop)
	w.Server.GracefulStop()
	force.Stop()
	end()
	return errors.Join(err, w.parts.Wait())
}
