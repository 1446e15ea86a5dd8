package router

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

const embeddingsPath = "/v1/embeddings"

func showing(image, text string) obj {
	return obj{"messages": []obj{{"role": "user", "content": []obj{
		{"type": "image_url", "image_url": obj{"url": image}}, {"type": "text", "text": text},
	}}}}
}

// streaming scripts an engine to send each piece with one more token, and then to end as then says.
func streaming(then func(context.Context) error, pieces ...string) func(*worker) {
	return func(w *worker) {
		w.Answer = func(ctx context.Context, _ *batonv1.Attempt, send workertest.Send) error {
			for i, data := range pieces {
				reply := &batonv1.Reply{Data: []byte(data)}
				if i == 0 {
					reply.Status, reply.ContentType = http.StatusOK, "text/event-stream"
				}
				if err := send(&batonv1.AttemptEvent{Reply: reply, Usage: &batonv1.Usage{CompletionTokens: uint32(i + 1)}}); err != nil {
					return err
				}
			}
			return then(ctx)
		}
	}
}

func ending(err error) func(context.Context) error { return func(context.Context) error { return err } }

func untilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func withTeams(t *testing.T, teams string) func(*Config) {
	file := filepath.Join(t.TempDir(), "teams.yaml")
	must(t, os.WriteFile(file, []byte("version: 1\ntenants:\n"+teams), 0o600))
	return func(cfg *Config) { cfg.TenantsFile, cfg.AdminKey = file, "admin" }
}

func TestWhatTokenIDsCannotSayIsForwarded(t *testing.T) {
	t.Parallel()
	c, d := engine(t)
	tools := []obj{{"type": "function", "function": obj{"name": "f"}}}
	for _, test := range []struct {
		path   string
		body   obj
		reason string
	}{
		{chatPath, showing("data:secret", "What is it?"), "Baton does not support messages[0].content[0]"},
		{chatPath, chatting(obj{"structured_outputs": obj{"grammar": "a"}}), "Baton does not support structured_outputs.grammar"},
		{chatPath, chatting(obj{"structured_outputs": obj{"regex": "a+"}}), "the engine enforces structured_outputs.regex"},
		{chatPath, chatting(obj{"temperature": 3}), "Baton does not accept this temperature"},
		{chatPath, chatting(obj{"response_format": obj{"type": "structural_tag"}}), "Baton does not support response_format.type"},
		{chatPath, chatting(obj{"response_format": obj{"type": "json_object"}}), "the engine enforces response_format"},
		{chatPath, chatting(obj{"tools": tools, "tool_choice": "required"}), "the engine enforces tool_choice"},
		{chatPath, chatting(obj{"tools": []obj{{"function": obj{"name": "f", "strict": true}}}}), "the engine enforces tools"},
		{chatPath, chatting(obj{"spaces_between_special_tokens": false}), "Baton does not read spaces_between_special_tokens"},
		{chatPath, chatting(obj{"chat_template_kwargs": obj{"messages": 1}}), "Baton cannot render this chat with the model's template"},
		{completionsPath, obj{"prompt": "a", "use_beam_search": true}, "Baton does not support use_beam_search"},
		{completionsPath, obj{"prompt": "a", "vllm_xargs": obj{"x": 1}}, "Baton does not read vllm_xargs"},
		{"/generate", obj{"text": "a", "sampling_params": obj{"later_option": 1}}, "Baton does not read sampling_params.later_option"},
		{"/generate", obj{"text": []string{"a", "b"}, "rid": []string{"1", "2"}, "sampling_params": []obj{{}, {}}}, "Baton does not accept this rid"},
		{"/tokenize", obj{"prompt": "a", "return_token_strs": true}, "Baton does not read return_token_strs"},
		{embeddingsPath, obj{"input": "a"}, "only the engine answers /v1/embeddings"},
	} {
		body, err := json.MarshalIndent(with(test.body, obj{"return_timings": true}), "", "\t")
		must(t, err)
		answer := c.post(test.path, string(body)).json()
		equal(t, []any{at(answer, "from"), at(answer, "timings.forwarded")}, []any{"the engine", test.reason})
		forward := lastAttempt(d).GetForward()
		equal(t, []any{forward.GetPath(), forward.GetBody()}, []any{test.path, body})
	}
	if strings.Contains(c.log.String(), "secret") {
		t.Error("the log has a part of a prompt")
	}

	for _, more := range []obj{
		{"tools": tools}, {"max_tokens": 2, "max_completion_tokens": 2}, {"lora_path": nil, "return_meta_info": false, "vllm_xargs": obj{}},
		{"user": "u", "metadata": obj{"a": "b"}, "store": false, "stream": true, "stream_options": obj{"include_usage": true}},
	} {
		if a := c.post(chatPath, chatting(with(obj{"max_tokens": 2}, more))); a.status != http.StatusOK || lastAttempt(d).GetForward() != nil {
			t.Errorf("%v was not sent as token ids: %d %s", more, a.status, a.body)
		}
	}
	c.post(completionsPath, obj{"prompt": []int{workertest.Vocab}}).refused(400, "vocabulary")
	c.post(completionsPath, obj{"prompt": "a", "max_tokens": workertest.Context}).refused(400, "context length")
	c.post(chatPath, `{"messages": [`).refused(400, "not valid JSON")
	c.post(chatPath, with(showing("a", "b"), obj{"model": "other"})).refused(404, "other")
	c.post(chatPath, with(showing("a", "b"), obj{"n": 1 << 20})).refused(400, "limit")
	c.post("/v1/responses", obj{"input": "a", "background": true}).refused(400, "background")
}

func TestAnEngineMayAskForChatsOrEverythingToBeForwarded(t *testing.T) {
	t.Parallel()
	forwarded := func(c *cluster) (paths []string) {
		for _, request := range []struct {
			path string
			body obj
		}{
			{chatPath, chatting(nil)}, {completionsPath, obj{"prompt": "a"}},
			{"/tokenize", chatting(nil)}, {"/tokenize", obj{"prompt": "a"}}, {"/detokenize", obj{"tokens": []int{1}}},
		} {
			if at(c.post(request.path, request.body).json(), "from") != nil {
				paths = append(paths, request.path)
			}
		}
		return paths
	}
	c, _ := engine(t, func(w *worker) { w.Description.Engine.ForwardChats = "its template differs" })
	equal(t, forwarded(c), []string{chatPath, "/tokenize"})

	c, _ = engine(t, func(w *worker) { w.Description.Engine.ForwardAll, w.Files = "its tokenizer is unknown", nil })
	equal(t, forwarded(c), []string{chatPath, completionsPath, "/tokenize", "/tokenize", "/detokenize"})
	equal(t, admin[adminapi.Requests](c, "/admin/requests").Recent[0].Forwarded, "its tokenizer is unknown")
	equal(t, c.metric("baton_prompt_tokens_total"), 2*workertest.EngineUsage().GetPromptTokens())
	equal(t, at(c.get("/server_info").json(), "context_length"), workertest.Context)
	equal(t, at(c.get("/model_info").json(), "served_model_name"), workertest.Model)
}

func TestEachKindOfWorkerGetsWhatOnlyItCanServe(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	native := c.add(discovery.Decode, saying(t, "{}"))
	c.post(embeddingsPath, obj{"input": "a"}).refused(404, embeddingsPath, "baton attach")
	c.post(chatPath, showing("a", "b")).refused(400, "image_url")
	c.post(chatPath, chatting(obj{"later_option": 1, "bootstrap_host": "a"})).json()

	attached := c.add(discovery.Decode, attach)
	for range 10 {
		equal(t, at(c.post(chatPath, showing("a", "b")).json(), "from"), "the engine")
		equal(t, at(c.post(chatPath, chatting(obj{"later_option": 1})).json(), "from"), "the engine")
		equal(t, at(c.post(chatPath, chatting(obj{"response_format": obj{"type": "json_object"}})).json(), "choices.0.message.content"), "{}")
	}
	equal(t, []int{len(native.Attempts()), len(attached.Attempts())}, []int{11, 20})

	attached.SetState(batonv1.WorkerState_WORKER_STATE_CORDONED)
	c.awaitState(attached, adminapi.Cordoned)
	c.post(chatPath, showing("a", "b")).refused(503, "forward")
}

func TestClientsCannotSpeakOfTheHandoff(t *testing.T) {
	t.Parallel()
	c, d := engine(t)
	for name, members := range map[string]string{
		"kv_transfer_params":     `"kv_transfer_params": {"remote_host": "a"}, "kv_transfer_params": null`,
		"ec_transfer_params":     `"vllm_xargs": {"deep": [{"ec_transfer_params" : {}}]}`,
		"bootstrap_host":         `"bootstrap\u005fhost": "a"`,
		"bootstrap_room":         `"bootstrap_room": 0`,
		"Bootstrap_Port":         `"sampling_params": {"custom_params": {"Bootstrap_Port": 1}}, "sampling_params": {}`,
		"disagg_prefill_dp_rank": `"disagg_prefill_dp_rank": 0`,
		"encoder_urls":           `"encoder_urls": ["a"]`,
	} {
		for _, path := range []string{chatPath, completionsPath, "/generate", responsesPath, embeddingsPath} {
			c.post(path, `{"messages": [{"role": "user", "content": "a"}], "prompt": "a", "text": "a", `+members+`}`).refused(400, name)
		}
		c.post(messagesPath, `{"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, `+members+`}`).refusedAs(400, "invalid_request_error", name)
	}
	equal(t, len(d.Attempts()), 0)

	c.post(chatPath, chatting(obj{"kv_transfer_params": nil, "bootstrap_room": nil})).json()

	// The client's own data may say anything.
	schema := obj{"properties": obj{"bootstrap_host": obj{}}}
	c.post(chatPath, chatting(obj{"guided_json": schema, "guided_choice": []string{`"bootstrap_host": 1`, "bootstrap_host"}})).json()
}

func TestAForwardedRequestIsPlacedByAGuessAtItsPrompt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, alwaysSplit)
	p, d := c.add(discovery.Prefill, attach), c.add(discovery.Decode, attach)
	tokens := func(path string, body obj) []int32 {
		c.post(path, body).json()
		return lastAttempt(d).GetTokens()
	}
	text, large := strings.Repeat("word ", 400), strings.Repeat("A", 1<<20)
	first := tokens(chatPath, showing(large, text))
	if len(first) < 1000 || len(first) > 1050 {
		t.Errorf("an image and 2,000 bytes stand for %d tokens", len(first))
	}
	shared := func(other []int32) (count int) {
		for count < len(first) && first[count] == other[count] {
			count++
		}
		return count
	}
	if count := shared(tokens(chatPath, with(showing(large, text+"and more"), obj{"top_p": 0.5}))); count < 1000 {
		t.Errorf("a longer prompt shares %d tokens", count)
	}
	if count := shared(tokens(chatPath, showing(large+"B", text))); count > 0 {
		t.Errorf("another image shares %d tokens", count)
	}

	// Only the engine knows whether these fit.
	tokens(chatPath, with(showing("a", strings.Repeat(text, 100)), obj{"max_tokens": 1 << 30}))
	if attempt := lastAttempt(d); attempt.GetPromptLength()+attempt.GetMaxTokens() > workertest.Context {
		t.Errorf("the attempt has %d tokens and asks for %d", attempt.GetPromptLength(), attempt.GetMaxTokens())
	}
	equal(t, len(p.Attempts()), 4)
	tokens(embeddingsPath, obj{"input": slices.Repeat([]string{text}, 100)})
	equal(t, len(p.Attempts()), 4)
}

func TestAForwardedRequestHasItsTeamsTermsAndPaysWhatTheEngineCounts(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withTeams(t, "- {name: a, keys: [k], best_priority: 3, tokens_per_minute: 1000, max_concurrent: 2}\n- {name: b, keys: [l]}\n"))
	d := c.add(discovery.Decode, attach)
	key := []string{"X-Api-Key", "k"}
	c.post(completionsPath, obj{"prompt": []string{"a", "b", "c"}, "suffix": "d"}, key...).refused(400, "3 sequences", "max_concurrent")

	// The guess is far over the team's limit, and the engine's count is not.
	c.post(embeddingsPath, obj{"input": strings.Repeat("word ", 5000), "priority": -5, "cache_salt": "s"}, key...).json()
	equal(t, []any{lastAttempt(d).GetCacheSalt(), lastAttempt(d).GetPriority()}, []any{"\x00a\x00s", 3})
	for kind, tokens := range map[string]int{"prompt": 700, "cached": 300, "generated": 9} {
		equal(t, c.metric("baton_tenant_tokens_total", `tenant="a"`, `kind="`+kind+`"`), tokens)
	}
	// A tiny guess is admitted, and is then charged in full.
	c.post(embeddingsPath, obj{"input": "a"}, key...).json()
	c.post(embeddingsPath, obj{"input": "a"}, key...).refused(429, "tokens_per_minute")

	c.post(embeddingsPath, obj{"input": "a", "service_tier": "flex"}, "Authorization", "Bearer l").json()
	if attempt := lastAttempt(d); !attempt.GetOffline() || attempt.GetPriority() != math.MaxInt64 {
		t.Errorf("offline work was sent as %v", attempt)
	}
}

func TestAnEnginesRefusalReachesTheClient(t *testing.T) {
	t.Parallel()
	c, d := engine(t, func(w *worker) {
		w.Answer = func(_ context.Context, _ *batonv1.Attempt, send workertest.Send) error {
			return send(&batonv1.AttemptEvent{Reply: &batonv1.Reply{Status: 422, ContentType: "text/plain", Data: []byte("{no such image}")}})
		}
	})
	a := c.post(chatPath, with(showing("a", "b"), obj{"stream": true, "return_timings": true}))
	equal(t, []any{a.status, a.header.Get("Content-Type"), string(a.body)}, []any{422, "text/plain", "{no such image}"})
	equal(t, len(d.Attempts()), 1)
	equal(t, c.metric("baton_requests_total", `outcome="invalid"`), 1)
	equal(t, c.metric("baton_prompt_tokens_total")+c.metric("baton_slo_requests_total"), 0)
	equal(t, admin[adminapi.Requests](c, "/admin/requests").Refused[0].Error, "the engine answered with the status 422")
}

func TestAForwardedRequestIsRetriedOnlyUntilItsReplyBegins(t *testing.T) {
	t.Parallel()
	died := errors.New("the engine has died")
	c, d := engine(t, streaming(ending(died), "data: {\"n\":1}\n\n"), func(w *worker) {
		var attempts atomic.Int32
		answer := w.Answer
		w.Answer = func(ctx context.Context, attempt *batonv1.Attempt, send workertest.Send) error {
			if attempts.Add(1) < 3 {
				return died
			}
			return answer(ctx, attempt, send)
		}
	})
	chunks := c.post(chatPath, with(showing("a", "b"), obj{"stream": true})).chunks()
	equal(t, []any{len(chunks), at(chunks, "0.n"), at(chunks, "1.error.code")}, []any{2, 1, "failover_exhausted"})
	equal(t, len(d.Attempts()), 3)
	equal(t, c.metric("baton_generation_tokens_total"), 1)

	body := string(c.post(messagesPath, with(showing("a", "b"), obj{"stream": true, "max_tokens": 5})).body)
	if !strings.Contains(body, "\n\nevent: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"") || strings.Contains(body, "[DONE]") {
		t.Errorf("a stream of named events ends with %q", body)
	}
}

func TestHalfOfAReplyIsNeverSentAsAWholeOne(t *testing.T) {
	t.Parallel()
	c, d := engine(t, func(w *worker) {
		answer := w.Answer
		w.Answer = func(ctx context.Context, attempt *batonv1.Attempt, send workertest.Send) error {
			return errors.Join(answer(ctx, attempt, send), errors.New("the engine has died"))
		}
	})
	c.post(embeddingsPath, obj{"input": "a"}).refused(503, "has died")
	equal(t, len(d.Attempts()), 1)
}

func TestAForwardedStreamIsTheEnginesOwnButForItsTimings(t *testing.T) {
	t.Parallel()
	pieces := []string{"data: {\"text\":\"data: [DONE]\"}\n\n", "data: {\"n\":2}\n\ndata: [DONE]\n\n"}
	c, _ := engine(t, streaming(ending(nil), pieces...))
	request := with(showing("a", "b"), obj{"stream": true})
	equal(t, string(c.post(chatPath, request).body), strings.Join(pieces, ""))
	chunks := c.post(chatPath, with(request, obj{"return_timings": true})).chunks()
	equal(t, []any{len(chunks), at(chunks, "2.choices"), at(chunks, "2.timings.attempts")}, []any{3, []any{}, 1})
	equal(t, c.metric("baton_time_to_first_token_seconds_count"), 2)
}

func TestAClientThatLeavesEndsItsForwardedRequest(t *testing.T) {
	t.Parallel()
	c, d := engine(t, streaming(untilCancelled, "data: {}\n\n"))
	response, err := c.open(t.Context(), http.MethodPost, c.url+chatPath, with(showing("a", "b"), obj{"stream": true}))
	must(t, err)
	firstEvent(t, response)
	must(t, response.Body.Close())
	c.awaitClean(d)
	equal(t, c.metric("baton_requests_total", `outcome="cancelled"`), 1)
}

func TestAClientThatDoesNotReadHoldsNoEngine(t *testing.T) {
	t.Parallel()
	event := fmt.Sprintf("data: %q\n\n", strings.Repeat("a", 64<<10))
	for name, test := range map[string]struct {
		memory int64
		whole  bool
	}{"the reply is kept for it": {512 << 20, true}, "the reply does not fit": {16 << 20, false}} {
		t.Run(name, func(t *testing.T) {
			const events = 400
			c := newCluster(t, withMemory(test.memory))
			d := c.add(discovery.Decode, attach, streaming(ending(nil), slices.Repeat([]string{event}, events)...))
			response, err := c.open(t.Context(), http.MethodPost, c.url+chatPath, with(showing("a", "b"), obj{"stream": true}))
			must(t, err)
			defer response.Body.Close()
			c.awaitClean(d)
			body, err := io.ReadAll(response.Body)
			must(t, err)
			equal(t, len(body) == events*len(event), test.whole)
			equal(t, strings.Contains(string(body), "reply_too_large"), !test.whole)
		})
	}
}
