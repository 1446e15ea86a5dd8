package member

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc/health/grpc_health_v1"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// probes serves /health, which fails only when a restart would help, and /ready.
func (n *Node) probes() *http.ServeMux {
	mux := http.NewServeMux()
	for path, probe := range map[string]func() (bool, string){"GET /health": n.healthy, "GET /ready": n.ready} {
		mux.HandleFunc(path, func(reply http.ResponseWriter, _ *http.Request) {
			passes, why := probe()
			reply.Header().Set("Content-Type", "text/plain; charset=utf-8")
			if !passes {
				reply.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprintln(reply, why)
		})
	}
	return mux
}

func (c condition) String() string {
	if c.state == batonv1.WorkerState_WORKER_STATE_UNSPECIFIED {
		return "starting"
	}
	return cmp.Or(c.detail, strings.ToLower(strings.TrimPrefix(c.state.String(), "WORKER_STATE_")))
}

func (n *Node) healthy() (passes bool, why string) {
	m := n.state.current()
	c := n.state.condition(m)
	// Restarting a sidecar does nothing for its engine.
	isSidecar := m != nil && m.offer.Description.GetEngine() != nil
	return isSidecar || c.state != batonv1.WorkerState_WORKER_STATE_UNHEALTHY, c.String()
}

func (n *Node) ready() (passes bool, why string) {
	var obstacle error
	n.state.read(func() {
		if s := n.state; s.obstacle != nil && !s.joined && !s.stopping {
			obstacle = n.whyNotJoined()
		}
	})
	if obstacle != nil {
		return false, "not joined: " + obstacle.Error()
	}
	c := n.state.condition(n.state.current())
	return c.state == batonv1.WorkerState_WORKER_STATE_READY, c.String()
}

type healthService struct {
	grpc_health_v1.UnimplementedHealthServer
	node *Node
}

func (h healthService) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if passes, _ := h.node.ready(); !passes {
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
}
