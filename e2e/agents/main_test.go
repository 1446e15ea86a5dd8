// Package agents tests tool calls, reasoning and the three chat APIs through real processes,
// with scripted models. Its integration tests use the SDKs that agents are built on.
package agents

import (
	"net/http"
	"os"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/testkit/scripted"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// serve starts a split cluster with one scripted model.
func serve(t *testing.T, model scripted.Model, routerFlags ...string) *harness.Router {
	t.Helper()
	c := harness.New(t)
	c.Model = model.Write(t)
	c.Prefill()
	c.Decode()
	return c.Router(routerFlags...)
}

// withTeams adds the flags of a router with two limited teams. Its own client's key has no limits.
func withTeams(t *testing.T, flags ...string) []string {
	teams := harness.WriteFile(t, t.TempDir(), "teams.yaml", `version: 1
tenants:
  - {name: narrow, keys: [narrow], max_concurrent: 1}
  - {name: thrifty, keys: [thrifty], tokens_per_minute: 60}
`)
	return append(flags, "--tenants-file="+teams, "--api-key=client", "--admin-key=operator")
}

// exhaustThrifty puts the team "thrifty" nine minutes in debt, with one long answer.
func exhaustThrifty(t *testing.T, r *harness.Router, model string) {
	client := harness.NewClient(t, r.URL)
	client.Key = "thrifty"
	client.Complete(harness.Completion(harness.Prompt(1, 1), 600, harness.JSON{"model": model}))
}

func requests(r *harness.Router) (all adminapi.Requests) {
	r.Call(http.MethodGet, "/admin/requests", nil, &all)
	return all
}

// settled returns the router's records once no request is running.
func settled(t *testing.T, r *harness.Router) adminapi.Requests {
	t.Helper()
	harness.Await(t, "no request is running", func() bool { return len(requests(r).Running) == 0 })
	return requests(r)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
