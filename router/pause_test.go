package router

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

const updatePath = "/update_weights_from_disk"

// current makes a worker one of this release, which can take the weights "new" from /next.
func current(w *worker) {
	w.Description.Features = &batonv1.Features{Names: feature.Native()}
	w.Checkpoints = map[string]string{"/next": "new"}
}

func updated(w *worker) {
	current(w)
	weights("new")(w)
	w.Description.Model.WeightVersion = "v2"
}

// pause has the workers follow the record, as real ones do.
func (c *cluster) pause(mode string, workers ...*worker) {
	c.t.Helper()
	before := c.members.Control(workertest.Model).Serial
	pending := c.begin("/pause_generation", obj{"mode": mode})
	await(c.t, "the record", func() bool { return c.members.Control(workertest.Model).Serial > before })
	for _, w := range workers {
		w.Report(func(report *batonv1.LoadReport) {
			report.State, report.StateDetail = batonv1.WorkerState_WORKER_STATE_CORDONED, feature.StatePaused
		})
	}
	equal(c.t, at(pending().json(), "status"), "ok")
}

func (c *cluster) resume(workers ...*worker) {
	c.t.Helper()
	pending := c.begin("/continue_generation", nil)
	for _, w := range workers {
		w.Report(func(report *batonv1.LoadReport) {
			report.State, report.StateDetail = batonv1.WorkerState_WORKER_STATE_READY, ""
		})
	}
	equal(c.t, at(pending().json(), "status"), "ok")
}

// replace does what a worker does in an update: it returns at its address under a new id.
func (c *cluster) replace(old *worker, edits ...func(*worker)) *worker {
	c.t.Helper()
	socket, err := old.Listener.(*net.TCPListener).File()
	must(c.t, err)
	listener, err := net.FileListener(socket)
	must(c.t, errors.Join(err, socket.Close()))
	old.Kill()
	c.members.Remove(old.ID)
	return c.add(old.Role, append(edits, func(w *worker) { w.Listener = listener })...)
}

func (c *cluster) awaitWanted() {
	c.t.Helper()
	await(c.t, "the wanted weights", func() bool { return c.members.Control(workertest.Model).Weights != nil })
}

func TestPausedRequestsOutlastEveryTimeoutAndGoOnUnderTheNewWeights(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t, func(cfg *Config) {
		cfg.QueueTimeout, cfg.FailoverTimeout = time.Second, time.Second
	})
	old := c.add(discovery.Decode, gate.guard, current)
	request := obj{"input_ids": []int{1, 2, 3}, "sampling_params": obj{"max_new_tokens": 12, "seed": 5}, "return_timings": true}
	begun := c.begin("/generate", request)
	c.awaitTokens(5)
	c.pause(adminapi.PauseRetract, old)
	equal(t, old.Running(), 0)
	later := c.begin("/generate", request)
	await(t, "both to be held", func() bool { return c.metric("baton_paused_requests") == 2 })
	c.get("/ready").json()

	update := c.begin(updatePath, obj{"model_path": "/next", "weight_version": "v2"})
	c.awaitWanted()
	next := c.replace(old, updated)
	equal(t, at(update().json(), "success"), true)
	time.Sleep(1500 * time.Millisecond)
	equal(t, len(next.Attempts()), 0)
	c.resume()

	first, second := begun().json(), later().json()
	equal(t, at(first, "meta_info.weight_versions"), []obj{{"version": "default", "start": 0, "end": 5}, {"version": "v2", "start": 5, "end": 12}})
	equal(t, at(second, "meta_info.weight_versions"), []obj{{"version": "v2", "start": 0, "end": 12}})
	equal(t, at(first, "output_ids"), at(second, "output_ids"))
	equal(t, []bool{slices.Contains(stagesOf(first), "paused"), slices.Contains(stagesOf(second), "paused")}, []bool{true, true})
	equal(t, c.metric("baton_failovers_total"), 0)
	c.awaitClean(next)
}

func TestARequestIsTiedToItsWeightsAgainAfterAPause(t *testing.T) {
	t.Parallel()
	first, second, c := newGate(5), newGate(8), newCluster(t)
	old := c.add(discovery.Decode, first.guard, current)
	pending := c.begin(completionsPath, sampled())
	c.awaitTokens(5)
	c.pause(adminapi.PauseRetract, old)
	twin := c.replace(old, second.guard, current)
	c.resume()
	c.awaitTokens(8)
	next := c.add(discovery.Decode, updated)
	c.drain(twin)
	c.awaitHolds(twin, 1)
	second.open()
	continued(t, pending())
	equal(t, len(next.Attempts()), 0)
}

func TestPauseInARollKeepsTheLastOldWorkerForItsStreams(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	old := c.add(discovery.Decode, gate.guard, current)
	pending := c.begin(completionsPath, sampled())
	c.awaitTokens(5)
	next := c.add(discovery.Decode, current, func(w *worker) { w.Description.Model.Fingerprint.ChatTemplate = "new" })
	c.drain(old)
	c.awaitHolds(old, 1)
	c.pause(adminapi.PauseRetract, next)
	await(t, "it to be held", func() bool { return c.metric("baton_paused_requests") == 1 })
	equal(t, old.Holds(), 1)
	gate.open()
	c.resume(next)
	continued(t, pending())
	equal(t, len(next.Attempts()), 0)
}

func TestWorkerThatMissedAnUpdateGetsNoWork(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first, second := c.add(discovery.Decode, current), c.add(discovery.Decode, current)
	update := c.begin(updatePath, obj{"model_path": "/next", "weight_version": "v2"})
	c.awaitWanted()
	c.replace(first, updated)
	equal(t, c.view(second).State, adminapi.Ready) // it awaits its turn
	release := c.register(discovery.Prefill)
	c.awaitState(release, adminapi.Cordoned)
	update().refused(502, release.ID)
	c.members.Remove(release.ID)
	c.replace(second, updated)

	late := c.register(discovery.Decode, current)
	c.awaitState(late, adminapi.Cordoned)
	for range 20 {
		equal(t, at(c.post("/generate", obj{"text": "a"}).json(), "meta_info.weight_version"), "v2")
	}
	c.do(http.MethodDelete, c.url+"/admin/weights", nil).json()
	c.awaitState(late, adminapi.Ready)
}

func TestAbortEndsEveryChoiceWithWhatItHas(t *testing.T) {
	t.Parallel()
	gate, c := newGate(5), newCluster(t)
	d := c.add(discovery.Decode, gate.guard, current)
	begun := c.begin(completionsPath, sampled())
	c.awaitTokens(5)
	c.pause(adminapi.PauseRetract, d)
	held := c.begin(completionsPath, obj{"prompt": []string{"a", "b"}, "n": 2, "echo": true, "logprobs": 1})
	await(t, "both to be held", func() bool { return c.metric("baton_paused_requests") == 2 })
	c.pause(adminapi.PauseAbort, d)

	chunks := begun().chunks()
	equal(t, []any{len(gathered(chunks, "choices.0.token_ids")), joined(chunks, "choices.0.finish_reason")}, []any{5, "abort"})
	whole := held().json()
	equal(t, []any{at(whole, "choices.3.finish_reason"), at(whole, "choices.3.text"), at(whole, "usage.completion_tokens")}, []any{"abort", "b", 0})

	// Requests that come after the abort are held.
	later := c.begin(completionsPath, sampled())
	await(t, "it to be held", func() bool { return c.metric("baton_paused_requests") == 1 })
	gate.open()
	c.resume(d)
	continued(t, later())
}

func TestPauseAndUpdateAreRefusedBesideTheLastRelease(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d, release := c.add(discovery.Decode, current), c.add(discovery.Prefill)
	c.post("/pause_generation", nil).refused(409, release.ID)
	c.post(updatePath, obj{"model_path": "/next"}).refused(409, release.ID)

	c.members.Remove(release.ID)
	c.awaitState(release, "")
	d.Report(func(report *batonv1.LoadReport) {
		report.State, report.RoutersWithoutPause = batonv1.WorkerState_WORKER_STATE_CORDONED, []string{"router-old"}
	})
	c.awaitState(d, adminapi.Cordoned)
	c.post("/pause_generation", nil).refused(409, "router-old")
	equal(t, c.members.Control(workertest.Model).Serial, 0)
}

func TestBadCommandsChangeNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, current)
	c.add(discovery.Prefill, current, func(w *worker) { w.Checkpoints["/torn"] = "a" })
	c.add(discovery.Prefill, current, func(w *worker) { w.Checkpoints["/next"] = "other" })
	c.post("/pause_generation", obj{"mode": "in_place"}).refused(400, "mode", "retract")
	c.post("/pause_generation", obj{"timeout_seconds": 601}).refused(400, "timeout_seconds", "600")
	c.post("/pause_generation", obj{"model": "other"}).refused(404, "other")
	for mention, body := range map[string]any{
		"model_path is required": obj{},
		"no such folder":         obj{"model_path": "/torn"},
		"different weights":      obj{"model_path": "/next"},
		"/pause_generation":      obj{"model_path": "/next", "abort_all_requests": true},
		"JSON":                   "{",
	} {
		got := c.post(updatePath, body)
		got.refused(400, mention)
		got.status = http.StatusOK
		equal(t, []any{at(got.json(), "success"), at(got.json(), "message")}, []any{false, at(got.json(), "error.message")})
	}
	equal(t, c.members.Control(workertest.Model).Serial, 0)
}

func TestUpdateNamesTheWorkerThatCannotFollow(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, current)
	update := c.begin(updatePath, obj{"model_path": "/next", "weight_version": 7})
	c.awaitWanted()
	d.Report(func(report *batonv1.LoadReport) {
		report.WeightsProblem = &batonv1.WeightsProblem{Digest: "new", Version: "7", Message: "the folder has gone"}
	})
	update().refused(502, d.ID, "the folder has gone")
	equal(t, c.view(d).Problem, "cannot take the wanted weights: the folder has gone")

	equal(t, at(c.get("/admin/weights").json(), "weights"), obj{"model_path": "/next", "weight_version": "7", "digest": "new"})
	equal(t, c.do(http.MethodDelete, c.url+"/admin/weights", nil).json(), obj{"model": workertest.Model})
}
