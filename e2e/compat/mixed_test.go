//go:build compat

package compat

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func workersOf(r *harness.Router) map[string]adminapi.Worker {
	var all adminapi.Workers
	r.Call(http.MethodGet, "/admin/workers", nil, &all)
	byID := map[string]adminapi.Worker{}
	for _, w := range all.Workers {
		byID[w.ID] = w
	}
	return byID
}

// sameAnswer holds two answers to equal bits, unless a raised arithmetic version lets them differ.
func sameAnswer(t *testing.T, got, want harness.Answer, equalArithmetic bool) {
	t.Helper()
	if len(want.Tokens) == 0 || len(want.Logprobs) == 0 {
		t.Fatalf("the release's answer is empty: %+v", want)
	}
	same := slices.Equal(got.Tokens, want.Tokens) && slices.Equal(got.Logprobs, want.Logprobs) && got.Text == want.Text
	if equalArithmetic && !same {
		t.Errorf("tokens or logprobs are not the release's, under the same arithmetic version:\n got %.60q\nwant %.60q", got.Text, want.Text)
	}
	if got.FinishReason != want.FinishReason {
		t.Errorf("the answer ends with %q, and the release's with %q", got.FinishReason, want.FinishReason)
	}
}

// sampled uses all that a worker's sampler reads. With its logprobs a token is some 125 bytes between worker and router.
func sampled(seed, tokens int) harness.JSON {
	return harness.Completion(harness.Prompt(seed, 300), tokens, harness.JSON{
		"stream": true, "logprobs": 20, "top_p": 0.9, "top_k": 100, "min_p": 0.001, "logit_bias": harness.JSON{"70": 2},
		"frequency_penalty": 0.3, "presence_penalty": 0.1, "repetition_penalty": 1.2,
	})
}

func TestTheReleasesRouterServesAHybridModelWhoseSlotsItDoesNotKnow(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Model = modeltest.Dir("qwen3.5")
	c.Prefill("--max-mamba-cache-size=2")
	c.Decode("--max-mamba-cache-size=2")
	own := c.Router()
	c.Binary = release.binary
	old := c.Router()
	var pending []*harness.Pending
	for seed := range 6 {
		pending = append(pending, old.Begin(t.Context(), sampled(seed, 20)))
	}
	for seed, p := range pending {
		got, err := p.Result()
		must(t, err)
		sameAnswer(t, own.Complete(sampled(seed, 20)), got, true)
	}
}

// A golden hash could be edited along with the kernel. The release's own binary cannot.
func TestEachArchitecturePairsWithTheReleaseAndGivesItsBits(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	r := c.Router()
	request := harness.Completion(harness.Prompt(1, 300), 20, harness.JSON{"logprobs": 5, "top_p": 0.9})
	for _, name := range modeltest.Names() {
		for _, quantization := range []string{"none", "int8"} {
			var answers []harness.Answer
			var views []adminapi.Worker
			for _, tr := range []tree{release, current()} {
				c.Binary, c.Model = tr.binary, modeltest.Dir(name)
				w := c.Decode("--quantization=" + quantization)
				answers, views = append(answers, r.Complete(request)), append(views, workersOf(r)[w.ID])
				w.Stop()
				r.AwaitState(w.ID, "")
			}
			if views[0].Fingerprint != views[1].Fingerprint {
				t.Errorf("%s, quantization %s: the fingerprint is not the release's, so the two never pair", name, quantization)
			}
			sameAnswer(t, answers[1], answers[0], views[0].Arithmetic == views[1].Arithmetic)
		}
	}
}

// mixed is a cluster in which some processes are the release's.
type mixed struct {
	*harness.Cluster
	t      *testing.T
	router *harness.Router
	// reference is all of the release, and unsplit.
	reference  *harness.Router
	arithmetic string
}

func TestMixedClusters(t *testing.T) {
	t.Parallel()
	// A worker that was kept waiting sends up to 4,096 tokens in one message. Holding a long answer
	// after more bytes than that lets some tokens through, and never the last. The release has no
	// such limit, but its sender would have to stall for most of the answer.
	const short, long, pastOneMessage = 400, 6000, 600 << 10
	const roomy = "--max-total-tokens=8192"
	c := harness.New(t)
	c.Binary = release.binary
	worker, reference := c.Decode(roomy), c.Router()
	arithmetic := workersOf(reference)[worker.ID].Arithmetic

	// These two need a feature, which the release has and does not list.
	scored := harness.Completion(harness.Prompt(2, 100), 5, harness.JSON{"echo": true})
	constrained := harness.Completion(harness.Prompt(3, 100), 200, harness.JSON{"ignore_eos": false, "response_format": harness.JSON{
		"type": "json_schema", "json_schema": harness.JSON{"name": "s", "schema": harness.JSON{"type": "string", "minLength": 4, "maxLength": 8}},
	}})

	for _, old := range []string{"router", "prefill", "decode", "prefill and decode", "router and decode", "router and prefill"} {
		t.Run("old "+old, func(t *testing.T) {
			m := mixed{Cluster: harness.New(t), t: t, reference: reference, arithmetic: arithmetic}
			isOld := func(process string) bool { return strings.Contains(old, process) }
			p := m.with(isOld("prefill")).Proxied(discovery.Prefill)
			d := m.with(isOld("decode")).Proxied(discovery.Decode, roomy)
			m.router = m.with(isOld("router")).Router()
			for _, request := range []harness.JSON{sampled(1, short), scored, constrained} {
				m.check(request, m.router.Complete(request), route{p.ID, d.ID, false})
			}

			// A worker of the other version takes over from each, as in a rolling upgrade.
			joinPrefill := m.with(!isOld("prefill")).Standby(discovery.Prefill, roomy)
			joinDecode := m.with(!isOld("decode")).Standby(discovery.Decode, roomy)
			p.KV.HoldAfter(5000)
			pending := m.router.Begin(t.Context(), sampled(4, short))
			harness.Await(t, "the transfer is under way", func() bool { return p.KV.Stats().Holding })
			nextPrefill := joinPrefill()
			m.check(sampled(4, short), m.kill(p, pending), route{nextPrefill.ID, d.ID, true})

			d.Control.HoldAfter(pastOneMessage)
			pending = m.router.Begin(t.Context(), sampled(5, long))
			harness.Await(t, "the stream is under way", func() bool { return d.Control.Stats().Holding && pending.Received() > 1 })
			nextDecode := joinDecode()
			m.check(sampled(5, long), m.kill(d, pending), route{nextPrefill.ID, nextDecode.ID, true})
			m.AwaitClean()
		})
	}
}

// with chooses the version of the next process.
func (m mixed) with(old bool) *harness.Cluster {
	if m.Binary = current().binary; old {
		m.Binary = release.binary
	}
	return m.Cluster
}

// kill ends a proxied worker, and returns the answer that it was working on.
func (m mixed) kill(w *harness.Worker, pending *harness.Pending) harness.Answer {
	m.t.Helper()
	w.Kill()
	w.Control.Cut()
	w.KV.Cut()
	answer, err := pending.Result()
	must(m.t, err)
	return answer
}

// route is where a request ended.
type route struct {
	prefill, decode string
	failedOver      bool
}

func (m mixed) check(request harness.JSON, got harness.Answer, want route) {
	m.t.Helper()
	equalArithmetic := true
	for _, w := range workersOf(m.router) {
		equalArithmetic = equalArithmetic && w.Arithmetic == m.arithmetic
	}
	reference, err := m.reference.Try(m.t.Context(), request)
	must(m.t, err)
	sameAnswer(m.t, got, reference, equalArithmetic)
	timings := got.Timings
	if took := (route{timings.Worker("prefill_forward"), timings.Worker("decode_forward"), timings.Attempts > 1}); took != want {
		m.t.Errorf("the request took the route %+v, want %+v", took, want)
	}
}

func TestPauseWaitsForTheUpgradeAndAnUpdateForTheWorkers(t *testing.T) {
	t.Parallel()
	m := mixed{Cluster: harness.New(t), t: t}
	next, request := harness.OtherWeights(t, m.Model, 1), harness.Completion(harness.Prompt(1, 50), 50)
	m.with(false).Decode()
	r, oldWorker, oldRouter := m.Router(), m.with(true).Prefill(), m.Router()
	before := oldRouter.Complete(request)
	refused := func(path string, body harness.JSON, culprit string) {
		t.Helper()
		harness.Eventually(t, func() error {
			_, err := r.Do(t.Context(), http.MethodPost, path, body)
			if status, ok := errors.AsType[*harness.StatusError](err); !ok || status.Code != http.StatusConflict {
				t.Fatalf("%s: got %v", path, err)
			} else if !strings.Contains(status.Body, culprit) {
				return err
			}
			return nil
		})
	}
	refused("/pause_generation", harness.JSON{}, oldWorker.ID)
	refused("/update_weights_from_disk", harness.JSON{"model_path": next}, oldWorker.ID)
	refused("/pause_generation", harness.JSON{}, "router-")

	// The release's router sees an update as a roll.
	oldWorker.Stop()
	r.AwaitState(oldWorker.ID, "")
	r.Call(http.MethodPost, "/update_weights_from_disk", harness.JSON{"model_path": next}, nil)
	oldRouter.AwaitState(r.Complete(request).Timings.Worker("decode_forward"), "ready")
	after := oldRouter.Complete(request)
	must(t, after.Diff(r.Complete(request)))
	if after.Diff(before) == nil {
		t.Error("the release's router still gets the old weights' answer")
	}
}
