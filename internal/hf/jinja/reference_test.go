//go:build integration

package jinja

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

func TestSmallTemplatesEqualJinja2(t *testing.T) {
	script := exec.CommandContext(t.Context(), "python3", "-B", "../../../tools/textref/templates.py", "small")
	script.Stderr = os.Stderr
	out, err := script.Output()
	var reference struct {
		Values  []string
		Results map[string][]*string // for each value, or each pair
		Cases   string
		Random  map[string]*string
	}
	if err == nil {
		err = json.Unmarshal(out, &reference)
	}
	if err != nil {
		t.Fatal(err)
	}
	if reference.Cases != readCases(t) {
		t.Error("testdata/cases.txt is not what Jinja2 gives: run make text-fixtures")
	}
	for source, want := range reference.Random {
		got, err := render(source, map[string]Value{"given": "G"}, testLimits)
		check(t, source, got, err, want)
	}
	count, values := 0, reference.Values
	for source, results := range reference.Results {
		for i, want := range results {
			setup := "{% set a = " + values[i%len(values)] + " %}"
			if len(results) > len(values) {
				setup = "{% set a, b = " + values[i/len(values)] + ", " + values[i%len(values)] + " %}"
			}
			got, err := render(setup+source, nil, testLimits)
			check(t, setup+source, got, err, want)
			count++
		}
	}
	if t.Logf("%d expressions and %d random templates", count, len(reference.Random)); count < 50_000 || len(reference.Random) < 500 {
		t.Error("too few were compared")
	}
}
