package attach

import (
	"fmt"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

// mooncakeFlags start vLLM in development mode, where it shows its connector and its bootstrap port.
func mooncakeFlags(role discovery.Role) []string {
	part := map[discovery.Role]string{discovery.Prefill: "kv_producer", discovery.Decode: "kv_consumer"}[role]
	return []string{`--kv-transfer-config={"kv_connector":"MooncakeConnector","kv_role":"` + part + `"}`, "--server-dev-mode"}
}

// withMooncake runs a test with vLLM engines that split by MooncakeConnector.
func withMooncake(t *testing.T, test func(*testing.T, *fleet)) {
	t.Run("mooncake", func(t *testing.T) {
		t.Parallel()
		f := newFleet(t, "vllm")
		f.mooncake = true
		test(t, f)
		for _, a := range f.engines {
			if a.engine.Exited() {
				continue
			}
			if complaints, err := a.engine.Complaints(); err != nil || len(complaints) > 0 {
				t.Errorf("the engine of %s complains: %q, %v", a.sidecar.ID, complaints, err)
			}
		}
	})
}

func TestMooncakeSplitsAnswersThroughARestart(t *testing.T) {
	t.Parallel()
	withMooncake(t, func(t *testing.T, f *fleet) {
		p, d := f.split(discovery.Prefill), f.split(discovery.Decode)
		wantSplit := func(seed int) {
			before, timings := d.state().ImportedTokens, f.complete(harness.Prompt(seed, 100), 20).Timings
			if timings.Attempts != 1 || timings.Worker("prefill_forward") != p.sidecar.ID || d.state().ImportedTokens == before {
				t.Errorf("the request was not split: %+v", timings)
			}
		}
		wantSplit(1)
		p.engine = p.engine.Restart() // with another engine id
		p.sidecar = f.Rejoined(p.sidecar)
		wantSplit(2)
		f.awaitFree()
	})
}

func TestUpGivesEachMooncakeEngineItsBootstrapPort(t *testing.T) {
	t.Parallel()
	model := harness.Model(t, nil)
	decode := startEngine(t, "vllm", model, append(mooncakeFlags(discovery.Decode), "--server-dev-mode=false")...)
	flags := []string{"--kv-connector=mooncake", "--policy=round-robin", "--attach=decode=" + decode.URL}
	for range 2 {
		// The engine picks a free port, and keeps it when it is started again to show nothing.
		engine := startEngine(t, "vllm", model, mooncakeFlags(discovery.Prefill)...)
		var info struct {
			Variables map[string]int `json:"vllm_env"`
		}
		harness.NewClient(t, engine.URL).Call("GET", "/server_info", nil, &info)
		port := info.Variables["VLLM_MOONCAKE_BOOTSTRAP_PORT"]
		engine = engine.Restart("--server-dev-mode=false", fmt.Sprint("--mooncake-bootstrap-port=", port))
		flags = append(flags, "--attach=prefill="+engine.URL, fmt.Sprint("--bootstrap-port=", port))
	}
	r := harness.Up(t, nil, append(flags, "--local-prefill=never")...)
	prefillers := map[string]bool{}
	for i := range 2 {
		timings := r.Complete(greedy(harness.Prompt(i, 50), 5)).Timings
		if timings.Attempts != 1 || timings.Worker("prefill_forward") == timings.Worker("decode_forward") {
			t.Errorf("the request was not split at once: %+v", timings)
		}
		prefillers[timings.Worker("prefill_forward")] = true
	}
	if len(prefillers) != 2 {
		t.Errorf("the prefill workers were %v", prefillers)
	}
}
