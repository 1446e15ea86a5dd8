//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

// startPrometheus scrapes the pages and evaluates the shipped rules, and returns its URL.
func startPrometheus(t *testing.T, pages ...string) string {
	var targets []string
	for _, page := range pages {
		targets = append(targets, strings.TrimSuffix(strings.TrimPrefix(page, "http://"), "/metrics"))
	}
	dir := t.TempDir()
	config, _ := json.Marshal(harness.JSON{
		"global":         harness.JSON{"scrape_interval": "1s", "evaluation_interval": "1s"},
		"rule_files":     []string{filepath.Join(harness.Root(), "deploy/prometheus/rules.yaml")},
		"scrape_configs": []harness.JSON{{"job_name": "baton", "static_configs": []harness.JSON{{"targets": targets}}}},
	})
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	prometheus := exec.CommandContext(t.Context(), "prometheus", "--config.file="+harness.WriteFile(t, dir, "config.yaml", string(config)),
		"--storage.tsdb.path="+dir, "--web.listen-address=127.0.0.1:0")
	prometheus.Stderr = log
	if err := prometheus.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = prometheus.Wait() })
	var address []string
	harness.Eventually(t, func() error {
		text, _ := os.ReadFile(log.Name())
		address = regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).FindAllString(string(text), 1)
		if address == nil || !strings.Contains(string(text), "Server is ready") {
			return fmt.Errorf("prometheus has logged:\n%s", text)
		}
		return nil
	})
	return "http://" + address[0]
}

func askPrometheus(t *testing.T, address string, data any) {
	t.Helper()
	if err := json.Unmarshal([]byte(fetchWith(t, http.MethodGet, address, "", "Accept", "application/json")), &struct{ Data any }{data}); err != nil {
		t.Fatal(err)
	}
}

// panelQueries returns every panel's queries, with the variables as Grafana would fill them in.
func panelQueries(t *testing.T) (queries []string) {
	files, _ := filepath.Glob(filepath.Join(harness.Root(), "deploy/grafana/dashboards/*.json"))
	variables := strings.NewReplacer("$namespace", ".*", "$model", harness.ModelName, "$__rate_interval", "5m")
	for _, file := range files {
		var dashboard struct {
			Panels []struct {
				Title, Type string
				Datasource  struct{ UID string }
				Targets     []struct{ Expr string }
			}
		}
		if text, err := os.ReadFile(file); err != nil || json.Unmarshal(text, &dashboard) != nil {
			t.Fatalf("%s cannot be read", file)
		}
		for _, panel := range dashboard.Panels {
			if panel.Type != "row" && (len(panel.Targets) == 0 || panel.Datasource.UID != "${datasource}") {
				t.Errorf("the panel %q has no query, or a fixed data source", panel.Title)
			}
			for _, target := range panel.Targets {
				queries = append(queries, variables.Replace(target.Expr))
			}
		}
	}
	return queries
}

// ruleQueries returns every rule's query. An alert's comes without its threshold, which a
// healthy cluster does not cross.
func ruleQueries(t *testing.T, prometheus string) (queries []string) {
	var loaded struct {
		Groups []struct {
			Rules []struct{ Type, Query string }
		}
	}
	askPrometheus(t, prometheus+"/api/v1/rules", &loaded)
	for _, group := range loaded.Groups {
		for _, rule := range group.Rules {
			if rule.Type == "alerting" {
				rule.Query = regexp.MustCompile(` [<>] [\d.]+$`).ReplaceAllString(rule.Query, "")
			}
			queries = append(queries, rule.Query)
		}
	}
	return queries
}

var histogramSuffix = regexp.MustCompile(`_(bucket|sum|count)$`)

// checkAgainstCatalog is for the queries that find series only in another kind of cluster, such as one with a GPU.
func checkAgainstCatalog(t *testing.T, query string) {
	catalog := metrics.Catalog()
	for _, selector := range regexp.MustCompile(`(?:^|[^:])(baton_\w+)(\{.*?\})?`).FindAllStringSubmatch(query, -1) {
		i := slices.IndexFunc(catalog, func(d metrics.Description) bool { return d.Name == histogramSuffix.ReplaceAllString(selector[1], "") })
		if i < 0 {
			t.Errorf("%s is not a metric: %s", selector[1], query)
			continue
		}
		for _, label := range regexp.MustCompile(`(\w+)[=!]`).FindAllStringSubmatch(selector[2], -1) {
			if label[1] != "namespace" && !slices.Contains(catalog[i].Labels, label[1]) {
				t.Errorf("%s has no label %s", selector[1], label[1])
			}
		}
	}
}

// keepBusy sends requests until the test ends.
func keepBusy(t *testing.T, r *harness.Router) {
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	for client := range 2 {
		clients.Go(func() {
			for n := 0; t.Context().Err() == nil; n++ {
				// The answer repeats itself, so that there are guesses to check.
				_, _ = r.Try(t.Context(), harness.Completion(harness.Prompt(2*n+client, 100), 30, harness.JSON{"logit_bias": harness.JSON{"7": 100}}))
			}
		})
	}
}

// awaitNumbers waits until every panel and rule finds a number, but for those of absent families.
func awaitNumbers(t *testing.T, prometheus string, absent *regexp.Regexp) {
	panels, rules := panelQueries(t), ruleQueries(t, prometheus)
	t.Logf("%d panel queries, %d rules", len(panels), len(rules))
	if len(panels) == 0 || len(rules) == 0 {
		t.Fatal("there is nothing to check")
	}
	queries := slices.Concat(panels, rules)
	harness.Eventually(t, func() error {
		queries = slices.DeleteFunc(queries, func(query string) bool {
			var answer struct{ Result []struct{ Value [2]any } }
			askPrometheus(t, prometheus+"/api/v1/query?query="+url.QueryEscape(query), &answer)
			if absent.MatchString(query) {
				checkAgainstCatalog(t, query)
				return true
			}
			return slices.ContainsFunc(answer.Result, func(s struct{ Value [2]any }) bool { return s.Value[1] != "NaN" })
		})
		if len(queries) > 0 {
			return fmt.Errorf("these find no number:\n%s", strings.Join(queries, "\n"))
		}
		return nil
	})
}

func TestEveryPanelAndRuleFindsSeriesOnARealPrometheus(t *testing.T) {
	c := harness.New(t)
	c.Model = modeltest.Dir("qwen3.5") // so that the panels of recurrent state have series too
	p, d, r := c.Prefill(), c.Decode("--speculative-ngram=3"), c.Router("--slo-ttft=5s", "--slo-tpot=200ms")
	pages := []string{r.URL + "/metrics", p.MetricsURL, d.MetricsURL}
	prometheus := startPrometheus(t, pages...)
	keepBusy(t, r)
	awaitNumbers(t, prometheus, regexp.MustCompile(`baton_(gpu_|cuda_|access_file_|engine_info|engine_needs_|stage_derived_)`))

	for _, page := range pages {
		promtool := exec.Command("promtool", "check", "metrics")
		promtool.Stdin = strings.NewReader(fetchWith(t, http.MethodGet, page, "", "Accept", "text/plain"))
		if output, err := promtool.CombinedOutput(); err != nil {
			t.Errorf("promtool check metrics on %s: %v\n%s", page, err, output)
		}
	}
}
