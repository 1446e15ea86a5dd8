package e2e

import (
	"fmt"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestSplitEqualsUnsplit(t *testing.T) {
	t.Parallel()
	ref, c := reference(t), harness.New(t)
	p, d, r := c.Prefill(), c.Decode(), c.Router()

	const page, chunk = harness.PageSize, harness.ChunkSize
	promptTokens, cachedTokens := 0, 0
	for _, length := range []int{1, page - 1, page, page + 1, chunk + 1, 5*chunk + 3} {
		request := harness.Completion(harness.Prompt(length, length), 24)
		want := ref.Complete(request)
		cold := r.Complete(request)
		cached := r.Complete(harness.Completion(harness.Prompt(length, length), 24, streamed()))
		for _, got := range []harness.Answer{cold, cached} {
			same(t, got, want)
			if got.Timings.Worker("prefill_forward") != p.ID || got.Timings.Worker("decode_forward") != d.ID {
				t.Errorf("%d tokens: not split between %s and %s: %+v", length, p.ID, d.ID, got.Timings)
			}
			promptTokens += length
			cachedTokens += got.Usage.Details.CachedTokens
		}
		// The last token is always computed, for its logits.
		wantCached := (length - 1) / page * page
		if cold.Usage.Details.CachedTokens != 0 || cached.Usage.Details.CachedTokens != wantCached {
			t.Errorf("%d tokens: usage %+v, then %+v; want 0 cached, then %d", length, cold.Usage, cached.Usage, wantCached)
		}
	}
	c.AwaitClean()

	prefill, decode := p.Metrics(), d.Metrics()
	if got := prefill.Sum("baton_prefill_tokens_total", "source=computed"); got != float64(promptTokens-cachedTokens) {
		t.Errorf("prefill computed %v tokens, want %d", got, promptTokens-cachedTokens)
	}
	if got := decode.Sum("baton_prefill_tokens_total"); got != 0 {
		t.Errorf("decode counted %v prompt tokens, want none", got)
	}
	sent := prefill.Sum("baton_kv_transfer_bytes_total", "direction=sent")
	if received := decode.Sum("baton_kv_transfer_bytes_total", "direction=received"); sent == 0 || sent != received {
		t.Errorf("%v bytes of KV were sent and %v received", sent, received)
	}
}

func TestFirstTokenCanEndTheAnswer(t *testing.T) {
	t.Parallel()
	// The bias makes the first token a letter, which a stop string can match.
	ref := reference(t)
	var letter struct{ Tokens []int32 }
	ref.Call("POST", "/tokenize", harness.JSON{"prompt": "x", "add_special_tokens": false}, &letter)
	first := letter.Tokens[0]
	bias := harness.JSON{"logit_bias": map[int32]int{first: 100}}

	c := harness.New(t)
	c.Model = harness.Model(t, harness.JSON{"eos_token_id": first})
	harness.WriteFile(t, c.Model, "generation_config.json", fmt.Sprintf(`{"eos_token_id": %d}`, first))
	c.Prefill()
	c.Decode()
	r := c.Router()

	for name, tc := range map[string]struct {
		fields       harness.JSON
		text, reason string
	}{
		"max_tokens is 1": {harness.JSON{"max_tokens": 1}, "x", "length"},
		"end of sequence": {harness.JSON{"ignore_eos": false}, "", "stop"},
		"stop token":      {harness.JSON{"stop_token_ids": []int32{first}}, "", "stop"},
		"stop string":     {harness.JSON{"stop": "x"}, "", "stop"},
	} {
		want := ref.Complete(harness.Completion(harness.Prompt(1, 40), 1, bias))
		want.Text, want.FinishReason = tc.text, tc.reason
		for _, mode := range []harness.JSON{nil, streamed()} {
			got := r.Complete(harness.Completion(harness.Prompt(1, 40), 20, bias, tc.fields, mode))
			if err := got.Diff(want); err != nil || got.Usage.CompletionTokens != 1 {
				t.Errorf("%s, streamed %t: %v, usage %+v", name, mode != nil, err, got.Usage)
			}
			c.AwaitClean()
		}
	}
}

func TestDecodeRunsThePrefillWhileNoPrefillWorkerIsUp(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	p, d, r := c.Prefill(), c.Decode(), c.Router()
	request := harness.Completion(harness.Prompt(1, 100), 20)
	split := r.Complete(request)

	p.Stop()
	local := r.Complete(request)
	same(t, local, split)
	if got := local.Timings.Worker("prefill_forward"); got != d.ID {
		t.Errorf("the prefill ran on %q, want %s", got, d.ID)
	}
}
