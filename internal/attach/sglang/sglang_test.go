package sglang_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/sglang"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/testkit/standin"
	face "github.com/baton-serving/baton/internal/testkit/standin/sglang"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var prompt = []int32{11, 12, 13, 14, 15, 16, 17, 18}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type engine struct {
	driver.Driver
	standin.Control
}

// listen starts a stand-in that never notices a closed connection, so only an abort frees a request.
func listen(t *testing.T, config face.Config) standin.Control {
	config.Model, config.ServedModelName, config.ContextLength, config.DisconnectPoll = modeltest.Dir("llama"), "tiny", 256, 3600
	server := must(face.New(config))
	listener := httptest.NewServer(server)
	control := standin.Control{URL: listener.URL}
	t.Cleanup(func() {
		if complaints := must(control.Complaints()); len(complaints) > 0 {
			t.Errorf("the engine complains: %q", complaints)
		}
		server.Close()
		listener.CloseClientConnections()
		listener.Close()
	})
	return control
}

func start(t *testing.T, config face.Config) engine {
	control := listen(t, config)
	return engine{must(sglang.Open(t.Context(), must(driver.NewClient(control.URL, "")), driver.Options{})), control}
}

func pair(t *testing.T, config face.Config) (prefill, decode engine) {
	config.DisaggregationMode = "prefill"
	prefill = start(t, config)
	config.DisaggregationMode = "decode"
	return prefill, start(t, config)
}

func (e engine) lastBody() driver.Fields {
	requests := must(e.Requests())
	return must(driver.ParseFields([]byte(requests[len(requests)-1].Body)))
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func (e engine) queues() *batonv1.Queues { return must(e.Load(context.Background())).Queues }

func (e engine) idle() bool {
	load := must(e.Load(context.Background()))
	q := load.Queues
	return load.Running+load.UsedTokens == 0 && q.Bootstrap+q.Waiting+q.Inflight+q.Prealloc+q.Transfer == 0
}

func greedy(tokens int) *batonv1.Attempt {
	return &batonv1.Attempt{
		Id: rand.Text(), Tokens: prompt, PromptLength: uint32(len(prompt)), MaxTokens: uint32(tokens), IgnoreEos: true,
		Sampling: &batonv1.Sampling{TopP: 1, RepetitionPenalty: 1, Defaulted: []string{"seed"}},
	}
}

func forwarded(path, body string) *batonv1.Attempt {
	return &batonv1.Attempt{Id: rand.Text(), Forward: &batonv1.Forward{Path: path, Body: []byte(body)}}
}

func want(adapter string, tokens int) []int32 {
	return must(standin.LoadModel(modeltest.Dir("llama"))).Greedy(adapter, prompt, tokens)
}

// answer is all of an attempt's events as one, and how the call ended.
type answer struct {
	tokens           []int32
	logprobs, prompt []*batonv1.Logprobs
	reply            string
	usage            *batonv1.Usage
	driver.Outcome
	err error
}

func (e engine) generate(ctx context.Context, attempt *batonv1.Attempt, handoff driver.Handoff) (a answer) {
	a.Outcome, a.err = e.Generate(ctx, attempt, handoff, func(event *batonv1.AttemptEvent) error {
		a.tokens, a.logprobs = append(a.tokens, event.Tokens...), append(a.logprobs, event.Logprobs...)
		a.prompt, a.usage = append(a.prompt, event.PromptLogprobs...), event.Usage
		a.reply += string(event.GetReply().GetData())
		return nil
	})
	return a
}

func split(ctx context.Context, prefill, decode engine, attempt *batonv1.Attempt) (first, second answer) {
	decoded := make(chan answer, 1)
	offered := false
	first.Outcome, first.err = prefill.Prefill(ctx, attempt, func(handoff driver.Handoff) {
		offered = true
		go func() { decoded <- decode.generate(ctx, attempt, handoff) }()
	})
	if offered {
		second = <-decoded
	}
	return first, second
}

func TestOpenFindsTheRoleAndTheSizes(t *testing.T) {
	config := face.Config{PageSize: 4, MaxTotalTokens: 1024, ChunkedPrefillSize: 64, MaxRunningRequests: 7}
	prefill, decode := pair(t, config)
	unsplit := start(t, config)
	p, d, u := prefill.Info(), decode.Info(), unsplit.Info()
	if p.Role != stage.Prefill || d.Role != stage.Decode || u.Role != stage.Decode || !d.Engine.NeedsPrefill || u.Engine.NeedsPrefill {
		t.Errorf("the roles are %+v, %+v and %+v", p, d, u)
	}
	if p.Transport != d.Transport || p.Transport == u.Transport || d.PrefixCache || !p.PrefixCache {
		t.Errorf("the transports and caches are %+v, %+v and %+v", p, d, u)
	}
	got := []int{u.ContextLength, u.PageSize, u.KVTokens, u.MaxStepTokens, u.MaxRunningRequests}
	if u.Name != "tiny" || !slices.Equal(got, []int{256, 4, 1024, 64, 7}) || len(u.Warnings) != 1 {
		t.Errorf("the engine is %+v", u)
	}
}

func TestAMistakeIsOneSentenceWithTheRemedy(t *testing.T) {
	for _, c := range []struct {
		config face.Config
		role   stage.Role
		says   string
	}{
		{face.Config{}, stage.Prefill, "start it with --disaggregation-mode prefill"},
		{face.Config{DisaggregationMode: "prefill"}, stage.Decode, "attach it as prefill"},
		{face.Config{DisaggregationMode: "decode"}, stage.Prefill, "attach it as decode"},
		{face.Config{DisaggregationMode: "decode", DisaggregationTransferBackend: "fake"}, "", "--disaggregation-transfer-backend"},
		{face.Config{APIKey: "key"}, "", "--engine-api-key-file"},
	} {
		_, err := sglang.Open(t.Context(), must(driver.NewClient(listen(t, c.config).URL, "")), driver.Options{Role: c.role})
		if _, ok := errors.AsType[*driver.SetupError](err); !ok || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q in it", err, c.says)
		}
	}
}

func TestEachTokenComesOnceWithItsLogprobs(t *testing.T) {
	for _, incremental := range []bool{false, true} {
		config := face.Config{IncrementalStreamingOutput: incremental, EnableMetrics: true}
		attempt := greedy(100)
		attempt.Sampling.Logprobs, attempt.Sampling.PromptLogprobs, attempt.Sampling.TopLogprobs = true, true, 2
		alone := start(t, config).generate(t.Context(), attempt, nil)
		prefill, decode := pair(t, config)
		first, second := split(t.Context(), prefill, decode, attempt)
		for _, a := range []answer{alone, second} {
			if a.err != nil || !slices.Equal(a.tokens, want("", 100)) || len(a.logprobs) != 100 || a.Result != batonv1.Result_RESULT_LENGTH {
				t.Fatalf("incremental %v: got %+v", incremental, a)
			}
			for i, scores := range a.logprobs {
				if len(scores.TopTokens) != 2 || scores.TopTokens[0] != a.tokens[i] || scores.TopLogprobs[0] != scores.Logprob {
					t.Fatalf("the token %d has the logprobs %v", a.tokens[i], scores)
				}
			}
		}
		same := func(a, b *batonv1.Logprobs) bool { return a.Logprob == b.Logprob && len(a.TopTokens) == 2 }
		if first.err != nil || len(alone.prompt) != len(prompt)-1 || !slices.EqualFunc(alone.prompt, first.PromptLogprobs, same) {
			t.Errorf("the prompt's logprobs are %v unsplit and %v split (%v)", alone.prompt, first.PromptLogprobs, first.err)
		}
		if got := []int{len(alone.Stages), len(first.Stages), len(second.Stages)}; !slices.Equal(got, []int{3, 4, 3}) {
			t.Errorf("the stages are %v, %v and %v", alone.Stages, first.Stages, second.Stages)
		}
	}
}

func TestAnAnswerEndsAndResumesWhereItShould(t *testing.T) {
	e, all := start(t, face.Config{LoraPaths: map[string]string{"pirate": "adapter"}}), want("", 248)

	stopped := greedy(200)
	stopped.StopTokens = all[5:6]
	if a := e.generate(t.Context(), stopped, nil); a.Result != batonv1.Result_RESULT_STOP || !slices.Equal(a.tokens, all[:slices.Index(all, all[5])+1]) {
		t.Errorf("a stop token under ignore_eos gave %+v", a)
	}
	resumed := greedy(20)
	resumed.Tokens = slices.Concat(prompt, all[:15])
	if a := e.generate(t.Context(), resumed, nil); !slices.Equal(a.tokens, all[15:20]) {
		t.Errorf("a resumed answer gave %+v", a)
	}
	atTheEnd := greedy(248)
	atTheEnd.Tokens = slices.Concat(prompt, all[:246])
	if a := e.generate(t.Context(), atTheEnd, nil); a.err != nil || a.Result != batonv1.Result_RESULT_LENGTH {
		t.Errorf("an answer that is resumed at the context's end gave %+v", a)
	}
	adapted := greedy(10)
	adapted.Adapter = must(e.Load(t.Context())).Adapters[0]
	if a := e.generate(t.Context(), adapted, nil); !slices.Equal(a.tokens, want("pirate", 10)) {
		t.Errorf("the adapter gave %+v", a)
	}
	tooLong := greedy(250)
	if a := e.generate(t.Context(), tooLong, nil); driver.StatusOf(a.err) != 400 {
		t.Errorf("an answer that cannot fit gave %+v", a)
	}
}

func TestACallThatIsGivenUpLeavesNothingInEitherEngine(t *testing.T) {
	prefill, decode := pair(t, face.Config{})
	for name, attempt := range map[string]func() *batonv1.Attempt{
		"tokens":    func() *batonv1.Attempt { return greedy(10) },
		"forwarded": func() *batonv1.Attempt { return forwarded("/v1/completions", `{"prompt": "hello", "rid": "mine"}`) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			handoffs, ended := make(chan driver.Handoff, 1), make(chan error, 1)
			go func() {
				_, err := prefill.Prefill(ctx, attempt(), func(handoff driver.Handoff) { handoffs <- handoff })
				ended <- err
			}()
			await(t, "prefill waits for its partner", func() bool { return prefill.queues().Bootstrap == 1 })
			cancel()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				t.Errorf("the prefill ended with %v", err)
			}
			await(t, "the prefill engine is idle", prefill.idle)

			ctx, cancel = context.WithCancel(t.Context())
			unused := strings.Replace(string(<-handoffs), `"number":`, `"number":7,"was":`, 1)
			go func() { ended <- decode.generate(ctx, attempt(), driver.Handoff(unused)).err }()
			await(t, "decode waits for KV", func() bool { return decode.queues().Transfer == 1 })
			cancel()
			<-ended
			await(t, "the decode engine is idle", decode.idle)
		})
	}
}

func TestAForwardedRequestGetsTheAttemptsTerms(t *testing.T) {
	prefill, decode := pair(t, face.Config{EnablePriorityScheduling: true, LoraPaths: map[string]string{"pirate": "adapter"}})
	attempt := forwarded("/v1/chat/completions", `{"model": "pirate", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 4, "ignore_eos": true,
		"stream": true, "cache_salt": "theirs", "extra_key": "theirs", "priority": 99, "bootstrap_host": "elsewhere.invalid"}`)
	attempt.CacheSalt, attempt.Priority, attempt.Adapter = "ours", math.MaxInt64, "pirate"
	first, second := split(t.Context(), prefill, decode, attempt)
	if first.err != nil || second.err != nil || second.Result != batonv1.Result_RESULT_REPLIED || !strings.HasSuffix(second.reply, "data: [DONE]\n\n") {
		t.Fatalf("got %v, %v and %q", first.err, second.err, second.reply)
	}
	if second.usage.GetCompletionTokens() != 4 || strings.Contains(second.reply, "prompt_tokens") {
		t.Errorf("the usage is %v, and the reply %s", second.usage, second.reply)
	}
	for _, e := range []engine{prefill, decode} {
		body := e.lastBody()
		got := string(must(json.Marshal([]any{body["cache_salt"], body["extra_key"], body["priority"], body["bootstrap_host"], body["lora_path"]})))
		if got != `["ours",null,-9223372036854775807,"127.0.0.1","pirate"]` {
			t.Errorf("the engine got %s", got)
		}
	}

	first, _ = split(t.Context(), prefill, decode, forwarded("/generate", `{"text": "hi", "return_logprob": true, "logprob_start_len": 0}`))
	if driver.StatusOf(first.err) != 400 {
		t.Errorf("a request for the prompt's logprobs gave %v", first.err)
	}
}

func TestGenerateGetsAConstraintAmongItsSamplingParams(t *testing.T) {
	e := start(t, face.Config{})
	for want, constraint := range map[string]*batonv1.Constraint{
		`{"regex":"(a\\.b|c)"}`:        {Field: "sampling_params.guided_choice", Choices: []string{"a.b", "c"}},
		`{"json_schema":"{\"a\": 1}"}`: {Field: "sampling_params.guided_choice.inner", Schema: []byte(`{"a": 1}`)},
	} {
		attempt := forwarded("/generate", `{"text": "hi", "sampling_params": {"guided_choice": "as the client wrote it"}}`)
		attempt.Forward.Constraint = constraint
		if got := e.generate(t.Context(), attempt, nil); got.err != nil || string(e.lastBody()["sampling_params"]) != want {
			t.Errorf("the engine got %s, want %s (%v)", e.lastBody()["sampling_params"], want, got.err)
		}
	}
}
