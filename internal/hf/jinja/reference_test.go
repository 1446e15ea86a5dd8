//go:build integration

package jinja

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

func TestExpressionsEqualJinja2(t *testing.T) {
	script := exec.CommandContext(t.Context(), "python3", "-B", "../../../tools/textref/templates.py", "expressions")
	script.Stderr = os.Stderr
	out, err := script.Output()
	var reference struct {
		Values  []string
		Results map[string][]*string // for each value, or each pair
		Cases   string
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
	if t.Logf("%d expressions", count); count < 50_000 {
		t.Errorf("only %d expressions", count)
	}
}
