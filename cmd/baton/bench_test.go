package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/cli/bench"
	"github.com/baton-serving/baton/internal/cli/workload"
)

func TestBenchSaysWhatItIgnoresAndHowLongItTakes(t *testing.T) {
	hour := workload.Synthetic{Requests: 60, Rate: 1.0 / 60}.Generate()
	for args, want := range map[string]string{
		"--trace=f --input-scale=0.5 --concurrency=1": "",
		"--trace=f --input-tokens=9 --concurrency=1":  "--input-tokens has no effect with --trace",
		"--trace=f --time-scale=2 --concurrency=1":    "--time-scale has no effect with --rate or --concurrency",
		"--output-scale=2 --concurrency=1":            "--output-scale has no effect without --trace",
		"--trace=f":                                   "sending 60 requests over ",
	} {
		var root cli
		k, err := newParser(&root).Parse(strings.Fields("bench " + args))
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(root.Bench.notes(k, bench.Config{Trace: hour, Concurrency: root.Bench.Load.Concurrency}), "\n")
		if !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestBenchChecksThePagesPathWithoutWritingIt(t *testing.T) {
	dir := t.TempDir()
	for path, valid := range map[string]bool{"page.html": true, "missing/page.html": false, ".": false} {
		if err := (&benchCmd{HTML: filepath.Join(dir, path)}).checkPage(); (err == nil) != valid {
			t.Errorf("%s: %v", path, err)
		}
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}
