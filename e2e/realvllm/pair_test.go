//go:build realvllm && linux

package realvllm

import (
	"crypto/rand"
	"maps"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// fleet is the engines that the subtests share, since each takes minutes to start.
type fleet struct {
	prefill *engine
	decodes [2]*engine
}

func TestSplitEngines(t *testing.T) {
	adapterDir := writeAdapter(t)
	figures := []string{"--enable-per-request-metrics", "--enable-prompt-tokens-details"}
	f := &fleet{prefill: startGenerator(t, "kv_producer", adapterDir, figures...)}
	f.decodes[0] = startGenerator(t, "kv_consumer", adapterDir, figures...)
	f.decodes[1] = startGenerator(t, "kv_consumer", adapterDir)
	for _, e := range []*engine{f.prefill, f.decodes[0], f.decodes[1]} {
		e.awaitHealth(t)
	}
	// The first two need engines that have not met, and the last two kill one each.
	t.Run("cancel between the calls", f.cancelBetweenCalls)
	t.Run("cancel in the transfer", f.cancelInTransfer)
	t.Run("cancel in the other stages", f.cancelInOtherStages)
	t.Run("the engine's own tokens", f.ownTokens)
	t.Run("the engine's own logprobs", f.ownLogprobs)
	t.Run("stages", f.stages)
	t.Run("forwarded requests", f.forwarded)
	t.Run("an adapter", f.adapter)
	t.Run("a wrong role", f.wrongRole)
	t.Run("decode frozen in mid-stream", f.decodeFrozen)
	t.Run("decode killed in mid-stream", f.decodeKilled)
	t.Run("prefill killed between the calls, and restarted", f.prefillKilled)
}

// cluster is a router with sidecars, which last for one subtest.
type cluster struct {
	*harness.Router
	members *harness.Cluster
	prefill *harness.Worker
	// decodes and gates have one entry for each decode engine.
	decodes []*harness.Worker
	gates   []*gate
}

// attach tells no sidecar its role or its model.
func (f *fleet) attach(t *testing.T, decodes ...*engine) *cluster {
	t.Helper()
	c := &cluster{members: harness.New(t)}
	c.prefill = c.members.Attach(f.prefill.URL)
	for _, e := range decodes {
		g := newGate(t, e)
		c.gates = append(c.gates, g)
		c.decodes = append(c.decodes, c.members.Attach(g.URL))
	}
	c.Router = c.members.Router()
	return c
}

// awaitEmpty waits until no living engine holds a request or a block.
func (f *fleet) awaitEmpty(t *testing.T) {
	t.Helper()
	for _, e := range []*engine{f.decodes[0], f.decodes[1], f.prefill} {
		if e.alive() {
			e.awaitEmpty(t)
		}
	}
}

// completion is a greedy request, with a salt of its own so that nothing of it is cached.
func completion(prompt string, tokens int, fields ...harness.JSON) harness.JSON {
	return with(harness.JSON{
		"model": model, "prompt": prompt, "max_tokens": tokens, "temperature": 0,
		"return_token_ids": true, "cache_salt": rand.Text(),
	}, fields...)
}

func chat(question string, tokens int, fields ...harness.JSON) harness.JSON {
	request := completion("", tokens, fields...)
	delete(request, "prompt")
	request["messages"] = []harness.JSON{{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}}
	return request
}

func with(request harness.JSON, fields ...harness.JSON) harness.JSON {
	request = maps.Clone(request)
	for _, f := range fields {
		maps.Copy(request, f)
	}
	return request
}

var (
	streamed = harness.JSON{"stream": true, "stream_options": harness.JSON{"include_usage": true}}
	timed    = harness.JSON{"return_timings": true}
)

// ask is the engine's own answer.
func (e *engine) ask(t *testing.T, request harness.JSON) harness.Answer {
	t.Helper()
	request = with(request, harness.JSON{"cache_salt": rand.Text()})
	delete(request, "return_timings")
	answer, err := e.Try(t.Context(), request)
	check(t, err)
	return answer
}

func same(t *testing.T, got, want harness.Answer) {
	t.Helper()
	if len(want.Tokens) == 0 || !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("tokens\n got %v\nwant %v", got.Tokens, want.Tokens)
	}
	if got.Text != want.Text || got.FinishReason != want.FinishReason {
		t.Errorf("got %q (%s), want %q (%s)", got.Text, got.FinishReason, want.Text, want.FinishReason)
	}
	if g, w := got.Usage, want.Usage; g.PromptTokens != w.PromptTokens || g.CompletionTokens != w.CompletionTokens {
		t.Errorf("usage is %+v, want %+v", g, w)
	}
}

// completeSplit asks Baton, and checks that the decode engine read the prompt's KV from its peer.
func (c *cluster) completeSplit(t *testing.T, d *engine, request harness.JSON) harness.Answer {
	t.Helper()
	tokensBefore, bytesBefore := d.imported(t), d.bytesRead(t)
	answer, err := c.Try(t.Context(), request)
	check(t, err)
	tokens, bytes, length := d.imported(t)-tokensBefore, d.bytesRead(t)-bytesBefore, answer.Usage.PromptTokens
	t.Logf("the KV of %d of the prompt's %d tokens came from the prefill engine, in %d bytes", tokens, length, bytes)
	// The last token may be counted as computed, since it is run again.
	if length < 2 || tokens < length-1 || bytes < tokens*tokenBytes {
		t.Error("the prompt's KV did not move")
	}
	return answer
}
