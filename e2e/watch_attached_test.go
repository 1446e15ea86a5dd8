//go:build integration

package e2e

import (
	"net/http/httptest"
	"net/url"
	"regexp"
	"testing"

	"github.com/baton-serving/baton/e2e/browser"
	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/testkit/standin"
	"github.com/baton-serving/baton/internal/testkit/standin/vllm"
)

// attachedPair is a router, and sidecars in front of two stand-ins for vLLM.
func attachedPair(t *testing.T, routerFlags ...string) (r *harness.Router, pages []string) {
	c := harness.New(t)
	r = c.Router(append(routerFlags, "--local-prefill=never")...)
	for _, role := range []string{"kv_producer", "kv_consumer"} {
		engine, err := vllm.New(vllm.Config{
			Config: standin.Config{Model: c.Model, Slowdown: 20}, ServedModelName: []string{harness.ModelName},
			EnablePerRequestMetrics: true, EnablePromptTokensDetails: true, EnableLora: true, LoraModules: []string{"<b class>=path"},
			KVTransferConfig: `{"kv_connector": "NixlConnector", "kv_role": "` + role + `"}`,
		})
		if err != nil {
			t.Fatal(err)
		}
		server := httptest.NewServer(engine)
		t.Cleanup(server.Close)
		t.Cleanup(engine.Close)
		pages = append(pages, c.Attach(server.URL).MetricsURL)
	}
	return r, append(pages, r.URL+"/metrics")
}

func TestPanelsFindSeriesAndNoAlertFiresForAttachedEngines(t *testing.T) {
	r, pages := attachedPair(t, "--slo-ttft=20s", "--slo-tpot=2s")
	prometheus := startPrometheus(t, pages...)
	keepBusy(t, r)
	// These cannot be known from outside an engine, and vLLM needs no prefill worker.
	awaitNumbers(t, prometheus, regexp.MustCompile(`baton_(engine_needs|gpu|cuda|access_file|step|prefill_token|startup|state|speculative|retracted|kv_transfer)_`))

	// An alert that would fire after its delay is pending from the first evaluation.
	var alerts struct {
		Result []struct{ Metric map[string]string }
	}
	askPrometheus(t, prometheus+"/api/v1/query?query="+url.QueryEscape("ALERTS"), &alerts)
	if len(alerts.Result) > 0 {
		t.Errorf("alerts: %v", alerts.Result)
	}
}

func TestTheStatusPageShowsEnginesDerivedStagesAndForwarding(t *testing.T) {
	r, _ := attachedPair(t)
	page := browser.Open(t, r.URL, 1300, 900)
	page.Await(`$("#device").textContent == "Engine" && /^vLLM \d.*adapters: <b class>$/.test($("td.device")?.textContent) && $("#derived").hidden`)
	r.Call("POST", "/v1/completions", harness.JSON{"model": harness.ModelName, "prompt": "hello", "max_tokens": 3, "allowed_token_ids": []int{7}}, nil)
	page.Await(`$("button.line .label")?.textContent == "forwarded" && !$("#derived").hidden && $(".bar.derived") != null`)
	page.Await(`$("[data-stage=prefill_transfer] .name").textContent == "transfer*" && $("[data-stage=prefill_forward] .name").textContent == "forward"`)
	if len(page.Errors) > 0 {
		t.Errorf("the page had errors: %q", page.Errors)
	}
}
