package harness

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

// standinVariable names a stand-in to run instead of building one.
const standinVariable = "E2E_STANDIN"

// MainWithStandin is Main for tests that also start stand-in engines.
func MainWithStandin(m *testing.M) int {
	return withBinary(standinVariable, "./internal/testkit/standin/cmd/standin", func() int { return Main(m) })
}

// Standin is the process of a stand-in engine, and its controls.
type Standin struct {
	*Process
	standin.Control

	kind  string
	flags []string
}

// StartStandin starts a stand-in for vllm or sglang, and returns when it listens. It needs --model.
func StartStandin(t testing.TB, kind string, flags ...string) *Standin {
	t.Helper()
	binary := os.Getenv(standinVariable)
	if binary == "" {
		t.Fatal("TestMain must call harness.MainWithStandin")
	}
	s := &Standin{Process: StartBinary(t, binary, nil, append([]string{kind, "--supervised", "--port=0"}, flags...)...), kind: kind, flags: flags}
	s.await("it listens", func() bool {
		line, _, whole := strings.Cut(s.Stdout(), "\n")
		s.URL = strings.TrimPrefix(line, "listening on ")
		return whole
	})
	return s
}

// Restart kills a stand-in and starts another on its port, with these flags after its own.
func (s *Standin) Restart(flags ...string) *Standin {
	s.t.Helper()
	s.Kill()
	address, err := url.Parse(s.URL)
	check(s.t, err)
	return StartStandin(s.t, s.kind, slices.Concat(s.flags, flags, []string{flag("port", address.Port())})...)
}

// Standin starts a stand-in engine of the cluster's model.
func (c *Cluster) Standin(kind string, flags ...string) *Standin {
	c.t.Helper()
	return StartStandin(c.t, kind, append([]string{flag("model", c.Model), flag("served-model-name", ModelName)}, flags...)...)
}

// SplitFlags give a stand-in its part in split requests.
func SplitFlags(kind string, role discovery.Role) []string {
	if kind == "sglang" {
		return []string{flag("disaggregation-mode", role)}
	}
	part := map[discovery.Role]string{discovery.Prefill: "kv_producer", discovery.Decode: "kv_consumer"}[role]
	return []string{`--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"` + part + `"}`}
}

// StartSidecar starts baton attach, and does not wait for it.
func (c *Cluster) StartSidecar(engineURL string, flags ...string) *Process {
	c.t.Helper()
	return c.start("attach", []string{flag("url", engineURL), "--metrics-port=0"}, flags)
}

// Attach starts a sidecar, and returns when every router can use it.
func (c *Cluster) Attach(engineURL string, flags ...string) *Worker {
	c.t.Helper()
	return c.admit(c.awaitMember(c.StartSidecar(engineURL, flags...), "", flags))
}

// Rejoined returns a sidecar as it is once it has joined under another id, and every router can use it.
func (c *Cluster) Rejoined(old *Worker) *Worker {
	c.t.Helper()
	c.workers = slices.DeleteFunc(c.workers, func(w *Worker) bool { return w == old })
	return c.admit(c.awaitMember(old.Process, old.ID, nil))
}
