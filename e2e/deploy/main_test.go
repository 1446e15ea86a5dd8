//go:build deploy

package deploy

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestMain(m *testing.M) {
	switch name := filepath.Base(os.Args[0]); name {
	case runtimeName:
		fmt.Fprintln(os.Stderr, runContainer(os.Args[1:]))
		os.Exit(1)
	case "vllm", "sglang":
		fmt.Fprintln(os.Stderr, serveStandin(name))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// shell runs programs in the repository's root, with just the variables that it is given.
type shell struct {
	t   *testing.T
	env []string
}

func (s shell) with(env ...string) shell {
	return shell{s.t, append(append([]string(nil), s.env...), env...)}
}

func (s shell) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = harness.Root(), s.env, time.Second
	return cmd
}

// try returns the standard output. An error holds all that the program printed.
func (s shell) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (s shell) run(args ...string) string {
	s.t.Helper()
	began := time.Now()
	output, err := s.try(args...)
	check(s.t, err)
	if took := time.Since(began); took > 3*time.Second {
		s.t.Logf("%v: %.100s", took.Round(time.Second), strings.Join(args, " "))
	}
	return output
}

// refuses expects a program to fail, and to say why in these words.
func (s shell) refuses(words string, args ...string) {
	s.t.Helper()
	_, err := s.try(args...)
	if err == nil {
		s.t.Errorf("%s succeeded", strings.Join(args, " "))
	} else if _, printed, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(printed, words) {
		s.t.Errorf("want %q in: %v", words, err)
	}
}

// serve runs a daemon until the test ends. The end of its log is shown if the test fails.
func (s shell) serve(stop syscall.Signal, args ...string) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var log bytes.Buffer
	cmd := s.command(ctx, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, harness.Patience
	cmd.Cancel = func() error { return cmd.Process.Signal(stop) }
	s.t.Cleanup(cancel)
	check(s.t, cmd.Start())
	s.t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // the signal is its error
		if s.t.Failed() {
			s.t.Logf("%s:\n%s", args[0], tail(log.String()))
		}
	})
}

func tail(log string) string { return log[max(0, len(log)-2000):] }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(harness.Root(), path)
	}
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

// chat sends a chat request that must be answered in full, and returns its timeline.
func chat(t *testing.T, client *harness.Client) harness.Timings {
	t.Helper()
	var reply struct {
		Usage   harness.Usage
		Timings harness.Timings
	}
	client.Call("POST", "/v1/chat/completions", harness.JSON{
		"messages":   []harness.JSON{{"role": "user", "content": "Name three rivers of Europe, and their lengths."}},
		"max_tokens": 12, "ignore_eos": true, "return_timings": true,
	}, &reply)
	if reply.Usage.CompletionTokens != 12 {
		t.Fatalf("got %d tokens, want 12", reply.Usage.CompletionTokens)
	}
	return reply.Timings
}

// awaitWorkers waits until the router has just so many workers, all ready, and returns them.
func awaitWorkers(t *testing.T, client *harness.Client, prefill, decode int) (workers []workerInfo) {
	t.Helper()
	harness.Eventually(t, func() error {
		var reply struct{ Workers []workerInfo }
		client.Call("GET", "/admin/workers", nil, &reply)
		workers = reply.Workers
		ready := map[string]int{}
		for _, w := range workers {
			if w.State == "ready" {
				ready[w.Role]++
			}
		}
		if ready["prefill"] != prefill || ready["decode"] != decode || len(workers) != prefill+decode {
			return fmt.Errorf("want %d prefill and %d decode workers, have %+v", prefill, decode, workers)
		}
		return nil
	})
	return workers
}

type workerInfo struct{ ID, Role, State, Host, Version string }
