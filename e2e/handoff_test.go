package e2e

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

func TestLateBytesNeverReachReusedPages(t *testing.T) {
	t.Parallel()
	c := startPair(t, "--max-total-tokens=640") // room for one request
	second := harness.Completion(harness.Prompt(2, transferPrompt), 200, streamed())
	want := reference(t).Complete(second)

	c.p.KV.HoldAfter(halfTransfer)
	first := c.r.Begin(t.Context(), harness.Completion(harness.Prompt(1, transferPrompt), 200))
	awaitHolding(t, c.p.KV)
	first.Cancel()
	c.AwaitClean()

	pending := c.r.Begin(t.Context(), second)
	awaitPositive(t, c.d, "baton_kv_tokens", "state=used")
	c.p.KV.Release()
	same(t, result(t, pending), want)
	same(t, c.r.Complete(second), want) // from the pages that were cached
	c.AwaitClean()
}

func TestDamagedKVIsRetried(t *testing.T) {
	t.Parallel()
	ref := reference(t)
	// From the connection's handshake, through a frame's header, to the middle of a page.
	for i, offset := range []int{50, 80, 5000, halfTransfer} {
		request := harness.Completion(harness.Prompt(i, transferPrompt), 20, streamed())
		c := startPair(t)
		c.p.KV.FlipAfter(offset)
		got := c.r.Complete(request)
		same(t, got, ref.Complete(request))
		if got.Timings.Attempts != 2 {
			t.Errorf("byte %d: %d attempts, want 2", offset, got.Timings.Attempts)
		}
		if retries := c.r.Metrics().Sum("baton_failovers_total"); retries != 1 {
			t.Errorf("byte %d: %v retries were counted", offset, retries)
		}
		c.AwaitClean()
	}
}

func TestWorkersThatDifferAreNeverPaired(t *testing.T) {
	t.Parallel()
	tokenizer := harness.Model(t, nil)
	harness.EditJSON(t, filepath.Join(tokenizer, "tokenizer.json"), func(file harness.JSON) {
		model := file["model"].(harness.JSON)
		merges := model["merges"].([]any)
		model["merges"] = merges[:len(merges)-1]
	})
	for field, flag := range map[string]string{
		"weights":           "--load-format=dummy",
		"tokenizer":         "--model=" + tokenizer,
		"position_encoding": "--model=" + harness.Model(t, harness.JSON{"rope_theta": 777, "rope_parameters": harness.JSON{"rope_type": "default", "rope_theta": 777}}),
	} {
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			d, r := c.Decode(), c.Router()
			request := harness.Completion(harness.Prompt(1, 100), 10)
			want := r.Complete(request)

			c.Stranger(discovery.Prefill, flag)
			harness.Eventually(t, func() error {
				if page := get(t, r, "/admin/workers"); !strings.Contains(page, field) {
					return fmt.Errorf("%s is not named in %s", field, page)
				}
				return nil
			})
			got := r.Complete(request)
			same(t, got, want)
			if got.Timings.Attempts != 1 || got.Timings.Worker("prefill_forward") != d.ID {
				t.Errorf("the stranger was tried: %+v", got.Timings)
			}
		})
	}
}

func get(t *testing.T, r *harness.Router, path string) string {
	t.Helper()
	reply, err := r.Do(t.Context(), "GET", path, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Close()
	body, err := io.ReadAll(reply)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

// completeAll sends the requests at once.
func completeAll(t *testing.T, r *harness.Router, requests []harness.JSON) []harness.Answer {
	t.Helper()
	var pending []*harness.Pending
	for _, request := range requests {
		pending = append(pending, r.Begin(t.Context(), request))
	}
	var answers []harness.Answer
	for _, p := range pending {
		answers = append(answers, result(t, p))
	}
	return answers
}

func sameAll(t *testing.T, got, want []harness.Answer) {
	t.Helper()
	for i := range want {
		same(t, got[i], want[i])
	}
}

func TestSmallPoolsDoNotDeadlock(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	for range 2 {
		c.Prefill("--max-total-tokens=256")
		c.Decode("--max-total-tokens=256")
	}
	var requests []harness.JSON
	for i := range 60 { // over ten times what fits, and some that need a whole pool
		requests = append(requests, harness.Completion(harness.Prompt(i, []int{20, 70, 220}[i%3]), 16))
	}
	sameAll(t, completeAll(t, c.Router(), requests), completeAll(t, reference(t), requests))
	c.AwaitClean()
}

func TestGenerationsThatOutgrowThePoolAreRetracted(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Prefill()
	d := c.Decode("--max-total-tokens=2048")
	var requests []harness.JSON
	for i := range 8 {
		requests = append(requests, harness.Completion(harness.Prompt(i, 20), 900, streamed()))
	}
	sameAll(t, completeAll(t, c.Router(), requests), completeAll(t, reference(t), requests))
	c.AwaitClean()
	if d.Metrics().Sum("baton_retracted_requests_total") == 0 {
		t.Error("no retraction was counted")
	}
}

func TestDroppedIdleConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	for i := range 3 {
		got := c.r.Complete(harness.Completion(harness.Prompt(i, 100), 5))
		if got.Timings.Attempts != 1 || got.Timings.Worker("prefill_forward") != c.p.ID {
			t.Errorf("request %d: %+v", i, got.Timings)
		}
		c.AwaitClean()
		c.p.KV.Cut()
	}
}

func TestCacheSaltsShareNoPages(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	moved := 0
	for i, tc := range []struct {
		salt string
		hit  bool
	}{{"", false}, {"a", false}, {"b", false}, {"a", true}, {"", true}} {
		got := c.r.Complete(harness.Completion(harness.Prompt(1, transferPrompt), 2, harness.JSON{"cache_salt": tc.salt}))
		before := moved
		moved = c.p.KV.Stats().Replied
		if prefillHit, decodeHit := got.Usage.Details.CachedTokens > 0, moved-before < halfTransfer; prefillHit != tc.hit || decodeHit != tc.hit {
			t.Errorf("request %d, salt %q: %+v, and %d bytes moved", i, tc.salt, got.Usage, moved-before)
		}
	}
}
