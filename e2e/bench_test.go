package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/cli/bench"
)

func TestBenchReplaysATraceWithItsSharedPrefixes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Prefill()
	c.Decode()
	router := c.Router()
	dir := t.TempDir()
	trace := harness.WriteFile(t, dir, "trace.jsonl", `{"timestamp": 0, "input_length": 1024, "output_length": 4, "hash_ids": [1, 2]}
{"timestamp": 10, "input_length": 1024, "output_length": 6, "hash_ids": [1, 3]}
`)
	page := filepath.Join(dir, "report.html")
	_, output := harness.Run(t, nil, "bench", "--url", router.URL, "--trace", trace, "--input-scale", "0.125", "--concurrency", "1", "--json", "--html", page)

	var report bench.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if report.Completed != 2 || report.PromptTokens != 256 || report.CachedTokens != 64 || report.OutputTokens != 10 {
		t.Errorf("got %s", output)
	}
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "prefill: prefill_forward") {
		t.Errorf("the page lacks the stages: %v", err)
	}
}
