//go:build compat

package compat

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// Each release keeps all that the one before it had, so the last one stands for them all.
var releaseCommit = flag.String("release", "3e08e8cc27d733f1aa96ab83e9087ea23cecf30b", "the last released commit")

// tree is a version of Baton: its sources, and the binary that is built from them.
type tree struct{ dir, binary string }

var release tree

func current() tree { return tree{dir: harness.Root(), binary: harness.Binary()} }

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	if release, err = buildRelease(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(harness.Main(m))
}

// buildRelease always uses one folder for one commit, so that Go's build cache serves later runs.
func buildRelease() (tree, error) {
	commit, err := current().output("git", "rev-parse", "--verify", *releaseCommit+"^{commit}")
	if err != nil {
		return tree{}, fmt.Errorf("the release is not in this clone's history; in a shallow clone, run git fetch --unshallow: %w", err)
	}
	commit = strings.TrimSpace(commit)
	cache, err := os.UserCacheDir()
	if err != nil {
		return tree{}, err
	}
	dir := filepath.Join(cache, "baton-test", "release-"+commit)
	built := tree{dir: dir, binary: filepath.Join(dir, "bin", "baton")}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return tree{}, err
	}
	unpack := `set -o pipefail; git archive "$1" | tar -x -C "$2"`
	if _, err := current().output("bash", "-c", unpack, "unpack", commit, dir); err != nil {
		return tree{}, err
	}
	_, err = built.output("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", built.binary, "./cmd/baton")
	return built, err
}

// output runs a program in the tree. An error has all that it printed.
func (tr tree) output(program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = tr.dir, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (tr tree) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := tr.output(program, args...)
	must(t, err)
	return output
}

// read returns all the files that match a pattern, one after another.
func (tr tree) read(t *testing.T, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(tr.dir, pattern))
	must(t, err)
	var all []byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		all = append(all, data...)
	}
	return string(all)
}

// sources returns the module's Go files that go into the binary, one after another.
func (tr tree) sources(t *testing.T) string {
	t.Helper()
	const listFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{end}}`
	var all strings.Builder
	for _, file := range strings.Fields(tr.run(t, "go", "list", "-buildvcs=false", "-deps", "-f", listFiles, "./cmd/baton")) {
		all.WriteString(tr.read(t, strings.TrimPrefix(file, module)))
	}
	return all.String()
}

// facts are lines that each say one thing that a user may rely on.
type facts []string

func (f *facts) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

// keeps fails for each fact about the release that does not hold for the working tree. The
// landmark is a fact about the release, which shows that the listing has found what it should.
func keeps(t *testing.T, landmark string, list func(*testing.T, tree) facts) {
	t.Helper()
	t.Parallel()
	released := list(t, release)
	if !slices.Contains(released, landmark) {
		t.Fatalf("the release's %d facts lack %q, so this test cannot read it", len(released), landmark)
	}
	compare(t, released, list(t, current()))
}

func compare(t *testing.T, released, now facts) {
	t.Helper()
	released = slices.Compact(slices.Sorted(slices.Values(released)))
	t.Logf("%d released facts", len(released))
	for _, fact := range released {
		if !slices.Contains(now, fact) {
			t.Errorf("released, and now gone or changed: %s", fact)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
