package router

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/workertest"
)

var attach = workertest.Attach

func needingPrefill(w *worker) { w.Description.Engine.NeedsPrefill = true }

func withAdapters(names ...string) func(*worker) {
	return func(w *worker) { w.Report(func(report *batonv1.LoadReport) { report.Adapters = names }) }
}

// engine starts a router and one attached decode worker.
func engine(t *testing.T, edits ...func(*worker)) (*cluster, *worker) {
	t.Helper()
	c := newCluster(t)
	return c, c.add(discovery.Decode, append([]func(*worker){attach}, edits...)...)
}

func lastAttempt(w *worker) *batonv1.Attempt {
	attempts := w.Attempts()
	return attempts[len(attempts)-1]
}

func TestAttachedWorkersServeTokenIDs(t *testing.T) {
	t.Parallel()
	c := newCluster(t, alwaysSplit)
	p, d := c.add(discovery.Prefill, attach), c.add(discovery.Decode, attach, saying(t, "Hi there"))
	answer := c.post(chatPath, chatting(obj{"temperature": 0.5, "seed": 1, "return_timings": true, "user": "u"})).json()
	equal(t, at(answer, "choices.0.message.content"), "Hi there")
	equal(t, at(answer, "usage.prompt_tokens_details.cached_tokens"), workertest.LateCached)
	equal(t, c.metric("baton_cached_prompt_tokens_total"), workertest.LateCached)
	equal(t, at(answer, "timings.forwarded"), nil)
	equal(t, lastAttempt(p).GetSampling().GetDefaulted(), []string{"frequency_penalty", "min_p", "presence_penalty", "repetition_penalty", "top_k", "top_p"})

	derived := map[string][]any{}
	for _, s := range at(answer, "timings.stages").([]any) {
		if name := at(s, "stage").(string); at(s, "role") != "router" {
			derived[name] = append(derived[name], at(s, "derived"))
		}
	}
	// The engine's own time for the transfer has replaced the derived one.
	equal(t, derived, obj{"prefill_forward": []any{true}, "decode_transfer": []any{nil}, "decode_forward": []any{nil}})

	chunks := c.post("/generate", obj{"text": "a b c d", "stream": true}).chunks()
	equal(t, at(chunks[len(chunks)-1], "meta_info.cached_tokens"), workertest.LateCached)
	equal(t, c.view(d).Engine, adminapi.Engine{Kind: "vllm", Version: "1.2"})
}

func TestAnEngineMayStopAtATokenOfItsOwn(t *testing.T) {
	t.Parallel()
	c, _ := engine(t, func(w *worker) {
		w.Tamper = func(event *batonv1.AttemptEvent) { event.Result = batonv1.Result_RESULT_STOP }
	})
	answer := c.post(completionsPath, obj{"prompt": "a", "return_timings": true}).json()
	equal(t, []any{at(answer, "choices.0.finish_reason"), at(answer, "usage.completion_tokens"), at(answer, "timings.attempts")}, []any{"stop", 1, 1})
}

func TestAResumedAnswerOfEnginesSaysThatItsArithmeticChanged(t *testing.T) {
	t.Parallel()
	c, _ := engine(t, func(w *worker) {
		w.Before = func(_ context.Context, attempt *batonv1.Attempt, generated int) error {
			if generated == 3 && len(attempt.GetTokens()) == int(attempt.GetPromptLength()) {
				return errors.New("the engine has died")
			}
			return nil
		}
	})
	answer := c.post(completionsPath, obj{"prompt": "a b c d", "max_tokens": 8, "return_timings": true}).json()
	equal(t, []any{at(answer, "usage.completion_tokens"), at(answer, "timings.attempts"), at(answer, "timings.arithmetic_changed")}, []any{8, 2, true})
	// What the second engine had cached of the longer sequence is not the client's.
	equal(t, at(answer, "usage.prompt_tokens_details.cached_tokens"), 0)
}

func TestAStopStringClosesAnEnginesStream(t *testing.T) {
	t.Parallel()
	c, d := engine(t, saying(t, "one two three four five"), newGate(len(tinyTokenizer(t).Encode("one two three", false))).guard)
	equal(t, at(c.post(completionsPath, obj{"prompt": "a", "stop": "two", "max_tokens": 100}).json(), "choices.0.text"), "one ")
	c.awaitClean(d)
}

func TestAliasesAndAdaptersAreNamesOfTheModel(t *testing.T) {
	t.Parallel()
	aliased := func(w *worker) { w.Description.Model.Aliases = []string{"small"} }
	c, plain := engine(t, aliased)
	tuned := c.add(discovery.Decode, attach, aliased, withAdapters("sql"))
	cards := func() (all [][]any) {
		for _, card := range at(c.get("/v1/models").json(), "data").([]any) {
			all = append(all, []any{at(card, "id"), at(card, "parent")})
		}
		return all
	}
	equal(t, cards(), [][]any{{"tiny", nil}, {"small", nil}, {"sql", "tiny"}})
	equal(t, at(c.get("/v1/models/sql").json(), "id"), "sql")

	for _, name := range []string{"sql", "tiny:sql", "small:sql"} {
		equal(t, at(c.post(chatPath, chatting(obj{"model": name, "max_tokens": 1})).json(), "model"), name)
		equal(t, lastAttempt(tuned).GetAdapter(), "sql")
	}
	for _, body := range []obj{{"model": "sql", "guided_regex": "a"}, {"lora_path": "sql"}} {
		c.post(chatPath, chatting(body)).json()
		equal(t, lastAttempt(tuned).GetNeededFeatures(), []string{"forward", "adapter:sql"})
	}
	equal(t, len(plain.Attempts()), 0)
	equal(t, at(c.post(chatPath, chatting(obj{"model": "small", "max_tokens": 1})).json(), "model"), "small")
	c.post(chatPath, chatting(obj{"model": "tiny:other"})).refused(404, "small, sql, tiny")

	withAdapters()(tuned)
	await(t, "the adapter to go", func() bool { return len(cards()) == 2 })
	c.post(chatPath, chatting(obj{"model": "sql"})).refused(404, "sql")
}

func TestAnAdapterSharesNoPrefixWithTheBaseModel(t *testing.T) {
	t.Parallel()
	c, _ := engine(t, withAdapters("sql"))
	for _, name := range []string{"tiny", "sql", "sql"} {
		c.post(completionsPath, obj{"model": name, "prompt": "a", "max_tokens": 1}).json()
	}
	var ids []string
	for line := range strings.Lines(string(c.get("/admin/requests?format=trace").body)) {
		ids = append(ids, strings.TrimSpace(line[strings.Index(line, "["):]))
	}
	equal(t, ids, []string{"[0]}", "[1]}", "[1]}"})
}

func TestEnginesThatCannotPrefillWaitForAPrefillWorker(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = patience })
	g := newGate(2)
	d := c.add(discovery.Decode, attach, needingPrefill, g.guard)
	c.get("/ready").refused(503, "wait for a prefill worker")
	c.post(completionsPath, obj{"prompt": "a"}).refused(503, "no prefill worker is ready")
	if problem := c.view(d).Problem; !strings.Contains(problem, "no prefill worker") {
		t.Errorf("the worker's problem is %q", problem)
	}

	p := c.add(discovery.Prefill, attach)
	c.get("/ready").json()
	answer := c.begin(completionsPath, obj{"prompt": "a", "max_tokens": 5})
	g.await(t)
	p.Kill()
	c.awaitState(p, adminapi.Unreachable)
	next := c.add(discovery.Decode, attach, needingPrefill)
	d.Kill()
	await(t, "the request to wait", func() bool { return c.metric("baton_queue_requests") == 1 })
	equal(t, len(next.Attempts()), 0)
	c.add(discovery.Prefill, attach)
	equal(t, at(answer().json(), "usage.completion_tokens"), 5)
}

func TestTheWaitForAPrefillWorkerEnds(t *testing.T) {
	t.Parallel()
	c := newCluster(t, func(cfg *Config) { cfg.FailoverTimeout = 300 * time.Millisecond })
	p := c.add(discovery.Prefill, attach)
	c.add(discovery.Decode, attach, needingPrefill)
	p.Kill()
	c.awaitState(p, adminapi.Unreachable)
	c.post(completionsPath, obj{"prompt": "a"}).refused(503, "no prefill worker is ready")
}

func TestOperatorsLearnWhatEnginesCannotDo(t *testing.T) {
	t.Parallel()
	c, d := engine(t, func(w *worker) {
		w.Refusal = status.Error(codes.FailedPrecondition, "the engine is not in development mode")
	})
	c.post("/pause_generation", obj{}).refused(http.StatusConflict, d.ID, "vllm engine")
	if a := c.post("/update_weights_from_disk", obj{"model_path": "/new"}); a.status != http.StatusConflict || !strings.Contains(string(a.body), "vllm engine") {
		t.Errorf("the update was answered with %d %s", a.status, a.body)
	}
	c.post("/flush_cache", nil).refused(http.StatusBadGateway, "not in development mode")
}

func TestWantedWeightsDoNotCordonEngines(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, err := c.members.ChangeControl(t.Context(), workertest.Model, func(control *discovery.Control) error {
		control.Weights = &discovery.Weights{Path: "/new", Version: "2", Digest: "other"}
		return nil
	})
	must(t, err)
	c.add(discovery.Decode, attach)
	c.post(completionsPath, obj{"prompt": "a"}).json()
}

func TestReasoningIsWhereEveryEnginesClientsLookForIt(t *testing.T) {
	t.Parallel()
	c, _ := engine(t, saying(t, "<think>Hmm.</think>Yes"))
	equal(t, at(c.post(chatPath, chatting(nil)).json(), "choices.0.message"),
		obj{"role": "assistant", "content": "Yes", "reasoning": "Hmm.", "reasoning_content": "Hmm."})
	chunks := c.post(chatPath, chatting(obj{"stream": true})).chunks()
	equal(t, joined(chunks, "choices.0.delta.reasoning")+joined(chunks, "choices.0.delta.reasoning_content"), "Hmm.Hmm.")
}

func TestAnEngineThatCannotPairIsGivenARemedy(t *testing.T) {
	t.Parallel()
	for want, edit := range map[string]func(*batonv1.Model){
		`("sglang" and "vllm"): run one kind`:   func(m *batonv1.Model) { m.Fingerprint.KvLayout = "sglang" },
		"give them one --weights-name":          func(m *batonv1.Model) { m.Fingerprint.Weights = "other" },
		"start the engines with the same model": func(m *batonv1.Model) { m.Fingerprint.Architecture = "other" },
		"give them one --served-model-name":     func(m *batonv1.Model) { m.Name = "other" },
	} {
		c, _ := engine(t)
		c.add(discovery.Prefill, attach, func(w *worker) { edit(w.Description.Model) })
		workers := admin[adminapi.Workers](c, "/admin/workers").Workers
		if decode, prefill := workers[0].Problem, workers[1].Problem; decode != "" || !strings.Contains(prefill, want) {
			t.Errorf("the problems are %q and %q, want %q in the second", decode, prefill, want)
		}
	}
}
