package router

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/failover"
)

func sampled() obj {
	return obj{
		"prompt": []int{1, 2, 3}, "max_tokens": 12, "seed": 5, "logprobs": 1, "echo": true,
		"return_token_ids": true, "return_timings": true, "stream": true, "stream_options": obj{"include_usage": true},
	}
}

// continued checks that a stream is what one healthy worker gives, and returns its last chunk.
func continued(t *testing.T, got answer) any {
	t.Helper()
	reference := newCluster(t)
	reference.add(discovery.Decode)
	chunks, want := got.chunks(), reference.post(completionsPath, sampled()).chunks()
	for _, path := range []string{"choices.0.token_ids", "choices.0.logprobs.token_logprobs"} {
		equal(t, gathered(chunks, path), gathered(want, path))
	}
	for _, path := range []string{"choices.0.text", "choices.0.finish_reason", "error.message"} {
		equal(t, joined(chunks, path), joined(want, path))
	}
	equal(t, at(chunks[len(chunks)-1], "usage"), at(want[len(want)-1], "usage"))
	return chunks[len(chunks)-1]
}

func failing(code codes.Code) func(*worker) {
	return func(w *worker) {
		w.Before = func(context.Context, *batonv1.Attempt, int) error { return status.Error(code, "scripted") }
	}
}

func TestStreamSurvivesItsDecodeWorker(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*worker){
		"killed":  (*worker).Kill,
		"frozen":  (*worker).Silence,
		"stalled": func(w *worker) { w.SetState(batonv1.WorkerState_WORKER_STATE_UNHEALTHY) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate, c := newGate(5), newCluster(t)
			p, lost := c.add(discovery.Prefill), c.add(discovery.Decode, gate.guard)
			pending := c.begin(completionsPath, sampled())
			c.awaitTokens(5)
			spare := c.add(discovery.Decode)
			lose(lost)

			last := continued(t, pending())
			equal(t, at(last, "timings.attempts"), 2)
			equal(t, slices.Contains(stagesOf(last), "failover"), true)
			resumed := spare.Attempts()[0]
			equal(t, []int{len(resumed.GetTokens()), int(resumed.GetPromptLength()), int(resumed.GetMaxTokens())}, []int{8, 3, 12})
			equal(t, []float64{c.metric("baton_prompt_tokens_total"), c.metric("baton_generation_tokens_total")}, []int{3, 12})
			c.awaitClean(p, lost, spare)
		})
	}
}

func TestPrefillWorkerIsNeededOnlyUntilDecodeHasTheKV(t *testing.T) {
	t.Parallel()
	for decodeHolds, attempts := range map[int]int{0: 2, 5: 1} {
		prefillGate, decodeGate, c := newGate(0), newGate(decodeHolds), newCluster(t, alwaysSplit)
		p, d := c.add(discovery.Prefill, prefillGate.guard), c.add(discovery.Decode, decodeGate.guard)
		pending := c.begin(completionsPath, sampled())
		prefillGate.await(t)
		c.awaitTokens(decodeHolds)
		decodeGate.await(t)
		p.Kill()
		await(t, "the death to be handled", func() bool { return c.view(p).InFlight == 0 && len(d.Attempts()) == attempts })
		decodeGate.open()
		equal(t, at(continued(t, pending()), "timings.attempts"), attempts)
	}
}

func TestRequestWaitsForAWorkerToReturnOnTheOldAddress(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	old := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	gate.await(t)
	// A copy of the socket keeps the port from being given to another test meanwhile.
	socket, err := old.Listener.(*net.TCPListener).File()
	must(t, err)
	listener, err := net.FileListener(socket)
	must(t, errors.Join(err, socket.Close()))
	old.Kill()
	c.awaitState(old, adminapi.Unreachable)
	c.get("/ready").refused(503, "0 of 1 decode")

	c.add(discovery.Decode, func(w *worker) { w.Listener = listener })
	continued(t, pending())
	await(t, "the old id to be seen as replaced", func() bool { return strings.Contains(c.view(old).Problem, "another process") })
	c.post("/admin/workers/"+old.ID+"/drain", nil).refused(502, "gone")
}

func TestStreamEndsInAnErrorWhenNoWorkerReturns(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = 50 * time.Millisecond })
	d := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	c.awaitTokens(5)
	d.Kill()
	chunks := pending().chunks()
	equal(t, joined(chunks, "choices.0.finish_reason"), "")
	equal(t, at(chunks[len(chunks)-1], "error.code"), "no_worker")
	c.post(completionsPath, sampled()).refused(503, "no decode worker", "tiny")
	equal(t, admin[adminapi.Requests](c, "/admin/requests").Failed[0].Outcome, adminapi.Failed)
	equal(t, []float64{c.metric("baton_requests_total", "failed"), c.metric("baton_requests_total", "refused")}, []int{1, 1})
}

func TestRetriesStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t, failing(codes.Aborted))
	c.post(completionsPath, sampled()).refused(503, "budget", "scripted")
	equal(t, c.metric("baton_failovers_total"), failover.Budget-1)
	equal(t, c.metric("baton_requests_total"), 1)
	if attempts := len(d.Attempts()); attempts > failover.Budget {
		t.Errorf("%d attempts", attempts)
	}
}

func TestDrainsSpendNoBudget(t *testing.T) {
	t.Parallel()
	var declined atomic.Int32
	c := newCluster(t)
	c.add(discovery.Decode, func(w *worker) {
		w.Before = func(_ context.Context, _ *batonv1.Attempt, generated int) error {
			if generated == 5 && declined.Add(1) <= failover.Budget+1 {
				return status.Error(codes.FailedPrecondition, "draining")
			}
			return nil
		}
	})
	equal(t, at(continued(t, c.post(completionsPath, sampled())), "timings.attempts"), failover.Budget+2)
}

func TestWorkersCannotDeclineForEver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = 100 * time.Millisecond })
	c.add(discovery.Decode, failing(codes.ResourceExhausted))
	c.post(completionsPath, sampled()).refused(503, "--failover-timeout", "scripted")
}

func TestWorkerRejectionIsTheClientsErrorAndIsNotRetried(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, failing(codes.InvalidArgument))
	c.post(completionsPath, sampled()).refused(400, "scripted")
	equal(t, []any{len(d.Attempts()), c.view(d).State}, []any{1, adminapi.Ready})
}

func TestFaultyEventsNeverReachTheClient(t *testing.T) {
	t.Parallel()
	for _, tamper := range []func(*batonv1.AttemptEvent){
		func(e *batonv1.AttemptEvent) { e.Position++ },
		func(e *batonv1.AttemptEvent) { e.Tokens[0] = 512 },
		func(e *batonv1.AttemptEvent) { e.Logprobs = nil },
		func(e *batonv1.AttemptEvent) { e.Logprobs[0].TopLogprobs = nil },
		func(e *batonv1.AttemptEvent) { e.PromptLogprobs = nil },
	} {
		var events atomic.Int32
		c := newCluster(t)
		c.add(discovery.Decode, func(w *worker) {
			w.Tamper = func(event *batonv1.AttemptEvent) {
				if events.Add(1) == 1 {
					tamper(event)
				}
			}
		})
		equal(t, at(continued(t, c.post(completionsPath, sampled())), "timings.attempts"), 2)
	}
}

func TestRequestThatKillsWorkersIsFailedAndItsNeighbourIsNot(t *testing.T) {
	t.Parallel()
	const poison = 66
	var deaths atomic.Int32
	gate, c := newGate(5), newCluster(t)
	fragile := func(w *worker) {
		gate.guard(w)
		hold := w.Before
		w.Before = func(ctx context.Context, attempt *batonv1.Attempt, generated int) error {
			if attempt.GetTokens()[0] == poison {
				deaths.Add(1)
				w.Kill()
			}
			return hold(ctx, attempt, generated)
		}
	}
	c.add(discovery.Decode, fragile)
	innocent := c.begin(completionsPath, sampled())
	gate.await(t)
	poisoned := c.begin(completionsPath, obj{"prompt": []int{poison}})
	await(t, "the first death", func() bool { return deaths.Load() == 1 })
	gate.open()
	for range 3 {
		c.register(discovery.Decode, fragile)
	}
	verdict := poisoned()
	verdict.refused(500, "tried alone")
	equal(t, verdict.header.Get("X-Should-Retry"), "false")
	equal(t, deaths.Load(), 3)
	continued(t, innocent())
}

// A worker ends its streams in the same way when the router has been suspended for a while.
func TestWorkersThatLiveAreNotHeldAgainstARequest(t *testing.T) {
	t.Parallel()
	var broken atomic.Int32
	c := newCluster(t)
	for range 3 {
		c.add(discovery.Decode, func(w *worker) {
			w.Before = func(context.Context, *batonv1.Attempt, int) error {
				if broken.Add(1) < failover.Budget {
					return status.Error(codes.Unavailable, "scripted")
				}
				return nil
			}
		})
	}
	equal(t, at(continued(t, c.post(completionsPath, sampled())), "timings.attempts"), failover.Budget)
	equal(t, c.metric("baton_placements_total", "trial"), 0)
}

func TestFailoverPrefersTheSameArithmeticAndSaysWhenItCannot(t *testing.T) {
	t.Parallel()
	other := func(w *worker) { w.Description.Device.Arithmetic = "other" }
	for _, hasTwin := range []bool{true, false} {
		gate, c := newGate(5), newCluster(t)
		first := c.add(discovery.Decode, gate.guard)
		pending := c.begin(completionsPath, sampled())
		c.awaitTokens(5)
		want := c.add(discovery.Decode, other)
		if hasTwin {
			want = c.add(discovery.Decode)
		}
		first.Kill()
		timings := at(continued(t, pending()), "timings")
		equal(t, at(timings, "decode_worker"), want.ID)
		equal(t, at(timings, "arithmetic_changed") == true, !hasTwin)
	}
}

func TestLeavingTheMembershipCutsNoStream(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	d := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	gate.await(t)
	c.members.Remove(d.ID)
	c.awaitState(d, adminapi.Draining)
	gate.open()
	equal(t, at(continued(t, pending()), "timings.attempts"), 1)
	c.awaitState(d, "")
}

func TestShutdownFinishesAcceptedWork(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t, func(cfg *Config) { cfg.AdminAddress = "127.0.0.1:0" })
	d := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	gate.await(t)
	c.stop()
	await(t, "/ready to fail", func() bool { return c.do(http.MethodGet, c.adminURL+"/ready", nil).status == 503 })
	c.add(discovery.Decode)
	d.Kill() // a router that is draining still fails over
	continued(t, pending())
	must(t, c.stopped())
}

func TestShutdownTimeoutEndsStreamsWithAnError(t *testing.T) {
	t.Parallel()
	gate, c := newGate(0), newCluster(t, func(cfg *Config) { cfg.ShutdownTimeout = time.Millisecond })
	c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	gate.await(t)
	c.stop()
	pending().refused(503, "shutting down")
}
