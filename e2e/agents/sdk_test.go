//go:build integration

package agents

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// program returns the command for a file in sdk/. The SDKs are set up only by their usual
// variables, and inherit no key, proxy or exporter from whoever runs the test.
func program(t *testing.T, r *harness.Router, file string, args ...string) *exec.Cmd {
	t.Helper()
	path := filepath.Join("sdk", file)
	_, err := os.ReadDir("sdk") // so that the test cache sees a change to any of them
	must(t, err)
	interpreter := "python3"
	if filepath.Ext(file) == ".mjs" {
		interpreter, path = "node", besideNodeModules(t, path)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, interpreter, append([]string{path}, args...)...)
	key := cmp.Or(r.Key, "unused")
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(),
		"OPENAI_BASE_URL=" + r.URL + "/v1", "OPENAI_API_KEY=" + key,
		"ANTHROPIC_BASE_URL=" + r.URL, "ANTHROPIC_API_KEY=" + key,
		// The Agents SDK would upload traces to OpenAI. The others export none unless a program sets that up.
		"OPENAI_AGENTS_DISABLE_TRACING=true",
	}
	cmd.Stderr = t.Output()
	return cmd
}

// besideNodeModules copies a module to where its imports resolve.
func besideNodeModules(t *testing.T, path string) string {
	t.Helper()
	modules := os.Getenv("SDK_NODE_MODULES")
	if modules == "" {
		t.Fatal("SDK_NODE_MODULES must name the node_modules folder that .ci/setup/sdks.sh installs")
	}
	source, err := os.ReadFile(path)
	must(t, err)
	dir := t.TempDir()
	must(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	return harness.WriteFile(t, dir, filepath.Base(path), string(source))
}

// A process is a running program. It ends with the test.
type process struct {
	done chan struct{}
	err  error // set before done closes
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	must(t, cmd.Start())
	p := &process{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() { <-p.done })
	return p
}

// await waits for something that must happen while the program runs.
func (p *process) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Await(t, what, func() bool {
		select {
		case <-p.done:
			t.Fatalf("the program ended (%v) before %s", p.err, what)
		default:
		}
		return holds()
	})
}

func (p *process) wait(t *testing.T) {
	t.Helper()
	<-p.done
	must(t, p.err)
}

// A transcript is what an SDK has told its user of one tool loop.
type transcript struct {
	// Reasoning, Text and Arguments join the streamed deltas of all the replies.
	Reasoning, Text, Arguments string
	// Ran lists the tools that were run, and Answer is the SDK's final output.
	Ran, Answer string
}

// A loopRun is a program that runs the tool loop with one model after another. It prints the
// model's name, and then each piece of the transcript as soon as it has it.
type loopRun struct {
	*process
	t      *testing.T
	output string // the file that it prints to
}

func startLoops(t *testing.T, r *harness.Router, file string, models []string) loopRun {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	cmd := program(t, r, file, models...)
	cmd.Stdout = output
	return loopRun{start(t, cmd), t, output.Name()}
}

// transcript is what the program has printed so far about a model.
func (r loopRun) transcript(model string) (all transcript) {
	r.t.Helper()
	output, err := os.ReadFile(r.output)
	must(r.t, err)
	var piece struct {
		Model string // stays until a line names another
		transcript
	}
	for line := range bytes.Lines(output[:bytes.LastIndexByte(output, '\n')+1]) {
		piece.transcript = transcript{}
		must(r.t, json.Unmarshal(line, &piece))
		if piece.Model == model {
			all.Reasoning += piece.Reasoning
			all.Text += piece.Text
			all.Arguments += piece.Arguments
			all.Ran += piece.Ran
			all.Answer += piece.Answer
		}
	}
	return all
}
