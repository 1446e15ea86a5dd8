package attach

import (
	"net/http"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/observe/metrics"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// session is one run of the engine.
type session struct {
	node   *member.Node
	engine driver.Driver
	// info is the engine's, as amended.
	info        driver.Info
	description *batonv1.DescribeResponse
	textFiles   map[string][]byte
	metrics     *metrics.Worker
	pages       *http.ServeMux
	// run is the engine's name for this run.
	run string
	// doubt asks for the engine to be looked at now.
	doubt chan struct{}
	// death ends the session, for an attempt that has found the engine dead.
	death  chan error
	origin time.Time

	mu       sync.Mutex
	ledger   *ledger.Ledger
	adapters []string
	attempts map[*attempt]struct{}
	// outputs counts all that the engine has answered to attempts.
	outputs uint64
}

func (s *sidecar) newSession(engine driver.Driver, load driver.Load, t textFiles) (*session, error) {
	info := s.cfg.amend(engine.Info(), t)
	info.Engine.Url = s.client.URL()
	n := &session{
		node: s.Node, engine: engine, info: info, description: s.cfg.describe(info, t), textFiles: t.files,
		pages: http.NewServeMux(), run: load.Run, origin: time.Now(),
		doubt: make(chan struct{}, 1), death: make(chan error, 1),
		ledger: ledger.New(info), adapters: load.Adapters, attempts: map[*attempt]struct{}{},
	}
	n.metrics = metrics.NewWorker(metrics.WorkerConfig{
		Model: info.Name, Role: info.Role, Engine: info.Engine,
		PageSize: info.PageSize, ContextLength: info.ContextLength,
		MaxStepTokens: info.MaxStepTokens, MaxRunningRequests: info.MaxRunningRequests,
		Snapshot: n.snapshot,
	})
	if err := metrics.Mount(n.pages, n.metrics, s.cfg.Metrics); err != nil {
		return nil, driver.Setupf("%v", err)
	}
	return n, nil
}

func (s *session) offer() member.Offer {
	return member.Offer{Role: discovery.Role(s.info.Role), Description: s.description, TextFiles: s.textFiles, Watch: s.watchLoad}
}

func (s *session) fingerprint() *batonv1.Fingerprint {
	return s.description.GetModel().GetFingerprint()
}

// read runs f under the lock, with the ledger's time.
func (s *session) read(f func(now time.Duration)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(time.Since(s.origin))
}

// record is read for a change that routers should hear of.
func (s *session) record(f func(now time.Duration)) {
	s.read(f)
	s.node.Notify()
}

func (s *session) raiseDoubt() {
	select {
	case s.doubt <- struct{}{}:
	default:
	}
}
