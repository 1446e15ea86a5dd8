package member

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// running is a node with a membership that is not registered.
type running struct {
	*Node
	t *testing.T
}

type idle struct{}

func (idle) Report() *batonv1.LoadReport { return &batonv1.LoadReport{} }
func (idle) Changed() <-chan struct{}    { return nil }
func (idle) Close()                      {}

func start(t *testing.T, cfg Config) running {
	if cfg.Discovery.Endpoints == nil {
		cfg.Discovery.Endpoints = []string{"unix://" + t.TempDir() + "/absent"}
	}
	n, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	left, leave := context.WithCancel(t.Context())
	description := &batonv1.DescribeResponse{Features: &batonv1.Features{Names: feature.Native()}}
	n.state.joined = true
	n.state.member = &membership{
		Member: discovery.Member{ID: "worker", Model: "model"},
		offer:  Offer{Description: description, Watch: func() Reporter { return idle{} }},
		left:   left.Done(), leave: leave, reportedTo: map[string]bool{},
	}
	return running{n, t}
}

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// begin starts an attempt that runs until finish is called.
func (n running) begin(spec *batonv1.Attempt) (result <-chan error, finish func()) {
	ctx, cancel := context.WithCancelCause(n.t.Context())
	dismiss, err := n.Admit(spec, cancel)
	finished := make(chan struct{})
	return background(func() error {
		if err != nil {
			return err
		}
		defer dismiss()
		select {
		case <-finished:
			return nil
		case <-ctx.Done():
			return EndStatus(ctx)
		}
	}), sync.OnceFunc(func() { close(finished) })
}

func (n running) run(spec *batonv1.Attempt) <-chan error {
	result, finish := n.begin(spec)
	finish()
	return result
}

func ordinary() *batonv1.Attempt   { return &batonv1.Attempt{} }
func lastResort() *batonv1.Attempt { return &batonv1.Attempt{LastResort: true} }

func (n running) want(result <-chan error, code codes.Code) {
	n.t.Helper()
	if err := <-result; status.Code(err) != code {
		n.t.Fatalf("got %v, want %v", err, code)
	}
}

func (n running) report() (first *batonv1.LoadReport) {
	req := &batonv1.WatchLoadRequest{Features: &batonv1.Features{Names: feature.Native()}}
	_ = n.reportLoad(n.t.Context(), n.state.current(), req, func(report *batonv1.LoadReport) error {
		first = report
		return context.Canceled
	})
	return first
}

func (n running) probe(path string) int {
	reply := httptest.NewRecorder()
	n.Mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Code
}

func (n running) eventually(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("never happened: %s", what)
		}
	}
}

func TestAStallFailsHealthOnlyWhereARestartWouldHelp(t *testing.T) {
	for health, engine := range map[int]*batonv1.Engine{http.StatusServiceUnavailable: nil, http.StatusOK: {Kind: "vllm"}} {
		n := start(t, Config{})
		n.state.member.offer.Description.Engine = engine
		accepted, _ := n.begin(ordinary())
		n.SetStalled(true)
		n.want(accepted, codes.Unavailable)
		if n.probe("/health") != health || n.probe("/ready") != http.StatusServiceUnavailable {
			t.Errorf("with the engine %v, /health is %d and /ready %d", engine, n.probe("/health"), n.probe("/ready"))
		}
		n.SetStalled(false)
		if n.probe("/ready") != http.StatusOK {
			t.Error("the worker has not recovered")
		}
	}
}

func TestAnAbandonedMembershipEndsItsAttemptsAndNeedsNoDrain(t *testing.T) {
	n := start(t, Config{DrainTimeout: time.Hour})
	accepted, _ := n.begin(ordinary())
	n.hold()
	n.Abandon()
	n.want(accepted, codes.Unavailable)
	n.want(n.run(lastResort()), codes.FailedPrecondition)
	if got := n.report().GetState(); got != batonv1.WorkerState_WORKER_STATE_UNHEALTHY {
		t.Errorf("it reports %v", got)
	}
	n.want(n.beginDrain(), codes.OK)
}
