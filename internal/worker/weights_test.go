package worker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestOnlyAnotherTokenizerIsRefused(t *testing.T) {
	w := start(t, Config{})
	own := w.loaded.textFiles[tokenizerFile]
	var indented bytes.Buffer
	if err := json.Indent(&indented, own, "", "\t"); err != nil {
		t.Fatal(err)
	}
	var other map[string]any
	if err := json.Unmarshal(own, &other); err != nil {
		t.Fatal(err)
	}
	other["normalizer"] = map[string]any{"type": "Prepend", "prepend": "x"}
	changed, _ := json.Marshal(other)

	for name, c := range map[string]struct {
		content []byte
		refusal string
	}{
		"absent":      {nil, ""},
		"saved again": {indented.Bytes(), ""},
		"another":     {changed, "roll the workers"},
		"cut off":     {own[:len(own)/2], tokenizerFile},
	} {
		dir := modeltest.OtherWeights(t, w.cfg.Model, 1)
		path := filepath.Join(dir, tokenizerFile)
		err := os.Remove(path)
		if c.content != nil {
			err = os.WriteFile(path, c.content, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		if _, err := w.checkWeights(t.Context(), dir); (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}

func TestAMissingFolderIsNotLookedUpOnTheHub(t *testing.T) {
	var lookups atomic.Int32
	hub := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		lookups.Add(1)
		http.NotFound(reply, r)
	}))
	defer hub.Close()
	t.Setenv("HF_ENDPOINT", hub.URL)
	t.Setenv("HF_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	if err := os.Mkdir("checkpoints", 0o700); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"checkpoints/step-5", "./step-5", filepath.Join(t.TempDir(), "step-5")} {
		if _, err := findWeights(t.Context(), path); !strings.Contains(fmt.Sprint(err), "no such folder") || lookups.Load() > 0 {
			t.Errorf("%s: got %v after %d lookups", path, err, lookups.Load())
		}
	}
}
