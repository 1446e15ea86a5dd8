//go:build compat

package compat

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func TestCommandsAndFlags(t *testing.T) {
	keeps(t, "baton decode --context-length is also $BATON_CONTEXT_LENGTH", func(t *testing.T, tr tree) facts {
		overlay, err := json.Marshal(harness.JSON{"Replace": harness.JSON{
			filepath.Join(tr.dir, "cmd/baton/list_flags.go"): filepath.Join(current().dir, "e2e/compat/testdata/list_flags.go"),
		}})
		must(t, err)
		path := harness.WriteFile(t, t.TempDir(), "overlay.json", string(overlay))
		return strings.Split(tr.run(t, "go", "run", "-buildvcs=false", "-ldflags=-s -w", "-overlay", path, "./cmd/baton"), "\n")
	})
}

// Variables that belong to no flag are found by their names in the product's sources.
func TestOtherVariables(t *testing.T) {
	variable := regexp.MustCompile(`"((?:HF|HUGGING_?FACE|TRANSFORMERS|OTEL|XDG|CUDA|CONDA|VIRTUAL|BATON)_[A-Z_]+)"`)
	keeps(t, "baton reads $HF_TOKEN", func(t *testing.T, tr tree) (found facts) {
		for _, match := range variable.FindAllStringSubmatch(tr.sources(t), -1) {
			found.add("baton reads $%s", match[1])
		}
		return found
	})
}

func TestComposeVariables(t *testing.T) {
	// A variable is substituted, or passed on by a key with no value. An image's default may move on.
	variable := regexp.MustCompile(`(?m)\$\{(\w+_IMAGE)|\$\{([A-Z_]+[^}]*)\}|^ +([A-Z_]+):$`)
	keeps(t, "compose reads BATON_PORT:-8000", func(t *testing.T, tr tree) (found facts) {
		for _, match := range variable.FindAllStringSubmatch(tr.read(t, "compose*.yaml"), -1) {
			found.add("compose reads %s", strings.Join(match[1:], ""))
		}
		return found
	})
}
