// Package attach is the sidecar that makes a vLLM or SGLang server a worker of the cluster.
//
// A sidecar outlives its engine. Each run of the engine is a session, and a membership of the
// cluster under an id of its own:
//
//	find the engine -> check its tokenizer -> join -> serve and watch -> drain
//	       ^                                             |
//	       +------------------- leave <------------------+ it has died or restarted
//
// For a split attempt, the decode sidecar joins the prefill sidecar, which only then calls its
// engine and passes back what the decode engine needs. The engines move the KV themselves.
package attach

import (
	"context"
	"errors"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/member"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// retryDelay is the pause between two looks for an engine.
const retryDelay = 250 * time.Millisecond

type sidecar struct {
	batonv1.UnimplementedWorkerServiceServer
	batonv1.UnimplementedHandoffServiceServer
	*member.Node

	cfg    Config
	client *driver.Client
	// session is the latest, or nil before the first.
	session atomic.Pointer[session]
	// absence says why the sidecar has no engine, and is nil while it has one.
	absence  atomic.Pointer[error]
	meetings meetings
	peers    peers
	// cleanups has what goes on after an attempt's stream has ended.
	cleanups sync.WaitGroup
}

// Run serves until ctx ends or an operator asks for a drain. It then finishes or hands over its
// work, and returns nil. It fails on a mistake that waiting for the engine will not mend.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	cfg = cfg.withDefaults()
	client, err := driver.NewClient(cfg.URL, cfg.EngineKey)
	if err != nil {
		return err
	}
	// A forwarded request is one message, of a size that only the routers bound.
	node, err := member.Open(cfg.Node, grpc.MaxRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	defer node.Close()

	s := &sidecar{Node: node, cfg: cfg, client: client}
	s.absence.Store(new(errors.New("the engine has not answered yet")))
	defer s.peers.keep(func(string) bool { return false })
	defer s.cleanups.Wait()
	batonv1.RegisterHandoffServiceServer(node.Server, s)
	node.Mux.HandleFunc("/", s.servePages)
	return node.Serve(ctx, member.Backend{Attempts: s, FlushCache: s.flushCache, Obstacle: s.obstacle, Live: s.live})
}

// live goes from session to session until stop ends.
func (s *sidecar) live(stop context.Context) error {
	for {
		session, err := s.awaitEngine(stop)
		if stop.Err() != nil {
			return nil //nolint:nilerr // a stop before there is an engine is a clean one
		}
		if err != nil {
			return err
		}
		s.join(session)

		// The watch goes on through a drain, which is over once the engine is.
		lost := make(chan struct{})
		s.Go(func(alive context.Context) error {
			defer close(lost)
			if cause := s.watch(alive, session); alive.Err() == nil {
				s.absence.Store(&cause)
				s.Log.Warn("leaving the cluster until the engine is back", "error", cause, "attempts", s.Abandon())
			}
			return nil
		})
		select {
		case <-lost:
		case <-stop.Done():
			return nil
		}
	}
}

func (s *sidecar) join(session *session) {
	s.session.Store(session)
	s.absence.Store(nil)
	self, info := s.Node.Join(session.offer()), &session.info
	s.Log.Info("worker ready", "model", self.Model, "role", info.Role, "engine", session.description.GetDevice().GetName(),
		"url", s.client.URL(), "kv_tokens", session.description.GetCapacity().GetKvTokens(),
		"address", self.Address, "metrics_url", self.MetricsURL)
	for _, warning := range info.Warnings {
		s.Log.Warn(warning)
	}
}

func (s *sidecar) obstacle() error {
	if absence := s.absence.Load(); absence != nil {
		return *absence
	}
	return nil
}

func (s *sidecar) flushCache(ctx context.Context) error {
	if err := s.obstacle(); err != nil {
		return err
	}
	session := s.session.Load()
	if err := session.engine.FlushCache(ctx); err != nil {
		return err
	}
	session.record(func(time.Duration) { session.ledger.Flush() })
	return nil
}

// servePages serves the latest session's metrics, whose labels are that engine's model and role.
func (s *sidecar) servePages(w http.ResponseWriter, r *http.Request) {
	session := s.session.Load()
	if session == nil {
		http.Error(w, "there are no metrics until the engine has answered", http.StatusServiceUnavailable)
		return
	}
	session.pages.ServeHTTP(w, r)
}
