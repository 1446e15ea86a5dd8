// Package harness starts real baton processes on loopback for tests, and talks to them as
// a client would. Everything that it starts ends with the test.
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

// Patience bounds every wait. It is long so that a busy machine fails no test.
var Patience = time.Minute

// binaryVariable names a binary to test instead of building one, such as a -race build.
const binaryVariable = "E2E_BATON"

// Main builds the binary and runs the tests. Call it from TestMain.
func Main(m *testing.M) int { return withBinary(binaryVariable, "./cmd/baton", m.Run) }

// withBinary builds a command for the length of run, unless a variable names one already.
func withBinary(variable, command string, run func() int) int {
	if os.Getenv(variable) != "" {
		return run()
	}
	dir, err := os.MkdirTemp("", "baton-e2e-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, filepath.Base(command))
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, command)
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build %s: %v\n%s", command, err, output)
		return 1
	}
	os.Setenv(variable, binary)
	return run()
}

// Root is the repository's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Binary is the path of the baton under test.
func Binary() string { return os.Getenv(binaryVariable) }

// dependOnSources lists the product's folders. The test cache sees only what the test
// process itself opens, and would otherwise keep a pass after the binary has changed.
func dependOnSources() {
	for _, dir := range []string{"cmd", "internal", "router", "prefill", "decode", "kvtransfer", "proto"} {
		_ = filepath.WalkDir(filepath.Join(Root(), dir), func(string, fs.DirEntry, error) error { return nil })
	}
}

// Eventually waits until check returns nil, and fails the test with its last error otherwise.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Await waits until a condition holds.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("still waiting until %s", what)
		}
		return nil
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
