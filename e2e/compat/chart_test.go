//go:build compat

package compat

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const chart = "deploy/helm/baton"

func TestChartDefaults(t *testing.T) {
	keeps(t, "values.workers.drainSeconds = 60", func(t *testing.T, tr tree) (found facts) {
		for _, file := range []string{"values", "values-cpu"} {
			var values map[string]any
			must(t, yaml.Unmarshal([]byte(tr.read(t, chart+"/"+file+".yaml")), &values))
			listDefaults(&found, file, values)
		}
		return found
	})
}

// listDefaults takes a list or an empty map whole, since an addition to it changes a default.
func listDefaults(found *facts, path string, values map[string]any) {
	for key, value := range values {
		if group, ok := value.(map[string]any); ok && len(group) > 0 {
			listDefaults(found, path+"."+key, group)
		} else {
			found.add("%s.%s = %v", path, key, value)
		}
	}
}

// walk calls visit for each leaf of a decoded document. All items of a list share a path.
func walk(path string, node any, visit func(path string, leaf any)) {
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			walk(path+"."+key, child, visit)
		}
	case []any:
		for _, child := range node {
			walk(path+"[]", child, visit)
		}
	default:
		visit(path, node)
	}
}

// The schema may keep a value that the templates have stopped reading. So each value of the
// release's schema is set in turn, and must do no less than it did.
func TestChartValues(t *testing.T) {
	t.Parallel()
	var root schema
	must(t, json.Unmarshal([]byte(release.read(t, chart+"/values.schema.json")), &root))
	before, now := newRenderer(t, release), newRenderer(t, current())
	if now.effect("workers.drainSeconds=1") != effective || now.effect(`fullnameOverride=""`) != accepted || now.effect("unknown=1") != refused {
		t.Fatal("this test cannot tell the effect of a value")
	}
	for _, setting := range root.settings("", root.Definitions) {
		if got := now.effect(setting); got < effective {
			if had := before.effect(setting); got < had {
				t.Errorf("the chart value %s was %s, and is now %s", setting, had, got)
			}
		}
	}
}

// effect is what setting a value does, from least to most.
type effect int

const (
	refused effect = iota
	accepted
	effective
)

func (e effect) String() string { return [...]string{"refused", "without effect", "in effect"}[e] }

// renderer renders a chart on two bases, since some values count only when a part is on,
// and others only when it is off.
type renderer struct {
	tree
	bases, manifests []string
}

func newRenderer(t *testing.T, tr tree) renderer {
	r := renderer{tree: tr, bases: []string{
		"--values=" + filepath.Join(release.dir, "e2e/deploy/testdata/everything.yaml"),
		"--set=auth.clusterSecret.name=fixed", // or each rendering would draw a secret
	}}
	for _, base := range r.bases {
		r.manifests = append(r.manifests, tr.run(t, "helm", "template", "baton", chart, base))
	}
	return r
}

func (r renderer) effect(setting string) effect {
	most := refused
	for i, base := range r.bases {
		manifests, err := r.output("helm", "template", "baton", chart, base, "--set-json="+setting)
		if err != nil {
			continue
		}
		if manifests != r.manifests[i] {
			return effective
		}
		most = accepted
	}
	return most
}

// An upgrade fails if a selector has changed, and users' own objects refer to the names.
func TestChartObjects(t *testing.T) {
	everything := filepath.Join(release.dir, "e2e/deploy/testdata/everything.yaml")
	keeps(t, "Service baton exists", func(t *testing.T, tr tree) (found facts) {
		manifests := tr.run(t, "helm", "template", "baton", chart) + tr.run(t, "helm", "template", "baton", chart, "--values", everything)
		for manifest := range strings.SplitSeq(manifests, "\n---\n") {
			var object struct {
				Kind     string
				Metadata struct{ Name string }
				Spec     struct{ Selector, Ports any }
			}
			must(t, yaml.Unmarshal([]byte(manifest), &object))
			name := object.Kind + " " + object.Metadata.Name
			found.add("%s exists", name)
			found.add("%s selects %v", name, object.Spec.Selector)
			walk("ports", object.Spec.Ports, func(path string, leaf any) { found.add("%s has %s = %v", name, path, leaf) })
		}
		return found
	})
}
