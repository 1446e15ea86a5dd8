package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

const addedDelay = 200 * time.Millisecond

// slowable is a split cluster whose KV passes through a proxy.
type slowable struct {
	t       *testing.T
	cluster *harness.Cluster
	p, d    *harness.Worker
	r       *harness.Router
}

// hog starts a request that stays in a stage until it is cancelled.
func (c slowable) hog(seed, promptTokens, outputTokens int, stage string) (release func()) {
	pending := c.r.Begin(c.t.Context(), harness.Completion(harness.Prompt(1000+seed, promptTokens), outputTokens))
	c.awaitOpen(promptTokens, stage)
	return pending.Cancel
}

func (c slowable) awaitOpen(promptTokens int, stage string) {
	harness.Await(c.t, "the request is in "+stage, func() bool {
		return slices.ContainsFunc(timelines(c.r).Running, func(r adminapi.Request) bool {
			return r.PromptTokens == promptTokens && slices.ContainsFunc(r.Stages, func(s adminapi.Stage) bool { return s.Open && s.Stage == stage })
		})
	})
}

func TestADelayShowsInItsOwnStageAndTheStagesAddUpToTTFT(t *testing.T) {
	const promptTokens = 100
	const roomy, one = "--max-total-tokens=32768", "--max-running-requests=1"
	for _, test := range []struct {
		stage, cause string
		// also lists the stages in which the other worker waits meanwhile.
		also            string
		prefill, decode []string
		block           func(c slowable, try int) (release func())
	}{
		{stage: "router_queue", cause: "batch_slots", decode: []string{roomy, one},
			block: func(c slowable, try int) func() { return c.hog(try, 10, 30000, "decode_forward") }},
		{stage: "prefill_bootstrap", cause: "handshake", block: func(c slowable, _ int) func() { return c.d.Freeze() }},
		{stage: "prefill_waiting", cause: "batch_slots", also: "decode_transfer", prefill: []string{roomy, one}, decode: []string{roomy},
			block: func(c slowable, try int) func() { return c.hog(try, 30000, 1, "prefill_forward") }},
		{stage: "prefill_transfer", cause: "link", also: "decode_transfer", block: func(c slowable, _ int) func() {
			c.p.KV.HoldAfter(5000)
			return c.p.KV.Release
		}},
		{stage: "decode_prealloc", cause: "decode_pages", also: "prefill_bootstrap", decode: []string{"--max-total-tokens=256"},
			block: func(c slowable, try int) func() {
				c.p.KV.HoldAfter(5000)
				c.hog(try, 200, 2, "prefill_transfer")
				return c.p.KV.Release
			}},
		{stage: "decode_waiting", cause: "batch_slots", decode: []string{roomy, one},
			block: func(c slowable, try int) func() {
				c.r = c.cluster.Router() // a router does not itself overfill a batch
				return c.hog(try, 10, 30000, "decode_forward")
			}},
	} {
		t.Run(test.stage, func(t *testing.T) {
			cluster := harness.New(t)
			c := slowable{t, cluster, cluster.Proxied(discovery.Prefill, test.prefill...), cluster.Decode(test.decode...), cluster.Router("--policy=least-load")}
			harness.Measured(t, func(try int) []harness.UpperBound {
				release := test.block(c, try)
				pending := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(try, promptTokens), 2))
				c.awaitOpen(promptTokens, test.stage)
				time.Sleep(addedDelay)
				release()
				result(t, pending)
				cluster.AwaitClean()
				recent := settled(t, c.r)
				delayed := slices.IndexFunc(recent, func(r adminapi.Request) bool { return r.PromptTokens == promptTokens })
				return checkDelay(t, recent[delayed], test.stage, test.cause, test.also)
			})
		})
	}
}

// Work cannot be held at will, so these stages are given more of it instead.
func TestWorkShowsInItsOwnStage(t *testing.T) {
	c := harness.New(t)
	harness.WriteFile(t, c.Model, "chat_template.jinja", "{% for _ in range(messages[0].content | int) %}{% for _ in range(1000) %}{% endfor %}{% endfor %}hello")
	c.Prefill("--max-total-tokens=32768")
	c.Decode("--max-total-tokens=32768")
	r := c.Router()
	for stage, send := range map[string]func(size int){
		"tokenize": func(size int) {
			r.Call(http.MethodPost, "/v1/chat/completions", harness.JSON{"max_tokens": 2, "messages": []harness.JSON{{"role": "user", "content": fmt.Sprint(size / 4)}}}, nil)
		},
		"prefill_forward": func(size int) { r.Complete(harness.Completion(harness.Prompt(size, size), 2)) },
		"decode_forward":  func(size int) { r.Complete(harness.Completion(harness.Prompt(size, 10), size)) },
	} {
		long := func(s adminapi.Stage) bool { return s.Stage == stage && s.Seconds >= addedDelay.Seconds() }
		size := 1000
		harness.Measured(t, func(try int) []harness.UpperBound {
			// If the stage does not grow with its work, the size soon passes a limit and send fails.
			for ; ; size += size / 2 {
				send(size + try)
				if request := settled(t, r)[0]; slices.ContainsFunc(request.Stages, long) {
					return checkDelay(t, request, stage, "", "decode_transfer")
				}
			}
		})
	}
}

// checkDelay checks that the whole delay is in its stage, and that the stages before the first
// token fit in TTFT. It returns the bounds on the time that is anywhere else.
func checkDelay(t *testing.T, request adminapi.Request, stage, cause, also string) (bounds []harness.UpperBound) {
	t.Helper()
	var delayed, toFirstToken time.Duration
	for _, s := range request.Stages {
		took := seconds(s.Seconds)
		if slices.Contains(strings.Fields("tokenize router_queue prefill_bootstrap prefill_waiting prefill_forward"), s.Stage) {
			toFirstToken += took
		}
		if s.Stage == stage && s.WaitedFor == cause {
			delayed += took
		} else if s.Stage != also {
			bounds = append(bounds, harness.UpperBound{What: s.Stage, Took: took, Limit: addedDelay / 2})
		}
	}
	if delayed < addedDelay {
		t.Errorf("%s has only %v of a delay of %v: %+v", stage, delayed, addedDelay, request.Stages)
	}
	ttft := seconds(request.TTFTSeconds)
	if toFirstToken > ttft {
		t.Errorf("TTFT is %v, but its stages have %v: %+v", ttft, toFirstToken, request.Stages)
	}
	return append(bounds, harness.UpperBound{What: "the part of TTFT that is in no stage", Took: ttft - toFirstToken, Limit: addedDelay / 4})
}
