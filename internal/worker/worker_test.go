package worker

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(benchWorkerVariable); address != "" {
		actAsRouter(address)
		return
	}
	goleak.VerifyTestMain(m)
}

// gatedDevice launches nothing while its gate is locked.
type gatedDevice struct {
	backend.Device
	gate sync.RWMutex
}

func (d *gatedDevice) Launch(batch *backend.Batch) backend.Step {
	d.gate.RLock()
	defer d.gate.RUnlock()
	return d.Device.Launch(batch)
}

// running is a worker that has joined without etcd.
type running struct {
	*Worker
	t      *testing.T
	device *gatedDevice
}

func start(t *testing.T, cfg Config) running {
	w := loadWorker(t, cfg)
	device := &gatedDevice{Device: w.loaded.device}
	w.loaded.device = device
	join(t, w, idleRole{})
	return running{w, t, device}
}

func loadWorker(t testing.TB, cfg Config) *Worker {
	cfg.Model, cfg.Device, cfg.Threads = cmp.Or(cfg.Model, modeltest.Dir("llama")), "cpu", 1
	if cfg.Discovery.Endpoints == nil {
		cfg.Discovery.Endpoints = []string{"unix://" + t.TempDir() + "/absent"}
	}
	w, err := newWorker(cfg, stage.Decode)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	if w.loaded, err = load(t.Context(), w.cfg); err != nil {
		t.Fatal(err)
	}
	return w
}

// join starts a loaded worker, and has it serve until the test ends.
func join(t testing.TB, w *Worker, role batonv1.WorkerServiceServer) {
	if err := w.start(time.Now()); err != nil {
		t.Fatal(err)
	}
	joined := make(chan struct{})
	live := func(stop context.Context) error {
		w.Go(w.Engine.Run)
		w.Go(func(ctx context.Context) error { w.watchProgress(ctx); return nil })
		w.Join(w.offer())
		close(joined)
		<-stop.Done()
		return stop.Err() // no drain
	}
	served := background(func() error {
		return w.Serve(t.Context(), member.Backend{Attempts: role, Obstacle: w.obstacle, Live: live})
	})
	t.Cleanup(func() { <-served; _ = w.loaded.device.Close() })
	<-joined
}

func attempt(id string, tokens uint32) *batonv1.Attempt {
	return &batonv1.Attempt{
		Id: id, RouterId: "router", Tokens: []int32{10, 11, 12}, PromptLength: 3, MaxTokens: tokens,
		Sampling: &batonv1.Sampling{TopP: 1, RepetitionPenalty: 1},
	}
}

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// watchLoad follows the worker as a router does. next returns nil once ctx has ended.
func (w running) watchLoad(ctx context.Context, router string) (next func() *batonv1.LoadReport) {
	self, _ := w.Current()
	conn, err := grpc.NewClient(self.Address, w.Guard.DialOptions()...)
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = conn.Close() })
	stream, err := batonv1.NewWorkerServiceClient(conn).WatchLoad(ctx, &batonv1.WatchLoadRequest{RouterId: router})
	if err != nil {
		w.t.Fatal(err)
	}
	return func() *batonv1.LoadReport {
		response, _ := stream.Recv()
		return response.GetReport()
	}
}

func discard(*batonv1.AttemptEvent) error { return nil }

func (w running) generate(spec *batonv1.Attempt, send func(*batonv1.AttemptEvent) error) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- w.ServeAttempt(w.t.Context(), stage.Unified, spec, send, func(ctx context.Context, a *Attempt) error {
			if _, err := a.Start(w.Engine.Generate); err != nil {
				return err
			}
			return a.Relay(ctx, nil)
		})
	}()
	return result
}

func (w running) want(result <-chan error, code codes.Code) {
	w.t.Helper()
	if err := <-result; status.Code(err) != code {
		w.t.Fatalf("got %v, want %v", err, code)
	}
}

func (w running) report() *batonv1.LoadReport {
	return loadreport.Build(nil, w.gauges())
}

func (w running) probe(path string) int {
	reply := httptest.NewRecorder()
	w.Mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Code
}

func (w running) eventually(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("never happened: %s", what)
		}
	}
}

func TestHealthFollowsTheEnginesProgress(t *testing.T) {
	w := start(t, Config{StallTimeout: 500 * time.Millisecond})
	w.device.gate.Lock()
	open := sync.OnceFunc(w.device.gate.Unlock)
	defer open() // or a failed test would wait for the engine in its cleanup
	w.want(w.generate(attempt("stuck", 4), discard), codes.Unavailable)
	if got := w.probe("/health"); got != http.StatusServiceUnavailable {
		t.Errorf("/health of a stalled worker is %d", got)
	}
	if got := w.watchLoad(t.Context(), "router")().GetState(); got != batonv1.WorkerState_WORKER_STATE_UNHEALTHY {
		t.Errorf("a stalled worker reports %v", got)
	}
	open()
	w.eventually("the worker recovers", func() bool { return w.probe("/health") == http.StatusOK })

	// A worker that is merely saturated, for longer than the timeout, fails nothing.
	for until := time.Now().Add(2 * w.cfg.StallTimeout); time.Now().Before(until); {
		results := []<-chan error{w.generate(attempt("a", 32), discard), w.generate(attempt("b", 32), discard)}
		for _, result := range results {
			w.want(result, codes.OK)
		}
	}
}

func TestAStalledReaderDoesNotHoldUpTheBatch(t *testing.T) {
	w := start(t, Config{})
	stalled, resume := context.WithCancel(t.Context())
	defer resume()
	var tokens int
	slow := w.generate(attempt("slow", 16), func(event *batonv1.AttemptEvent) error {
		<-stalled.Done()
		tokens += len(event.GetTokens())
		return nil
	})
	w.want(w.generate(attempt("quick", 16), discard), codes.OK)
	w.eventually("both answers are generated", func() bool { return w.Engine.Stats().GeneratedTokens == 32 })
	resume()
	if w.want(slow, codes.OK); tokens != 16 {
		t.Errorf("the slow reader got %d tokens", tokens)
	}
}

func TestAnAttemptThatCanNeverRunIsInvalid(t *testing.T) {
	w := start(t, Config{MaxTotalTokens: 64})
	outside := attempt("outside", 1)
	outside.Tokens[0] = 1 << 20
	for _, spec := range []*batonv1.Attempt{nil, outside, attempt("long", 100)} {
		w.want(w.generate(spec, discard), codes.InvalidArgument)
	}
}

func TestTheBootstrapQueueIsBoundedAndCounted(t *testing.T) {
	w := start(t, Config{MaxWaitingRequests: 1})
	handshake := make(chan error)
	bootstrap := func(id string) <-chan error {
		result := make(chan error, 1)
		go func() {
			result <- w.ServeAttempt(t.Context(), stage.Prefill, attempt(id, 1), discard, func(_ context.Context, a *Attempt) error {
				return a.Bootstrap(func() error { return <-handshake })
			})
		}()
		return result
	}
	first := bootstrap("first")
	w.eventually("the queue counts it", func() bool { return w.report().GetQueuedTokens() == 3 })
	w.want(bootstrap("second"), codes.ResourceExhausted)
	close(handshake)
	w.want(first, codes.OK)
	if report := w.report(); report.GetQueues().GetBootstrap() != 0 || report.GetQueuedTokens() != 0 {
		t.Errorf("left behind: %v", report)
	}
}

func TestEachRouterHearsOfItsOwnAttemptsAndOfEveryStep(t *testing.T) {
	w := start(t, Config{})
	type heard struct {
		reports, steps atomic.Int64
		seen           []string
	}
	routers := map[string]*heard{"router": {}, "other": {}}
	var watches sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	for id, h := range routers {
		next := w.watchLoad(ctx, id)
		watches.Go(func() {
			for report := next(); report != nil; report = next() {
				h.seen = append(h.seen, report.GetSeenAttempts()...)
				h.steps.Add(int64(len(report.GetSteps())))
				h.reports.Add(1)
			}
		})
		w.eventually("the first report comes", func() bool { return h.reports.Load() > 0 })
	}
	w.want(w.generate(attempt("a", 5), discard), codes.OK)
	w.eventually("the steps are reported", func() bool { return routers["router"].steps.Load() == 5 && routers["other"].steps.Load() == 5 })
	stop()
	watches.Wait()
	if own, other := routers["router"].seen, routers["other"].seen; !slices.Equal(own, []string{"a"}) || len(other) > 0 {
		t.Errorf("acknowledged %v to its router and %v to another", own, other)
	}
}
