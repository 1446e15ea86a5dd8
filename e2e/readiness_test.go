package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// probed is a worker whose probes a test can reach before it has registered.
type probed struct {
	*harness.Process
	url string
}

func startProbed(t *testing.T, c *harness.Cluster, flags ...string) probed {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().(*net.TCPAddr)
	listener.Close()
	return probed{c.Start(discovery.Decode, append(flags, fmt.Sprint("--metrics-port=", address.Port))...), "http://" + address.String()}
}

func probesOf(w *harness.Worker) probed {
	return probed{w.Process, strings.TrimSuffix(w.MetricsURL, "/metrics")}
}

func (p probed) check(path string, status int, mention string) error {
	reply, err := http.Get(p.url + path)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); reply.StatusCode != status || !strings.Contains(string(body), mention) {
		return fmt.Errorf("%s gives %d %q, want %d and %q", path, reply.StatusCode, body, status, mention)
	}
	return nil
}

func (p probed) awaitReady(t *testing.T) {
	t.Helper()
	harness.Eventually(t, func() error { return p.check("/ready", http.StatusOK, "ready") })
}

// awaitUnready also checks that the reason is none for a restart.
func (p probed) awaitUnready(t *testing.T, mention string) {
	t.Helper()
	harness.Eventually(t, func() error { return p.check("/ready", http.StatusServiceUnavailable, mention) })
	if err := p.check("/health", http.StatusOK, ""); err != nil {
		t.Error(err)
	}
}

func awaitLog(t *testing.T, p *harness.Process, mention string) {
	t.Helper()
	harness.Await(t, "the log says "+mention, func() bool { return strings.Contains(p.Output(), mention) })
}

func TestWorkerWithoutEtcdIsNotReady(t *testing.T) {
	t.Parallel()
	w := startProbed(t, harness.New(t), noEtcd(t))
	w.awaitUnready(t, "etcd cannot be reached")
	w.Stop()
}

func TestFirstWorkerIsReadyWithNoRouterAndStaysSoWithoutEtcd(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	w := startProbed(t, c)
	w.awaitReady(t)
	c.Etcd.Retarget("")
	c.Etcd.Cut()
	awaitLog(t, w.Process, "job=watch")
	if err := w.check("/ready", http.StatusOK, "ready"); err != nil {
		t.Error(err)
	}
}

func TestWorkersWithWrongCredentialsAreNotReady(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	good := c.Decode()
	// With no router, the two would find each other's records in order.
	for range 2 {
		probesOf(c.Stranger(discovery.Decode, "--cluster-secret=wrong")).awaitUnready(t, "another cluster secret")
	}
	c.Router()
	files := authtest.Certificate(t)
	stranger := c.Stranger(discovery.Decode, "--cluster-tls-ca="+files.CA, "--cluster-tls-cert="+files.Cert, "--cluster-tls-key="+files.Key)
	probesOf(stranger).awaitUnready(t, "no router has called")
	probesOf(good).awaitReady(t)
	probesOf(c.Decode()).awaitReady(t)
}
