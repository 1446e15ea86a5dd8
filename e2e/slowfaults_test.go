//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

// These tests wait for real timeouts.

func release(w *harness.Worker) {
	w.Control.Release()
	w.KV.Release()
}

func TestFailoverFromAFrozenWorker(t *testing.T) {
	t.Parallel()
	testFailover(t, func(w *harness.Worker) func() {
		w.Signal(syscall.SIGSTOP)
		return func() {
			w.Signal(syscall.SIGCONT)
			release(w)
		}
	})
}

func TestFailoverFromAPartitionedWorker(t *testing.T) {
	t.Parallel()
	testFailover(t, func(w *harness.Worker) func() {
		w.Control.Freeze()
		w.KV.Freeze()
		return func() { release(w) }
	})
}

func TestFailoverFromAKVLinkThatSwallowsEverything(t *testing.T) {
	t.Parallel()
	request := harness.Completion(harness.Prompt(1, transferPrompt), 20, streamed())
	want := reference(t).Complete(request)
	for _, link := range []string{"new", "idle"} {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			c := startPair(t)
			if link == "idle" {
				c.r.Complete(harness.Completion(harness.Prompt(2, 50), 2))
			}
			c.p.KV.Freeze()
			got := c.r.Complete(request)
			if got.Timings.Attempts != 2 || got.Timings.Worker("prefill_forward") != c.d.ID {
				t.Errorf("the retry did not avoid the link: %+v", got.Timings)
			}
			same(t, got, want)
			t.Logf("%d attempts in %.2f s", got.Timings.Attempts, got.Timings.E2E)
			c.AwaitClean()
		})
	}
}

func TestFrozenRouterLosesItsPages(t *testing.T) {
	t.Parallel()
	c := startPair(t, largePool)
	stalls()["prefill_forward"](t, c, streamed())
	c.r.Signal(syscall.SIGSTOP)
	c.awaitAbandoned(t)
}

func TestTrafficOutlivesEtcd(t *testing.T) {
	t.Parallel()
	const threeLeases = 12 * time.Second
	for name, restore := range map[string]func(*harness.Cluster){
		"back with its leases run out": func(*harness.Cluster) {},
		"back empty":                   (*harness.Cluster).EmptyEtcd,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			p, d, doomed, r := c.Prefill(), c.Decode(), c.Decode(), c.Router()
			load := r.StartLoad(2, cases(t, 6, 30))
			load.AwaitMore(4)

			c.Etcd.Freeze()
			doomed.Kill()
			time.Sleep(threeLeases)
			load.AwaitMore(4)
			restore(c)
			c.Etcd.Release()
			restored := time.Now()

			newcomer := c.Stranger(discovery.Decode)
			harness.Eventually(t, func() error {
				if r.State(p.ID) == "" || r.State(d.ID) == "" {
					t.Fatalf("a living worker was dropped: %+v", r.Workers())
				}
				if r.State(newcomer.ID) != "ready" || r.State(doomed.ID) != "" {
					return fmt.Errorf("the router has %+v", r.Workers())
				}
				return nil
			})
			t.Logf("membership was right again after %v", time.Since(restored))
			load.AwaitMore(4)
			load.Stop()
			c.AwaitClean()
		})
	}
}

func TestConnectionsFollowConcurrency(t *testing.T) {
	const clients = 8
	c := startPair(t)
	var short []harness.Case
	for i := range 500 { // more than the pools can cache, so KV keeps moving
		request := harness.Completion(harness.Prompt(i, 20), 2)
		short = append(short, harness.Case{Request: request, Want: c.r.Complete(request)})
	}
	scrapes := map[string]func() harness.Metrics{"prefill": c.p.Metrics, "decode": c.d.Metrics, "router": c.r.Metrics}
	before := map[string]harness.Metrics{}
	for name, scrape := range scrapes {
		before[name] = scrape()
	}

	load := c.r.StartLoad(clients, short)
	for range 10 {
		load.AwaitMore(500)
	}
	if _, retried := load.Stop(); retried > 0 {
		t.Errorf("%d requests were retried", retried)
	}
	c.AwaitClean()
	if kv, control := c.p.KV.Stats().Accepted, c.p.Control.Stats().Accepted; kv > 4*clients || control > 4 {
		t.Errorf("%d clients took %d KV and %d gRPC connections", clients, kv, control)
	}
	for name, scrape := range scrapes {
		for _, family := range []string{"go_goroutines", "process_open_fds"} {
			harness.Eventually(t, func() error {
				// Idle connections stay in their pools.
				if was, is := before[name].Sum(family), scrape().Sum(family); is > was+4*clients {
					return fmt.Errorf("%s: %s went from %v to %v", name, family, was, is)
				}
				return nil
			})
		}
	}
}

func TestSuspendedProcessesAreNotHeldAgainstARequest(t *testing.T) {
	t.Parallel()
	for _, suspended := range []string{"router", "worker"} {
		t.Run(suspended, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			const context = 1 << 17
			c.Model = harness.Model(t, harness.JSON{"max_position_embeddings": context})
			d, r := c.Decode(fmt.Sprint("--max-total-tokens=", context)), c.Router()
			process := map[string]*harness.Process{"router": r.Process, "worker": d.Process}[suspended]
			// The prompt is scored, so no attempt finds it cached, and none lasts until a token.
			pending := r.Begin(t.Context(), harness.Completion(harness.Prompt(1, context-1), 1, harness.JSON{"echo": true}))
			for attempts := 1; ; attempts++ {
				harness.Await(t, "the next attempt runs", func() bool {
					var requests adminapi.Requests
					r.Call(http.MethodGet, "/admin/requests", nil, &requests)
					if len(requests.Failed) > 0 {
						t.Fatal(requests.Failed[0].Error)
					}
					return len(requests.Running) == 1 && requests.Running[0].Attempts >= attempts && d.Metrics().Sum("baton_running_requests") > 0
				})
				if attempts > 3 {
					break
				}
				thaw := process.Freeze()
				time.Sleep(6500 * time.Millisecond) // longer than either side bears a silence
				thaw()
			}
			pending.Cancel()
			c.AwaitClean()
		})
	}
}
