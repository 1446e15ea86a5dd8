package vllm_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/attach/driver"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const question = `[{"role":"user","content":"What is the capital of France?"}]`

// said has the text of a whole reply to a chat or a completion.
type said struct {
	Choices []struct {
		Text    string
		Message struct{ Content string }
	}
}

func TestForwardedRequestsAreSplit(t *testing.T) {
	for path, body := range map[string]string{
		"/v1/completions":      `{"model":"tiny","prompt":[21,22,23,24],"temperature":0,"max_tokens":6,"min_tokens":6,"n":1}`,
		"/v1/chat/completions": `{"model":"small","messages":` + question + `,"temperature":0,"max_completion_tokens":6,"min_tokens":6}`,
	} {
		t.Run(path, func(t *testing.T) {
			x := servePair(t)
			a := x.split(t, forwarded(path, body))
			x.p.awaitEmpty()
			if generated := x.p.state().GeneratedTokens; generated != 2 || x.d.state().ImportedTokens == 0 {
				t.Errorf("prefill generated %d tokens with its probe, and decode has %+v", generated, x.d.state())
			}
			var got, want said
			check(t, json.Unmarshal(a.reply, &got))
			x.d.direct(path, json.RawMessage(body), &want)
			if encode(t, got) != encode(t, want) || a.Result != batonv1.Result_RESULT_REPLIED || a.usage.GetCompletionTokens() != 6 {
				t.Errorf("got %s with %v, want %+v", a.reply, a.usage, want)
			}
		})
	}
}

func TestOtherDialectsAreSplit(t *testing.T) {
	const params = `{"do_remote_prefill":true,"a_later_key":[1]}`
	x := servePair(t)
	for path, length := range map[string]string{"/v1/responses": "max_output_tokens", "/v1/messages": "max_tokens"} {
		prefill := x.p.record(path, `{"kv_transfer_params":`+params+`}`)
		decode := x.d.record(path, `{}`)
		x.split(t, forwarded(path, `{"stream":true,"`+length+`":6}`))
		first, second := <-prefill, <-decode
		if string(first.fields[length]) != "1" || first.fields.IsTrue("stream") || !first.fields.Object("kv_transfer_params").IsTrue("do_remote_decode") {
			t.Errorf("%s: the prefill engine got %s", path, encode(t, first.fields))
		}
		if string(second.fields[length]) != "6" || !second.fields.IsTrue("stream") || string(second.fields["kv_transfer_params"]) != params {
			t.Errorf("%s: the decode engine got %s", path, encode(t, second.fields))
		}
	}
}

func TestWhatCannotShareATransferIsLeftToDecode(t *testing.T) {
	x := servePair(t)
	for _, attempt := range []*batonv1.Attempt{
		forwarded("/v1/completions", `{"prompt":"a","n":2}`),
		forwarded("/v1/completions", `{"prompt":"a","n":"2"}`),
		forwarded("/v1/completions", `{"prompt":["a","b"]}`),
		forwarded("/v1/completions", `{"prompt":[[21],[22]]}`),
		forwarded("/v1/completions", `{"prompt":"a","use_beam_search":true}`),
		forwarded("/v1/completions", `{"prompt":"a","echo":true,"logprobs":1}`),
		forwarded("/v1/completions", `{"prompt":"a","truncate_prompt_tokens":-1}`),
		forwarded("/v1/responses", `{"input":"a","previous_response_id":"resp_1"}`),
		forwarded("/v1/embeddings", `{"input":"a"}`),
	} {
		handoff, _ := x.handOff(t, attempt)
		check(t, x.decode.Release(t.Context(), handoff))
		if sent := x.p.received(attempt); sent != nil {
			t.Errorf("the prefill engine got %s", attempt.GetForward().GetBody())
		}
	}
	attempt := forwarded("/v1/completions", `{"prompt":["a","b"],"max_tokens":2}`)
	var got said
	check(t, json.Unmarshal(x.split(t, attempt).reply, &got))
	if sent := x.d.received(attempt); len(got.Choices) != 2 || sent["kv_transfer_params"] != nil {
		t.Errorf("the decode engine got %s, and said %+v", encode(t, sent), got)
	}
}

func TestTheAttemptsTermsReplaceTheClients(t *testing.T) {
	s := serve(t)
	d := s.open()
	const body = `{"model":"only-batons-name","messages":` + question + `,"max_tokens":1,"cache_salt":"theirs","priority":-9,
		"kv_transfer_params":{"do_remote_decode":true},"ec_transfer_params":{},"vllm_xargs":{"kv_transfer_params":"x","keep":1}}`
	for _, c := range []struct {
		salt, adapter string
		priority      int64
		want          map[string]string
	}{
		{want: map[string]string{"model": `"tiny"`, "cache_salt": "", "priority": "", "kv_transfer_params": "", "ec_transfer_params": "", "vllm_xargs": `{"keep":1}`}},
		{salt: "ours", adapter: "poet", priority: 4, want: map[string]string{"model": `"poet"`, "cache_salt": `"ours"`, "priority": "4"}},
	} {
		attempt := forwarded("/v1/chat/completions", body)
		attempt.CacheSalt, attempt.Adapter, attempt.Priority = c.salt, c.adapter, c.priority
		requests := s.record("/v1/chat/completions", `{}`)
		generate(t, d, attempt, nil)
		sent := (<-requests).fields
		for name, want := range c.want {
			if got := string(sent[name]); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	}

	attempt := forwarded("/v1/messages", `{"messages":`+question+`,"max_tokens":1}`)
	attempt.Priority = 4
	requests := s.record("/v1/messages", `{}`)
	generate(t, d, attempt, nil)
	if header := (<-requests).header; header.Get("X-Vllm-Priority") != "4" {
		t.Errorf("the headers of a message are %v", header)
	}
}

func TestAStreamIsMeteredWithoutAnEventThatWasNotAskedFor(t *testing.T) {
	a := servePair(t).split(t, forwarded("/v1/chat/completions", `{"messages":`+question+`,"max_tokens":4,"ignore_eos":true,"stream":true}`))
	if reply := string(a.reply); strings.Contains(reply, "completion_tokens") || !strings.HasSuffix(reply, "data: [DONE]\n\n") {
		t.Errorf("the stream is\n%s", reply)
	}
	if a.usage.GetCompletionTokens() != 4 || a.usage.GetPromptTokens() == 0 {
		t.Errorf("the usage is %v", a.usage)
	}
}

func TestAForwardedStreamThatFailsIsAnError(t *testing.T) {
	const path, text = "/v1/completions", `{"choices":[{"text":"{\"error\" \"finish_reason\":\"abort\""}]}`
	s := serve(t)
	d := s.open()
	for last, fails := range map[string]bool{
		`{"choices":[{"finish_reason":"stop"}]}`:   false,
		`{"choices":[{"finish_reason":"abort"}]}`:  true,
		`{"error": {"message": "x", "code": 500}}`: true,
	} {
		s.stream(path, text, last, "[DONE]")
		if _, err := d.Generate(t.Context(), forwarded(path, `{"stream":true}`), nil, new(answer).emit); (err != nil) != fails {
			t.Errorf("%s gives %v", last, err)
		}
	}
	if _, err := d.Generate(t.Context(), forwarded(path, `[]`), nil, nil); driver.StatusOf(err) != http.StatusBadRequest {
		t.Errorf("a body that is no object gives %v", err)
	}
}

func TestAReasoningBudgetGetsTheEnginesName(t *testing.T) {
	s := serve(t)
	d, requests := s.open(), s.record("/v1/chat/completions", `{}`)
	attempt := forwarded("/v1/chat/completions", `{"messages":`+question+`,"thinking_budget":0}`)
	attempt.Forward.Constraint = &batonv1.Constraint{ReasoningBudgetField: "thinking_budget"}
	generate(t, d, attempt, nil)
	if got := string((<-requests).fields["thinking_token_budget"]); got != "0" {
		t.Errorf("thinking_token_budget is %q", got)
	}
}
