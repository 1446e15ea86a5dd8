package attach

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// stagesOf maps each of the workers' stages to whether it is derived. None may come twice.
func stagesOf(t *testing.T, answer harness.Answer) map[string]bool {
	t.Helper()
	derived := map[string]bool{}
	for _, s := range answer.Timings.Stages {
		if _, twice := derived[s.Stage]; twice {
			t.Errorf("%s comes twice in %+v", s.Stage, answer.Timings.Stages)
		}
		derived[s.Stage] = s.Derived
	}
	return derived
}

func wantStages(t *testing.T, answer harness.Answer, stages ...string) {
	t.Helper()
	have := stagesOf(t, answer)
	for _, stage := range stages {
		if _, ok := have[stage]; !ok {
			t.Errorf("there is no %s in %+v", stage, answer.Timings.Stages)
		}
	}
}

func (f *fleet) wantNoComplaints() {
	f.t.Helper()
	for _, a := range f.engines {
		if complaints, err := a.engine.Complaints(); err != nil || len(complaints) > 0 {
			f.t.Errorf("the engine of %s complains of %q (%v)", a.sidecar.ID, complaints, err)
		}
	}
}

// wantSameChat compares a chat through Baton with the same chat sent to an engine.
func (f *fleet) wantSameChat(engineURL string, fields harness.JSON) harness.Answer {
	f.t.Helper()
	request := harness.JSON{
		"model": harness.ModelName, "temperature": 0, "max_tokens": 20,
		"messages": []harness.JSON{{"role": "user", "content": "Who has the baton?"}},
	}
	maps.Copy(request, fields)
	want := harness.NewClient(f.t, engineURL).Complete(request)
	request["return_timings"] = true
	got := f.router.Complete(request)
	if got.Text == "" || got.Text != want.Text || got.FinishReason != want.FinishReason {
		f.t.Errorf("got %q (%s), and the engine alone gives %q (%s)", got.Text, got.FinishReason, want.Text, want.FinishReason)
	}
	return got
}

var constrained = harness.JSON{"response_format": harness.JSON{"type": "json_object"}}

func TestAnUnsplitEngineGivesItsOwnAnswers(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		a := f.unsplit()
		answer := f.complete(harness.Prompt(1, 100), 40)
		wantStages(t, answer, "prefill_forward", "decode_forward")
		if u := answer.Usage; u.PromptTokens != 100 || u.CompletionTokens != 40 {
			t.Errorf("the usage is %+v", u)
		}
		if chat := f.wantSameChat(a.engine.URL, nil); chat.Timings.Forwarded != "" {
			t.Errorf("a plain chat was forwarded: %s", chat.Timings.Forwarded)
		}
		f.wantNoComplaints()
		f.wantSameChat(a.engine.URL, constrained)
		// Only vLLM joins these as Baton does.
		parts := []harness.JSON{{"type": "text", "text": "Who has"}, {"type": "text", "text": "the baton?"}}
		chat := f.wantSameChat(a.engine.URL, harness.JSON{"messages": []harness.JSON{{"role": "user", "content": parts}}})
		if forwarded := chat.Timings.Forwarded; (forwarded != "") != (f.kind == "sglang") {
			t.Errorf("a message of two parts was forwarded because %q", forwarded)
		}
		f.awaitFree()

		page := a.sidecar.Metrics()
		if got := page.Sum("baton_decode_tokens_total"); got < 40 {
			t.Errorf("the sidecar has counted %v tokens", got)
		}
		if page.Sum("baton_engine_info", "kind="+f.kind) != 1 || page.Sum("baton_stage_duration_seconds", "stage=decode_forward") != 4 {
			t.Error("the sidecar's page lacks its engine or its attempts")
		}
		for _, unknown := range []string{"baton_memory_bytes", "baton_step_duration_seconds", "baton_retracted_tokens_total"} {
			if page.Families[unknown] != nil {
				t.Errorf("the page has %s, which a sidecar cannot know", unknown)
			}
		}
	})
}

func TestASplitPairGivesTheEnginesOwnAnswers(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		figures := map[string]string{"vllm": "--enable-per-request-metrics", "sglang": "--enable-metrics"}[f.kind]
		p, d := f.split(discovery.Prefill, figures), f.split(discovery.Decode, figures)
		prompt := harness.Prompt(1, 200)
		answer := f.complete(prompt, 40)
		wantStages(t, answer, "prefill_bootstrap", "prefill_waiting", "prefill_forward", "decode_transfer", "decode_forward")
		if stagesOf(t, answer)["prefill_waiting"] {
			t.Error("a stage that the engine reported is marked as derived")
		}
		if answer.Timings.Worker("prefill_forward") != p.sidecar.ID || answer.Timings.Worker("decode_forward") != d.sidecar.ID {
			t.Errorf("the stages are %+v", answer.Timings.Stages)
		}
		if got := d.state().ImportedTokens; got < 190 {
			t.Errorf("the decode engine was sent the KV of %d tokens", got)
		}

		// What the decode engine was sent is not cached, and what the prefill engine had is.
		again := f.complete(prompt, 1)
		if first, second := answer.Usage.Details.CachedTokens, again.Usage.Details.CachedTokens; first != 0 || second < 190 {
			t.Errorf("%d and then %d tokens were cached", first, second)
		}

		// A stop string cuts the streams before the engines tell their figures.
		cut := f.router.Complete(greedy(prompt, 4000, harness.JSON{"stop": answer.Text[10:14]}))
		wantStages(t, cut, "prefill_forward", "decode_transfer", "decode_forward")

		alone := f.Standin(f.kind)
		for _, fields := range []harness.JSON{nil, constrained, {"response_format": constrained["response_format"], "stream": true}} {
			chat := f.wantSameChat(alone.URL, fields)
			wantStages(t, chat, "prefill_forward", "decode_transfer", "decode_forward")
		}

		scores := func(c *harness.Client) []float64 {
			return c.Complete(harness.JSON{"model": harness.ModelName, "prompt": prompt[:30], "max_tokens": 2, "temperature": 0, "echo": true, "logprobs": 1}).Logprobs
		}
		got, want := scores(f.router.Client), scores(harness.NewClient(t, alone.URL))
		if len(got) != 32 || !slices.EqualFunc(got, want, func(a, b float64) bool { return float32(a) == float32(b) }) {
			t.Errorf("the prompt's logprobs\n got %v\nwant %v", got, want)
		}

		// Only the engines can tell that this is wrong.
		image := []harness.JSON{{"type": "image_url", "image_url": harness.JSON{"url": "data:image/png;base64,AAAA"}}}
		request := harness.JSON{"model": harness.ModelName, "messages": []harness.JSON{{"role": "user", "content": image}}, "temperature": 0}
		_, direct := harness.NewClient(t, alone.URL).Try(t.Context(), request)
		_, through := f.router.Try(t.Context(), request)
		if refusal, ok := errors.AsType[*harness.StatusError](through); !ok || refusal.Code != http.StatusBadRequest || through.Error() != direct.Error() {
			t.Errorf("got %v, and the engine alone gives %v", through, direct)
		}
		f.awaitFree()
	})
}

func TestWhatBatonCannotTokenizeLikeTheEngineIsForwarded(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		engine := f.Standin(f.kind)
		otherTemplate, noTokenizer := harness.Model(t, nil), harness.Model(t, nil)
		harness.WriteFile(t, otherTemplate, "chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
		harness.WriteFile(t, noTokenizer, "tokenizer.json", "{}")
		for dir, warning := range map[string]string{otherTemplate: "chats are forwarded", noTokenizer: "every request is forwarded"} {
			a := f.attach(engine, "--model="+dir)
			if chat := f.wantSameChat(engine.URL, nil); chat.Timings.Forwarded == "" {
				t.Error("the chat was not forwarded")
			}
			a.sidecar.Stop()
			if !strings.Contains(a.sidecar.Output(), warning) {
				t.Errorf("the log does not say that %s", warning)
			}
		}
	})
}

func TestWorkersOfDifferentKindsNeverPair(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "vllm")
	f.split(discovery.Decode)
	other := f.Standin("sglang", harness.SplitFlags("sglang", discovery.Prefill)...)
	f.attach(other)
	f.Prefill()
	if answer := f.complete(harness.Prompt(1, 200), 10); answer.Timings.Attempts != 1 || answer.Timings.Worker("decode_transfer") != "" {
		t.Errorf("the request was split: %+v", answer.Timings)
	}
	harness.Await(t, "the router names the remedy", func() bool {
		return strings.Contains(f.router.Output(), "run one kind and version of engine")
	})
}
