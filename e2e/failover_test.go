package e2e

import (
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/faultproxy"
)

func admin(r *harness.Router, w *harness.Worker, action, state string) {
	r.Call("POST", "/admin/workers/"+w.ID+"/"+action, nil, nil)
	r.AwaitState(w.ID, state)
}

// A fault strikes a worker. The function that it returns, if any, ends it.
type fault func(*harness.Worker) (heal func())

func kill(w *harness.Worker) func() {
	w.Kill()
	w.Control.Cut() // what the proxies hold must die with it
	w.KV.Cut()
	return nil
}

func cut(w *harness.Worker) func() {
	for _, proxy := range []*faultproxy.Proxy{w.Control, w.KV} {
		proxy.Cut()
		proxy.Release()
	}
	return func() {}
}

// A moment says which worker a fault strikes, and holds a request at the point where it does.
type moment struct {
	victim discovery.Role
	greedy bool
	hold   func(t *testing.T, c pair, request harness.JSON) *harness.Pending
}

func beforeFirstToken(t *testing.T, c pair, request harness.JSON) *harness.Pending {
	c.p.Control.HoldAfter(0)
	pending := c.r.Begin(t.Context(), request)
	awaitPositive(t, c.d, "baton_queue_requests")
	return pending
}

func midTransfer(t *testing.T, c pair, request harness.JSON) *harness.Pending {
	c.p.KV.HoldAfter(halfTransfer)
	pending := c.r.Begin(t.Context(), request)
	awaitHolding(t, c.p.KV)
	harness.Await(t, "the first token comes", func() bool { return pending.Received() == 1 })
	return pending
}

// midStream lets through up to a quarter of the tokens of a longAnswer. A worker that was kept
// waiting sends many in one message, so it may be the first alone.
func midStream(t *testing.T, c pair, request harness.JSON) *harness.Pending {
	c.d.Control.HoldAfter(16 << 10)
	pending := c.r.Begin(t.Context(), request)
	awaitHolding(t, c.d.Control)
	harness.Await(t, "tokens come", func() bool { return pending.Received() > 0 })
	return pending
}

// longAnswer is a stream whose logprobs make it some 50 KB between worker and router.
func longAnswer(fields harness.JSON) harness.JSON {
	return harness.Completion(harness.Prompt(1, transferPrompt), 400, streamed(), harness.JSON{"logprobs": 20}, fields)
}

// testFailover strikes at every moment of a request, which must go on elsewhere unchanged.
func testFailover(t *testing.T, strike fault) {
	ref := reference(t)
	for name, m := range map[string]moment{
		"prefill before the first token": {discovery.Prefill, false, beforeFirstToken},
		"prefill mid-transfer":           {discovery.Prefill, true, midTransfer},
		"decode before the first token":  {discovery.Decode, true, beforeFirstToken},
		"decode mid-transfer":            {discovery.Decode, false, midTransfer},
		"decode mid-stream":              {discovery.Decode, false, midStream},
		"decode mid-stream, greedy":      {discovery.Decode, true, midStream},
	} {
		// Penalties must count the tokens of the attempt that was lost.
		sampling := harness.JSON{"frequency_penalty": 0.3, "repetition_penalty": 1.2, "top_p": 0.9}
		if m.greedy {
			sampling["temperature"] = 0
		}
		request := longAnswer(sampling)
		want := ref.Complete(request)

		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startPair(t)
			victim, startSpare := c.p, c.Prefill
			if m.victim == discovery.Decode {
				victim, startSpare = c.d, c.Decode
			}
			spare := startSpare()
			admin(c.r, spare, "cordon", "cordoned")
			pending := m.hold(t, c, request)
			admin(c.r, spare, "uncordon", "ready")

			heal := strike(victim)
			if victim == c.d {
				c.p.Control.Release()
				c.p.KV.Release()
			}
			got := result(t, pending)
			same(t, got, want)
			if got.Timings.Attempts < 2 || got.Usage.PromptTokens != transferPrompt || got.Usage.CompletionTokens != len(want.Tokens) {
				t.Errorf("%d attempts, usage %+v", got.Timings.Attempts, got.Usage)
			}
			t.Logf("%d attempts in %.2f s", got.Timings.Attempts, got.Timings.E2E)

			if heal != nil {
				heal()
				c.r.AwaitState(victim.ID, "ready")
			}
			c.AwaitClean()
			if billed := c.r.Metrics().Sum("baton_prompt_tokens_total"); billed != transferPrompt {
				t.Errorf("%v prompt tokens were billed", billed)
			}
		})
	}
}

func TestFailoverFromAKilledWorker(t *testing.T) {
	t.Parallel()
	testFailover(t, kill)
}

func TestFailoverFromACutConnection(t *testing.T) {
	t.Parallel()
	testFailover(t, cut)
}

func TestStreamWaitsForAWorkerToReturn(t *testing.T) {
	t.Parallel()
	request := longAnswer(nil)
	want := reference(t).Complete(request)
	c := startPair(t)
	pending := midStream(t, c, request)
	kill(c.d)

	successor := c.Decode()
	got := result(t, pending)
	same(t, got, want)
	if worker := got.Timings.Worker("decode_forward"); worker != successor.ID {
		t.Errorf("the stream ended on %q, want %s", worker, successor.ID)
	}
}

func TestWorkerRestartsOnItsOldAddress(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	p, d, r := c.Proxied(discovery.Prefill), c.Decode(), c.Router()
	r.Complete(harness.Completion(harness.Prompt(1, 50), 5))

	successor := c.Restart(p)
	got := r.Complete(harness.Completion(harness.Prompt(2, 50), 5))
	if got.Timings.Worker("prefill_forward") != successor.ID || got.Timings.Worker("decode_forward") != d.ID {
		t.Errorf("the successor %s was not used: %+v", successor.ID, got.Timings)
	}
	if r.State(p.ID) == "ready" {
		t.Error("the dead worker is taken for its successor")
	}
}

func TestClientErrorsEjectNoWorker(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	invalid := []harness.JSON{
		harness.Completion([]int32{1 << 20}, 1),
		harness.Completion(harness.Prompt(1, harness.PoolTokens+1), 1),
		harness.Completion(harness.Prompt(1, 10), 1, harness.JSON{"top_p": 2}),
		harness.Completion(harness.Prompt(1, 10), 1, harness.JSON{"logit_bias": harness.JSON{"999999": 1}}),
	}
	for i := range 100 {
		if _, err := c.r.Try(t.Context(), invalid[i%len(invalid)]); statusOf(err) != 400 {
			t.Fatalf("invalid request %d: %v", i, err)
		}
	}
	got := c.r.Complete(harness.Completion(harness.Prompt(1, 10), 2))
	if got.Timings.Attempts != 1 || got.Timings.Worker("prefill_forward") != c.p.ID {
		t.Errorf("the next request: %+v", got.Timings)
	}
}
