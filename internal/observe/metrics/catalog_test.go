package metrics

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/baton-serving/baton/internal/observe/stage"
)

func signature(d Description) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", d.Name, d.Type, strings.Join(d.Labels, ",")))
}

// Users' dashboards depend on testdata/released.txt: lines are added to it, never changed.
func TestReleasedNamesAndLabelsStay(t *testing.T) {
	file, err := os.ReadFile("testdata/released.txt")
	if err != nil {
		t.Fatal(err)
	}
	released := strings.Split(strings.TrimSpace(string(file)), "\n")
	var current []string
	for _, d := range Catalog() {
		current = append(current, signature(d))
		if !slices.Contains(released, signature(d)) {
			t.Errorf("new; add it to testdata/released.txt: %s", signature(d))
		}
	}
	for _, line := range released {
		if !slices.Contains(current, line) {
			t.Errorf("released, and now changed or gone: %s", line)
		}
	}
}

func TestPagesServeExactlyTheCatalogFromTheStart(t *testing.T) {
	served := map[string]bool{}
	for _, source := range []Source{testRouter(t, RouterConfig{Access: oneTeam{}}), fullWorker(stage.Prefill), fullWorker(stage.Decode), sidecar()} {
		for _, dialect := range []string{"baton", "sglang", "vllm", "vllm-omni"} {
			parser := expfmt.NewTextParser(model.LegacyValidation)
			families, err := parser.TextToMetricFamilies(strings.NewReader(text(t, source, dialect)))
			if err != nil {
				t.Fatal(err)
			}
			for name, family := range families {
				for _, m := range family.GetMetric() {
					d := Description{Name: name, Type: strings.ToLower(family.GetType().String())}
					for _, label := range m.GetLabel() {
						d.Labels = append(d.Labels, label.GetName())
					}
					if !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") {
						served[signature(d)] = true
					}
				}
			}
		}
	}
	for _, d := range Catalog() {
		if !served[signature(d)] {
			t.Errorf("not served: %s", signature(d))
		}
		delete(served, signature(d))
	}
	if len(served) > 0 {
		t.Errorf("not in the catalog: %q", slices.Sorted(maps.Keys(served)))
	}
}

func TestAFeatureThatIsOffHasNoFamilies(t *testing.T) {
	w := plainWorker(stage.Decode, &WorkerSnapshot{Pools: []Pool{{Free: 16}}})
	pages := text(t, w, "baton") + text(t, w, "sglang") + text(t, testRouter(t, RouterConfig{}), "baton")
	for _, d := range Catalog() {
		if d.Condition != "" && strings.Contains(pages, "# TYPE "+d.Name+" ") {
			t.Errorf("%s is served, though only for when %s", d.Name, d.Condition)
		}
	}
}

func TestNativePagesPassPrometheusLint(t *testing.T) {
	for _, source := range []Source{testRouter(t, RouterConfig{Access: oneTeam{}}), fullWorker(stage.Decode)} {
		problems, err := promlint.New(strings.NewReader(text(t, source, "baton"))).Lint()
		if err != nil || len(problems) > 0 {
			t.Errorf("%v, %v", problems, err)
		}
	}
}
