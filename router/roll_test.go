package router

import (
	"context"
	"maps"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func weights(digest string) func(*worker) {
	return func(w *worker) { w.Description.Model.Fingerprint.Weights = digest }
}

func holding(tokens uint32) func(*worker) {
	return func(w *worker) { w.Description.Capacity.MaxSequenceTokens = tokens }
}

func withFile(name, content string) func(*worker) {
	return func(w *worker) {
		w.Files = maps.Clone(w.Files)
		w.Files[name] = []byte(content)
	}
}

func oneSlot(w *worker) { w.Description.Capacity.MaxRunningRequests = 1 }

func (c *cluster) drain(w *worker) {
	c.t.Helper()
	w.SetState(batonv1.WorkerState_WORKER_STATE_DRAINING)
	c.awaitState(w, adminapi.Draining)
}

func (c *cluster) awaitHolds(w *worker, holds int) {
	c.t.Helper()
	await(c.t, "the drain's holds", func() bool { return w.Holds() == holds })
}

func openEnded() obj {
	return chatting(obj{"ignore_eos": true, "return_timings": true, "stream": true, "stream_options": obj{"include_usage": true}})
}

func TestOpenEndedChatsUseEveryWorkerAndFillTheOneThatTheyGet(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	room := map[any]int{c.add(discovery.Decode, holding(416)).ID: 416, c.add(discovery.Decode, holding(400)).ID: 400}
	used := map[any]bool{}
	await(t, "both workers to be used", func() bool {
		chunks := c.post(chatPath, openEnded()).chunks()
		last := chunks[len(chunks)-1]
		used[at(last, "timings.decode_worker")] = true
		equal(t, at(last, "usage.total_tokens"), room[at(last, "timings.decode_worker")])
		equal(t, joined(chunks, "choices.0.finish_reason"), "length")
		return len(used) == 2
	})
}

func TestOpenEndedChatFailsOverToASmallerWorker(t *testing.T) {
	t.Parallel()
	for _, generated := range []int{5, 150} {
		gate, c := newGate(generated), newCluster(t)
		larger := c.add(discovery.Decode, gate.guard)
		pending := c.begin(chatPath, openEnded())
		c.awaitTokens(generated)
		c.add(discovery.Decode, holding(100))
		larger.Kill()
		chunks := pending().chunks()
		usage := at(chunks[len(chunks)-1], "usage")
		equal(t, joined(chunks, "choices.0.finish_reason"), "length")
		equal(t, at(usage, "completion_tokens"), max(float64(generated), 100-at(usage, "prompt_tokens").(float64)))
	}
}

func TestRequestsFollowTheGenerationDefaultsOfARoll(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := c.add(discovery.Decode, withFile("generation_config.json", `{"temperature": 2, "eos_token_id": 7}`))
	c.post(completionsPath, obj{"prompt": "a"}).json()
	next := c.add(discovery.Decode, withFile("generation_config.json", `{"temperature": 0.5, "eos_token_id": 8}`), func(w *worker) {
		w.Description.Model.Source = "test/next"
	})
	revisions := admin[adminapi.Workers](c, "/admin/workers").Revisions
	equal(t, []any{len(revisions), revisions[0].Share, revisions[1].Share}, []any{2, 0.5, 0.5})
	equal(t, c.view(old).Problem+c.view(next).Problem, "")

	c.drain(old)
	c.post(completionsPath, obj{"prompt": "a"}).json()
	before, after := old.Attempts()[0], next.Attempts()[0]
	equal(t, []any{before.GetSampling().GetTemperature(), before.GetStopTokens()[0]}, []any{2, 7})
	equal(t, []any{after.GetSampling().GetTemperature(), after.GetStopTokens()[0]}, []any{0.5, 8})
	equal(t, at(c.get("/model_info").json(), "model_path"), "test/next")
}

func TestRequestWithNoTokenIsPlannedAgainForTheNewRevision(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*cluster, *worker){
		"drained":  (*cluster).drain,
		"killed":   func(_ *cluster, w *worker) { w.Kill() },
		"cordoned": func(_ *cluster, w *worker) { w.SetState(batonv1.WorkerState_WORKER_STATE_CORDONED) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate, c := newGate(0), newCluster(t, func(cfg *Config) { cfg.Policy = "" })
			old := c.add(discovery.Decode, gate.guard, oneSlot)
			running := c.begin(completionsPath, sampled())
			gate.await(t)
			queued := c.begin(chatPath, chatting(obj{"max_tokens": 3, "n": 2, "return_token_ids": true}))
			await(t, "the chat to be queued", func() bool { return c.metric("baton_queue_requests") == 1 })

			next := c.add(discovery.Decode, withFile("chat_template.jinja", "new {{ messages[0].content }}"), func(w *worker) {
				w.Description.Model.Fingerprint.ChatTemplate = "new"
			})
			leave(c, old)
			equal(t, at(queued().json(), "choices.1.prompt_token_ids"), tinyTokenizer(t).Encode("new Hello", false))
			gate.open()
			continued(t, running())
			equal(t, c.metric("baton_requests_total"), 2)
			c.awaitClean(old, next)
		})
	}
}

func TestRequestThatSuitsOneRevisionAloneGetsIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, holding(100))
	longer := c.add(discovery.Decode, weights("new"))
	for range 20 {
		c.post(completionsPath, obj{"prompt": "a", "max_tokens": 200}).json()
	}
	equal(t, len(longer.Attempts()), 20)
}

func TestLastWorkerOfAFingerprintFinishesWhatHasBegun(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	old := c.add(discovery.Decode, gate.guard)
	// Most of these prompts start only when others have ended, by which time the worker is draining.
	prompts := make([]string, 3*128)
	for i := range prompts {
		prompts[i] = "a"
	}
	pending := c.begin(completionsPath, obj{"prompt": prompts, "max_tokens": 8})
	await(t, "the first token", func() bool {
		running := admin[adminapi.Requests](c, "/admin/requests").Running
		return len(running) == 1 && running[0].CompletionTokens > 0
	})
	next := c.add(discovery.Decode, weights("new"))
	c.drain(old)
	c.awaitHolds(old, 1)
	c.post(completionsPath, sampled()).chunks()
	gate.open()

	equal(t, at(pending().json(), "usage.completion_tokens"), 8*len(prompts))
	attempts := old.Attempts()
	equal(t, []any{len(attempts), attempts[len(attempts)-1].GetLastResort(), len(next.Attempts())}, []any{len(prompts), true, 1})
	c.awaitHolds(old, 0)
}

func TestDrainIsHeldOnlyWhileNobodyElseCouldFinish(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	old := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, sampled())
	c.awaitTokens(5)
	c.add(discovery.Decode, holding(10))
	c.drain(old)
	c.awaitHolds(old, 1)
	c.add(discovery.Decode)
	c.awaitHolds(old, 0)
	old.Kill()
	continued(t, pending())
}

func TestStreamsFailAtOnceWhenTheirRevisionIsGoneForGood(t *testing.T) {
	t.Parallel()
	for _, each := range []struct {
		cause string
		end   func(*cluster, *worker)
	}{
		{"--drain-limit", func(c *cluster, old *worker) {
			old.ReachDrainLimit()
			c.awaitHolds(old, 0)
		}},
		// A worker ends its holds and its load streams together, so either news may come first.
		{"--drain-limit", func(c *cluster, old *worker) {
			old.EndReports()
			c.awaitState(old, adminapi.Unreachable)
			old.ReachDrainLimit()
			c.awaitHolds(old, 0)
		}},
		{"replaced by one that differs in weights", func(c *cluster, old *worker) {
			c.add(discovery.Decode, weights("new"))
			old.Kill()
		}},
	} {
		gate, c := newGate(5), newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = 10 * patience })
		old := c.add(discovery.Decode, gate.guard, func(w *worker) {
			hold := w.Before
			w.Before = func(ctx context.Context, attempt *batonv1.Attempt, generated int) error {
				if err := hold(ctx, attempt, generated); err != nil || generated < 5 {
					return err
				}
				return handedOver()
			}
		})
		pending := c.begin(completionsPath, sampled())
		c.awaitTokens(5)
		c.drain(old)
		c.awaitHolds(old, 1)
		each.end(c, old)
		gate.open()
		chunks := pending().chunks()
		equal(t, at(chunks[len(chunks)-1], "error.code"), "revision_retired")
		equal(t, strings.Contains(joined(chunks, "error.message"), each.cause), true)
	}
}

func handedOver() error { return status.Error(codes.FailedPrecondition, "the worker is draining") }

func TestQueuedRequestFollowsARollOfTheDefaultsAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := c.add(discovery.Decode, current, withFile("generation_config.json", `{"eos_token_id": 7}`))
	c.pause(adminapi.PauseRetract, old)
	pending := c.begin(completionsPath, obj{"prompt": "a"})
	await(t, "it to be held", func() bool { return c.metric("baton_paused_requests") == 1 })
	next := c.replace(old, current, withFile("generation_config.json", `{"eos_token_id": 8}`))
	c.resume()
	pending().json()
	equal(t, next.Attempts()[0].GetStopTokens()[0], 8)
}

func TestQueuedRequestThatOnlyTheOldRevisionSuits(t *testing.T) {
	t.Parallel()
	for _, drains := range []bool{true, false} {
		gate, c := newGate(0), newCluster(t, func(cfg *Config) { cfg.Policy, cfg.FailoverTimeout = "", 10*patience })
		old := c.add(discovery.Decode, gate.guard, oneSlot)
		running := c.begin(completionsPath, sampled())
		gate.await(t)
		queued := c.begin(completionsPath, obj{"prompt": "a", "max_tokens": 200})
		await(t, "it to be queued", func() bool { return c.metric("baton_queue_requests") == 1 })
		c.add(discovery.Decode, weights("new"), holding(100))
		if drains {
			c.drain(old)
			c.awaitHolds(old, 1)
			gate.open()
			equal(t, at(queued().json(), "usage.completion_tokens"), 200)
		} else {
			old.Kill()
			queued().refused(400, "max_tokens")
		}
		running().chunks()
	}
}

func TestDrainThatIsHeldForOfflineWorkGivesWayToOnlineWork(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	old := c.add(discovery.Decode, gate.guard)
	offline := c.begin(completionsPath, with(sampled(), obj{"service_tier": "flex"}))
	c.awaitTokens(5)
	c.drain(old)
	c.awaitHolds(old, 1)
	online := c.begin(completionsPath, sampled())
	c.awaitHolds(old, 0)
	c.replace(old, weights("new"))
	continued(t, online())
	equal(t, joined(offline().chunks(), "error.code"), "revision_retired")
}

func TestSystemFingerprintFollowsWeightsAndArithmetic(t *testing.T) {
	t.Parallel()
	of := func(split bool, edits ...func(*worker)) any {
		c := newCluster(t, alwaysSplit)
		c.add(discovery.Decode, edits...)
		if split {
			c.add(discovery.Prefill, edits...)
		}
		whole := at(c.post(chatPath, chatting(obj{"max_tokens": 2})).json(), "system_fingerprint")
		for _, chunk := range c.post(completionsPath, sampled()).chunks() {
			equal(t, at(chunk, "system_fingerprint"), whole)
		}
		return whole
	}
	plain := of(false)
	equal(t, of(true), plain)
	equal(t, of(false, holding(workertest.Context/2)), plain)
	distinct := map[any]bool{
		nil: true, plain: true, of(false, weights("new")): true,
		of(false, func(w *worker) { w.Description.Device.Arithmetic = "other" }):             true,
		of(false, func(w *worker) { w.Description.Model.Fingerprint.Quantization = "int8" }): true,
	}
	equal(t, len(distinct), 5)
}
