//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These tests run shell scripts as stages. TestTheBundle, in e2e/cuda, runs the real ones.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testRunner(t *testing.T, limit time.Duration) *runner {
	return &runner{
		bundle: t.TempDir(), out: t.TempDir(), console: io.Discard,
		budget: budget{deadline: time.Now().Add(limit), shortest: 50 * time.Millisecond, rerun: time.Minute},
	}
}

func script(name, text string) stage {
	return stage{name: name, timeout: time.Minute, command: []string{"sh", "-c", text}}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(text)
}

// expect runs stages, and compares how each ended.
func expect(ctx context.Context, t *testing.T, r *runner, chosen []stage, want ...status) *summary {
	t.Helper()
	s, err := r.run(ctx, chosen)
	check(t, err)
	var got []status
	for _, e := range s.entries {
		got = append(got, e.outcome.status)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q\n%s", got, want, read(t, r.out, "all.log"))
	}
	return s
}

// cancelWhenReady ends a context once a stage has made the file "ready".
func cancelWhenReady(t *testing.T, r *runner) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if _, err := os.Stat(filepath.Join(r.bundle, "ready")); err == nil {
				return
			}
		}
	}()
	return ctx
}

func requireGone(t *testing.T, r *runner) {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(read(t, r.bundle, "pid")))
	check(t, err)
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("process %d is still there", pid)
	}
	if _, err := os.Stat(strings.TrimSpace(read(t, r.bundle, "tmp"))); !errors.Is(err, os.ErrNotExist) {
		t.Error("the stage's temporary folder is still there")
	}
}

// orphan leaves a process that has another session, has lost its parent, and ignores SIGABRT.
const orphan = `trap '' ABRT; echo $TMPDIR >tmp; (setsid sh -c 'echo $$ >pid; exec sleep 120' &); until [ -s pid ]; do sleep 0.01; done; `

func TestAStageThatPassesLeavesNothingBehind(t *testing.T) {
	r := testRunner(t, time.Hour)
	if s := expect(t.Context(), t, r, []stage{script("a", orphan)}, passed); !s.passed() {
		t.Errorf("the run failed:\n%s", s)
	}
	requireGone(t, r)
}

func TestASignalEndsTheStageAndStillGivesASummary(t *testing.T) {
	r := testRunner(t, time.Hour)
	chosen := []stage{script("a", orphan+"echo 'result: so far'; touch ready; exec sleep 120"), script("b", "")}
	s := expect(cancelWhenReady(t, r), t, r, chosen, cutShort, notRun)
	requireGone(t, r)
	if text := read(t, r.out, "summary.txt"); s.passed() || !strings.Contains(text, "so far") || !strings.Contains(text, "Still to run: run.sh a b") {
		t.Errorf("got\n%s", text)
	}
}

func TestAHangCostsOnlyItsOwnTimeout(t *testing.T) {
	r := testRunner(t, time.Hour)
	r.sanitizer = "true"
	hanging := script("a", "exec sleep 120")
	hanging.timeout = 100 * time.Millisecond
	s := expect(t.Context(), t, r, []stage{hanging, script("b", "")}, hung, passed)
	if s.passed() || s.entries[0].sanitized != nil {
		t.Errorf("want a failed run with no rerun, got\n%s", s)
	}
}

func TestTheLimitEndsTheRun(t *testing.T) {
	r := testRunner(t, 2*time.Second)
	if s := expect(t.Context(), t, r, []stage{script("a", "exec sleep 120"), script("b", "")}, cutShort, notRun); s.passed() {
		t.Error("the run passed")
	}
}

func TestAFailureKeepsTimeForItsRerun(t *testing.T) {
	r := testRunner(t, 50*time.Second) // less than a rerun may take
	r.sanitizer = filepath.Join(r.bundle, "sanitizer")
	check(t, os.WriteFile(r.sanitizer, []byte("#!/bin/sh\necho '========= ERROR SUMMARY: 0 errors'\n"), 0o755))
	s := expect(t.Context(), t, r, []stage{script("a", "exit 3"), script("b", "")}, failed, notRun)
	if text := s.String(); !strings.Contains(text, "under compute-sanitizer: passed, 0 errors") || !strings.Contains(text, "FAILED: a") {
		t.Errorf("got\n%s", text)
	}
}

func TestASanitizerThatRanNothingGivesNoVerdict(t *testing.T) {
	r := testRunner(t, time.Hour)
	r.sanitizer = "true"
	if s := expect(t.Context(), t, r, []stage{script("a", "exit 3")}, failed); !strings.Contains(s.String(), "compute-sanitizer: no verdict") {
		t.Errorf("got\n%s", s)
	}
}

func TestTheSummarySaysWhyDoctorFailed(t *testing.T) {
	doctor := script("a", "echo 'baton: no GPU: install the driver'; exit 1")
	s := expect(t.Context(), t, testRunner(t, time.Hour), []stage{doctor}, failed)
	if !strings.Contains(s.String(), "no GPU: install the driver") {
		t.Errorf("got\n%s", s)
	}
}

func TestATestStagePassesOnlyIfATestDid(t *testing.T) {
	for output, want := range map[string]status{
		"--- PASS: TestA (0.1s)":                  passed,
		"--- SKIP: TestA (0.1s)":                  skipped,
		"testing: warning: no tests to run\nPASS": failed,
	} {
		r := testRunner(t, time.Hour)
		check(t, os.WriteFile(filepath.Join(r.bundle, "checks"), []byte("#!/bin/sh\necho '"+output+"'\n"), 0o755))
		if s := expect(t.Context(), t, r, []stage{{name: "a", timeout: time.Minute, test: "TestA"}}, want); s.passed() != (want != failed) {
			t.Errorf("after %q:\n%s", output, s)
		}
	}
}

func TestRelativePathsAreThoseOfTheCallersFolder(t *testing.T) {
	here, bundle := t.TempDir(), t.TempDir()
	check(t, os.Mkdir(filepath.Join(here, "disk"), 0o755))
	t.Chdir(here)
	t.Setenv("BATON_CUDA_LIBRARY_PATH", "/opt/cuda:wheels")
	t.Setenv("BATON_KERNEL_CACHE_DIR", "cache")
	t.Setenv("TMPDIR", "disk")
	for python, want := range map[string]string{"venv/bin/python": here + "/venv/bin/python", "python3.12": "python3.12"} {
		t.Setenv("GPU_CHECK_PYTHON", python)
		r, err := newRunner(flags{Out: here, Limit: time.Hour})
		check(t, err)
		r.bundle, r.console = bundle, io.Discard
		const settings = `echo "$GPU_CHECK_PYTHON $BATON_CUDA_LIBRARY_PATH $BATON_KERNEL_CACHE_DIR ${TMPDIR%/*}" >settings`
		expect(t.Context(), t, r, []stage{script("a", settings)}, passed)
		want += fmt.Sprintf(" /opt/cuda:%[1]s/wheels %[1]s/cache %[1]s/disk\n", here)
		if got := read(t, bundle, "settings"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestChoosingStages(t *testing.T) {
	for args, want := range map[string]string{
		"checks":           "doctor bits accuracy wide families clusters packed ranks kvfp8 gauges sigterm rest",
		"speed":            "doctor llama mixture gptoss hybrid llama70 ranks pytorch transfer cpu loading",
		"large":            "packed llama70 ranks kvfp8",
		"cpu llama=1s cpu": "llama cpu",
		"lama":             "",
		"llama=3":          "",
		"llama=0s":         "",
	} {
		chosen, err := choose(strings.Fields(args))
		var names []string
		for _, s := range chosen {
			names = append(names, s.name)
		}
		if got := strings.Join(names, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%s gives %q and %v, want %q", args, got, err, want)
		}
	}
	chosen, err := choose([]string{"all", "llama=1s"})
	check(t, err)
	if len(chosen) != len(stages) || chosen[1].timeout != time.Second || chosen[0].timeout != stages[0].timeout {
		t.Errorf("got %+v", chosen)
	}
}

func TestTheManualListsEveryStageWithItsTimeout(t *testing.T) {
	page := read(t, "../../../docs/gpu-check.md")
	for _, s := range stages {
		row := "| `" + s.name + "` | " + strings.Join(s.groups, ", ") + " | " + strconv.Itoa(int(s.timeout.Seconds())) + " s |"
		var found bool
		if _, page, found = strings.Cut(page, row); !found {
			t.Fatalf("the next row should start with %s", row)
		}
	}
}

func TestALimitInWhichNothingCanRunIsRefused(t *testing.T) {
	for limit, fits := range map[time.Duration]bool{0: false, cleanupTime + shortestStage: false, time.Minute: true} {
		if err := (flags{Limit: limit}).Validate(); (err == nil) != fits {
			t.Errorf("--limit %v gives the error %v", limit, err)
		}
	}
}
