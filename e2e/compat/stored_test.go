//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/workload"
	"github.com/baton-serving/baton/internal/placement/profile"
)

func TestAProfileAndATraceThatTheReleaseSavedOpenWhole(t *testing.T) {
	t.Parallel()
	const requests = 6
	r := release.up(t)
	for i := range requests {
		r.Complete(harness.Completion(harness.Prompt(i%2, 1100+i), 10+i))
	}
	dir := t.TempDir()
	savedProfile := send(t, http.MethodGet, r.URL+"/admin/profile", adminKey, "").body
	profilePath := harness.WriteFile(t, dir, "profile.json", savedProfile)
	var savedTrace string
	harness.Await(t, "the export has every request", func() bool {
		savedTrace = send(t, http.MethodGet, r.URL+"/admin/requests?format=trace", adminKey, "").body
		return strings.Count(savedTrace, "\n") == requests
	})
	tracePath := harness.WriteFile(t, dir, "trace.jsonl", savedTrace)

	opened, err := profile.Open(profilePath)
	must(t, err)
	reencoded, err := json.Marshal(opened)
	must(t, err)
	compare(t, leavesOf(t, savedProfile), leavesOf(t, string(reencoded)))

	trace, err := workload.Open(tracePath, 0)
	must(t, err)
	if len(trace.Requests) != requests {
		t.Fatalf("the trace opens with %d of its %d requests", len(trace.Requests), requests)
	}
	for i, line := range slices.Collect(strings.Lines(savedTrace)) {
		got := trace.Requests[i]
		sharesPrefix := len(got.Blocks) >= 2 && slices.Equal(got.Blocks[:2], trace.Requests[0].Blocks[:2])
		if got.Input != 1100+i || got.Output != 10+i || sharesPrefix != (i%2 == 0) ||
			!strings.Contains(line, fmt.Sprintf(`"timestamp":%d,`, got.Arrival.Milliseconds())) {
			t.Errorf("the trace's line %s opens as %+v", line, got)
		}
	}

	var report struct{ Requests int }
	must(t, json.Unmarshal([]byte(current().run(t, current().binary, "plan", "--profile", profilePath, "--trace", tracePath, "--rate=1", "--json")), &report))
	if report.Requests != requests {
		t.Errorf("baton plan replays %d of the %d requests", report.Requests, requests)
	}
}

// leavesOf lists a profile's values, but for its version, which a migration may raise.
func leavesOf(t *testing.T, text string) (found facts) {
	var document harness.JSON
	must(t, json.Unmarshal([]byte(text), &document))
	delete(document, "version")
	walk("profile", document, func(path string, leaf any) { found.add("%s = %v", path, leaf) })
	return found
}
