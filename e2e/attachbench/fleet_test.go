//go:build peers

package attachbench

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/cli/plan"
	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/testkit/standin"
)

// engineKind is an engine, the options that it has on both sides, and its own router.
type engineKind struct {
	name  string
	flags []string
	peer  peers.Kind
	// policies are the peer's that can place a request without a session's name. A search starts with the first.
	policies []policy
}

// policy is a way to run a peer.
type policy struct {
	name  string
	flags []string
}

func named(name string) policy { return policy{name: name, flags: []string{"--policy", name}} }

// By default, cache_aware lets one queue grow 64 requests longer than another. With no slack, it
// follows a prefix only among equal queues, and otherwise takes the shortest.
var shortestQueue = policy{
	name:  "cache_aware/tight",
	flags: []string{"--policy", "cache_aware", "--balance-abs-threshold", "0", "--balance-rel-threshold", "1"},
}

var engineKinds = []engineKind{
	{
		name: "vllm", peer: peers.VLLM,
		flags:    []string{"--enable-per-request-metrics", "--enable-prompt-tokens-details"},
		policies: []policy{shortestQueue, named("cache_aware"), named("kv_aware"), named("power_of_two"), named("round_robin")},
	},
	{
		name: "sglang", peer: peers.SGLang,
		flags:    []string{"--page-size=16", "--enable-metrics", "--enable-cache-report", "--incremental-streaming-output"},
		policies: []policy{shortestQueue, named("cache_aware"), named("power_of_two"), named("round_robin")},
	},
}

// startEngines gives worker i, counted from the first prefill engine, the flags of device(i).
func (k engineKind) startEngines(t testing.TB, model string, size plan.Fleet, device func(i int) []string) (fleet peers.Fleet) {
	for i := range size.Prefill + size.Decode {
		flags := slices.Concat([]string{"--model=" + model, "--served-model-name=" + harness.ModelName}, k.flags, device(i))
		if i < size.Prefill {
			url := harness.StartStandin(t, k.name, append(flags, harness.SplitFlags(k.name, discovery.Prefill)...)...).URL
			fleet.Prefill = append(fleet.Prefill, peers.Prefill{URL: url, BootstrapPort: k.bootstrapPort(t, url)})
			continue
		}
		if size.Prefill > 0 {
			flags = append(flags, harness.SplitFlags(k.name, discovery.Decode)...)
		}
		fleet.Decode = append(fleet.Decode, harness.StartStandin(t, k.name, flags...).URL)
	}
	return fleet
}

func (k engineKind) bootstrapPort(t testing.TB, url string) int {
	var info struct {
		Port int `json:"disaggregation_bootstrap_port"`
	}
	if k.peer == peers.SGLang {
		harness.NewClient(t, url).Call(http.MethodGet, "/server_info", nil, &info)
	}
	return info.Port
}

// totals has the prefill engines' first.
func totals(t testing.TB, fleet peers.Fleet) (all []standin.Totals) {
	var urls []string
	for _, engine := range fleet.Prefill {
		urls = append(urls, engine.URL)
	}
	for _, url := range append(urls, fleet.Decode...) {
		state, err := standin.Control{URL: url}.State()
		must(t, err)
		all = append(all, state.Totals)
	}
	return all
}

// startBaton returns a router with a sidecar for each engine.
func startBaton(t testing.TB, fleet peers.Fleet, flags ...string) *harness.Router {
	cluster := harness.New(t)
	router := cluster.Router(flags...)
	attach := func(url string, role discovery.Role) { cluster.Attach(url, fmt.Sprint("--role=", role)) }
	for _, engine := range fleet.Prefill {
		attach(engine.URL, discovery.Prefill)
	}
	for _, url := range fleet.Decode {
		attach(url, discovery.Decode)
	}
	return router
}
