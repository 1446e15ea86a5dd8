package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// revisions is load on a model that changes. Each answer must be the right one for the
// system_fingerprint that it names.
type revisions struct {
	t        *testing.T
	requests []harness.JSON
	// want has the answer to each request, by fingerprint.
	want map[string][]harness.Answer
}

// newRevisions asks an unsplit worker of each folder for the right answers, and returns the folders' fingerprints.
func newRevisions(t *testing.T, folders ...string) (*revisions, []string) {
	t.Helper()
	r := &revisions{t: t, want: map[string][]harness.Answer{}}
	for i := range 8 {
		r.requests = append(r.requests, harness.Completion(harness.Prompt(i/2, 20+i*37), 100+i*29, harness.JSON{"seed": i, "stream": i%2 == 0}))
	}
	var fingerprints []string
	for _, folder := range folders {
		ref := reference(t, "--model="+folder)
		var answers []harness.Answer
		for _, request := range r.requests {
			answers = append(answers, ref.Complete(request))
		}
		ref.Stop()
		r.want[answers[0].Fingerprint], fingerprints = answers, append(fingerprints, answers[0].Fingerprint)
	}
	if len(r.want) != len(folders) {
		t.Fatalf("the folders have the fingerprints %q", fingerprints)
	}
	return r, fingerprints
}

func (r *revisions) ask(ctx context.Context, router *harness.Router, i int) (harness.Answer, error) {
	i %= len(r.requests)
	got, err := router.Try(ctx, r.requests[i])
	if err != nil {
		return got, err
	}
	want, known := r.want[got.Fingerprint]
	if !known {
		return got, fmt.Errorf("the fingerprint %q is of no folder", got.Fingerprint)
	}
	return got, got.Diff(want[i])
}

// load keeps requests in flight on the routers.
func (r *revisions) load(routers ...*harness.Router) *harness.Load {
	return routers[0].StartLoadFunc(6, func(ctx context.Context, i int) (harness.Answer, error) {
		return r.ask(ctx, routers[i/3%len(routers)], i)
	})
}

// expect checks that every request now gets the answer of one fingerprint.
func (r *revisions) expect(router *harness.Router, fingerprint string) {
	r.t.Helper()
	for i := range r.requests {
		if got, err := r.ask(r.t.Context(), router, i); err != nil || got.Fingerprint != fingerprint {
			r.t.Errorf("got the fingerprint %q and the error %v, want %q", got.Fingerprint, err, fingerprint)
		}
	}
}

func TestRollToAnotherModelFailsNoRequest(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	next := harness.OtherWeights(t, c.Model, 1)
	harness.WriteFile(t, next, "chat_template.jinja", "{{ messages[0].content }}")
	harness.EditJSON(t, filepath.Join(next, "generation_config.json"), func(file harness.JSON) { file["top_k"] = 5 })
	harness.EditJSON(t, filepath.Join(next, "tokenizer.json"), func(file harness.JSON) { file["normalizer"] = harness.JSON{"type": "NFKC"} })
	r, fingerprints := newRevisions(t, c.Model, next)

	// Requests queue for these slots, and none would end before it is handed over.
	tight := []string{"--max-running-requests=2", "--drain-timeout=1ms"}
	old := []*harness.Worker{c.Decode(tight...), c.Prefill(tight...), c.Decode(tight...)}
	first, second := c.Router(), c.Router(defaultPlacement)
	load := r.load(first, second)
	c.Model = next
	for i, w := range old {
		load.AwaitMore(6)
		w.Stop()
		if i == 1 {
			c.Prefill(tight...)
		} else {
			c.Decode(tight...)
		}
	}
	load.AwaitMore(6)
	load.Stop()
	r.expect(first, fingerprints[1])
	c.AwaitClean()
}

// endlessStream is a stream that outlasts any test, on a worker with a largePool.
func endlessStream() harness.JSON {
	return harness.Completion(harness.Prompt(1, 100), harness.ContextLength-100, streamed())
}

func awaitTokens(t *testing.T, pending *harness.Pending, more int) {
	t.Helper()
	goal := pending.Received() + more
	harness.Await(t, "tokens come", func() bool { return pending.Received() >= goal })
}

func TestStreamThatOutlastsTheDrainLimitFailsAtOnce(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	d, r := c.Decode(largePool, "--drain-timeout=1ms", "--drain-limit=500ms"), c.Router("--failover-timeout=1h")
	pending := r.Begin(t.Context(), endlessStream())
	awaitTokens(t, pending, 1)
	d.Signal(syscall.SIGTERM)
	if _, err := pending.Result(); err == nil || !strings.Contains(err.Error(), "--drain-limit") {
		t.Errorf("the stream ended with %v", err)
	}
	exitsCleanly(t, d.Process)
}
