package e2e

import (
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/faultproxy"
)

// pair is a prefill worker, a decode worker and a router, with proxies between them.
type pair struct {
	*harness.Cluster
	p, d *harness.Worker
	r    *harness.Router
}

func startPair(t *testing.T, workerFlags ...string) pair {
	t.Helper()
	c := harness.New(t)
	return pair{c, c.Proxied(discovery.Prefill, workerFlags...), c.Proxied(discovery.Decode, workerFlags...), c.Router()}
}

func awaitPositive(t *testing.T, w *harness.Worker, family string, labels ...string) {
	t.Helper()
	harness.Await(t, family+" rises", func() bool { return w.Metrics().Sum(family, labels...) > 0 })
}

func awaitHolding(t *testing.T, proxy *faultproxy.Proxy) {
	t.Helper()
	harness.Await(t, "the proxy holds bytes back", func() bool { return proxy.Stats().Holding })
}

// endless is more tokens than the tiny model gets through while a test acts.
const endless = 30000

// A stall starts a request that stays in one stage, and returns when it is there.
type stall func(t *testing.T, c pair, mode harness.JSON) *harness.Pending

func stalls() map[string]stall {
	return map[string]stall{
		"bootstrap": func(t *testing.T, c pair, mode harness.JSON) *harness.Pending {
			c.d.Control.Freeze()
			request := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(1, 100), endless, mode))
			awaitPositive(t, c.p, "baton_queue_requests", "queue=bootstrap")
			return request
		},
		"prefill_forward": func(t *testing.T, c pair, mode harness.JSON) *harness.Pending {
			request := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(2, endless), 10, mode))
			awaitPositive(t, c.p, "baton_kv_tokens", "state=used")
			return request
		},
		"transfer": func(t *testing.T, c pair, mode harness.JSON) *harness.Pending {
			c.p.KV.HoldAfter(halfTransfer)
			request := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(3, transferPrompt), endless, mode))
			awaitHolding(t, c.p.KV)
			awaitPositive(t, c.p, "baton_queue_requests", "queue=inflight")
			return request
		},
		"decode_forward": func(t *testing.T, c pair, mode harness.JSON) *harness.Pending {
			request := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(4, 100), endless, mode))
			awaitPositive(t, c.d, "baton_decode_tokens_total")
			return request
		},
	}
}

// A prompt of transferPrompt tokens has well over halfTransfer bytes of KV.
const (
	transferPrompt = 400
	halfTransfer   = 50 << 10
)

// awaitAbandoned checks that the workers come clean by dropping a request, not by finishing it.
func (c pair) awaitAbandoned(t *testing.T) {
	t.Helper()
	for _, w := range []*harness.Worker{c.p, c.d} {
		if w.Exited() {
			continue
		}
		harness.Eventually(t, func() error { return w.Metrics().WorkerClean() })
		m := w.Metrics()
		if done := m.Sum("baton_prefill_tokens_total") + m.Sum("baton_decode_tokens_total"); done >= endless-1 {
			t.Errorf("%s went on for %v tokens", w.ID, done)
		}
	}
}

const largePool = "--max-total-tokens=32768"

func TestDisconnectFreesEverything(t *testing.T) {
	t.Parallel()
	for stage, stall := range stalls() {
		for name, mode := range map[string]harness.JSON{"whole": nil, "streamed": streamed()} {
			t.Run(stage+"/"+name, func(t *testing.T) {
				t.Parallel()
				c := startPair(t, largePool)
				request := stall(t, c, mode)
				request.Cancel()
				// KV that is still held back must not delay this.
				c.d.Control.Release()
				c.awaitAbandoned(t)
				c.AwaitClean()
				c.p.KV.Release()
				c.r.Complete(harness.Completion(harness.Prompt(5, 40), 5))
			})
		}
	}
}

func TestDeathOfAPeerFreesEverything(t *testing.T) {
	t.Parallel()
	for stage, stall := range stalls() {
		for _, victim := range []string{"prefill", "decode", "router"} {
			t.Run(stage+"/"+victim, func(t *testing.T) {
				t.Parallel()
				c := startPair(t, largePool)
				request := stall(t, c, streamed())
				map[string]*harness.Process{"prefill": c.p.Process, "decode": c.d.Process, "router": c.r.Process}[victim].Kill()
				c.d.Control.Release()
				if victim == "decode" { // the request waits for another, and must hold nothing meanwhile
					harness.Eventually(t, func() error { return c.p.Metrics().WorkerClean() })
				}
				request.Cancel()
				c.awaitAbandoned(t)
				c.AwaitClean()
			})
		}
	}
}
