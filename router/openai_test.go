package router

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func TestStreamedAndWholeRepliesAgree(t *testing.T) {
	t.Parallel()
	const said = "Grüße, 世界 🌍! <b>\"x\"</b>\n\u2028The END is near."
	c, _, _ := pair(t, saying(t, said))
	for name, test := range map[string]struct {
		fields       obj
		text, finish string
	}{
		"to the end of the turn":         {obj{}, said, "stop"},
		"a stop string over many tokens": {obj{"stop": "界 🌍"}, "Grüße, 世", "stop"},
		"the earliest of several":        {obj{"stop": []string{"near", "END"}}, strings.Split(said, "END")[0], "stop"},
		"a near miss is released":        {obj{"stop": []string{"END is far", "near.!"}}, said, "stop"},
		"a kept stop string":             {obj{"stop": ",", "include_stop_str_in_output": true}, "Grüße,", "stop"},
		"a stop in the first token":      {obj{"stop": "G"}, "", "stop"},
		"a character cut by the limit":   {obj{"max_tokens": 3}, tinyTokenizer(t).Decode(tinyTokenizer(t).Encode(said, false)[:3], true), "length"},
		"no tokens at all":               {obj{"max_tokens": 0}, "", "length"},
	} {
		t.Log(name)
		request := chatting(with(test.fields, obj{"return_token_ids": true, "logprobs": true, "top_logprobs": 2}))
		whole := c.post(chatPath, request).json()
		equal(t, at(whole, "choices.0.message"), obj{"role": "assistant", "content": test.text})
		equal(t, at(whole, "choices.0.finish_reason"), test.finish)
		equal(t, at(whole, "usage.completion_tokens"), len(at(whole, "choices.0.token_ids").([]any)))

		chunks := c.post(chatPath, with(request, obj{"stream": true, "stream_options": obj{"include_usage": true}})).chunks()
		last := len(chunks) - 1
		equal(t, at(chunks[0], "choices.0.delta.role"), "assistant")
		equal(t, at(chunks[0], "choices.0.index"), 0)
		equal(t, at(chunks[0], "choices.0.logprobs.content"), []any{})
		equal(t, joined(chunks, "choices.0.delta.content"), test.text)
		equal(t, joined(chunks, "choices.0.finish_reason"), test.finish)
		for _, path := range []string{"choices.0.token_ids", "choices.0.logprobs.content"} {
			equal(t, append([]any{}, gathered(chunks, path)...), at(whole, path))
		}
		equal(t, at(chunks[last], "choices"), []any{})
		equal(t, at(chunks[last], "usage"), at(whole, "usage"))
	}
}

func TestFirstTokenCanEndTheAnswer(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t, saying(t, ""))
	reply := c.post(chatPath, chatting(obj{"logprobs": true})).json()
	equal(t, at(reply, "choices.0.message.content"), "")
	equal(t, at(reply, "choices.0.finish_reason"), "stop")
	equal(t, at(reply, "choices.0.logprobs.content.0.token"), "<|im_end|>")
	equal(t, at(reply, "usage.completion_tokens"), 1)

	reply = c.post(chatPath, chatting(obj{"ignore_eos": true, "max_tokens": 3})).json()
	equal(t, at(reply, "choices.0.finish_reason"), "length")
	c.awaitClean(p, d)
}

func TestStopStringCancelsTheWorkers(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t, saying(t, "x;y;z;w"), newGate(4).guard)
	reply := c.post(completionsPath, obj{"prompt": "a", "stop": ";", "return_timings": true}).json()
	equal(t, at(reply, "choices.0.text"), "x")
	equal(t, at(reply, "usage.completion_tokens"), 2)
	if !slices.Contains(stagesOf(reply), "decode_forward") || strings.Contains(fmt.Sprint(reply), "open") {
		t.Errorf("the cancelled stage was not closed: %v", at(reply, "timings"))
	}
	c.awaitClean(p, d)
}

func TestSpellingsOfOneRequestAreOneAttempt(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t)
	const messages = `"messages":[{"role":"system","content":"Be brief"},{"role":"user","content":"Hi é"}]`
	for _, body := range []string{
		`{` + messages + `,"max_tokens":4,"seed":7,"temperature":0}`,
		`{` + messages + `,"max_completion_tokens":4.0,"seed":7,"temperature":0e0,"model":"tiny","n":1,"best_of":1,"top_k":-1}`,
		`{` + messages + `,"max_tokens":4,"seed":7,"temperature":0,"stop":null,"tools":[],"top_p":null,"stream":false,"lora_path":null,
		  "response_format":{"type":"text"},"logit_bias":{},"tool_choice":"auto","modalities":["text"],"user":"u","Temperature":"unknown"}`,
		"\ufeff\r\n" + `{ "max_tokens" : 9 , "seed":7,"temperature":0,"max_t\u006fkens":4,"stop":[],"messages":[
		  {"content":[{"type":"text","text":"Be brief"}],"role":"developer"},{"role":"user","content":"Hi \u00e9","name":null}]}` + "\r\n",
	} {
		c.post(chatPath, body).json()
	}
	attempts := d.Attempts()
	for _, attempt := range attempts {
		attempt.Id, attempt.RequestId, attempt.TraceId = "", "", ""
		equal(t, attempt, attempts[0])
	}
	equal(t, attempts[0].GetSampling().GetTemperature(), 0)
}

func TestSamplingDefaultsComeFromTheModelThenOpenAI(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t, saying(t, ""), func(w *worker) {
		w.Files["generation_config.json"] = []byte(`{"do_sample":true,"temperature":0.5,"top_k":20,"eos_token_id":[482,480]}`)
	})
	promptTokens := at(c.post(chatPath, chatting(nil)).json(), "usage.prompt_tokens").(float64)
	c.post(completionsPath, obj{
		"prompt": "a", "temperature": 0, "top_k": 0, "seed": -1, "logit_bias": obj{"7": -100}, "cache_salt": "s", "priority": -2,
	}).json()
	defaults, given := d.Attempts()[0], d.Attempts()[1]
	equal(t, defaults.GetSampling(), &batonv1.Sampling{Seed: defaults.GetSampling().GetSeed(), Temperature: 0.5, TopK: 20, TopP: 1, RepetitionPenalty: 1})
	equal(t, defaults.GetMaxTokens(), workertest.Context-promptTokens)
	equal(t, slices.Sorted(slices.Values(defaults.GetStopTokens())), []int{480, 482})
	equal(t, given.GetSampling(), &batonv1.Sampling{Seed: 1<<64 - 1, TopP: 1, RepetitionPenalty: 1, LogitBias: map[int32]float32{7: -100}})
	equal(t, []any{given.GetMaxTokens(), given.GetCacheSalt(), given.GetPriority()}, []any{16, "s", -2})
}

func TestChoicesWaitForOnePrefillAndShareItsWorker(t *testing.T) {
	t.Parallel()
	gate, c := newGate(0), newCluster(t, alwaysSplit)
	first, second := c.add(discovery.Prefill, gate.guard), c.add(discovery.Prefill, gate.guard)
	d := c.add(discovery.Decode, gate.guard)
	pending := c.begin(completionsPath, obj{"prompt": []int{1, 2, 3}, "n": 4, "max_tokens": 12, "seed": 1})
	gate.await(t)
	gate.await(t)
	equal(t, len(d.Attempts()), 1)
	gate.open()

	reply := pending().json()
	texts := map[any]bool{}
	for i := range 4 {
		equal(t, at(reply, fmt.Sprintf("choices.%d.index", i)), i)
		texts[at(reply, fmt.Sprintf("choices.%d.text", i))] = true
	}
	equal(t, len(texts), 4)
	equal(t, at(reply, "usage"), obj{
		"prompt_tokens": 3, "completion_tokens": 48, "total_tokens": 51, "prompt_tokens_details": obj{"cached_tokens": workertest.Cached},
	})
	equal(t, len(first.Attempts())*len(second.Attempts()), 0)
}

func TestPromptListsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t, func(w *worker) {
		w.Token = func(attempt *batonv1.Attempt, _ int) int32 { return attempt.GetTokens()[0] }
	})
	var prompts []any
	for i := range 150 { // more than run at once
		prompts = append(prompts, string(rune('a'+i%26)))
	}
	prompts[1] = []int{65}
	reply := c.post(completionsPath, obj{"prompt": prompts, "n": 2, "max_tokens": 1}).json()
	for i := range 300 {
		equal(t, at(reply, fmt.Sprintf("choices.%d.text", i)), string(rune('a'+i/2%26)))
	}
	equal(t, at(reply, "usage.total_tokens"), 450)
	c.awaitClean(p, d)
	equal(t, c.metric("baton_prompt_tokens_total"), 150)
	equal(t, c.metric("baton_generation_tokens_total"), 300)
}

func TestEchoReturnsThePromptAndItsLogprobs(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, saying(t, "!"))
	request := obj{"prompt": []int{64, 65, 66}, "echo": true, "logprobs": 1, "max_tokens": 1, "n": 2}
	want := obj{
		"tokens": []string{"a", "b", "c", "!"}, "token_logprobs": []any{nil, -0.125, -0.25, -0.375}, "text_offset": []int{0, 1, 2, 3},
		"top_logprobs": []any{nil, obj{"A": 0, "b": -0.125}, obj{"A": 0, "c": -0.25}, obj{"A": 0, "!": -0.375}},
	}
	reply := c.post(completionsPath, request).json()
	equal(t, at(reply, "choices.0.text"), "abc!")
	equal(t, at(reply, "choices.0.logprobs"), want)
	equal(t, at(reply, "choices.1.logprobs"), want)

	reply = c.post(completionsPath, with(request, obj{"max_tokens": 0})).json()
	equal(t, at(reply, "choices.0.logprobs.tokens"), []string{"a", "b", "c"})
	equal(t, at(reply, "usage.completion_tokens"), 0)

	reply = c.post(completionsPath, with(request, obj{"prompt": "é<|im_end|>b"})).json()
	equal(t, at(reply, "choices.0.text"), "é<|im_end|>b!")
	offsets := at(reply, "choices.0.logprobs.text_offset").([]any)
	equal(t, offsets[len(offsets)-3:], []int{1, 11, 12})
}

func TestToolCallsAndReasoning(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t, saying(t, "<think>\nTwo cities.\n</think>\n\nLooking.\n"+
		"<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Köln\"}}\n</tool_call>\n"+
		"<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"}\"}}\n</tool_call>"))
	request := `{"messages":[{"role":"user","content":"?"},
		{"role":"assistant","content":null,"tool_calls":[{"id":"1","type":"function","function":{"name":"weather","arguments":"{\"z\":1,\"a\":2}"}}]},
		{"role":"tool","tool_call_id":"1","content":"<rain>"}],
		"tools":[{"type":"function","function":{"name":"weather","description":"a<b","parameters":{"type":"object"}}}]`
	choice := at(c.post(chatPath, request+"}").json(), "choices.0")
	equal(t, at(choice, "finish_reason"), "tool_calls")
	equal(t, at(choice, "message.reasoning_content"), "Two cities.")
	equal(t, at(choice, "message.content"), "Looking.")
	want := []string{`{"city": "Köln"}`, `{"city": "}"}`}
	for i, arguments := range want {
		equal(t, at(choice, fmt.Sprintf("message.tool_calls.%d.function", i)), obj{"name": "weather", "arguments": arguments})
	}
	prompt := tinyTokenizer(t).Decode(d.Attempts()[0].GetTokens(), false)
	for _, part := range []string{`{"name": "weather", "description": "a<b", "parameters"`, `{"z": 1, "a": 2}`, "<rain>"} {
		if !strings.Contains(prompt, part) {
			t.Errorf("the prompt lacks %s:\n%s", part, prompt)
		}
	}

	chunks := c.post(chatPath, request+`,"stream":true}`).chunks()
	equal(t, joined(chunks, "choices.0.delta.reasoning_content"), "Two cities.")
	equal(t, joined(chunks, "choices.0.delta.tool_calls.0.function.name"), "weatherweather")
	streamed, pieces := make([]string, 2), gathered(chunks, "choices.0.delta.tool_calls")
	for _, piece := range pieces {
		streamed[int(at(piece, "index").(float64))] += at(piece, "function.arguments").(string)
	}
	if equal(t, streamed, want); len(pieces) <= 2 {
		t.Errorf("the arguments came whole: %v", pieces)
	}

	choice = at(c.post(chatPath, request+`,"tool_choice":"none"}`).json(), "choices.0")
	equal(t, []any{at(choice, "finish_reason"), at(choice, "message.tool_calls")}, []any{"stop", nil})
}

func TestToolsThatTheTemplateCannotShowMustBeRequired(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t, saying(t, `{"name": "f", "parameters": {}}`), func(w *worker) {
		w.Files["chat_template.jinja"] = []byte("{{ messages[0].content }}")
	})
	request := chatting(obj{"tools": []obj{{"type": "function", "function": obj{"name": "f"}}}})
	c.post(chatPath, request).refused(400, "tool_choice", "chat template")
	message := at(c.post(chatPath, with(request, obj{"tool_choice": "required"})).json(), "choices.0.message")
	equal(t, []any{at(message, "content"), at(message, "tool_calls.0.function")}, []any{nil, obj{"name": "f", "arguments": "{}"}})
	equal(t, d.Attempts()[0].GetGrammar() != nil, true)

	// A tool loop's last turn repeats the tools and leaves the choice open.
	history := []any{obj{"role": "user", "content": "Hello"}, message, obj{"role": "tool", "content": "done"}}
	c.post(chatPath, with(request, obj{"messages": history})).json()
	equal(t, d.Attempts()[1].GetGrammar() == nil, true)
}

func TestCallsInAnUnparsedFormatAreNotLeftToTheModel(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"[TOOL_CALLS]", "<tool_call><function=name>"} {
		c, _, _ := pair(t, func(w *worker) { w.Files["chat_template.jinja"] = []byte("{{ tools }}" + format) })
		c.post(chatPath, chatting(obj{"tools": []obj{{"function": obj{"name": "f"}}}})).refused(400, "tool_choice", "format")
	}
}

func TestAnEarlierRefusalIsWhatTheAssistantSaid(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t)
	tokens := func(said obj) any {
		messages := []obj{{"role": "user", "content": "Hi"}, with(said, obj{"role": "assistant"})}
		return at(c.post("/tokenize", obj{"messages": messages}).json(), "tokens")
	}
	want := tokens(obj{"content": "No", "refusal": nil})
	equal(t, tokens(obj{"content": nil, "refusal": "No"}), want)
	equal(t, tokens(obj{"content": []obj{{"type": "refusal", "refusal": "No"}}}), want)
}

func TestSGLangRoutes(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t, saying(t, "!?#"))
	request := obj{
		"input_ids": []int{64, 65}, "rid": "mine", "extra_key": "tenant", "lora_path": nil, "return_logprob": true, "logprob_start_len": 0,
		"sampling_params": obj{"max_new_tokens": 2, "temperature": 0},
	}
	want := obj{"text": "!?", "output_ids": []int{0, 30}, "meta_info": obj{
		"id": "mine", "finish_reason": obj{"type": "length", "length": 2}, "prompt_tokens": 2, "completion_tokens": 2, "cached_tokens": 1,
		"input_token_logprobs":  []any{[]any{nil, 64, nil}, []any{-0.125, 65, nil}},
		"output_token_logprobs": []any{[]any{-0.25, 0, nil}, []any{-0.375, 30, nil}},
	}}
	got := c.post("/generate", request).json()
	want["meta_info"] = with(want["meta_info"].(obj), obj{
		"system_fingerprint": at(c.post(completionsPath, obj{"prompt": "a", "cache_salt": "tenant"}).json(), "system_fingerprint"),
		"weight_version":     "default", "weight_versions": []obj{{"version": "default", "start": 0, "end": 2}},
	})
	equal(t, got, want)
	equal(t, d.Attempts()[0].GetCacheSalt(), "tenant")

	chunks := c.post("/generate", with(request, obj{"stream": true})).chunks()
	equal(t, []any{at(chunks[0], "text"), at(chunks[0], "meta_info.finish_reason")}, []any{"!", nil})
	equal(t, chunks[len(chunks)-1], want)

	batch := c.post("/generate", obj{"text": []string{"a", "b"}, "sampling_params": obj{"stop": "#"}}).json()
	equal(t, at(batch, "1.meta_info.finish_reason"), obj{"type": "stop", "matched": "#"})

	equal(t, at(c.get("/model_info").json(), "tokenizer_path"), "test/tiny")
	equal(t, at(c.get("/model_info").json(), "weight_version"), "default")
	equal(t, at(c.get("/server_info").json(), "context_length"), workertest.Context)
	c.get("/health_generate").json()
	c.post("/flush_cache", nil).json()
	equal(t, []int{p.Flushes(), d.Flushes()}, []int{1, 1})
}

func TestTokenizeAndModels(t *testing.T) {
	t.Parallel()
	c, _, d := pair(t)
	tokens := at(c.post("/tokenize", obj{"prompt": "héllo <x>"}).json(), "tokens")
	equal(t, tokens, tinyTokenizer(t).Encode("héllo <x>", true))
	equal(t, c.post("/detokenize", obj{"tokens": tokens}).json(), obj{"prompt": "héllo <x>"})
	equal(t, at(c.post("/tokenize", obj{"prompt": ""}).json(), "tokens"), []any{})
	c.post("/detokenize", obj{"tokens": []int{512}}).refused(400, "tokens", "512", "511")

	c.post(chatPath, chatting(obj{"max_tokens": 1})).json()
	equal(t, at(c.post("/tokenize", chatting(nil)).json(), "tokens"), d.Attempts()[0].GetTokens())

	card := at(c.get("/v1/models").json(), "data.0")
	equal(t, []any{at(card, "id"), at(card, "max_model_len")}, []any{"tiny", workertest.Context})
	equal(t, c.get("/v1/models/tiny").json(), card)
}

func TestDisconnectFreesEverything(t *testing.T) {
	t.Parallel()
	for _, after := range []int{0, 3} {
		gate, c := newGate(after), newCluster(t, alwaysSplit)
		p, d := c.add(discovery.Prefill, gate.guard), c.add(discovery.Decode, gate.guard)
		for _, stream := range []bool{false, true} {
			ctx, disconnect := context.WithCancel(t.Context())
			done := make(chan struct{})
			go func() {
				defer close(done)
				if response, err := c.open(ctx, http.MethodPost, c.url+chatPath, chatting(obj{"stream": stream, "n": 2})); err == nil {
					<-ctx.Done()
					response.Body.Close()
				}
			}()
			gate.await(t)
			gate.await(t)
			disconnect()
			<-done
			c.awaitClean(p, d)
		}
		equal(t, c.metric("baton_requests_total", `"cancelled"`), 2)
	}
}

func stagesOf(reply any) (names []string) {
	for _, span := range at(reply, "timings.stages").([]any) {
		names = append(names, at(span, "stage").(string))
	}
	return names
}
