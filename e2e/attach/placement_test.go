package attach

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/plan"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/placement/profile"
)

// These engines are paced, and a busy host can only make them slower. So times have lower bounds
// only, and shares are loose. The simulator's tests hold the same cases to tight ones.

// secondsPerToken is the time of a prompt token on a paced engine.
const secondsPerToken = 1e-3

// paced is the flag for an engine whose prompts take far longer than all else.
func (f *fleet) paced() string {
	f.t.Helper()
	device, err := json.Marshal(profile.Profile{Version: profile.Version, Decode: []profile.Worker{{
		PageSize: 16, KVTokens: 65536, MaxSequenceTokens: 32768, ChunkTokens: 256, MaxRunningRequests: 16,
		Seconds: profile.Costs{WeightRead: 1e-3, PrefillToken: secondsPerToken},
	}}})
	must(f.t, err)
	return "--profile=" + harness.WriteFile(f.t, f.t.TempDir(), "device.json", string(device))
}

// awaitProfile returns a router's profile once it has the cost of a prompt.
func awaitProfile(t *testing.T, router *harness.Router) (learnt profile.Profile) {
	t.Helper()
	harness.Await(t, "the router has timed a prompt", func() bool {
		reply, err := router.Do(t.Context(), http.MethodGet, "/admin/profile", nil)
		if err != nil {
			return false
		}
		defer reply.Close()
		must(t, json.NewDecoder(reply).Decode(&learnt))
		return promptSeconds(learnt.Decode[0], 100) > 0
	})
	return learnt
}

// save writes one of the router's pages to a file, and returns the file's path.
func (f *fleet) save(path string) string {
	f.t.Helper()
	reply, err := f.router.Do(f.t.Context(), http.MethodGet, path, nil)
	must(f.t, err)
	defer reply.Close()
	page, err := io.ReadAll(reply)
	must(f.t, err)
	return harness.WriteFile(f.t, f.t.TempDir(), "page", string(page))
}

func promptSeconds(w profile.Worker, tokens int) float64 {
	return devicemodel.Roofline(&w.Seconds, scheduler.Size{PrefillTokens: tokens, PrefillPairs: tokens * tokens / 2})
}

func (a *attached) computed(answer harness.Answer) bool {
	return answer.Timings.Worker("prefill_forward") == a.sidecar.ID
}

func TestPromptsFollowTheirPrefix(t *testing.T) {
	const prefixTokens = 512
	eachKind(t, func(t *testing.T, f *fleet) {
		// With this limit no prompt avoids an engine for a stream that its last report still counts.
		f.router = f.Router("--slo-tpot=1h")
		f.attach(f.Standin(f.kind, f.paced()))
		f.attach(f.Standin(f.kind, f.paced()))
		// Each engine is given a prefix while the other is cordoned, so that no one engine suits all.
		for i, a := range f.engines {
			other := "/admin/workers/" + f.engines[1-i].sidecar.ID
			f.router.Call(http.MethodPost, other+"/cordon", nil, nil)
			f.router.AwaitState(f.engines[1-i].sidecar.ID, "cordoned")
			if answer := f.complete(harness.Prompt(i, prefixTokens), 2); !a.computed(answer) {
				t.Fatalf("a cordoned engine computed a prompt: %+v", answer.Timings)
			}
			f.router.Call(http.MethodPost, other+"/uncordon", nil, nil)
			f.router.AwaitState(f.engines[1-i].sidecar.ID, "ready")
		}
		f.awaitFree()

		// Engines that took turns would miss every other one.
		for turn, i := range []int{1, 1, 0, 0} {
			holder := f.engines[i]
			answer := f.complete(slices.Concat(harness.Prompt(i, prefixTokens), harness.Prompt(10+turn, 16)), 2)
			if !holder.computed(answer) || holder.state().CachedTokens < prefixTokens {
				t.Errorf("%s holds the prefix: %+v", holder.sidecar.ID, answer.Timings)
			}
		}
	})
}

func TestASlowEngineLosesItsTraffic(t *testing.T) {
	const requests = 24
	eachKind(t, func(t *testing.T, f *fleet) {
		f.unsplit()
		slow := f.attach(f.Standin(f.kind, f.paced()))
		share := 0
		for i := range requests {
			if slow.computed(f.complete(harness.Prompt(i, 400), 2)) {
				share++
			}
		}
		// Equal engines would take turns. This one is measured three times, and probed now and then.
		if share == 0 || share > requests/3 {
			t.Errorf("the slow engine got %d of %d requests", share, requests)
		}
	})
}

func TestAPromptIsHeldOrPrefilledLocallyWhileThePrefillEngineIsBusy(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		f.router = f.Router("--local-prefill=auto", "--slo-tpot=1h")
		prefill, decode := f.split(discovery.Prefill, f.paced()), f.split(discovery.Decode, f.paced())
		f.complete(harness.Prompt(1, 200), 2)
		awaitProfile(t, f.router)
		halfAMinute := f.router.Begin(t.Context(), greedy(harness.Prompt(2, 30_000), 2))
		harness.Await(t, "the prefill engine has the long prompt", func() bool { return prefill.state().UsedPages > 100 })

		prompt := harness.Prompt(3, 100)
		short := f.router.Begin(t.Context(), greedy(prompt, 2))
		want := decode
		if f.kind == "sglang" { // whose decode engines cannot compute a prompt
			harness.Await(t, "the router holds the short prompt", func() bool {
				return f.router.Metrics().Sum("baton_queue_requests", "queue=router") == 1
			})
			halfAMinute.Cancel()
			want = prefill
		}
		if answer := f.wantOwnTokens(short, prompt, 2); !want.computed(answer) {
			t.Errorf("the prompt was not computed on %s: %+v", want.sidecar.ID, answer.Timings)
		}
		halfAMinute.Cancel()
		f.awaitFree()
	})
}

func TestAPromptThatWouldBeLateNeverReachesAnEngine(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		strict := f.Router("--admission=enforce", "--slo-ttft=2s")
		a := f.attach(f.Standin(f.kind, f.paced()))
		f.complete(harness.Prompt(1, 200), 2)
		awaitProfile(t, strict)
		computed := a.state().ComputedTokens

		_, err := strict.Try(t.Context(), greedy(harness.Prompt(2, 8000), 2))
		refusal, ok := errors.AsType[*harness.StatusError](err)
		if !ok || refusal.Code != http.StatusTooManyRequests || refusal.Header.Get("Retry-After") == "" || !strings.Contains(refusal.Body, "slo_ttft") {
			t.Errorf("got %v, want a 429 for the TTFT limit", err)
		}
		if state := a.state(); state.ComputedTokens != computed || state.UsedPages > 0 {
			t.Errorf("the engine has worked on it: %+v", state)
		}
	})
}

func TestAPlanTakesTheProfileLearntFromEngines(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fleet) {
		f.split(discovery.Prefill, f.paced())
		f.split(discovery.Decode, f.paced())
		for i := range 4 {
			f.complete(harness.Prompt(i, 100+50*i), 8)
		}
		f.awaitFree()
		learnt := awaitProfile(t, f.router)
		if want := profile.EngineOfKind(f.kind); learnt.Engine == nil || *learnt.Engine != *want {
			t.Errorf("the profile's engine is %+v, want %+v", learnt.Engine, want)
		}

		status, output := harness.Run(t, nil, "plan", "--json", "--rate=0.1",
			"--profile="+f.save("/admin/profile"), "--trace="+f.save("/admin/requests?format=trace"))
		var report plan.Report
		if err := json.Unmarshal([]byte(output), &report); err != nil || status != 0 {
			t.Fatalf("status %d, %v: %s", status, err, output)
		}
		if best := report.Best; best.Fleet != (plan.Fleet{Prefill: 1, Decode: 1}) || best.TTFT.P50 < 100*secondsPerToken {
			t.Errorf("%+v", best)
		}
	})
}
