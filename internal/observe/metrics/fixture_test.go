package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/observe/metrics/page"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const traceID = "0af7651916cd43dd8448eb211c80319c"

func plainWorker(role stage.Role, s *WorkerSnapshot) *Worker {
	return NewWorker(WorkerConfig{Model: "m", Role: role, PageSize: 16, MaxRunningRequests: 64, Snapshot: func() WorkerSnapshot { return *s }})
}

// fullWorker has every feature on.
func fullWorker(role stage.Role) *Worker {
	snapshot := WorkerSnapshot{
		Pools: []Pool{{Free: 64}, {Free: 32, Window: 8}}, State: StateSlots{Used: 6, Evictable: 3, Free: 1},
		Graphs: &Graphs{}, GPUs: []*batonv1.GpuTelemetry{{Uuid: "GPU-0"}},
	}
	return NewWorker(WorkerConfig{
		Model: "m", Role: role, PageSize: 16, StateBytes: 1 << 20, SnapshotInterval: 256, SpeculativeTokens: 3, Grammar: true,
		Snapshot: func() WorkerSnapshot { return snapshot },
	})
}

func sidecar() *Worker {
	engine := &batonv1.Engine{Kind: "vllm", Version: "0.32"}
	return NewWorker(WorkerConfig{Model: "m", Role: stage.Decode, Engine: engine, PageSize: 16, Snapshot: func() WorkerSnapshot {
		return WorkerSnapshot{Pools: []Pool{{Free: 64}}}
	}})
}

func testRouter(t testing.TB, cfg RouterConfig) *Router {
	t.Helper()
	cfg.PlacementReasons, cfg.FailoverReasons = []string{"load"}, []string{"lost"}
	cfg.RefusalReasons = []string{"queue_full"}
	if cfg.Snapshot == nil {
		cfg.Snapshot = func() []ModelSnapshot { return []ModelSnapshot{{Model: "m"}} }
	}
	r, err := NewRouter(cfg)
	if err != nil {
		t.Fatal(err)
	}
	r.Model("m")
	r.Instrument("GET /health", http.NotFoundHandler())
	return r
}

// oneTeam is a tenants file that is in force.
type oneTeam struct{}

func (oneTeam) Names() []string               { return []string{"idle"} }
func (oneTeam) FilesInForce() map[string]bool { return map[string]bool{"tenants-file": true} }

func get(t testing.TB, source Source, opts Options, path, accept string) *httptest.ResponseRecorder {
	t.Helper()
	mux := http.NewServeMux()
	if err := Mount(mux, source, opts); err != nil {
		t.Fatal(err)
	}
	reply, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("Accept", accept)
	mux.ServeHTTP(reply, request)
	return reply
}

func text(t testing.TB, source Source, dialect string) string {
	t.Helper()
	reply := get(t, source, Options{}, "/metrics/"+dialect, "")
	if reply.Code != http.StatusOK {
		t.Fatalf("%s: status %d: %s", dialect, reply.Code, reply.Body)
	}
	return reply.Body.String()
}

// scrape joins the sources' pages.
func scrape(t testing.TB, dialect string, sources ...Source) page.Page {
	t.Helper()
	var all strings.Builder
	for _, source := range sources {
		all.WriteString(text(t, source, dialect))
	}
	p, err := page.Parse(strings.NewReader(all.String()))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// expect checks sums, each keyed "name label=value ...". Absent is not zero.
func expect(t *testing.T, p page.Page, want map[string]float64) {
	t.Helper()
	for selector, value := range want {
		words := strings.Fields(selector)
		if len(p.Select(words[0], words[1:]...)) == 0 {
			t.Errorf("%s is absent", selector)
		} else if got := p.Sum(words[0], words[1:]...); got < value-1e-9 || got > value+1e-9 {
			t.Errorf("%s = %v, want %v", selector, got, value)
		}
	}
}

func span(role stage.Role, s stage.Stage, milliseconds int) stage.Span {
	return stage.Span{Role: role, Stage: s, Duration: time.Duration(milliseconds) * time.Millisecond}
}
