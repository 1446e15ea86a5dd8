package router

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/workertest"
)

const (
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	countPath     = "/v1/messages/count_tokens"

	// thinkAndCall is an answer with a block of each kind.
	thinkAndCall = "<think>\nThe table.\n</think>\n\nLooking.\n<tool_call>\n" + `{"name": "tide", "arguments": {"port": "Oban"}}` + "\n</tool_call>"
)

var (
	tideSchema = obj{"type": "object", "properties": obj{"port": obj{"type": "string"}}}
	// The same tool in each API. The chat's keys are in the order that the others are put in.
	chatTide      = json.RawMessage(`[{"type":"function","function":{"name":"tide","description":"Tides","parameters":{"properties":{"port":{"type":"string"}},"type":"object"}}}]`)
	responsesTide = []obj{{"type": "function", "name": "tide", "description": "Tides", "parameters": tideSchema, "strict": false}}
	messagesTide  = []obj{{"name": "tide", "description": "Tides", "input_schema": tideSchema, "cache_control": obj{"type": "ephemeral"}}}

	// agentRequests has the least that each API takes, with the tool.
	agentRequests = map[string]obj{
		responsesPath: {"input": "Hello", "tools": responsesTide},
		messagesPath:  chatting(obj{"max_tokens": 500, "tools": messagesTide}),
	}
)

// events are those of a stream that holds nothing else, each named after its type.
func (a answer) events() (events []any) {
	a.t.Helper()
	if a.status != http.StatusOK || !strings.HasPrefix(a.header.Get("Content-Type"), "text/event-stream") {
		a.t.Fatalf("not a stream: %d %s", a.status, a.body)
	}
	for text := range strings.SplitSeq(strings.TrimSuffix(string(a.body), "\n\n"), "\n\n") {
		name, data, _ := strings.Cut(text, "\ndata: ")
		var event obj
		if json.Unmarshal([]byte(data), &event) != nil || name != "event: "+event["type"].(string) {
			a.t.Fatalf("bad event %q", text)
		}
		events = append(events, event)
	}
	return events
}

// written joins what the deltas of either API's stream hold.
func written(events []any) (text string) {
	for _, event := range events {
		for _, path := range []string{"delta", "delta.thinking", "delta.text", "delta.partial_json"} {
			piece, _ := at(event, path).(string)
			text += piece
		}
	}
	return text
}

// refusedAs checks an error in Anthropic's shape.
func (a answer) refusedAs(status int, kind, mention string) {
	a.t.Helper()
	var body obj
	if a.status != status || json.Unmarshal(a.body, &body) != nil {
		a.t.Fatalf("got %d %.300s, want status %d", a.status, a.body, status)
	}
	message, _ := at(body, "error.message").(string)
	equal(a.t, body, obj{"type": "error", "error": obj{"type": kind, "message": message}, "request_id": a.header.Get("Request-Id")})
	if !strings.Contains(message, mention) {
		a.t.Errorf("the message %q does not mention %q", message, mention)
	}
}

// promptOf returns the text that the worker gets for a request.
func (c *cluster) promptOf(w *worker, path string, body obj) string {
	c.t.Helper()
	c.post(path, body).json()
	return at(c.post("/detokenize", obj{"tokens": lastAttempt(w).GetTokens()}).json(), "prompt").(string)
}

func TestAgentsStreamsSurviveTheirDecodeWorker(t *testing.T) {
	t.Parallel()
	for path, timings := range map[string]string{responsesPath: "response.timings", messagesPath: "timings"} {
		gate, c := newGate(9), newCluster(t)
		lost := c.add(discovery.Decode, saying(t, thinkAndCall), gate.guard)
		pending := c.begin(path, with(agentRequests[path], obj{"stream": true, "return_timings": true}))
		c.awaitTokens(9)
		c.add(discovery.Decode, saying(t, thinkAndCall))
		lost.Kill()

		events := pending().events()
		equal(t, written(events), `The table.Looking.{"port": "Oban"}`)
		equal(t, []any{at(events[len(events)-1], timings+".attempts"), at(events[len(events)-2], timings+".attempts")},
			map[string][]any{responsesPath: {2, nil}, messagesPath: {nil, 2}}[path])
		recent := admin[adminapi.Requests](c, "/admin/requests").Recent[0]
		equal(t, []any{recent.Route, recent.FinishReason}, []any{path, "tool_calls"})
		equal(t, c.metric("baton_generation_tokens_total"), recent.CompletionTokens)
	}
}

func TestAgentsStreamsEndInTheirOwnErrors(t *testing.T) {
	t.Parallel()
	broken := func(path string) []any {
		gate, c := newGate(9), newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = 50 * time.Millisecond })
		d := c.add(discovery.Decode, saying(t, thinkAndCall), gate.guard)
		pending := c.begin(path, with(agentRequests[path], obj{"stream": true}))
		c.awaitTokens(9)
		d.Kill()
		events := pending().events()
		return events[len(events)-2:]
	}
	last := broken(responsesPath)
	equal(t, []any{at(last, "0.type"), at(last, "0.code"), at(last, "0.error.code")}, []any{"error", "no_worker", "no_worker"})
	equal(t, []any{at(last, "1.type"), at(last, "1.response.error.code"), at(last, "1.response.output.0.status")},
		[]any{"response.failed", "server_error", "incomplete"})
	last = broken(messagesPath)
	equal(t, []any{at(last, "0.type"), at(last, "1.type"), at(last, "1.error.type")}, []any{"content_block_delta", "error", "overloaded_error"})
}

func TestAgentsAreServedFromTokenIDsOnAnEngineWhereAChatIs(t *testing.T) {
	t.Parallel()
	c, d := engine(t, saying(t, thinkAndCall))
	reply := c.post(responsesPath, with(agentRequests[responsesPath], obj{
		"store": false, "include": []string{"reasoning.encrypted_content"}, "client_metadata": obj{"a": "b"}, "truncation": "auto",
	})).json()
	equal(t, []any{at(reply, "output.2.name"), at(reply, "usage.input_tokens_details.cached_tokens")}, []any{"tide", workertest.LateCached})
	events := c.post(messagesPath, with(agentRequests[messagesPath], obj{
		"stream": true, "metadata": obj{"user_id": "u"}, "context_management": obj{"edits": []obj{{}}}, "service_tier": "standard_only",
	})).events()
	equal(t, at(events[len(events)-2], "usage.cache_read_input_tokens"), workertest.LateCached)
	equal(t, at(c.post(countPath, agentRequests[messagesPath]).json(), "input_tokens"), len(lastAttempt(d).GetTokens()))
	equal(t, len(d.Attempts()), 2)

	image := []obj{{"role": "user", "content": []obj{{"type": "image", "source": obj{}}}}}
	for _, test := range []struct {
		path   string
		body   obj
		reason string
	}{
		{responsesPath, obj{"input": "a", "later_option": 1}, "Baton does not read later_option"},
		{responsesPath, obj{"input": "a", "tools": []obj{{"type": "web_search"}}}, "Baton does not support tools[0]"},
		{messagesPath, obj{"messages": image, "max_tokens": 5, "service_tier": "standard_only"}, "Baton does not support messages[0].content[0]"},
		{countPath, obj{"messages": image}, "Baton does not support messages[0].content[0]"},
	} {
		reply := c.post(test.path, with(test.body, obj{"return_timings": true})).json()
		equal(t, []any{at(reply, "timings.forwarded"), lastAttempt(d).GetForward().GetPath()}, []any{test.reason, test.path})
	}
}

func TestMediaAreRefusedByNameInEveryAPI(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t)
	for path, kinds := range map[string][]string{
		chatPath:      {"image_url", "input_audio", "audio_url", "video_url", "file"},
		responsesPath: {"input_image", "input_audio", "input_file"},
		messagesPath:  {"image", "document"},
	} {
		for _, kind := range kinds {
			turns := []obj{{"role": "user", "content": []obj{{"type": kind}}}}
			body := obj{"messages": turns, "max_tokens": 5}
			if path == responsesPath {
				body = obj{"input": turns}
			}
			if reply := c.post(path, body); reply.status != 400 || !strings.Contains(string(reply.body), `of type \"`+kind+`\"`) {
				t.Errorf("%s with %s: %d %s", path, kind, reply.status, reply.body)
			}
		}
	}
	for _, key := range []string{"image_url", "image", "video_url", "input_audio"} {
		untyped := []obj{{"role": "user", "content": []obj{{key: "data:,"}}}}
		c.post(chatPath, obj{"messages": untyped}).refused(400, key, "not supported")
	}
	for _, field := range []string{"image_data", "audio_data", "video_data"} {
		c.post("/generate", obj{"text": "?", field: "data:,"}).refused(400, field, "not supported")
	}
	c.post("/v1/completions", obj{"prompt": "?", "multi_modal_data": obj{"image": "data:,"}}).refused(400, "multi_modal_data", "not supported")
}

func TestMessagesOutOfTurnAreJoinedForATemplateThatRefusesThem(t *testing.T) {
	t.Parallel()
	const template = "{% for m in messages %}{% if (m.role == 'assistant') != (loop.index is even) %}{{ raise_exception('turns') }}{% endif %}[{{ m.content }}]{% endfor %}"
	c := newCluster(t)
	d := c.add(discovery.Decode, saying(t, "Hi"), func(w *worker) { w.Files["chat_template.jinja"] = []byte(template) })
	user := func(text string) obj { return obj{"role": "user", "content": text} }
	call, result := obj{"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}, obj{"type": "function_call_output", "call_id": "1", "output": "C"}
	equal(t, c.promptOf(d, responsesPath, obj{"input": []obj{user("A"), user("B"), call, result, user("D")}}), "[A\nB][][C\nD]")
	c.post(responsesPath, obj{"input": []obj{call, result}}).refused(400, "turns")
}

func TestALateSystemMessageReachesEveryTemplate(t *testing.T) {
	t.Parallel()
	const turn = "[{{ m.role }}: {{ m.content }}]"
	const folded = "[system: A][user: B\nC]"
	for template, want := range map[string]string{
		"{% for m in messages %}" + turn + "{% endfor %}":                                                                                       "[system: A][user: B][system: C]",
		"{% for m in messages %}{% if loop.first or m.role != 'system' %}" + turn + "{% endif %}{% endfor %}":                                   folded,
		"{% for m in messages %}{% if not loop.first and m.role == 'system' %}{{ raise_exception('late') }}{% endif %}" + turn + "{% endfor %}": folded,
	} {
		c := newCluster(t)
		d := c.add(discovery.Decode, saying(t, "Hi"), func(w *worker) { w.Files["chat_template.jinja"] = []byte(template) })
		late := []obj{{"role": "user", "content": "B"}, {"role": "system", "content": "C"}}
		equal(t, c.promptOf(d, responsesPath, obj{"instructions": "A", "input": late}), want)
		equal(t, c.promptOf(d, messagesPath, obj{"system": "A", "messages": late, "max_tokens": 9}), want)
	}
}
