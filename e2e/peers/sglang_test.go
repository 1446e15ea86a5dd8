//go:build peers

package peers_test

import (
	"net/http"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/e2e/peers"
	"github.com/baton-serving/baton/internal/testkit/standin/sglang"
)

func startSGLang(t *testing.T, mode string) string {
	engine, err := sglang.New(sglang.Config{Config: model(), ServedModelName: harness.ModelName, DisaggregationMode: mode})
	return serve(t, engine, err)
}

func TestSGLangRouterUnsplit(t *testing.T) {
	t.Parallel()
	fleet := peers.Fleet{Decode: []string{startSGLang(t, "")}}
	s := start(t, peers.SGLang, fleet, startSGLang(t, ""))
	t.Run("generate", s.checkGenerate)
	s.check(t)
}

func TestSGLangRouterSplit(t *testing.T) {
	t.Parallel()
	prefill := startSGLang(t, "prefill")
	var info struct {
		Port int `json:"disaggregation_bootstrap_port"`
	}
	harness.NewClient(t, prefill).Call(http.MethodGet, "/server_info", nil, &info)
	fleet := peers.Fleet{Prefill: []peers.Prefill{{URL: prefill, BootstrapPort: info.Port}}, Decode: []string{startSGLang(t, "decode")}}
	s := start(t, peers.SGLang, fleet, startSGLang(t, ""))
	t.Run("generate", s.checkGenerate)
	s.check(t)
}

// checkGenerate uses SGLang's own route, which is the one that takes token ids.
func (s *setup) checkGenerate(t *testing.T) {
	body := harness.JSON{
		"input_ids":       harness.Prompt(1, 100),
		"sampling_params": harness.JSON{"temperature": 0, "max_new_tokens": outputTokens, "ignore_eos": true},
	}
	var got, want struct {
		IDs [outputTokens]int32 `json:"output_ids"`
	}
	s.router.Call(http.MethodPost, "/generate", body, &got)
	s.direct.Call(http.MethodPost, "/generate", body, &want)
	if got != want || want.IDs[outputTokens-1] == 0 {
		t.Errorf("through the router the tokens are %v, and from an engine alone %v", got.IDs, want.IDs)
	}
}
