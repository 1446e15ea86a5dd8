package attach

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

// fleet is a router in front of stand-ins of one kind.
type fleet struct {
	*harness.Cluster
	t       *testing.T
	kind    string
	router  *harness.Router
	model   *standin.Model
	engines []*attached
	// mooncake says that split engines have that connector.
	mooncake bool
}

// attached is a stand-in and its sidecar.
type attached struct {
	t       *testing.T
	engine  *harness.Standin
	sidecar *harness.Worker
}

// eachKind runs a test once for each kind of engine.
func eachKind(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	for _, kind := range []string{"vllm", "sglang"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newFleet(t, kind))
		})
	}
}

// eachTransport is eachKind, and once more for vLLM's other connector.
func eachTransport(t *testing.T, test func(*testing.T, *fleet)) {
	eachKind(t, test)
	withMooncake(t, test)
}

func newFleet(t *testing.T, kind string) *fleet {
	f := &fleet{Cluster: harness.New(t), t: t, kind: kind}
	var err error
	f.model, err = standin.LoadModel(f.Model)
	must(t, err)
	f.router = f.Router()
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fleet) attach(engine *harness.Standin, flags ...string) *attached {
	f.t.Helper()
	a := &attached{t: f.t, engine: engine, sidecar: f.Attach(engine.URL, flags...)}
	f.engines = append(f.engines, a)
	return a
}

func (f *fleet) unsplit(sidecarFlags ...string) *attached {
	f.t.Helper()
	return f.attach(f.Standin(f.kind), sidecarFlags...)
}

func (f *fleet) split(role discovery.Role, engineFlags ...string) *attached {
	f.t.Helper()
	flags := harness.SplitFlags(f.kind, role)
	if f.mooncake {
		flags = mooncakeFlags(role)
	}
	return f.attach(f.Standin(f.kind, append(flags, engineFlags...)...))
}

// greedy is a streamed completion whose tokens the stand-ins' model foretells.
func greedy(prompt []int32, n int, fields ...harness.JSON) harness.JSON {
	base := harness.JSON{"temperature": 0, "stream": true, "stream_options": harness.JSON{"include_usage": true}}
	return harness.Completion(prompt, n, append([]harness.JSON{base}, fields...)...)
}

// wantOwnTokens waits for an answer, which must be what an engine gives by itself.
func (f *fleet) wantOwnTokens(pending *harness.Pending, prompt []int32, n int) harness.Answer {
	f.t.Helper()
	answer, err := pending.Result()
	must(f.t, err)
	if want := f.model.Greedy("", prompt, n); !slices.Equal(answer.Tokens, want) {
		f.t.Fatalf("tokens\n got %v\nwant %v", answer.Tokens, want)
	}
	return answer
}

func (f *fleet) complete(prompt []int32, n int) harness.Answer {
	f.t.Helper()
	return f.wantOwnTokens(f.router.Begin(f.t.Context(), greedy(prompt, n)), prompt, n)
}

// awaitFree waits until no engine, sidecar or router holds anything.
func (f *fleet) awaitFree() {
	f.t.Helper()
	for _, a := range f.engines {
		if a.engine.Exited() {
			continue
		}
		harness.Eventually(f.t, func() error {
			if s := a.state(); s.UsedPages+s.Waiting+s.Reserving+s.Importing+s.Running+s.Exporting+s.Held[standin.Queue] > 0 {
				return fmt.Errorf("the engine of %s still has %+v", a.sidecar.ID, s)
			}
			return nil
		})
	}
	f.AwaitClean()
}

func (a *attached) state() standin.State {
	a.t.Helper()
	state, err := a.engine.State()
	must(a.t, err)
	return state
}

// probe returns the status and the text of a sidecar's /health or /ready.
func (a *attached) probe(path string) (int, string) {
	a.t.Helper()
	reply, err := http.Get(strings.TrimSuffix(a.sidecar.MetricsURL, "/metrics") + path)
	must(a.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(a.t, err)
	return reply.StatusCode, string(text)
}

// awaitHeld returns the first of the engines at which a request waits in a stage.
func awaitHeld(t *testing.T, stage standin.Stage, among ...*attached) (holder *attached) {
	t.Helper()
	harness.Await(t, "a request is held in "+string(stage), func() bool {
		i := slices.IndexFunc(among, func(a *attached) bool { return a.state().Held[stage] > 0 })
		if i >= 0 {
			holder = among[i]
		}
		return i >= 0
	})
	return holder
}

// beginHeld starts a stream on one of two engines, and returns when that has stopped after five
// tokens. The spare one runs freely.
func (f *fleet) beginHeld(prompt []int32, n int, one, other *attached) (pending *harness.Pending, holder *attached) {
	f.t.Helper()
	must(f.t, one.engine.HoldAfter(5))
	must(f.t, other.engine.HoldAfter(5))
	pending = f.router.Begin(f.t.Context(), greedy(prompt, n))
	holder, spare := awaitHeld(f.t, standin.Decode, one, other), one
	if holder == one {
		spare = other
	}
	must(f.t, spare.engine.Release(standin.Decode))
	harness.Await(f.t, "the client has the first tokens", func() bool { return pending.Received() >= 4 })
	return pending, holder
}
