//go:build integration

package chat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

func TestPublishedTemplatesEqualTransformers(t *testing.T) {
	folder := os.Getenv("PUBLISHED_TEMPLATES")
	if folder == "" {
		t.Fatal("PUBLISHED_TEMPLATES must name a folder of .jinja files; .ci/run fetches one")
	}
	script := exec.CommandContext(t.Context(), "python3", "-B", "../../../tools/textref/templates.py", "published", folder)
	script.Stderr = os.Stderr
	out, err := script.Output()
	var reference struct {
		Requests []referenceRequest
		Prompts  map[string][]*string // by file; nil where transformers fails
	}
	if err == nil {
		err = json.Unmarshal(out, &reference)
	}
	if err != nil {
		t.Fatal(err)
	}
	equal, refused := 0, 0
	for path, prompts := range reference.Prompts {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		template := New(map[string]Source{DefaultName: {Text: string(source)}}, testTokens, nil)
		for i, want := range prompts {
			request := reference.Requests[i].request()
			request.Now = time.Date(2025, 3, 7, 14, 5, 9, 0, time.UTC)
			switch got, err := template.Render(request); {
			case want == nil && err != nil:
				refused++
			case want == nil:
				t.Errorf("%s, request %d: transformers fails, and Baton does not", filepath.Base(path), i)
			case err != nil || got != *want:
				at := max(commonPrefix(got, *want)-40, 0)
				t.Errorf("%s, request %d: %v\n got …%.120q\nwant …%.120q", filepath.Base(path), i, err, got[at:], (*want)[at:])
			default:
				equal++
			}
		}
	}
	t.Logf("%d templates: %d equal prompts, and %d requests that both refuse", len(reference.Prompts), equal, refused)
	if equal <= 2*refused {
		t.Error("too few prompts were compared")
	}
}

func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
