//go:build peers

package peers_test

import (
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/testkit/standin/vllm"
)

func startVLLM(t *testing.T, role string) string {
	config := vllm.Config{Config: model(), ServedModelName: []string{harness.ModelName}}
	if role != "" {
		config.KVTransferConfig = `{"kv_connector": "NixlConnector", "kv_role": "` + role + `"}`
	}
	engine, err := vllm.New(config)
	return serve(t, engine, err)
}

func TestVLLMRouterUnsplit(t *testing.T) {
	t.Parallel()
	fleet := peers.Fleet{Decode: []string{startVLLM(t, "")}}
	start(t, peers.VLLM, fleet, startVLLM(t, "")).check(t)
}

func TestVLLMRouterSplit(t *testing.T) {
	t.Parallel()
	fleet := peers.Fleet{Prefill: []peers.Prefill{{URL: startVLLM(t, "kv_producer")}}, Decode: []string{startVLLM(t, "kv_consumer")}}
	start(t, peers.VLLM, fleet, startVLLM(t, "")).check(t)
}

func TestVLLMRouterSplitWithMooncake(t *testing.T) {
	t.Parallel()
	startRole := func(role string) (url string, bootstrapPort int) {
		config := vllm.Config{Config: model(), ServedModelName: []string{harness.ModelName}}
		config.KVTransferConfig = `{"kv_connector": "MooncakeConnector", "kv_role": "` + role + `"}`
		engine, err := vllm.New(config)
		url = serve(t, engine, err)
		return url, int(engine.BootstrapPort())
	}
	prefill, port := startRole("kv_producer")
	decode, _ := startRole("kv_consumer")
	fleet := peers.Fleet{Prefill: []peers.Prefill{{URL: prefill, BootstrapPort: port}}, Decode: []string{decode}}
	start(t, peers.VLLM, fleet, startVLLM(t, ""), "--kv-connector", "mooncake").check(t)
}
