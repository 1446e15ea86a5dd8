package attach

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

func TestAStreamOutlivesItsDecodeEngine(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		f.split(discovery.Prefill)
		prompt := harness.Prompt(1, 100)
		pending, holder := f.beginHeld(prompt, 40, f.split(discovery.Decode), f.split(discovery.Decode))
		holder.engine.Kill()
		if timings := f.wantOwnTokens(pending, prompt, 40).Timings; timings.Attempts < 2 || !timings.ArithmeticChanged {
			t.Errorf("the timings do not show the failover: %+v", timings)
		}
		f.awaitFree()
	})
}

func TestARequestOutlivesAPrefillEngineThatDiesWithItsKV(t *testing.T) {
	eachTransport(t, func(t *testing.T, f *fleet) {
		first, d := f.split(discovery.Prefill), f.split(discovery.Decode)
		must(t, first.engine.Hold(standin.Transfer))
		prompt := harness.Prompt(1, 100)
		pending := f.router.Begin(t.Context(), greedy(prompt, 20))
		awaitHeld(t, standin.Transfer, first)
		second := f.split(discovery.Prefill)
		first.engine.Kill()
		timings := f.wantOwnTokens(pending, prompt, 20).Timings
		if timings.Worker("prefill_forward") != second.sidecar.ID || timings.Worker("decode_forward") != d.sidecar.ID {
			t.Errorf("the stages are %+v", timings.Stages)
		}
		if state := f.router.State(d.sidecar.ID); state != "ready" {
			t.Errorf("the decode worker is %s", state)
		}
		f.awaitFree()
	})
}

// A sidecar lives on when its engine dies, which must not clear the request that killed it.
func TestARequestThatKillsEnginesIsStopped(t *testing.T) {
	for name, split := range map[string]bool{"unsplit": false, "split": true} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, f *fleet) {
				for range 4 {
					if split {
						f.split(discovery.Prefill)
					} else {
						f.unsplit()
					}
				}
				if split { // vLLM's decode engine gets the last try, by itself
					f.split(discovery.Decode)
					f.split(discovery.Decode)
				}
				living := slices.Clone(f.engines)
				for _, a := range living {
					must(t, a.engine.Hold(standin.Prefill))
				}
				pending := f.router.Begin(t.Context(), greedy(harness.Prompt(1, 100), 20))
				for range 3 {
					victim := awaitHeld(t, standin.Prefill, living...)
					living = slices.DeleteFunc(living, func(a *attached) bool { return a == victim })
					victim.engine.Kill()
				}
				for _, a := range living {
					must(t, a.engine.Release(standin.Prefill))
				}
				if _, err := pending.Result(); err == nil || !strings.Contains(err.Error(), "request_kills_workers") {
					t.Errorf("after it killed three engines, the request ended with %v", err)
				}
				f.awaitFree()
			})
		})
	}
}

func TestARequestOutlivesAFrozenPrefillSidecar(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		first, _ := f.split(discovery.Prefill), f.split(discovery.Decode)
		must(t, first.engine.Hold(standin.Prefill))
		prompt := harness.Prompt(1, 100)
		pending := f.router.Begin(t.Context(), greedy(prompt, 20))
		awaitHeld(t, standin.Prefill, first)
		f.split(discovery.Prefill)
		thaw := first.sidecar.Freeze()
		f.wantOwnTokens(pending, prompt, 20)
		thaw()
		f.awaitFree()
	})
}

// longLease keeps NIXL from freeing KV by itself within a test's patience. The others' timeouts are long.
func (f *fleet) longLease() []string {
	if f.kind != "vllm" || f.mooncake {
		return nil
	}
	return []string{`--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_producer","kv_connector_extra_config":{"kv_lease_duration":600}}`}
}

func TestACancelInEachStageFreesTheKV(t *testing.T) {
	eachTransport(t, func(t *testing.T, f *fleet) {
		p, d := f.split(discovery.Prefill, f.longLease()...), f.split(discovery.Decode)
		for i, c := range []struct {
			at    *attached
			stage standin.Stage
		}{{p, standin.Queue}, {p, standin.Prefill}, {d, standin.Queue}, {p, standin.Transfer}, {d, standin.Decode}} {
			t.Logf("in %s on %s", c.stage, c.at.sidecar.Role)
			must(t, c.at.engine.Hold(c.stage))
			pending := f.router.Begin(t.Context(), greedy(harness.Prompt(i, 100), 30000))
			awaitHeld(t, c.stage, c.at)
			pending.Cancel()
			// An engine may finish a transfer that has begun, and frees its peer's blocks only in a step.
			if c.stage == standin.Transfer || c.at == d && c.stage == standin.Queue {
				f.AwaitClean()
				must(t, c.at.engine.Release(c.stage))
			}
			f.awaitFree()
			must(t, c.at.engine.Release(c.stage))
		}
		f.complete(harness.Prompt(9, 100), 10)
	})
}

// The decode sidecar hears of the cancel and of the handoff at once, when it is thawed.
func TestACancelBetweenVLLMsTwoCallsFreesTheKV(t *testing.T) {
	t.Parallel()
	t.Run("nixl", func(t *testing.T) { cancelBetweenCalls(t, newFleet(t, "vllm")) })
	withMooncake(t, cancelBetweenCalls)
}

func cancelBetweenCalls(t *testing.T, f *fleet) {
	p, d := f.split(discovery.Prefill, f.longLease()...), f.split(discovery.Decode)
	for i := range 4 {
		must(t, p.engine.Hold(standin.Prefill))
		pending := f.router.Begin(t.Context(), greedy(harness.Prompt(i, 100), 30000))
		awaitHeld(t, standin.Prefill, p)
		thaw := d.sidecar.Freeze()
		must(t, p.engine.Release(standin.Prefill))
		harness.Await(t, "the prefill engine holds the KV", func() bool {
			return p.sidecar.Metrics().Sum("baton_queue_requests", "queue=inflight") == 1
		})
		pending.Cancel()
		harness.Eventually(t, func() error { return p.sidecar.Metrics().WorkerClean() })
		thaw()
		f.awaitFree()
		f.router.AwaitState(d.sidecar.ID, "ready")
	}
}

func TestAFrozenEngineIsNoticedAndRecovers(t *testing.T) {
	for name, c := range map[string]struct {
		flags  []string
		freeze func(*testing.T, *harness.Standin) (thaw func())
	}{
		"its port answers": {[]string{"--stall-timeout=3s"}, func(t *testing.T, engine *harness.Standin) func() {
			must(t, engine.Control.Freeze())
			return func() { must(t, engine.Thaw()) }
		}},
		"it is suspended": {nil, func(_ *testing.T, engine *harness.Standin) func() { return engine.Process.Freeze() }},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, f *fleet) {
				prompt := harness.Prompt(1, 100)
				pending, holder := f.beginHeld(prompt, 40, f.unsplit(c.flags...), f.unsplit(c.flags...))
				thaw := c.freeze(t, holder.engine)
				f.wantOwnTokens(pending, prompt, 40)
				f.router.AwaitState(holder.sidecar.ID, "unhealthy")
				if ready, _ := holder.probe("/ready"); ready != http.StatusServiceUnavailable {
					t.Errorf("/ready is %d", ready)
				}
				thaw()
				must(t, holder.engine.Release(standin.Decode))
				f.router.AwaitState(holder.sidecar.ID, "ready")
				f.awaitFree()
			})
		})
	}
}

func TestASidecarFollowsItsEngineThroughARestart(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		a := f.attach(harness.StartStandin(t, f.kind, "--model="+f.Model))
		a.engine.Kill()
		harness.Await(t, "/ready names the engine", func() bool {
			status, why := a.probe("/ready")
			return status == http.StatusServiceUnavailable && strings.Contains(why, a.engine.URL)
		})
		if status, _ := a.probe("/health"); status != http.StatusOK {
			t.Errorf("/health is %d", status)
		}
		f.router.AwaitState(a.sidecar.ID, "")

		a.engine = a.engine.Restart("--served-model-name=" + harness.ModelName)
		a.sidecar = f.Rejoined(a.sidecar)
		f.complete(harness.Prompt(1, 50), 10)

		// A restart is noticed even if no poll has found the port closed.
		thaw := a.sidecar.Freeze()
		a.engine = a.engine.Restart()
		thaw()
		a.sidecar = f.Rejoined(a.sidecar)
		f.complete(harness.Prompt(1, 50), 10)
		f.awaitFree()
	})
}

func TestASidecarDrainsOnSIGTERM(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		prompt := harness.Prompt(1, 100)
		// It finishes what it can.
		patient := f.unsplit()
		must(t, patient.engine.HoldAfter(5))
		pending := f.router.Begin(t.Context(), greedy(prompt, 40))
		awaitHeld(t, standin.Decode, patient)
		patient.sidecar.Signal(syscall.SIGTERM)
		f.router.AwaitState(patient.sidecar.ID, "draining")
		must(t, patient.engine.Release(standin.Decode))
		if attempts := f.wantOwnTokens(pending, prompt, 40).Timings.Attempts; attempts != 1 {
			t.Errorf("it took %d attempts", attempts)
		}
		patient.sidecar.Stop()

		// It hands over the rest.
		pending, holder := f.beginHeld(prompt, 40, f.attach(patient.engine, "--drain-timeout=1ms"), f.unsplit("--drain-timeout=1ms"))
		holder.sidecar.Stop()
		f.wantOwnTokens(pending, prompt, 40)
		f.awaitFree()
	})
}
