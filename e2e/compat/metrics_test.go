//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

// A live page lacks the families of features that are off, such as a GPU's. So the release's
// side is its reference, which CI generated from its catalog.
func TestMetricFamilies(t *testing.T) {
	const format = "the %s %s has the labels %q"
	var released, now facts
	row := regexp.MustCompile("(?m)^\\| `([^`]+)` \\| (\\w+) \\| ([^|]*) \\|")
	for _, match := range row.FindAllStringSubmatch(release.read(t, "docs/metrics.md"), -1) {
		labels := strings.Fields(strings.ReplaceAll(match[3], ",", " "))
		released.add(format, match[2], match[1], slices.Sorted(slices.Values(labels)))
	}
	for _, family := range metrics.Catalog() {
		now.add(format, family.Type, family.Name, family.Labels)
	}
	if len(released) == 0 {
		t.Fatal("the release's reference lists no family")
	}
	compare(t, released, now)
}

// Queries name label values and bucket bounds too.
func TestMetricSeries(t *testing.T) {
	keeps(t, `decode serves baton_queue_requests{queue="prealloc"}`, func(t *testing.T, tr tree) (found facts) {
		r := tr.up(t)
		pages := map[string]string{"router": r.URL + "/metrics"}
		for _, w := range r.Workers() {
			pages[w.Role] = w.MetricsURL
		}
		for process, url := range pages {
			for _, dialect := range []string{"baton", "sglang", "vllm", "vllm-omni"} {
				listSeries(&found, process, harness.Scrape(t, url+"/"+dialect))
			}
		}
		return found
	})
}

func listSeries(found *facts, process string, page harness.Metrics) {
	for name, family := range page.Families {
		if strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_") {
			continue
		}
		found.add("%s serves %s", process, name)
		for _, series := range family.GetMetric() {
			for label, value := range labelsOf(series) {
				// These differ from run to run: a status code, by whether a poll of /ready came early.
				if !slices.Contains([]string{"version", "pid", "code", "status_code"}, label) {
					found.add("%s serves %s{%s=%q}", process, name, label, value)
				}
			}
			for _, bucket := range series.GetHistogram().GetBucket() {
				found.add("%s serves %s{le=%v}", process, name, bucket.GetUpperBound())
			}
		}
	}
}

func TestRuleNames(t *testing.T) {
	name := regexp.MustCompile(`(?:record|alert): \S+`)
	keeps(t, "alert: BatonNoDecodeWorker", func(t *testing.T, tr tree) facts {
		return name.FindAllString(tr.read(t, "deploy/prometheus/rules.yaml"), -1)
	})
}
