package e2e

import (
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// cases makes n varied requests of about the given output length, with their right answers.
func cases(t *testing.T, n, tokens int) []harness.Case {
	t.Helper()
	ref := reference(t)
	defer ref.Stop()
	var all []harness.Case
	for i := range n {
		fields := harness.JSON{"seed": i, "temperature": i % 2, "stream": i%3 > 0}
		request := harness.Completion(harness.Prompt(i/2, 1+i*37%300), tokens/2+i*13%tokens, fields)
		all = append(all, harness.Case{Request: request, Want: ref.Complete(request)})
	}
	return all
}

func exitsCleanly(t *testing.T, p *harness.Process) {
	t.Helper()
	if status := p.Wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestScaleDownFinishesAcceptedWork(t *testing.T) {
	t.Parallel()
	request := longAnswer(nil)
	want := reference(t).Complete(request)

	t.Run("decode mid-stream", func(t *testing.T) {
		t.Parallel()
		c := startPair(t)
		pending := midStream(t, c, request)
		c.d.Signal(syscall.SIGTERM)
		c.Decode()
		c.d.Control.Release()
		same(t, result(t, pending), want)
		exitsCleanly(t, c.d.Process)
	})
	t.Run("prefill mid-transfer", func(t *testing.T) {
		t.Parallel()
		c := startPair(t)
		pending := midTransfer(t, c, request)
		admin(c.r, c.p, "drain", "draining")
		c.p.KV.Release()
		got := result(t, pending)
		same(t, got, want)
		if got.Timings.Attempts != 1 {
			t.Errorf("the transfer was not finished: %+v", got.Timings)
		}
		exitsCleanly(t, c.p.Process)
		c.r.AwaitState(c.p.ID, "")
	})
	t.Run("router mid-stream", func(t *testing.T) {
		t.Parallel()
		c := startPair(t)
		pending := midStream(t, c, request)
		c.r.Signal(syscall.SIGTERM)
		harness.Await(t, "the router is not ready", func() bool {
			reply, err := c.r.Do(t.Context(), "GET", "/ready", nil)
			return err != nil || reply.Close() != nil
		})
		c.d.Control.Release()
		same(t, result(t, pending), want)
		exitsCleanly(t, c.r.Process)
		c.AwaitClean()
	})
}

func TestCordonHoldsForEveryRouter(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	a, b, first, second := c.Decode(), c.Decode(), c.Router(), c.Router()
	for _, turn := range [][2]*harness.Worker{{a, b}, {b, a}} {
		cordoned, open := turn[0], turn[1]
		admin(first, cordoned, "cordon", "cordoned")
		second.AwaitState(cordoned.ID, "cordoned")
		for i := range 6 {
			got := second.Complete(harness.Completion(harness.Prompt(i, 40), 2))
			if got.Timings.Attempts != 1 || got.Timings.Worker("decode_forward") != open.ID {
				t.Errorf("not served by %s alone: %+v", open.ID, got.Timings)
			}
		}
		admin(second, cordoned, "uncordon", "ready")
		first.AwaitState(cordoned.ID, "ready")
	}
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	prefills, decodes := []*harness.Worker{c.Prefill(), c.Prefill()}, []*harness.Worker{c.Decode(), c.Decode()}
	load := c.Router().StartLoad(6, cases(t, 12, 60))
	for i := range 2 {
		load.AwaitMore(6)
		prefills[i].Stop()
		c.Prefill()
		load.AwaitMore(6)
		decodes[i].Stop()
		c.Decode()
	}
	load.AwaitMore(6)
	load.Stop()
	c.AwaitClean()
}
