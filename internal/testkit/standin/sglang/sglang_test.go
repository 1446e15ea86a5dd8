package sglang

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

var somePrompt = []int32{11, 12, 13, 14, 15, 16}

type engine struct {
	*Server
	standin.Control
	t *testing.T
}

func start(t *testing.T, config Config) engine {
	config.Model = modeltest.Copy(t, "llama")
	s, err := New(config)
	must(t, err)
	server := httptest.NewServer(s)
	t.Cleanup(func() { s.Close(); server.Close() })
	return engine{s, standin.Control{URL: server.URL}, t}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type reply struct {
	status int
	body   string
}

// send does not wait for the reply. A nil body is a GET.
func (e engine) send(ctx context.Context, path string, body object) <-chan reply {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	data, _ := json.Marshal(body)
	call, _ := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(data))
	call.Header.Set("Content-Type", "application/json")
	replies := make(chan reply, 1)
	go func() {
		response, err := http.DefaultClient.Do(call)
		if err != nil {
			replies <- reply{body: err.Error()}
			return
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		replies <- reply{response.StatusCode, string(text)}
	}()
	return replies
}

func (e engine) call(path string, body object) reply { return <-e.send(e.t.Context(), path, body) }

func (e engine) begin(body object) <-chan reply { return e.send(e.t.Context(), "/generate", body) }

func (e engine) await(what string, holds func(standin.State) bool) {
	e.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		state, err := e.State()
		if must(e.t, err); holds(state) {
			return
		}
	}
	e.t.Fatal("still waiting until " + what)
}

func (e engine) awaitQueued(name string) {
	e.t.Helper()
	e.await(name+" is 1", func(standin.State) bool {
		return strings.Contains(e.call("/v1/loads", nil).body, name+`_queue_reqs":1`)
	})
}

func (e engine) awaitIdle() {
	e.t.Helper()
	e.await("it is idle", func(s standin.State) bool { return s.UsedPages == 0 && e.requests.idle() })
}

func (r reply) want(t *testing.T, status int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if r.status != status || !strings.Contains(r.body, part) {
			t.Errorf("got %d %s\nwant %d with %s", r.status, r.body, status, part)
		}
	}
}

// tokens has the output_ids of each event, or of the whole reply.
func (r reply) tokens() (outputs [][]int32) {
	for line := range strings.Lines(r.body) {
		var out struct {
			IDs []int32 `json:"output_ids"`
		}
		if json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &out) == nil {
			outputs = append(outputs, out.IDs)
		}
	}
	return outputs
}

func greedy(n int, fields ...object) object {
	body := object{"input_ids": somePrompt, "sampling_params": object{"temperature": 0, "max_new_tokens": n, "ignore_eos": true}}
	for _, f := range fields {
		maps.Copy(body, f)
	}
	return body
}

func TestStreamsRepeatThemselvesUnlessIncremental(t *testing.T) {
	for _, incremental := range []bool{false, true} {
		e := start(t, Config{IncrementalStreamingOutput: incremental})
		must(t, e.SetSlowdown(20))
		outputs := e.call("/generate", greedy(30, object{"stream": true})).tokens()
		got := outputs[len(outputs)-1]
		if incremental {
			got = slices.Concat(outputs...)
		}
		if want := e.engine.Model.Greedy("", somePrompt, 30); !slices.Equal(got, want) {
			t.Errorf("incremental %v: got %v, want %v", incremental, outputs, want)
		}
	}
}

func TestAStreamIntervalGathersTheTokensAfterTheFirst(t *testing.T) {
	e := start(t, Config{IncrementalStreamingOutput: true, StreamInterval: 100})
	outputs := e.call("/generate", greedy(30, object{"stream": true})).tokens()
	if want := e.engine.Model.Greedy("", somePrompt, 30); len(outputs) > 2 || !slices.Equal(slices.Concat(outputs...), want) {
		t.Errorf("got %v, want %v in two chunks at most", outputs, want)
	}
}

func TestReplies(t *testing.T) {
	e := start(t, Config{ContextLength: 256, LoraPaths: map[string]string{"a": "/a"}, EnableMetrics: true})
	sampling := func(params object) object { return greedy(1, object{"sampling_params": params}) }
	user := func(content any) []object { return []object{{"role": "user", "content": content}} }
	tools := []object{{"type": "function", "function": object{"name": "f", "parameters": object{"properties": object{"x": object{"type": "boolean"}}}}}}
	for name, c := range map[string]struct {
		path   string
		body   object
		status int
		part   string
	}{
		"an unknown parameter": {"/generate", sampling(object{"seed": 1}), 400, "unknown field `seed`"},
		"a top_k of 0":         {"/generate", sampling(object{"top_k": 0}), 400, `{"error":{"message":"top_k must be`},
		"too long":             {"/generate", greedy(251), 400, "maximum context length is 256"},
		"too long, streamed":   {"/generate", greedy(251, object{"stream": true}), 200, `"code":400`},
		"an unknown adapter":   {"/generate", greedy(1, object{"lora_path": "b"}), 400, "never been loaded"},
		"prompt logprobs":      {"/generate", greedy(1, object{"return_logprob": true, "logprob_start_len": 0}), 200, `"input_token_logprobs":[[null,11,null],[-`},
		"the engine's times":   {"/generate", greedy(2), 200, `"prefill_finished_time":`},
		"a stop token":         {"/generate", sampling(object{"logit_bias": object{"70": 100}, "stop_token_ids": []int{70}}), 200, `{"matched":70,"type":"stop"}`},
		"ignore_eos covers it": {"/generate", sampling(object{"logit_bias": object{"70": 100}, "stop_token_ids": []int{70}, "ignore_eos": true}), 200, `"length":128`},
		"two choices":          {"/v1/completions", object{"prompt": "hi", "n": 2, "logprobs": 1, "echo": true}, 200, `"index":1`},
		"a schema":             {"/v1/chat/completions", object{"messages": user("hi"), "response_format": object{"type": "json_object"}}, 200, `"content":"{}"`},
		"a forced tool":        {"/v1/chat/completions", object{"messages": user("hi"), "tools": tools, "tool_choice": "required"}, 200, `"arguments":"{\"x\":true}"`},
		"usage in a stream":    {"/v1/chat/completions", object{"messages": user("hi"), "max_tokens": 3, "ignore_eos": true, "stream": true, "stream_options": object{"include_usage": true}}, 200, `"completion_tokens":3`},
		"an image":             {"/v1/chat/completions", object{"messages": user([]object{{"type": "image_url"}})}, 400, "only supports text"},
		"embeddings":           {"/v1/embeddings", object{"input": "hi"}, 400, "--is-embedding"},
		"tokens":               {"/tokenize", object{"prompt": "123", "add_special_tokens": false}, 200, `"count":3`},
		"the page":             {"/metrics", nil, 200, `sglang:num_running_reqs{engine_type="unified"`},
		"a route that is gone": {"/get_load", nil, 404, "Not Found"},
	} {
		t.Run(name, func(t *testing.T) { e.call(c.path, c.body).want(t, c.status, c.part) })
	}
}

func TestOptionsThatAreOffByDefault(t *testing.T) {
	e := start(t, Config{})
	e.call("/metrics", nil).want(t, 404, "Not Found")
	if body := e.call("/generate", greedy(1)).body; strings.Contains(body, "queue_time") {
		t.Errorf("times without --enable-metrics: %s", body)
	}
	start(t, Config{IsEmbedding: true}).call("/v1/embeddings", object{"input": []string{"a", "b"}}).want(t, 200, `"index":1`)
	keyed := start(t, Config{APIKey: "k"})
	keyed.call("/server_info", nil).want(t, 401, "Unauthorized")
	keyed.call("/ready", nil).want(t, 200, "")
}

func TestAnAbortMatchesByPrefixOnlyWithALiveRid(t *testing.T) {
	e := start(t, Config{})
	must(t, e.HoldAfter(2))
	one, ten, two := e.begin(greedy(9, object{"rid": "a-1"})), e.begin(greedy(9, object{"rid": "a-10"})), e.begin(greedy(9, object{"rid": "a-2"}))
	e.await("all are held", func(s standin.State) bool { return s.Held[standin.Decode] == 3 })
	e.call("/generate", greedy(1, object{"rid": "a-2"})).want(t, 400, "duplicate")
	e.call("/flush_cache", object{}).want(t, 400, "failed")
	e.call("/abort_request", object{"rid": "a-"})
	e.call("/abort_request", object{"rid": "a-1"})
	(<-one).want(t, 200, `"type":"abort"`)
	(<-ten).want(t, 200, `"type":"abort"`)
	must(t, e.Release(standin.Decode))
	(<-two).want(t, 200, `"type":"length"`)
	e.call("/generate", greedy(1, object{"rid": "a-"})).want(t, 200, "Abort in waiting queue")
	e.awaitIdle()
}

func TestADisconnectAborts(t *testing.T) {
	for stream, poll := range map[bool]Seconds{true: 3600, false: 0.01} {
		e := start(t, Config{DisconnectPoll: poll})
		must(t, e.HoldAfter(2))
		ctx, hangUp := context.WithCancel(t.Context())
		e.send(ctx, "/generate", greedy(9, object{"stream": stream}))
		e.await("it is held", func(s standin.State) bool { return s.Held[standin.Decode] == 1 })
		hangUp()
		e.awaitIdle()
	}
}

func startPair(t *testing.T, config Config) (p, d engine, body object) {
	config.DisaggregationMode = prefill
	p = start(t, config)
	config.DisaggregationMode = decode
	return p, start(t, config), greedy(9, object{"rid": "r", "bootstrap_host": "127.0.0.1", "bootstrap_port": p.bootstrapPort(), "bootstrap_room": 7})
}

func TestAPairGivesTheUnsplitTokensInEitherOrder(t *testing.T) {
	p, d, body := startPair(t, Config{})
	want := fmt.Sprint([][]int32{d.engine.Model.Greedy("", somePrompt, 9)})

	prefilled := p.begin(body)
	p.awaitQueued("bootstrap")
	if got := fmt.Sprint(d.call("/generate", body).tokens()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	(<-prefilled).want(t, 200, `"completion_tokens":1`)

	decoded := d.begin(body)
	d.awaitQueued("transfer")
	p.call("/generate", body)
	second := <-decoded
	second.want(t, 200, `"cached_tokens":5`)
	if got := fmt.Sprint(second.tokens()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	p.awaitIdle()
	d.awaitIdle()
}

func TestHalfOfAPairCannotServe(t *testing.T) {
	p, d, body := startPair(t, Config{BootstrapTimeout: 0.01, WaitingTimeout: 0.01})
	d.call("/generate", greedy(9)).want(t, 400, "without bootstrap room")
	p.call("/generate", greedy(9)).want(t, 400, "0 or 1")
	p.call("/generate", greedy(1)).want(t, 200, `"length":1`)
	p.call("/generate", body).want(t, 500, "KVPoll.Bootstrapping")
	d.call("/generate", body).want(t, 500, "KVPoll.WaitingForInput")
	d.awaitIdle()
}

func TestEachSideLearnsOfTheOthersEndInMidTransfer(t *testing.T) {
	abort := func(e engine) { e.call("/abort_request", object{"rid": "r"}) }
	for name, check := range map[string]func(t *testing.T, p, d engine, prefilled, decoded <-chan reply){
		"prefill aborts": func(t *testing.T, p, d engine, _, decoded <-chan reply) {
			abort(p)
			(<-decoded).want(t, 500, "Decode transfer failed", "Aborted by AbortReq.")
			d.awaitIdle()
		},
		"decode aborts": func(t *testing.T, p, d engine, prefilled, _ <-chan reply) {
			abort(d)
			(<-prefilled).want(t, 200, "decode-side abort")
			p.awaitIdle()
		},
		"prefill dies": func(t *testing.T, p, d engine, _, decoded <-chan reply) {
			p.Close()
			(<-decoded).want(t, 500, "lost connection with prefill")
			d.awaitIdle()
		},
		"decode dies": func(t *testing.T, p, d engine, prefilled, _ <-chan reply) {
			p.bootstrap.mu.Lock()
			gone := p.bootstrap.rooms[7].gone
			p.bootstrap.mu.Unlock()
			d.Close()
			<-gone
			must(t, p.Release(standin.Transfer))
			(<-prefilled).want(t, 500, "Prefill transfer failed")
			p.awaitIdle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, d, body := startPair(t, Config{HeartbeatInterval: 0.01})
			must(t, p.Hold(standin.Transfer))
			prefilled, decoded := p.begin(body), d.begin(body)
			p.awaitQueued("inflight")
			check(t, p, d, prefilled, decoded)
		})
	}
}

func TestOnlyTheGaugesOfAFrozenEngineAnswer(t *testing.T) {
	t.Parallel()
	e := start(t, Config{HealthTimeout: 0.5})
	must(t, e.Freeze())
	info := e.send(t.Context(), "/server_info", nil)
	e.call("/health_generate", nil).want(t, 503, "")
	e.call("/v1/loads", nil).want(t, 200, "num_running_reqs")
	if len(info) > 0 {
		t.Error("/server_info answered")
	}
	must(t, e.Thaw())
	(<-info).want(t, 200, `"version":"1.0.1"`)
}
