// Package workertest provides scripted workers that speak the real protocol and compute
// nothing, for the router's tests and benchmarks.
package workertest

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The model that a worker serves unless told otherwise.
const (
	Model   = "tiny"
	Vocab   = 512
	Context = 4096
)

// Worker is set up through its fields, and then started.
type Worker struct {
	batonv1.UnimplementedWorkerServiceServer
	batonv1.UnimplementedRolloutServiceServer
	discovery.Member
	Description   *batonv1.DescribeResponse
	Files         map[string][]byte
	ServerOptions []grpc.ServerOption
	Listener      net.Listener
	// Checkpoints has the digest at each path that the worker can take weights from.
	Checkpoints map[string]string
	// Token gives the token that comes after so many generated ones.
	Token func(attempt *batonv1.Attempt, generated int) int32
	// Before is called before each token is sent. An error ends the stream with that status.
	Before func(ctx context.Context, attempt *batonv1.Attempt, generated int) error
	// Tamper may change an event that carries a token.
	Tamper func(event *batonv1.AttemptEvent)
	// Answer sends the events of a forwarded request's reply, on a worker that is attached.
	Answer func(ctx context.Context, attempt *batonv1.Attempt, send Send) error
	// Refusal, if set, is the answer to every command.
	Refusal error

	server     *grpc.Server
	serving    sync.WaitGroup
	drainLimit chan struct{}
	leaving    chan struct{}

	mu sync.Mutex
	// report is what every load report starts from.
	report   *batonv1.LoadReport
	holds    int
	changed  chan struct{}
	silent   bool
	attempts []*batonv1.Attempt
	running  int
	flushes  int
}

// New returns a worker whose tokens are Token's.
func New(role discovery.Role) *Worker {
	id := discovery.NewID(role)
	return &Worker{
		Member: discovery.Member{ID: id, Role: role, Model: Model, PID: 1, MetricsURL: "http://127.0.0.1:1/metrics"},
		Description: &batonv1.DescribeResponse{
			WorkerId: id,
			Model: &batonv1.Model{
				Name: Model, Source: "test/tiny", VocabSize: Vocab, ContextLength: Context, KvBytesPerToken: 64,
				Fingerprint: &batonv1.Fingerprint{Weights: "w", Tokenizer: "t"},
			},
			Capacity: &batonv1.Capacity{
				PageSize: 16, KvTokens: 1 << 30, MaxSequenceTokens: Context, MaxStepTokens: 1 << 16, MaxRunningRequests: 4096, MaxQueuedRequests: 4096,
			},
			Device: &batonv1.Device{Name: "none", Arithmetic: "exact"},
		},
		Files: texttest.Files(), Token: Token,
		report: &batonv1.LoadReport{State: batonv1.WorkerState_WORKER_STATE_READY}, changed: make(chan struct{}),
		drainLimit: make(chan struct{}), leaving: make(chan struct{}),
	}
}

// Start serves on the worker's Listener, or else on a free loopback port.
func (w *Worker) Start() (err error) {
	if w.Listener == nil {
		if w.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
	}
	w.Address, w.Model = w.Listener.Addr().String(), w.Description.GetModel().GetName()
	w.server = grpc.NewServer(w.ServerOptions...)
	batonv1.RegisterWorkerServiceServer(w.server, w)
	batonv1.RegisterRolloutServiceServer(w.server, w)
	w.serving.Go(func() { _ = w.server.Serve(w.Listener) }) // it ends by Kill
	return nil
}

// Kill closes every connection, as the death of a process does. A hook may call it.
func (w *Worker) Kill() {
	w.server.Stop()
	w.serving.Wait()
}

// SetState changes the state that the load reports give.
func (w *Worker) SetState(state batonv1.WorkerState) {
	w.Report(func(report *batonv1.LoadReport) { report.State = state })
}

// Report changes what the load reports say, apart from their gauges.
func (w *Worker) Report(change func(*batonv1.LoadReport)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w.report)
	close(w.changed)
	w.changed = make(chan struct{})
}

// Silence stops the load reports, and leaves the connections open.
func (w *Worker) Silence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent = true
}

// Attempts returns those that have come, in order.
func (w *Worker) Attempts() []*batonv1.Attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	copies := make([]*batonv1.Attempt, len(w.attempts))
	for i, attempt := range w.attempts {
		copies[i] = proto.CloneOf(attempt)
	}
	return copies
}

// Running counts the attempts whose streams are open.
func (w *Worker) Running() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running
}

// Flushes counts the commands to flush the cache.
func (w *Worker) Flushes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flushes
}

func (w *Worker) Describe(context.Context, *batonv1.DescribeRequest) (*batonv1.DescribeResponse, error) {
	return w.Description, nil
}

func (w *Worker) GetTextFiles(_ *batonv1.GetTextFilesRequest, stream grpc.ServerStreamingServer[batonv1.GetTextFilesResponse]) error {
	for name, data := range w.Files {
		for piece := range slices.Chunk(data, 4096) {
			if err := stream.Send(&batonv1.GetTextFilesResponse{Name: name, Data: piece}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Worker) WatchLoad(req *batonv1.WatchLoadRequest, stream grpc.ServerStreamingServer[batonv1.WatchLoadResponse]) error {
	select {
	case <-w.leaving:
		return nil
	default:
	}
	for acknowledged := len(w.Attempts()); ; {
		w.mu.Lock()
		report := proto.CloneOf(w.report)
		report.RunningRequests = uint32(w.running)
		report.Pools = []*batonv1.PoolUsage{{FreeTokens: w.Description.GetCapacity().GetKvTokens()}}
		for _, attempt := range w.attempts[acknowledged:] {
			if attempt.GetRouterId() == req.GetRouterId() {
				report.SeenAttempts = append(report.SeenAttempts, attempt.GetId())
			}
		}
		acknowledged = len(w.attempts)
		changed, silent := w.changed, w.silent
		w.mu.Unlock()
		if !silent {
			if err := stream.Send(&batonv1.WatchLoadResponse{Report: report}); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-time.After(50 * time.Millisecond):
		case <-w.leaving:
			return nil
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (w *Worker) Control(_ context.Context, req *batonv1.ControlRequest) (*batonv1.ControlResponse, error) {
	if w.Refusal != nil {
		return nil, w.Refusal
	}
	switch req.GetCommand() {
	case batonv1.Command_COMMAND_DRAIN:
		w.SetState(batonv1.WorkerState_WORKER_STATE_DRAINING)
	case batonv1.Command_COMMAND_CORDON:
		w.SetState(batonv1.WorkerState_WORKER_STATE_CORDONED)
	case batonv1.Command_COMMAND_UNCORDON:
		w.SetState(batonv1.WorkerState_WORKER_STATE_READY)
	case batonv1.Command_COMMAND_FLUSH_CACHE:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.flushes++
	default:
		return nil, status.Error(codes.InvalidArgument, "unknown command")
	}
	return &batonv1.ControlResponse{}, nil
}

// admit records an attempt, and returns the function that ends it.
func (w *Worker) admit(attempt *batonv1.Attempt) (dismiss func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts = append(w.attempts, proto.CloneOf(attempt))
	w.running++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.running--
	}
}
