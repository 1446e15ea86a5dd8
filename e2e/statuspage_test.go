//go:build integration

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/browser"
	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cluster/discovery"
)

const markup = `<img src=x class=injected><b class=injected>&amp;</b>`

func TestTheStatusPageShowsTheClusterLiveAndTextAsText(t *testing.T) {
	c := harness.New(t)
	p := c.Proxied(discovery.Prefill, "--served-model-name="+markup)
	d, r := c.Decode("--served-model-name="+markup), c.Router()
	page := browser.Open(t, r.URL, 1300, 900)
	page.Await(fmt.Sprintf(`$("#workers").textContent.includes(%q) && $("#models").textContent == %q`, d.ID, markup))
	page.Await(`$(".verdict").textContent == "Idle"`)

	fetchWith(t, http.MethodPost, r.URL+"/v1/completions", `{"prompt": "hello", "max_tokens": 3, "ignore_eos": true}`, "x-request-id", markup)
	page.Await(fmt.Sprintf(`$("button.line .id")?.textContent == %q`, markup))
	page.Eval(`$("button.line").click()`)
	page.Await(`["tokenize", "prefill_forward", "for decode pages", "decode_forward"].every((s) => $(".details").textContent.includes(s))`)
	page.Await(`$$(".details .bar").some((bar) => bar.offsetWidth > 20 && bar.offsetLeft > 0)`)
	page.Eval(`$("button.line").click()`)

	p.KV.Limit(20_000)
	slow := r.Begin(t.Context(), harness.Completion(harness.Prompt(1, 3000), 2, harness.JSON{"model": nil}))
	page.Await(`$("[data-stage=prefill_transfer] strong").textContent == "1" && $(".verdict").textContent == "Short of link bandwidth"`)
	p.KV.Limit(0)
	slow.Cancel()
	page.Await(`$$(".stage strong").every((count) => count.textContent == "0")`)

	// A grammar makes the tiny model's real answer a piece of markup.
	page.Eval(fmt.Sprintf(`const send = fetch;
		window.fetch = (url, init) => send(url, init.body ? {...init, body: JSON.stringify({...JSON.parse(init.body),
			response_format: {type: "json_schema", json_schema: {name: "x", schema: {const: %q}}}})} : init);
		$("#send").click()`, markup))
	page.Await(`$("#answer-note").textContent != ""`)
	if answer, note := page.Eval(`$("#answer").textContent`), page.Eval(`$("#answer-note").textContent`); !strings.Contains(answer.(string), markup) {
		t.Errorf("the answer is %q (%s)", answer, note)
	}

	page.Resize(390, 800)
	if page.Eval(`$(".injected") == null`) != true || page.Eval(`document.documentElement.scrollWidth <= 390`) != true || len(page.Errors) > 0 {
		t.Errorf("text became markup, the page is wider than a phone, or it had errors: %q", page.Errors)
	}
	for _, url := range page.Requests {
		if !strings.HasPrefix(url, r.URL+"/") {
			t.Errorf("the page loaded %s", url)
		}
	}
	r.Kill()
	page.Await(`$("#connection").textContent == "unreachable"`)
}

func TestTheStatusPageShowsRevisionsAPauseAndTeams(t *testing.T) {
	c := harness.New(t)
	c.Decode()
	r := c.Router("--admin-key=operator", "--tenants-file="+harness.WriteFile(t, t.TempDir(), "teams.yaml", "version: 1\ntenants: [{name: search, keys: [search-key]}]"))
	r.Key = "search-key"
	page := browser.Open(t, r.URL, 1300, 900)
	page.Await(`$("#connection").textContent == "locked"`)
	page.Eval(`$("#admin-key").value = "operator"; $("#unlock button").click()`)
	r.Complete(harness.Completion(harness.Prompt(1, 20), 2, harness.JSON{"service_tier": "flex"}))
	page.Await(`$$("button.line .label").map((label) => label.textContent).join() == "search,flex"`)

	c.Model = harness.OtherWeights(t, c.Model, 1)
	c.Decode()
	page.Await(`$$("#revisions small").map((share) => share.textContent).join() == "50%,50%" && $(".warning") == null`)

	r.Call(http.MethodPost, "/pause_generation", harness.JSON{"mode": "retract"}, nil)
	page.Await(`$(".verdict").textContent == "Paused" && $$(".state").every((state) => state.textContent == "paused") && $(".warning") == null`)
	r.Call(http.MethodPost, "/update_weights_from_disk", harness.JSON{"model_path": c.Model, "weight_version": markup}, nil)
	r.Call(http.MethodPost, "/continue_generation", harness.JSON{}, nil)
	page.Await(fmt.Sprintf(`$$("#revisions tr").length == 1 && $("#revisions").textContent.includes(%q)`, markup))

	page.Resize(390, 800)
	if page.Eval(`$(".injected") == null`) != true || page.Eval(`document.documentElement.scrollWidth <= 390`) != true {
		t.Error("text became markup, or the page is wider than a phone")
	}
}

func TestTheStatusPageAsksForKeys(t *testing.T) {
	c := harness.New(t)
	d, r := c.Decode(), c.Router("--admin-port=0", "--api-key=client", "--admin-key=operator")
	page := browser.Open(t, r.AdminURL, 1300, 900)
	for _, key := range []string{"client", "operator"} {
		page.Await(`$("#connection").textContent == "locked" && $("#workers").children.length == 0`)
		page.Eval(fmt.Sprintf(`$("#admin-key").value = %q; $("#unlock button").click()`, key))
	}
	page.Await(fmt.Sprintf(`$("#workers").textContent.includes(%q)`, d.ID))
	page.Eval(`$("#send").click()`)
	page.Await(`!$("#api-key").hidden && $("#send").textContent == "Send"`)
	page.Eval(`$("#api-key").value = "client"; $("#send").click()`)
	page.Await(`$("#answer-note").textContent.startsWith("First token after") && $$("button.line").length == 1`)
}
