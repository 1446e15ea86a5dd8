package e2e

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/auth"
	"github.com/baton-serving/baton/internal/cluster/auth/authtest"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// statusWith sends an empty request with headers given as "Name: value".
func statusWith(t *testing.T, route, base string, headers ...string) int {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, base+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	return response.StatusCode
}

func denied(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func TestKeysOpenOnlyTheirOwnRoutes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	d := c.Decode("--log-level=debug")
	clientKey := harness.WriteFile(t, t.TempDir(), "key", "hush-client\r\n")
	both := c.Router("--api-key-file="+clientKey, "--admin-key=hush-admin", "--log-level=debug")

	for owner, routes := range map[string][]string{
		"hush-client": {"GET /v1/models", "POST /v1/completions", "POST /v1/chat/completions", "POST /tokenize", "POST /detokenize"},
		"hush-admin":  {"GET /admin/workers", "POST /admin/workers/" + d.ID + "/uncordon", "POST /flush_cache"},
	} {
		for _, route := range routes {
			for _, key := range []string{"", "wrong", "hush-clien", "hush-client", owner} {
				if got := statusWith(t, route, both.URL, "Authorization: Bearer "+key); denied(got) == (key == owner) {
					t.Errorf("%s with the key %q: status %d", route, key, got)
				}
			}
		}
	}
	if got := statusWith(t, "GET /ready", both.URL); got != http.StatusOK {
		t.Errorf("a probe without a key got %d", got)
	}

	both.Key = "hush-client"
	both.Complete(harness.Completion(nil, 3, harness.JSON{"prompt": "hush-prompt"}))
	both.Stop()
	if logs := both.Output() + d.Output(); strings.Contains(logs, "hush-") || strings.Contains(logs, harness.Secret) {
		t.Errorf("a key or a prompt was logged:\n%s", logs)
	}

	clientOnly := harness.New(t).Router("--api-key=key")
	if got := statusWith(t, "GET /admin/workers", clientOnly.URL, "Authorization: Bearer key"); !denied(got) {
		t.Errorf("with no admin key, an admin route gave %d", got)
	}
}

func TestPageOfAnotherOriginCannotCallAdminRoutes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	d, r := c.Decode(), c.Router()
	cordon := "POST /admin/workers/" + d.ID + "/cordon"
	for _, header := range []string{"Origin: https://other.example", "Sec-Fetch-Site: cross-site"} {
		if got := statusWith(t, cordon, r.URL, header); !denied(got) || r.State(d.ID) != "ready" {
			t.Errorf("%s: status %d", header, got)
		}
	}
	statusWith(t, cordon, r.URL, "Origin: "+r.URL, "Sec-Fetch-Site: same-origin")
	r.AwaitState(d.ID, "cordoned")
}

func dialWorker(t *testing.T, w *harness.Worker, credentials auth.Config) batonv1.WorkerServiceClient {
	t.Helper()
	guard, err := auth.New(credentials)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := grpc.NewClient(w.Address, guard.DialOptions()...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return batonv1.NewWorkerServiceClient(conn)
}

func TestWorkersAdmitOnlyTheirCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	p, r := c.Prefill(), c.Router()
	for _, secret := range []string{"", "another", harness.Secret} {
		_, err := dialWorker(t, p, auth.Config{Secret: secret}).Describe(t.Context(), &batonv1.DescribeRequest{})
		if (status.Code(err) == codes.OK) != (secret == harness.Secret) {
			t.Errorf("gRPC with the secret %q: %v", secret, err)
		}
	}

	conn, err := net.Dial("tcp", p.KVAddress)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	if reply, err := io.ReadAll(conn); len(reply) > 0 || os.IsTimeout(err) {
		t.Errorf("the KV port answered a stranger with %q, %v", reply, err)
	}

	stranger := c.Stranger(discovery.Decode, "--cluster-secret=another")
	harness.Await(t, "the router says why it ignores the stranger", func() bool {
		return strings.Contains(r.Output(), "signed with another cluster secret")
	})
	if state := r.State(stranger.ID); state != "" {
		t.Errorf("a worker with another secret is %s", state)
	}
	harness.Await(t, "baton status names the stranger", func() bool {
		_, output := harness.Run(t, nil, "status", "--url="+r.URL)
		return strings.Contains(output, stranger.ID+": it is signed with another cluster secret")
	})
}

func TestMutualTLSCarriesASplitRequest(t *testing.T) {
	t.Parallel()
	files, c := authtest.Certificate(t), harness.New(t)
	c.Env = []string{"BATON_CLUSTER_TLS_CERT=" + files.Cert, "BATON_CLUSTER_TLS_KEY=" + files.Key, "BATON_CLUSTER_TLS_CA=" + files.CA}
	p := c.Prefill()
	c.Decode()
	request := harness.Completion(harness.Prompt(1, transferPrompt), 20)
	got := c.Router().Complete(request)
	same(t, got, reference(t).Complete(request))
	if got.Timings.Attempts != 1 || got.Timings.Worker("prefill_forward") != p.ID {
		t.Errorf("not split: %+v", got.Timings)
	}
	if _, err := dialWorker(t, p, auth.Config{Secret: harness.Secret}).Describe(t.Context(), &batonv1.DescribeRequest{}); err == nil {
		t.Error("the secret alone was admitted")
	}
}

func TestWorkerBeyondLoopbackNeedsCredentials(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"prefill", "decode"} {
		// The model is absent, so that not even a broken guard would leave a port open.
		refused(t, []string{role, noEtcd(t), "--host=0.0.0.0", "--port=0", "--model=" + t.TempDir()}, "--cluster-secret", "--insecure")
	}
}
