//go:build integration

package e2e

import (
	"os/exec"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestOpenAIClientParsesStructuredRepliesAndToolCalls(t *testing.T) {
	r := harness.Up(t, nil, "--device=cpu", "--local-prefill=never")
	script := exec.CommandContext(t.Context(), "python3", "python/structured.py", r.URL)
	script.Stdout, script.Stderr = t.Output(), t.Output()
	if err := script.Run(); err != nil {
		t.Fatal(err)
	}
}
