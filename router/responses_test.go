package router

import (
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/router/internal/workertest"
)

func TestAResponseHasItsItemsInOrderAndIsTakenBack(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, thinkAndCall))
	request := obj{"instructions": "Be brief.", "input": "Hello", "tools": responsesTide, "metadata": obj{"a": "b"}, "store": true}
	reply := c.post(responsesPath, request).json()
	id := func(i string) any { return at(reply, "output."+i+".id") }
	callID := at(reply, "output.2.call_id")
	equal(t, at(reply, "output"), []obj{
		{"id": id("0"), "status": "completed", "type": "reasoning", "summary": []any{}, "content": []obj{{"type": "reasoning_text", "text": "The table."}}},
		{"id": id("1"), "status": "completed", "type": "message", "role": "assistant",
			"content": []obj{{"type": "output_text", "text": "Looking.", "annotations": []any{}, "logprobs": []any{}}}},
		{"id": id("2"), "status": "completed", "type": "function_call", "call_id": callID, "name": "tide", "arguments": `{"port": "Oban"}`},
	})
	for field, want := range (obj{"status": "completed", "store": false, "tools": responsesTide, "tool_choice": "auto", "instructions": "Be brief.", "metadata.a": "b"}) {
		equal(t, at(reply, field), want)
	}

	system, user := obj{"role": "system", "content": "Be brief."}, obj{"role": "user", "content": "Hello"}
	chat := c.post(chatPath, obj{"messages": []obj{system, user}, "tools": chatTide}).json()
	equal(t, at(reply, "usage"), obj{
		"input_tokens": at(chat, "usage.prompt_tokens"), "output_tokens": at(chat, "usage.completion_tokens"), "total_tokens": at(chat, "usage.total_tokens"),
		"input_tokens_details":  obj{"cached_tokens": workertest.Cached, "cache_write_tokens": 0},
		"output_tokens_details": obj{"reasoning_tokens": at(chat, "usage.completion_tokens_details.reasoning_tokens")},
	})

	result := obj{"type": "function_call_output", "call_id": callID, "output": []obj{{"type": "input_text", "text": "At two."}}}
	request["input"] = slices.Concat([]any{user}, at(reply, "output").([]any), []any{result})
	answered := []any{system, user, at(chat, "choices.0.message"), obj{"role": "tool", "content": "At two."}}
	want := c.promptOf(d, chatPath, obj{"messages": answered, "tools": chatTide})
	equal(t, c.promptOf(d, responsesPath, request), want)

	// As Vercel's SDK sends it.
	reference := func(i string) obj { return obj{"type": "item_reference", "id": id(i)} }
	request["input"] = []any{user, reference("0"), reference("1"), at(reply, "output.2"), result}
	equal(t, c.promptOf(d, responsesPath, request), strings.Replace(want, "Looking.\n", "", 1))
	request["input"] = []any{user, reference("1"), user, at(reply, "output.2"), result}
	c.post(responsesPath, request).refused(400, "input[1]: item_reference", "store")
}

func TestReasoningComesBackFromEachPartOfItsItem(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, "<think>Ebb, é.</think>Low."))
	reply := c.post(responsesPath, obj{"input": "Hello", "reasoning": obj{"summary": "auto"}, "include": []string{"reasoning.encrypted_content"}}).json()
	for _, field := range []string{"content", "summary", "encrypted_content"} {
		input := []any{obj{"role": "user", "content": "Hello"}, obj{"type": "reasoning", field: at(reply, "output.0."+field)}, at(reply, "output.1")}
		if prompt := c.promptOf(d, responsesPath, obj{"input": input}); !strings.Contains(prompt, "<think>\nEbb, é.\n</think>\n\nLow.") {
			t.Errorf("from %s the prompt is %q", field, prompt)
		}
	}
}

func TestAToolInANamespaceKeepsIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, `<tool_call>{"name": "sea__tide", "arguments": {}}</tool_call>`))
	tools := []obj{{"type": "namespace", "name": "sea", "tools": responsesTide}, {"type": "web_search", "external_web_access": false}}
	call := at(c.post(responsesPath, obj{"input": "Hello", "tools": tools}).json(), "output.0")
	equal(t, []any{at(call, "namespace"), at(call, "name")}, []any{"sea", "tide"})
	equal(t, strings.Count(c.promptOf(d, responsesPath, obj{"input": []any{call}, "tools": tools}), `"name": "sea__tide"`), 2)
}

func TestAResponseThatIsCutIsIncomplete(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, saying(t, "One two three four"))
	events := c.post(responsesPath, obj{"input": "Hello", "max_output_tokens": 2, "stream": true}).events()
	last := events[len(events)-1]
	equal(t, []any{at(last, "type"), at(last, "response.incomplete_details.reason"), at(last, "response.output.0.status"), at(last, "response.usage.output_tokens")},
		[]any{"response.incomplete", "max_output_tokens", "incomplete", 2})
	c.post(responsesPath, obj{"input": "Hello", "max_output_tokens": workertest.Context}).refused(400, "input has", "max_output_tokens is")
}

func TestAStreamedResponseIsKeptWithinTheMemoryForReplies(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.MaxMemoryBytes = 16 << 10 })
	c.add(discovery.Decode)
	events := c.post(responsesPath, obj{"input": "Hello", "stream": true, "ignore_eos": true}).events()
	equal(t, at(events[len(events)-2], "code"), "reply_too_large")
}
