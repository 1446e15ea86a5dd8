package router

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func TestBadRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	c, p, d := pair(t)
	completing := func(more obj) obj { return with(obj{"prompt": "a"}, more) }
	message := func(m obj) obj { return obj{"messages": []any{m}} }
	for _, test := range []struct {
		path     string
		body     any
		mentions []string
	}{
		{chatPath, ``, []string{"not valid JSON"}},
		{chatPath, `{"messages": [`, []string{"not valid JSON"}},
		{chatPath, `{} {}`, []string{"not valid JSON"}},
		{chatPath, `[1]`, []string{"object"}},
		{chatPath, "{\"a\":\"\xff\"}", []string{"UTF-8"}},
		{chatPath, `{"x":` + strings.Repeat("[", 128) + strings.Repeat("]", 128) + `}`, []string{"129", "128"}},
		{chatPath, obj{}, []string{"messages is required"}},
		{chatPath, obj{"messages": []any{}}, []string{"messages", "empty"}},
		{chatPath, obj{"messages": "hi"}, []string{"messages", "array"}},
		{chatPath, obj{"messages": []any{nil}}, []string{"messages[0]", "object"}},
		{chatPath, message(obj{"role": "wizard", "content": "x"}), []string{"messages[0].role", "wizard"}},
		{chatPath, message(obj{"role": "user"}), []string{"messages[0].content"}},
		{chatPath, message(obj{"role": "user", "content": []obj{{"type": "image_url"}}}), []string{"messages[0].content[0]", "image_url"}},
		{chatPath, chatting(obj{"temperature": -1}), []string{"temperature", "0 to 2", "-1"}},
		{chatPath, chatting(obj{"top_p": "1"}), []string{"top_p"}},
		{chatPath, chatting(obj{"repetition_penalty": 0}), []string{"repetition_penalty"}},
		{chatPath, chatting(obj{"n": 129}), []string{"n ", "128", "129"}},
		{chatPath, chatting(obj{"n": 0}), []string{"n "}},
		{chatPath, chatting(obj{"max_tokens": 1.5}), []string{"max_tokens", "1.5"}},
		{chatPath, chatting(obj{"max_completion_tokens": 4096}), []string{"max_completion_tokens", "4096"}},
		{chatPath, chatting(obj{"max_tokens": 2, "min_tokens": 3}), []string{"min_tokens", "2", "3"}},
		{chatPath, chatting(obj{"min_tokens": 5000}), []string{"min_tokens", "4096"}},
		{chatPath, chatting(obj{"stream": "yes"}), []string{"stream"}},
		{chatPath, chatting(obj{"stop": slices.Repeat([]string{"x"}, 65)}), []string{"stop", "65", "64"}},
		{chatPath, chatting(obj{"top_logprobs": 2}), []string{"top_logprobs"}},
		{chatPath, chatting(obj{"logit_bias": obj{"512": 1}}), []string{"logit_bias", "512"}},
		{chatPath, chatting(obj{"logit_bias": obj{"cat": 1}}), []string{"logit_bias", "cat"}},
		{chatPath, chatting(obj{"stop_token_ids": []int{9999}}), []string{"stop_token_ids", "9999"}},
		{chatPath, chatting(obj{"guided_grammar": "root ::= x"}), []string{"guided_grammar"}},
		{chatPath, chatting(obj{"lora_path": "x"}), []string{"lora_path"}},
		{chatPath, chatting(obj{"tool_choice": "required"}), []string{"tool_choice", "no tools"}},
		{chatPath, chatting(obj{"tool_choice": obj{"function": obj{"name": "f"}}}), []string{"tool_choice", `"f"`}},
		{chatPath, chatting(obj{"response_format": obj{"type": "yaml"}}), []string{"response_format.type", "yaml"}},
		{chatPath, chatting(obj{"response_format": obj{"type": "json_schema", "json_schema": obj{"schema": obj{"not": obj{"const": 1}}}}}), []string{"response_format", "not"}},
		{completionsPath, obj{"prompt": ""}, []string{"prompt", "empty"}},
		{completionsPath, obj{"prompt": []int{}}, []string{"prompt", "empty"}},
		{completionsPath, obj{"prompt": []int{1, -1}}, []string{"prompt", "-1"}},
		{completionsPath, obj{"prompt": [][]int{{1}, {512}}}, []string{"prompt[1]", "512", "511"}},
		{completionsPath, obj{"prompt": make([]int, 4096)}, []string{"prompt", "4096"}},
		{completionsPath, obj{"prompt": strings.Repeat("x", 4<<20)}, []string{"prompt", "4194304 bytes", "4096"}},
		{completionsPath, obj{"prompt": slices.Repeat([]string{"a"}, 17), "n": 128}, []string{"2176", "2048"}},
		{completionsPath, completing(obj{"best_of": 3}), []string{"best_of"}},
		{completionsPath, completing(obj{"suffix": "x"}), []string{"suffix"}},
		{"/generate", obj{}, []string{"text", "input_ids"}},
		{"/generate", obj{"text": "a", "sampling_params": obj{"ebnf": "a"}}, []string{"sampling_params.ebnf"}},
		{"/generate", obj{"input_ids": "1 2"}, []string{"input_ids", "token ids"}},
		{"/generate", obj{"text": []int{1, 2}}, []string{"text", "input_ids"}},
		{"/generate", obj{"text": "a", "sampling_params": obj{"min_new_tokens": 5000}}, []string{"sampling_params.min_new_tokens", "4096"}},
		{"/generate", obj{"text": "a", "sampling_params": obj{"beam_width": 2}}, []string{"sampling_params.beam_width"}},
		{"/generate", obj{"text": "a", "sampling_params": obj{"stop_token_ids": []int{9999}}}, []string{"sampling_params.stop_token_ids"}},
		{"/generate", obj{"text": "a", "sampling_params": obj{"logit_bias": obj{"512": 1}}}, []string{"sampling_params.logit_bias"}},
		{chatPath, chatting(obj{"chat_template_kwargs": obj{"tools": 1}}), []string{"chat_template_kwargs", `"tools"`}},
		{chatPath, chatting(obj{"service_tier": "cheap"}), []string{"service_tier", "flex", "cheap"}},
		{chatPath, chatting(obj{"chat_template_kwargs": obj{"a": slices.Repeat([]obj{{}}, 200_000)}}), []string{"chat_template_kwargs", "200000"}},
		{chatPath, chatting(obj{"response_format": obj{"type": "json_schema", "json_schema": obj{"schema": obj{"const": strings.Repeat("x", 5_000_000)}}}}), []string{"response_format", "5000"}},
		{"/tokenize", obj{"prompt": strings.Repeat(" ", 2<<20)}, []string{"prompt", "word"}},
		{"/tokenize", obj{}, []string{"prompt", "messages"}},
	} {
		c.post(test.path, test.body).refused(400, test.mentions...)
	}
	c.post(chatPath, chatting(nil), "x-slo-ttft-ms", "NaN").refused(400, "x-slo-ttft-ms")
	c.post(chatPath, chatting(obj{"model": "other"})).refused(404, "other", "tiny")
	var headers []string
	for i := range 300 {
		headers = append(headers, fmt.Sprint("x-", i), "a")
	}
	c.post(chatPath, chatting(nil), headers...).refused(431, "256")
	c.get(chatPath).refused(405, "POST")
	c.get("/v1/audio").refused(404, "/v1/audio")
	equal(t, len(p.Attempts())+len(d.Attempts()), 0)

	// The limits themselves are allowed, and the mistakes above have cost no worker its place.
	c.post(completionsPath, `{"prompt":"a","x":`+strings.Repeat("[", 127)+strings.Repeat("]", 127)+`}`).json()
	equal(t, at(c.post(completionsPath, obj{"prompt": make([]int, 4095)}).json(), "usage.total_tokens"), 4096)
}

func TestPromptPastTheKVPoolNamesThePool(t *testing.T) {
	t.Parallel()
	c, _, _ := pair(t, func(w *worker) { w.Description.Capacity.MaxSequenceTokens = 64 })
	c.post(completionsPath, obj{"prompt": make([]int, 100)}).refused(400, "100", "64", "--max-total-tokens")
}

func TestLargeBodies(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.MaxBodyBytes = 300_000 })
	c.add(discovery.Decode)
	spaced := func(size int) string { return `{"prompt":"a"}` + strings.Repeat(" ", size-14) }
	unsized := func(body string) io.Reader { return io.MultiReader(strings.NewReader(body)) }
	c.post(completionsPath, spaced(300_000)).json()
	c.post(completionsPath, unsized(spaced(300_000))).json()
	c.post(completionsPath, unsized(spaced(300_001))).refused(413, "300000")
	c.client.Transport.(*http.Transport).ExpectContinueTimeout = patience
	c.post(completionsPath, spaced(300_001), "Expect", "100-continue").refused(413, "300001", "300000")
}

// writeThenRead sends size zeros, declared as length, before it reads any of the answer.
func (c *cluster) writeThenRead(size, length int64, key string) (status int, closed bool) {
	t := c.t
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+completionsPath, bytes.NewReader(make([]byte, size)))
	must(t, err)
	request.ContentLength = length
	request.Header.Set("Authorization", "Bearer "+key)
	conn, err := net.Dial("tcp", request.Host)
	must(t, err)
	must(t, request.Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	must(t, err)
	must(t, errors.Join(response.Body.Close(), conn.Close()))
	return response.StatusCode, response.Close
}

func TestAClientThatWritesItsWholeBodyFirstGetsItsRefusal(t *testing.T) {
	t.Parallel()
	const size, limit = 32 << 20, 1 << 20 // size is more than sockets buffer
	c := newCluster(t, func(cfg *Config) { cfg.MaxBodyBytes, cfg.APIKey = limit, "right" })
	for _, test := range []struct {
		key          string
		size, length int64
		want         int
	}{
		{"right", size, size, 413}, {"right", size, -1, 413}, {"wrong", size, size, 401}, {"wrong", size, -1, 401},
		{"right", limit, limit, 400}, {"right", limit, -1, 400},
	} {
		status, closed := c.writeThenRead(test.size, test.length, test.key)
		// A body that was read to its end costs no connection.
		if status != test.want || closed != (status != 400) {
			t.Errorf("%+v: got %d, and closed is %v", test, status, closed)
		}
	}
}

func TestFullQueueRefusesBeforeAnyPrefill(t *testing.T) {
	t.Parallel()
	gate := newGate(1)
	c := newCluster(t, func(cfg *Config) { cfg.MaxQueuedRequests = 2 })
	d := c.add(discovery.Decode, gate.guard, func(w *worker) {
		w.Description.Capacity.MaxRunningRequests, w.Description.Capacity.MaxQueuedRequests = 1, 0
	})
	pending := []func() answer{c.begin(completionsPath, obj{"prompt": "a"})}
	gate.await(t)
	for held, priority := range []int{5, -5} {
		pending = append(pending, c.begin(completionsPath, obj{"prompt": "a", "priority": priority}))
		await(t, "a request to be held", func() bool { return c.metric("baton_queue_requests") == float64(held+1) })
	}
	refusal := c.post(completionsPath, obj{"prompt": []string{"a", "b"}, "stream": true, "priority": 9})
	refusal.refused(429, "--max-queued-requests")
	if refusal.header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	gate.open()
	for _, wait := range pending {
		wait().json()
	}
	var order []int64
	for _, attempt := range d.Attempts() {
		order = append(order, attempt.GetPriority())
	}
	equal(t, order, []int{0, -5, 5})
	equal(t, admin[adminapi.Requests](c, "/admin/requests").Refused[0].Outcome, adminapi.Refused)
	if warnings := fmt.Sprint(at(c.get("/admin/status").json(), "diagnosis.warnings")); !strings.Contains(warnings, "the queue is full") {
		t.Errorf("the diagnosis does not tell of the refusal: %s", warnings)
	}
}

func TestQueueTimeout(t *testing.T) {
	t.Parallel()
	gate := newGate(1)
	c := newCluster(t, func(cfg *Config) { cfg.QueueTimeout = time.Millisecond })
	c.add(discovery.Decode, gate.guard, func(w *worker) {
		w.Description.Capacity.MaxRunningRequests, w.Description.Capacity.MaxQueuedRequests = 1, 0
	})
	pending := c.begin(completionsPath, obj{"prompt": "a"})
	gate.await(t)
	c.post(completionsPath, obj{"prompt": "a"}).refused(503, "--queue-timeout")
	gate.open()
	pending().json()
}

func TestTokensThatComeTogetherDoNotWaitForTheNext(t *testing.T) {
	t.Parallel()
	const burst = 20
	gate, c := newGate(burst), newCluster(t)
	c.add(discovery.Decode, gate.guard)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	response, err := c.open(ctx, http.MethodPost, c.url+completionsPath, obj{"prompt": "a", "stream": true, "max_tokens": 2 * burst, "return_token_ids": true})
	must(t, err)
	defer response.Body.Close()
	events := 0
	for lines := bufio.NewScanner(response.Body); events < burst && lines.Scan(); {
		events += strings.Count(lines.Text(), `"token_ids"`)
	}
	equal(t, events, burst)
}
