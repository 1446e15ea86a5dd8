package router

import (
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func TestAMessageHasItsBlocksInOrderAndIsTakenBack(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, thinkAndCall))
	request := with(agentRequests[messagesPath], obj{"system": []obj{
		{"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1;"}, {"type": "text", "text": "Be brief."},
	}})
	reply := c.post(messagesPath+"?beta=true", request).json()
	callID := at(reply, "content.2.id")
	equal(t, at(reply, "content"), []obj{
		{"type": "thinking", "thinking": "The table.", "signature": "unsigned"},
		{"type": "text", "text": "Looking."},
		{"type": "tool_use", "id": callID, "name": "tide", "input": obj{"port": "Oban"}},
	})
	equal(t, at(reply, "stop_reason"), "tool_use")

	system, user := obj{"role": "system", "content": "Be brief."}, obj{"role": "user", "content": "Hello"}
	chat := c.post(chatPath, obj{"messages": []obj{system, user}, "tools": chatTide}).json()
	prompt := at(chat, "usage.prompt_tokens").(float64)
	equal(t, at(reply, "usage"), obj{
		"input_tokens": prompt - workertest.Cached, "cache_read_input_tokens": workertest.Cached, "cache_creation_input_tokens": 0,
		"output_tokens":         at(chat, "usage.completion_tokens"),
		"output_tokens_details": obj{"thinking_tokens": at(chat, "usage.completion_tokens_details.reasoning_tokens")},
	})
	equal(t, c.post(countPath, with(request, obj{"max_tokens": nil})).json(), obj{"input_tokens": prompt})

	request["messages"] = []obj{user, {"role": "assistant", "content": at(reply, "content")}, {"role": "user", "content": []obj{
		{"type": "tool_result", "tool_use_id": callID, "content": "No table.", "is_error": true}, {"type": "text", "text": "Guess."},
	}}}
	answered := []any{system, user, at(chat, "choices.0.message"), obj{"role": "tool", "content": "Error: No table."}, obj{"role": "user", "content": "Guess."}}
	equal(t, c.promptOf(d, messagesPath, request), c.promptOf(d, chatPath, obj{"messages": answered, "tools": chatTide}))
}

func TestAMessageSaysWhyItStopped(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, saying(t, "One two. Three"), func(w *worker) { w.Description.Capacity.MaxSequenceTokens = 100 })
	for _, test := range []struct {
		more obj
		want []any
	}{
		{obj{"max_tokens": 32000}, []any{"end_turn", nil}},
		{obj{"max_tokens": 2}, []any{"max_tokens", nil}},
		{obj{"max_tokens": 32000, "ignore_eos": true}, []any{"model_context_window_exceeded", nil}},
		{obj{"max_tokens": 50, "stop_sequences": []string{"?", ". "}}, []any{"stop_sequence", ". "}},
	} {
		reply := c.post(messagesPath, chatting(test.more)).json()
		equal(t, []any{at(reply, "stop_reason"), at(reply, "stop_sequence")}, test.want)
		events := c.post(messagesPath, with(chatting(test.more), obj{"stream": true})).events()
		equal(t, at(events[len(events)-2], "delta"), obj{"stop_reason": test.want[0], "stop_sequence": test.want[1]})
	}
}

func TestALastMessageOfTheAssistantsIsContinued(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, " two."))
	begun := func(text string) obj {
		return obj{"max_tokens": 50, "messages": []obj{{"role": "user", "content": "When?"}, {"role": "assistant", "content": text}}}
	}
	for _, text := range []string{"At", ""} {
		equal(t, c.promptOf(d, messagesPath, begun(text)), "<|im_start|>user\nWhen?<|im_end|>\n<|im_start|>assistant\n"+text)
	}
	equal(t, at(c.post(messagesPath, begun("At")).json(), "content"), []obj{{"type": "text", "text": " two."}})
}

func TestEveryErrorOfAnthropicsRoutesHasItsShape(t *testing.T) {
	t.Parallel()
	gate := newGate(1)
	c := newCluster(t, withTeams(t, "- {name: a, keys: [k], max_concurrent: 1}\n"), func(cfg *Config) { cfg.MaxBodyBytes = 64 << 10 })
	request := chatting(obj{"max_tokens": 2})
	post := func(path string, more obj) answer { return c.post(path, with(request, more), "X-Api-Key", "k") }
	post(messagesPath, nil).refusedAs(503, "overloaded_error", "worker")
	c.add(discovery.Decode, gate.guard)
	for _, path := range []string{messagesPath, countPath} {
		c.post(path, request, "X-Api-Key", "wrong").refusedAs(401, "authentication_error", "x-api-key")
		post(path, obj{"model": "other"}).refusedAs(404, "not_found_error", "other")
		post(path, obj{"system": strings.Repeat("a", 64<<10)}).refusedAs(413, "request_too_large", "--max-body-bytes")
		post(path, obj{"messages": 1}).refusedAs(400, "invalid_request_error", "messages")
		c.get(path).refusedAs(405, "invalid_request_error", "POST")
	}
	post(messagesPath+"/batches", nil).refusedAs(404, "not_found_error", "batches")
	post(messagesPath, obj{"system": strings.Repeat("a ", 2*workertest.Context)}).refusedAs(400, "invalid_request_error", "prompt is too long")

	done := make(chan answer)
	go func() { done <- post(messagesPath, nil) }()
	gate.await(t)
	post(messagesPath, nil).refusedAs(429, "rate_limit_error", "max_concurrent")
	c.post(responsesPath, obj{"input": "a"}, "X-Api-Key", "k").refused(429, "max_concurrent")
	gate.open()
	(<-done).json()
}

func TestAnthropicsClientsCanListModelsWithTheirHeaderForAKey(t *testing.T) {
	t.Parallel()
	c := newCluster(t, withTeams(t, "- {name: a, keys: [k]}\n"))
	c.add(discovery.Decode)
	headers := []string{"Anthropic-Version", "2023-06-01", "X-Api-Key", "k", "Authorization", "Bearer another service's"}
	list := c.get("/v1/models", headers...).json()
	equal(t, []any{at(list, "has_more"), at(list, "last_id"), at(list, "data.0.type"), at(list, "data.0.display_name")}, []any{false, "tiny", "model", "tiny"})
	equal(t, c.get("/v1/models/tiny", headers...).json(), at(list, "data.0"))
	c.get("/v1/models/other", headers...).refusedAs(404, "not_found_error", "other")
	c.get("/admin/workers", "X-Api-Key", "admin").json()
	c.get("/admin/workers", "X-Api-Key", "k").refused(401)
}
