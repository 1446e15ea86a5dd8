//go:build compat

package compat

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"

	"github.com/baton-serving/baton/e2e/harness"
)

const apiKey, adminKey = "client", "operator"

// up starts a split cluster that is all of one version, with its optional routes on.
func (tr tree) up(t *testing.T) *harness.Router {
	t.Helper()
	flags := []string{"--api-key=" + apiKey, "--admin-key=" + adminKey, "--pprof", "--custom-labels=team", "--local-prefill=never"}
	return harness.UpBinary(t, tr.binary, nil, slices.Concat(harness.WorkerFlags(harness.Model(t, nil)), flags)...)
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send takes further headers as names and values in turn.
func send(t *testing.T, method, url, key, body string, headers ...string) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+key)
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	return reply{response.StatusCode, response.Header, string(data)}
}

func labelsOf(series *dto.Metric) map[string]string {
	labels := map[string]string{}
	for _, pair := range series.GetLabel() {
		labels[pair.GetName()] = pair.GetValue()
	}
	return labels
}

func TestRoutes(t *testing.T) {
	// The router lists the others itself, since each has a series from the start.
	uncounted := []string{"/metrics", "/metrics/baton", "/metrics/sglang", "/metrics/vllm", "/metrics/vllm-omni", "/debug/pprof/", "/debug/pprof/symbol"}
	wildcard := regexp.MustCompile(`\{.*\}`)
	keeps(t, "router: POST /admin/workers/*/drain with the key operator gives 404", func(t *testing.T, tr tree) (found facts) {
		r := tr.up(t)
		// The workers come first, since one of the router's routes pauses them.
		for _, w := range r.Workers() {
			for _, path := range slices.Concat(uncounted, []string{"/health", "/ready"}) {
				url := strings.TrimSuffix(w.MetricsURL, "/metrics") + path
				found.add("%s: GET %s gives %d", w.Role, path, send(t, http.MethodGet, url, "none", "").status)
			}
		}
		for _, series := range r.Metrics().Families["baton_http_requests_total"].GetMetric() {
			labels := labelsOf(series)
			method, path := labels["method"], wildcard.ReplaceAllString(labels["endpoint"], "*")
			for _, key := range []string{"none", apiKey, adminKey} {
				found.add("router: %s %s with the key %s gives %d", method, path, key, send(t, method, r.URL+path, key, "").status)
			}
		}
		for _, path := range uncounted {
			found.add("router: GET %s gives %d", path, send(t, http.MethodGet, r.URL+path, adminKey, "").status)
		}
		return found
	})
}
