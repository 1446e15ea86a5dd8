//go:build compat

package compat

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// Like a field, a header or parameter that the router does not know is ignored in silence.
// So each is given a value that must show: in an error, or in what the router then serves.
func TestHeadersAndParameters(t *testing.T) {
	const (
		prompt = `{"prompt": "a", "max_tokens": 1}`
		trace  = "0123456789abcdef0123456789abcdef"
	)
	useless := strings.Repeat("x", 1000)
	keeps(t, "a useless x-slo-ttft-ms gives 400", func(t *testing.T, tr tree) (found facts) {
		r := tr.up(t)
		completions := r.URL + "/v1/completions"
		for _, name := range []string{"x-request-id", "x-routing-key", "x-smg-routing-key", "x-slo-ttft-ms", "x-slo-tpot-ms"} {
			found.add("a useless %s gives %d", name, send(t, http.MethodPost, completions, apiKey, prompt, name, useless).status)
		}
		for _, query := range []string{"/admin/requests?limit", "/admin/requests?format", "/admin/profile?model"} {
			found.add("a useless %s gives %d", query, send(t, http.MethodGet, r.URL+query+"=x", adminKey, "").status)
		}
		found.add("a useless /model_info?model gives %d", send(t, http.MethodGet, r.URL+"/model_info?model=x", apiKey, "").status)

		got := send(t, http.MethodPost, completions, apiKey, prompt,
			"x-request-id", "mine", "x-custom-labels", `{"team": "red"}`, "traceparent", "00-"+trace+"-0123456789abcdef-01")
		found.add("x-request-id comes back as %q", got.header.Get("x-request-id"))
		for path, sign := range map[string]string{"/admin/requests/mine": trace, "/metrics": `team="red"`} {
			harness.Await(t, sign+" in "+path, func() bool {
				return strings.Contains(send(t, http.MethodGet, r.URL+path, adminKey, "").body, sign)
			})
		}
		return found
	})
}

// Most errors need a cluster in trouble, so their codes are looked for in the sources.
func TestErrorCodes(t *testing.T) {
	code := regexp.MustCompile(`(?:Errorf\([\w.]+,|Code:|Code =) ("[a-z_]+")`)
	released := code.FindAllStringSubmatch(release.sources(t), -1)
	if len(released) == 0 {
		t.Fatal("the release's sources have no error code")
	}
	now := current().sources(t)
	for _, match := range released {
		if !strings.Contains(now, match[1]) {
			t.Errorf("released, and now gone or changed: the error code %s", match[1])
		}
	}
}
