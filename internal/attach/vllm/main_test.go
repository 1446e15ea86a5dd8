package vllm_test

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/vllm"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/testkit/standin"
	face "github.com/baton-serving/baton/internal/testkit/standin/vllm"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The leases outlast every test, so no block is freed by the end of one.
const (
	producer = `--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_producer","kv_connector_extra_config":{"kv_lease_duration":3600}}`
	consumer = `--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_consumer"}`

	perRequestMetrics = "--enable-per-request-metrics"
	tokenDetails      = "--enable-prompt-tokens-details"
)

// server is a stand-in, some of whose routes a test may take over.
type server struct {
	standin.Control
	t         testing.TB
	face      http.Handler
	overrides sync.Map
	// kill ends the stand-in, and fails the test if it has complaints.
	kill func()
}

func serve(t testing.TB, flags ...string) *server {
	t.Helper()
	var config face.Config
	_, err := kong.Must(&config).Parse(append([]string{"--model=" + modeltest.Dir("llama"), "--served-model-name=tiny,small", "--max-model-len=256"}, flags...))
	check(t, err)
	engine, err := face.New(config)
	check(t, err)
	s := &server{t: t, face: engine}
	listener := httptest.NewServer(s)
	s.URL = listener.URL
	s.kill = sync.OnceFunc(func() {
		if complaints, err := s.Complaints(); err != nil || len(complaints) > 0 {
			t.Errorf("the engine complains: %q, %v", complaints, err)
		}
		engine.Close()
		listener.CloseClientConnections()
		listener.Close()
	})
	t.Cleanup(s.kill)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler, found := s.overrides.Load(r.URL.Path); found {
		handler.(http.HandlerFunc)(w, r)
		return
	}
	s.face.ServeHTTP(w, r)
}

func (s *server) handle(path string, handler http.HandlerFunc) { s.overrides.Store(path, handler) }

func (s *server) answer(path string, status int, body string) {
	s.handle(path, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

type request struct {
	fields driver.Fields
	header http.Header
}

// record answers one request to a route that the stand-in lacks, or with fields that it lacks.
func (s *server) record(path, reply string) <-chan request {
	requests := make(chan request, 1)
	s.handle(path, func(w http.ResponseWriter, r *http.Request) {
		got := request{header: r.Header}
		if err := json.NewDecoder(r.Body).Decode(&got.fields); err != nil {
			s.t.Error(err)
		}
		requests <- got
		_, _ = io.WriteString(w, reply)
	})
	return requests
}

func (s *server) stream(path string, events ...string) {
	s.handle(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			_, _ = io.WriteString(w, "data: "+event+"\n\n")
		}
	})
}

func (s *server) tryOpen(key string, options driver.Options) (driver.Driver, error) {
	client, err := driver.NewClient(s.URL, key)
	check(s.t, err)
	return vllm.Open(s.t.Context(), client, options)
}

func (s *server) open() driver.Driver {
	s.t.Helper()
	return s.openWith(driver.Options{})
}

func (s *server) openWith(options driver.Options) driver.Driver {
	s.t.Helper()
	d, err := s.tryOpen("", options)
	check(s.t, err)
	return d
}

func (s *server) state() standin.State {
	s.t.Helper()
	state, err := s.State()
	check(s.t, err)
	return state
}

func (s *server) await(what string, holds func(standin.State) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(s.state()); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("still waiting until %s: %+v", what, s.state())
		}
	}
}

func (s *server) awaitEmpty() {
	s.t.Helper()
	s.await("the engine is empty", func(state standin.State) bool {
		return state.UsedPages+state.Waiting+state.Reserving+state.Running+state.Exporting == 0
	})
}

// received is what the engine was sent for an attempt.
func (s *server) received(attempt *batonv1.Attempt) driver.Fields {
	s.t.Helper()
	requests, err := s.Requests()
	check(s.t, err)
	for _, r := range requests {
		if r.Header.Get("X-Request-Id") == attempt.GetId() {
			fields, err := driver.ParseFields([]byte(r.Body))
			check(s.t, err)
			return fields
		}
	}
	return nil
}

// direct asks the engine without the driver.
func (s *server) direct(path string, body, into any) {
	s.t.Helper()
	client, err := driver.NewClient(s.URL, "")
	check(s.t, err)
	check(s.t, client.Call(s.t.Context(), driver.Request{Path: path, Body: body}, into))
}

// pair is a prefill engine and a decode engine.
type pair struct {
	p, d            *server
	prefill, decode driver.Driver
}

func servePair(t *testing.T, flags ...string) *pair {
	t.Helper()
	p, d := serve(t, append(flags, producer)...), serve(t, append(flags, consumer)...)
	return &pair{p: p, d: d, prefill: p.open(), decode: d.open()}
}

func (x *pair) handOff(t *testing.T, attempt *batonv1.Attempt) (handoff driver.Handoff, outcome driver.Outcome) {
	t.Helper()
	outcome, err := x.prefill.Prefill(t.Context(), attempt, func(h driver.Handoff) { handoff = h })
	check(t, err)
	if len(handoff) == 0 {
		t.Fatal("nothing was offered")
	}
	return handoff, outcome
}

func (x *pair) split(t *testing.T, attempt *batonv1.Attempt) *answer {
	t.Helper()
	handoff, _ := x.handOff(t, attempt)
	return generate(t, x.decode, attempt, handoff)
}

// answer is the sum of an attempt's events.
type answer struct {
	driver.Outcome
	tokens                   []int32
	logprobs, promptLogprobs []*batonv1.Logprobs
	reply                    []byte
	usage                    *batonv1.Usage
}

func (a *answer) emit(event *batonv1.AttemptEvent) error {
	a.tokens = append(a.tokens, event.GetTokens()...)
	a.logprobs = append(a.logprobs, event.GetLogprobs()...)
	a.promptLogprobs = append(a.promptLogprobs, event.GetPromptLogprobs()...)
	a.reply = append(a.reply, event.GetReply().GetData()...)
	if event.GetUsage() != nil {
		a.usage = event.GetUsage()
	}
	return nil
}

func generate(t testing.TB, d driver.Driver, attempt *batonv1.Attempt, handoff driver.Handoff) *answer {
	t.Helper()
	a := &answer{}
	var err error
	a.Outcome, err = d.Generate(t.Context(), attempt, handoff, a.emit)
	check(t, err)
	return a
}

// greedy is an attempt whose prompt is over two pages long.
func greedy(tokens uint32) *batonv1.Attempt {
	prompt := make([]int32, 40)
	for i := range prompt {
		prompt[i] = int32(20 + i)
	}
	return &batonv1.Attempt{
		Id: rand.Text(), Tokens: prompt, PromptLength: uint32(len(prompt)), MaxTokens: tokens,
		Sampling: &batonv1.Sampling{TopP: 1, RepetitionPenalty: 1},
	}
}

func forwarded(path, body string) *batonv1.Attempt {
	return &batonv1.Attempt{Id: rand.Text(), Forward: &batonv1.Forward{Path: path, Body: []byte(body)}}
}

func oracle(t testing.TB) *standin.Model {
	t.Helper()
	model, err := standin.LoadModel(modeltest.Dir("llama"))
	check(t, err)
	return model
}

func encode(t testing.TB, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	check(t, err)
	return string(text)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
