//go:build realvllm && linux

package realvllm

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

// endless is a request that only a cancel ends within the test.
func endless(prompt string) harness.JSON {
	return completion(prompt, 1000, streamed, harness.JSON{"ignore_eos": true})
}

func (f *fleet) cancelBetweenCalls(t *testing.T) {
	c := f.attach(t, f.decodes[0])
	for range 2 { // before the engines' handshake, and after it
		p, _ := c.gates[0].hold(t, c.Router, endless("One, two,"))
		f.prefill.awaitAbove(t, 0, "kv_cache_usage_perc")
		p.Cancel()
		f.awaitEmpty(t)
	}
}

func (f *fleet) cancelInTransfer(t *testing.T) {
	d := f.decodes[1]
	c := f.attach(t, d)
	p, open := c.gates[0].hold(t, c.Router, endless("One, two,"))
	// The first transfer needs a handshake, which a stopped engine does not answer.
	f.prefill.signal(syscall.SIGSTOP)
	defer f.prefill.signal(syscall.SIGCONT)
	open()
	d.awaitAbove(t, 0, "num_requests_kv_fetch_by_stage", "stage=in_progress")
	p.Cancel()
	d.awaitZero(t, "num_requests_waiting")
	f.prefill.signal(syscall.SIGCONT)
	f.awaitEmpty(t)
}

func (f *fleet) cancelInOtherStages(t *testing.T) {
	d := f.decodes[0]
	c := f.attach(t, d)

	t.Run("in the prefill engine's queue", func(t *testing.T) {
		free := f.prefill.occupy(t)
		p := c.Begin(t.Context(), endless("One, two,"))
		f.prefill.awaitAbove(t, 0, "num_requests_waiting")
		p.Cancel()
		f.prefill.awaitZero(t, "num_requests_waiting")
		free()
		f.awaitEmpty(t)
	})
	t.Run("in the prefill", func(t *testing.T) {
		const words = 3000
		before := f.prefill.gauge(t, "prompt_tokens_total")
		p := c.Begin(t.Context(), endless(strings.Repeat(" one", words)))
		f.prefill.awaitAbove(t, 0, "kv_cache_usage_perc")
		p.Cancel()
		f.awaitEmpty(t)
		if f.prefill.gauge(t, "prompt_tokens_total")-before >= words {
			t.Error("the prompt was computed to its end")
		}
	})
	t.Run("in the decode engine's queue", func(t *testing.T) {
		p, open := c.gates[0].hold(t, c.Router, endless("One, two,"))
		free := d.occupy(t)
		open()
		d.awaitAbove(t, 0, "num_requests_waiting")
		p.Cancel()
		d.awaitZero(t, "num_requests_waiting")
		f.prefill.awaitEmpty(t)
		free()
		f.awaitEmpty(t)
	})
	t.Run("in the decode", func(t *testing.T) {
		before := d.gauge(t, "generation_tokens_total")
		p := c.Begin(t.Context(), endless("One, two,"))
		awaitTokens(t, p, 2)
		p.Cancel()
		f.awaitEmpty(t)
		if d.gauge(t, "generation_tokens_total")-before >= 1000 {
			t.Error("the answer was generated to its end")
		}
	})
}

// awaitTokens looks often, since a GPU soon ends an answer.
func awaitTokens(t *testing.T, p *harness.Pending, n int) {
	t.Helper()
	for deadline := time.Now().Add(harness.Patience); p.Received() < n; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			_, err := p.Result()
			t.Fatalf("%d of %d tokens have come: %v", p.Received(), n, err)
		}
	}
}

// interrupt strikes the decode engine that is in the middle of a stream, checks that the other
// one finishes it, and returns the index of the first.
func (f *fleet) interrupt(t *testing.T, c *cluster, strike func(*engine)) (struck int) {
	t.Helper()
	request := completion("Once upon a time", 32, harness.JSON{"ignore_eos": true})
	want := f.decodes[0].ask(t, request)

	p := c.Begin(t.Context(), with(request, streamed, timed))
	awaitTokens(t, p, 4)
	if c.gates[0].streams.Load() == 0 {
		struck = 1
	}
	strike(f.decodes[struck])
	start, received := time.Now(), p.Received()
	got, err := p.Result()
	check(t, err)
	t.Logf("struck after %d of %d tokens, and done %v later", received, len(got.Tokens), time.Since(start).Round(time.Millisecond))
	same(t, got, want)
	if got.Timings.Attempts < 2 || !got.Timings.ArithmeticChanged {
		t.Errorf("the timings hide the failover: %+v", got.Timings)
	}
	return struck
}

func (f *fleet) decodeFrozen(t *testing.T) {
	c := f.attach(t, f.decodes[:]...)
	thaw := func() {
		for _, d := range f.decodes {
			d.signal(syscall.SIGCONT)
		}
	}
	defer thaw()
	i := f.interrupt(t, c, (*engine).freezeScheduler)
	c.AwaitState(c.decodes[i].ID, "unhealthy")
	if !f.decodes[i].healthy(t) {
		t.Error("the frozen engine's own /health fails, so the sidecar had nothing to find out")
	}
	thaw()
	c.AwaitState(c.decodes[i].ID, "ready")
	f.awaitEmpty(t)
}

func (f *fleet) decodeKilled(t *testing.T) {
	f.interrupt(t, f.attach(t, f.decodes[:]...), (*engine).kill)
	f.awaitEmpty(t)
}

func (f *fleet) prefillKilled(t *testing.T) {
	d := f.decodes[0]
	if !d.alive() {
		d = f.decodes[1]
	}
	c := f.attach(t, d)
	request := completion("The capital of France is", 6)
	want := d.ask(t, request)

	p, open := c.gates[0].hold(t, c.Router, with(request, streamed, timed))
	f.prefill.kill()
	open()
	got, err := p.Result()
	check(t, err)
	same(t, got, want)
	if got.Timings.Attempts < 2 {
		t.Errorf("the request was served by its first attempt: %+v", got.Timings)
	}
	f.awaitEmpty(t)

	f.prefill.start(t)
	f.prefill.awaitHealth(t)
	c.members.Rejoined(c.prefill)
	same(t, c.completeSplit(t, d, with(request, harness.JSON{"cache_salt": "after the restart"})), want)
	f.awaitEmpty(t)
}
