package worker

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/baton-serving/baton/internal/engine"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const checksPerStallTimeout = 10

// stallDetector counts checks rather than time, so a process that was itself suspended
// does not wake up to blame its engine.
type stallDetector struct {
	progress uint64
	idle     int
}

func (d *stallDetector) check(stats *engine.Stats) (stalled bool) {
	if busy := stats.Stepping || stats.Running > 0; !busy || stats.Progress != d.progress {
		d.progress, d.idle = stats.Progress, 0
		return false
	}
	d.idle++
	return d.idle >= checksPerStallTimeout
}

// watchProgress takes the worker out of service for as long as its engine is stuck.
func (w *Worker) watchProgress(ctx context.Context) {
	ticker := time.NewTicker(max(w.cfg.StallTimeout/checksPerStallTimeout, time.Millisecond))
	defer ticker.Stop()
	var detector stallDetector
	for was := false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		stats := w.Engine.Stats()
		stalled := detector.check(&stats)
		if stalled == was {
			continue
		}
		was = stalled
		w.state.update(func() { w.state.stalled = stalled })
		if stalled {
			w.cfg.Log.Error("the engine makes no progress", "for", w.cfg.StallTimeout, "attempts", w.state.endAll(stalledError()))
		} else {
			w.cfg.Log.Info("the engine has recovered")
		}
	}
}

// probes serves /health, which fails only when a restart would help, and /ready.
func (w *Worker) probes() *http.ServeMux {
	probe := func(passes func(batonv1.WorkerState) bool) http.HandlerFunc {
		return func(reply http.ResponseWriter, _ *http.Request) {
			state := w.state.current()
			if !passes(state) {
				reply.WriteHeader(http.StatusServiceUnavailable)
			}
			name := strings.ToLower(strings.TrimPrefix(state.String(), "WORKER_STATE_"))
			if state == batonv1.WorkerState_WORKER_STATE_UNSPECIFIED {
				name = "starting"
			}
			fmt.Fprintln(reply, name)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /health", probe(func(s batonv1.WorkerState) bool { return s != batonv1.WorkerState_WORKER_STATE_UNHEALTHY }))
	mux.Handle("GET /ready", probe(func(s batonv1.WorkerState) bool { return s == batonv1.WorkerState_WORKER_STATE_READY }))
	return mux
}

type healthService struct {
	grpc_health_v1.UnimplementedHealthServer
	state *state
}

func (h healthService) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if h.state.current() != batonv1.WorkerState_WORKER_STATE_READY {
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
}
