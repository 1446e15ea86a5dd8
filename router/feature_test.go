package router

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// having makes a worker list exactly these features. Without it a worker sends no list.
func having(features ...string) func(*worker) {
	return func(w *worker) { w.Description.Features = &batonv1.Features{Names: features} }
}

func constrained() obj {
	return with(sampled(), obj{"echo": false, "response_format": obj{"type": "json_object"}})
}

func TestARequestGoesOnlyToWorkersWithItsFeatures(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	barePrefill := c.add(discovery.Prefill, having())
	grammar := c.add(discovery.Decode, having("grammar", "of_a_later_release"))
	scoring := c.add(discovery.Decode, having("prompt_logprobs"))
	for range 4 {
		c.post(completionsPath, constrained()).chunks()
		c.post(completionsPath, sampled()).chunks()
	}
	equal(t, []int{len(barePrefill.Attempts()), len(grammar.Attempts()), len(scoring.Attempts())}, []int{0, 4, 4})
	for i := range 4 {
		equal(t, grammar.Attempts()[i].GetNeededFeatures(), []string{"grammar"})
		equal(t, scoring.Attempts()[i].GetNeededFeatures(), []string{"prompt_logprobs"})
	}
	equal(t, c.view(grammar).Features, []string{"grammar", "of_a_later_release"})
}

func TestARequestGoesToTheFingerprintThatHasItsFeatures(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	grammar := c.add(discovery.Decode, having("grammar"))
	scoring := c.add(discovery.Decode, having("prompt_logprobs"), func(w *worker) { w.Description.Model.Fingerprint.Weights = "other" })
	for range 16 {
		c.post(completionsPath, constrained()).chunks()
		c.post(completionsPath, sampled()).chunks()
	}
	equal(t, []int{len(grammar.Attempts()), len(scoring.Attempts())}, []int{16, 16})
}

func TestAFeatureThatNoWorkerHasIsNamedAtOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, having("prompt_logprobs"))
	c.post(completionsPath, constrained()).refused(503, "features", "grammar")

	unlisted := c.add(discovery.Decode)
	c.post(completionsPath, constrained()).chunks()
	equal(t, len(unlisted.Attempts()), 1)
}

func TestFailoverWaitsForAWorkerWithTheFeature(t *testing.T) {
	t.Parallel()
	for _, returns := range []bool{true, false} {
		gate := newGate(5)
		c := newCluster(t, func(cfg *Config) {
			if !returns {
				cfg.FailoverTimeout = 50 * time.Millisecond
			}
		})
		bare, lost := c.add(discovery.Decode, having()), c.add(discovery.Decode, having("grammar"), gate.guard)
		pending := c.begin(completionsPath, constrained())
		c.awaitTokens(5)
		lost.Kill()
		if returns {
			c.awaitState(lost, adminapi.Unreachable)
			successor := c.add(discovery.Decode, having("grammar"))
			equal(t, joined(pending().chunks(), "timings.decode_worker"), successor.ID)
		} else {
			equal(t, joined(pending().chunks(), "error.message"),
				`no ready decode worker of the model "tiny" has the features that this request needs: grammar`)
		}
		equal(t, len(bare.Attempts()), 0)
	}
}

func TestAStateOfALaterReleaseStopsNewWorkAndCutsNoStream(t *testing.T) {
	t.Parallel()
	for detail, state := range map[string]batonv1.WorkerState{"hibernating": batonv1.WorkerState_WORKER_STATE_CORDONED, "": 99} {
		gate, c := newGate(5), newCluster(t)
		d := c.add(discovery.Decode, gate.guard)
		pending := c.begin(completionsPath, sampled())
		c.awaitTokens(5)
		d.Report(func(report *batonv1.LoadReport) { report.State, report.StateDetail = state, detail })
		c.awaitState(d, adminapi.Cordoned)
		equal(t, c.view(d).StateDetail, detail)
		c.post(completionsPath, sampled()).refused(503, "no decode worker")
		gate.open()
		equal(t, at(continued(t, pending()), "timings.attempts"), 1)
	}
}

func TestOldWorkersServeWhatTheyDidAndAreSentNoRules(t *testing.T) {
	t.Parallel()
	tools := []obj{{"function": obj{"name": "f", "strict": true}}}
	object := obj{"type": "json_object"}
	begun := []obj{{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "{"}}
	requests := []struct {
		fields obj
		// What its attempt needs with an old worker alone, and with a new one beside it.
		alone, mixed string
	}{
		{obj{"response_format": object}, "grammar", "grammar"},
		{obj{"tools": tools, "tool_choice": "required"}, "grammar", "grammar"},
		{obj{"tools": tools}, "", "grammar grammar_rules"},
		{obj{"response_format": object, "messages": begun, "continue_final_message": true, "add_generation_prompt": false}, "grammar", "grammar grammar_rules"},
		{obj{"regex": "a+"}, "refused", "grammar grammar_rules"},
		{obj{"guided_json": obj{"uniqueItems": true}}, "refused", "grammar grammar_rules"},
	}
	c := newCluster(t)
	old := c.add(discovery.Decode)
	for _, r := range requests {
		answer := c.post(chatPath, chatting(with(obj{"max_tokens": 2}, r.fields)))
		if r.alone == "refused" {
			answer.refused(503, "grammar_rules")
			continue
		}
		answer.json()
		equal(t, strings.Join(lastAttempt(old).GetNeededFeatures(), " "), r.alone)
	}

	current := c.add(discovery.Decode, having(feature.Native()...))
	for _, r := range requests {
		served := current
		answer := c.post(chatPath, chatting(with(obj{"max_tokens": 2, "return_timings": true}, r.fields))).json()
		if at(answer, "timings.decode_worker") == old.ID {
			served = old
		}
		equal(t, strings.Join(lastAttempt(served).GetNeededFeatures(), " "), r.mixed)
	}
	for _, attempt := range old.Attempts() {
		if spec := attempt.GetGrammar().GetSpec(); spec != nil && !bytes.HasPrefix(spec, []byte(`{"version":1,`)) {
			t.Errorf("the old worker got %s", spec)
		}
	}
}

func TestOnlyAStrictOrForcedToolIsRefusedForItsSchema(t *testing.T) {
	t.Parallel()
	for _, features := range [][]string{{feature.Grammar}, feature.Native()} {
		c := newCluster(t)
		c.add(discovery.Decode, having(features...))
		odd := obj{"name": "odd", "parameters": obj{"if": obj{}}}
		request := chatting(obj{"max_tokens": 2, "tools": []obj{{"function": obj{"name": "f", "strict": true}}, {"function": odd}}})
		structured := with(request, obj{"response_format": obj{"type": "json_object"}})
		c.post(chatPath, request).json()
		c.post(chatPath, structured).json()
		c.post(chatPath, with(request, obj{"guided_json": obj{"contains": obj{}}})).refused(400, "guided_json", "contains")
		c.post(chatPath, with(request, obj{"tool_choice": "required"})).refused(400, "tools[1].function.parameters")
		odd["strict"] = true
		c.post(chatPath, structured).refused(400, "tools[1].function.parameters")
	}
}

func TestWhatOldWorkersCannotEnforceIsLogged(t *testing.T) {
	t.Parallel()
	strict := obj{"tools": []obj{{"function": obj{"name": "f", "strict": true}}}}
	begun := []obj{{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "{"}}
	for _, test := range []struct {
		fields obj
		want   string
	}{
		{strict, `["tools"]`},
		{with(strict, obj{"thinking_budget": 5}), `["tools","thinking_budget"]`},
		{obj{"format": "json", "messages": begun, "continue_final_message": true}, `["continue_final_message"]`},
		{with(strict, obj{"tool_choice": "required"}), ""},
	} {
		c := newCluster(t)
		c.add(discovery.Decode)
		c.post(chatPath, chatting(with(obj{"max_tokens": 2}, test.fields))).json()
		_, logged, _ := strings.Cut(c.log.String(), `"unenforced":`)
		logged, _, _ = strings.Cut(logged, "}")
		equal(t, logged, test.want)
	}
}

// Each choice parses the message anew.
func TestALongMessageIsNotContinuedInManyChoices(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode, having(feature.Native()...), func(w *worker) {
		w.Description.Model.ContextLength, w.Description.Capacity.MaxSequenceTokens = 1<<17, 1<<17
	})
	request := obj{
		"messages": []obj{{"role": "user", "content": "Hello"}, {"role": "assistant", "content": strings.Repeat("a", 40_000)}},
		"tools":    []obj{{"function": obj{"name": "f"}}}, "continue_final_message": true, "max_tokens": 1,
	}
	c.post(chatPath, with(request, obj{"n": 2})).json()
	c.post(chatPath, with(request, obj{"n": 128})).refused(400, "n times")
}

func TestANewPrefillWorkerDoesNotStopOldDecodeWorkersFromServingStrictTools(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.add(discovery.Decode)
	c.add(discovery.Prefill, having(feature.Native()...))
	c.post(chatPath, chatting(obj{"max_tokens": 2, "tools": []obj{{"function": obj{"name": "f", "strict": true}}}})).json()
}
