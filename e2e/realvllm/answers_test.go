//go:build realvllm && linux

package realvllm

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func (f *fleet) ownTokens(t *testing.T) {
	d := f.decodes[0]
	c := f.attach(t, d)
	// A seeded prompt must fit in one step. On a CPU, a longer one ends vLLM 0.32.
	seeded := harness.JSON{"temperature": 0.9, "top_p": 0.95, "top_k": 50, "seed": 7}
	const endOfTurn = "2"
	for name, request := range map[string]harness.JSON{
		"a greedy completion":    completion(strings.Repeat("One two three four. ", 28)+"The capital of France is", 6),
		"a seeded completion":    completion("My favourite food is", 6, seeded, streamed),
		"a greedy chat":          chat("What is the capital of Italy?", 12, streamed),
		"a seeded chat":          chat("Name an animal.", 6, seeded),
		"penalties":              completion("la la la la", 5, harness.JSON{"repetition_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": 1}),
		"a stop after the least": completion("Hello, my", 6, harness.JSON{"min_tokens": 2, "logit_bias": harness.JSON{endOfTurn: 100}}),
	} {
		t.Run(name, func(t *testing.T) { same(t, c.completeSplit(t, d, request), d.ask(t, request)) })
	}
	t.Run("seeded choices", func(t *testing.T) {
		request := completion("My favourite food is", 4, seeded, harness.JSON{"n": 2})
		var got, want struct{ Choices []struct{ Text string } }
		post(t, c.Client, "/v1/completions", request, &got)
		post(t, d.Client, "/v1/completions", request, &want)
		if !slices.Equal(got.Choices, want.Choices) || want.Choices[0] == want.Choices[1] {
			t.Errorf("got %v, want %v, which differ", got, want)
		}
	})
	f.awaitEmpty(t)
}

func (f *fleet) ownLogprobs(t *testing.T) {
	d := f.decodes[0]
	c := f.attach(t, d)
	request := completion("The capital of France is", 2, harness.JSON{"echo": true, "logprobs": 2})
	got, err := c.Try(t.Context(), request)
	check(t, err)
	want := d.ask(t, request)
	if len(want.Logprobs) != want.Usage.PromptTokens+2 || !near(got.Logprobs, want.Logprobs) {
		t.Errorf("logprobs\n got %v\nwant %v", got.Logprobs, want.Logprobs)
	}
}

func near(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) < 1e-2 })
}

func (f *fleet) stages(t *testing.T) {
	for i, d := range f.decodes {
		c := f.attach(t, d)
		reply := c.completeSplit(t, d, completion("One, two,", 3, timed))
		derived := map[string]bool{}
		for _, s := range reply.Timings.Stages {
			derived[s.Stage] = s.Derived
		}
		// Only the first decode engine reports its times.
		for stage, want := range map[string]bool{"prefill_forward": false, "decode_transfer": i > 0, "decode_forward": i > 0} {
			if got, found := derived[stage]; !found || got != want {
				t.Errorf("decode engine %d: want %s with derived=%v in %+v", i, stage, want, reply.Timings.Stages)
			}
		}
	}
}

func (f *fleet) forwarded(t *testing.T) {
	d := f.decodes[0]
	c := f.attach(t, d)
	t.Run("a choice", func(t *testing.T) {
		request := chat("Pick one.", 8, harness.JSON{"structured_outputs": harness.JSON{"choice": []string{"kiwi", "plum"}}}, timed)
		got := c.completeSplit(t, d, request)
		same(t, got, d.ask(t, request))
		if got.Text != "kiwi" && got.Text != "plum" {
			t.Errorf("%q is neither choice", got.Text)
		}
		if got.Timings.Forwarded == "" {
			t.Errorf("the timings do not say that it was forwarded: %+v", got.Timings)
		}
	})
	t.Run("a streamed pattern", func(t *testing.T) {
		request := completion("The year was ", 8, streamed, harness.JSON{"min_tokens": 2, "structured_outputs": harness.JSON{"regex": "[0-9]{3}"}})
		same(t, c.completeSplit(t, d, request), d.ask(t, request))
	})
	t.Run("a bad pattern", func(t *testing.T) {
		_, err := c.Try(t.Context(), completion("Hello", 2, harness.JSON{"structured_outputs": harness.JSON{"regex": "("}}))
		if refusal, ok := errors.AsType[*harness.StatusError](err); !ok || refusal.Code != http.StatusBadRequest {
			t.Errorf("got %v, want the engine's 400", err)
		}
	})
	question := []harness.JSON{{"role": "user", "content": "What is the capital of Spain?"}}
	for path, request := range map[string]harness.JSON{
		"/v1/responses": {"model": model, "input": question, "max_output_tokens": 4, "temperature": 0, "cache_salt": "responses"},
		"/v1/messages":  {"model": model, "messages": question, "max_tokens": 4, "temperature": 0, "cache_salt": "messages"},
	} {
		t.Run(path, func(t *testing.T) {
			var got, want struct {
				Content []struct{ Text string }
				Output  []struct{ Content []struct{ Text string } }
			}
			request["later_option"] = 1 // which Baton does not read, and so forwards
			before := d.imported(t)
			post(t, c.Client, path, request, &got)
			if d.imported(t) == before {
				t.Error("no KV came from the prefill engine")
			}
			post(t, d.Client, path, request, &want)
			if g, w := encode(t, got), encode(t, want); g != w || !strings.Contains(w, "Text") {
				t.Errorf("got %s, want %s", g, w)
			}
		})
	}
	f.awaitEmpty(t)
}

func (f *fleet) adapter(t *testing.T) {
	d := f.decodes[0]
	c := f.attach(t, d)
	base := completion("The capital of France is", 4, harness.JSON{"ignore_eos": true})
	request := with(base, harness.JSON{"model": adapter})
	got := c.completeSplit(t, d, request)
	same(t, got, d.ask(t, request))
	if slices.Equal(got.Tokens, d.ask(t, base).Tokens) {
		t.Error("the adapter's answer is the base model's")
	}
}

func (f *fleet) wrongRole(t *testing.T) {
	p := harness.New(t).StartSidecar(f.prefill.URL, "--role=decode")
	if status := p.Wait(); status != 1 || !strings.Contains(p.Output(), "attach it as prefill") {
		t.Errorf("the sidecar exited with %d:\n%s", status, p.Output())
	}
}

func TestEmbeddings(t *testing.T) {
	e := startEngine(t, embedder)
	e.awaitHealth(t)
	c := harness.New(t)
	c.Attach(e.URL)
	r := c.Router()

	request := harness.JSON{"model": embedder, "input": []string{"A relay race", "A conductor's stick"}}
	var got, want struct {
		Data []struct{ Embedding []float64 }
	}
	post(t, r.Client, "/v1/embeddings", request, &got)
	post(t, e.Client, "/v1/embeddings", request, &want)
	if len(got.Data) != 2 || len(want.Data) != 2 {
		t.Fatalf("got %d vectors, and the engine gives %d", len(got.Data), len(want.Data))
	}
	for i, vector := range want.Data {
		if len(vector.Embedding) == 0 || !near(got.Data[i].Embedding, vector.Embedding) {
			t.Errorf("vector %d differs from the engine's own", i)
		}
	}
}

// post fails the subtest, where the client's own Call would fail the test that made it.
func post(t *testing.T, c *harness.Client, path string, request, into any) {
	t.Helper()
	reply, err := c.Do(t.Context(), http.MethodPost, path, request)
	check(t, err)
	defer reply.Close()
	check(t, json.NewDecoder(reply).Decode(into))
}

func encode(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	check(t, err)
	return string(text)
}
