//go:build integration

package agents

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/testkit/scripted"
)

type sdk struct {
	name, file, route string
	// firstThought and secondThought are what it shows of the reasoning of the first two replies,
	// and secondBegun what it has shown of the latter when the worker dies.
	firstThought, secondThought, secondBegun string
}

func showsReasoning(name, file, route string) sdk {
	return sdk{name, file, route, "The table will know.", "Now I need the time.", "Now I need"}
}

var sdks = []sdk{
	showsReasoning("openai chat", "loop_chat.py", "/v1/chat/completions"),
	showsReasoning("openai responses", "loop_responses.py", "/v1/responses"),
	showsReasoning("openai-agents", "loop_agents.py", "/v1/responses"),
	showsReasoning("anthropic", "loop_messages.py", "/v1/messages"),
	{"ai", "loop_ai.mjs", "/v1/responses", "(thinks)", "(thinks)", "(thinks)"},
}

// A strike is the point in one reply at which its decode worker dies.
type strike struct {
	// before is the first piece that the worker does not deliver.
	before string
	// reached reports whether the SDK's user has seen what came ahead of it.
	reached func(transcript) bool
}

// strikes fall inside the first call's arguments, the second call's reasoning and the answer.
func strikes(s sdk, model scripted.Model) []strike {
	first := model.Replies[0].Pieces
	inValue := slices.IndexFunc(first, func(piece string) bool { return strings.HasSuffix(piece, "Ob") })
	return []strike{
		{first[inValue+1], func(got transcript) bool { return strings.HasSuffix(got.Arguments, `"Ob`) }},
		{" the time.", func(got transcript) bool { return got.Reasoning == s.firstThought+s.secondBegun }},
		{" hours.", func(got transcript) bool { return strings.HasSuffix(got.Text, "4½") }},
	}
}

// A pool is the workers of one dialect's model.
type pool struct {
	cluster   *harness.Cluster
	router    *harness.Router
	name, dir string
	model     scripted.Model
	// steady is the decode worker that no test kills.
	steady *harness.Worker
	// doomed is the only decode worker that takes requests, while steady is cordoned.
	doomed *harness.Worker
	gate   *harness.Gate
}

func startPool(t *testing.T, c *harness.Cluster, r *harness.Router, d dialect) *pool {
	p := &pool{cluster: c, router: r, name: d.name, model: d.tideLoop()}
	p.dir = p.model.Write(t)
	c.Prefill(p.flags()...)
	p.steady = c.Decode(p.flags()...)
	return p
}

func (p *pool) flags() []string { return []string{"--model=" + p.dir, "--served-model-name=" + p.name} }

func (p *pool) startDoomed(s strike) {
	p.doomed, p.gate = p.cluster.Gated(p.model.Token(s.before), p.flags()...)
}

func (p *pool) setSteady(action, state string) {
	p.router.Call(http.MethodPost, "/admin/workers/"+p.steady.ID+"/"+action, nil, nil)
	p.router.AwaitState(p.steady.ID, state)
}

// killAt kills a worker at each strike, and returns the ids of those that took over.
func (p *pool) killAt(t *testing.T, run loopRun, strikes []strike) (heirs []string) {
	for i, s := range strikes {
		run.await(t, p.name+" reaches "+s.before, func() bool { return p.gate.Holding() && s.reached(run.transcript(p.name)) })
		victim, heir := p.doomed, p.steady
		if i+1 < len(strikes) {
			p.startDoomed(strikes[i+1])
			heir = p.doomed
		} else {
			p.setSteady("uncordon", "ready")
		}
		victim.Kill()
		heirs = append(heirs, heir.ID)
	}
	return heirs
}

func TestSDKsFinishAToolLoopAcrossKilledDecodeWorkers(t *testing.T) {
	for _, s := range sdks {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			testLoop(t, s)
		})
	}
}

func testLoop(t *testing.T, s sdk) {
	c := harness.New(t)
	r := c.Router(withTeams(t)...)
	var pools []*pool
	var models []string
	for _, d := range dialects {
		pools, models = append(pools, startPool(t, c, r, d)), append(models, d.name)
	}
	calm := startLoops(t, r, s.file, models)
	calm.wait(t)

	for _, p := range pools {
		p.setSteady("cordon", "cordoned")
		p.startDoomed(strikes(s, p.model)[0])
	}
	struck := startLoops(t, r, s.file, models)
	heirs := map[string][]string{}
	for _, p := range pools {
		heirs[p.name] = p.killAt(t, struck, strikes(s, p.model))
	}
	struck.wait(t)

	want := transcript{
		Reasoning: s.firstThought + s.secondThought,
		Text:      "Let me look." + finalAnswer,
		Arguments: `{"port": "Oban"}{"zone": "Europe/London"}`,
		Ran:       "tide(Oban)clock(Europe/London)",
		Answer:    finalAnswer,
	}
	records := settled(t, r)
	if len(records.Failed)+len(records.Refused) > 0 {
		t.Errorf("failed: %+v\nrefused: %+v", records.Failed, records.Refused)
	}
	for _, model := range models {
		if got := calm.transcript(model); got != want {
			t.Errorf("%s, undisturbed:\n got %+v\nwant %+v", model, got, want)
		}
		if got := struck.transcript(model); got != want {
			t.Errorf("%s, across the kills:\n got %+v\nwant %+v", model, got, want)
		}
		requests := slices.DeleteFunc(slices.Clone(records.Recent), func(r adminapi.Request) bool { return r.Model != model })
		checkFailovers(t, s.route, requests, heirs[model])
	}
	c.AwaitClean()
}

// checkFailovers checks that the router saved each reply, and that the SDK sent none of them twice.
func checkFailovers(t *testing.T, route string, requests []adminapi.Request, heirs []string) {
	t.Helper()
	if len(requests) != 2*len(heirs) {
		t.Fatalf("two loops of %d replies took %d requests: %+v", len(heirs), len(requests), requests)
	}
	slices.SortFunc(requests, func(a, b adminapi.Request) int { return a.Arrived.Compare(b.Arrived) })
	for i, heir := range heirs {
		calm, struck := requests[i], requests[len(heirs)+i]
		if calm.Attempts != 1 || struck.Attempts < 2 || struck.DecodeWorker != heir {
			t.Errorf("reply %d took %d attempts, and then %d that ended on %s, not %s", i, calm.Attempts, struck.Attempts, struck.DecodeWorker, heir)
		}
		if struck.Route != route || struck.Outcome != adminapi.Finished || struck.CompletionTokens != calm.CompletionTokens {
			t.Errorf("reply %d:\n got %+v\nwant %d tokens from %s", i, struck, calm.CompletionTokens, route)
		}
	}
}
