package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
)

// hubPatience is how long the hub has to show that a path is one of its models.
const hubPatience = 10 * time.Second

const tokenizerFile, configFile = "tokenizer.json", "config.json"

// checkedWeights are wanted weights, and where they were found.
type checkedWeights struct {
	discovery.Weights
	// dir is empty until they have been verified, and listing is what it held then.
	dir, listing string
}

// verify checks that the worker could take the weights. It reads them again only if their folder
// has changed, which a trainer may do while the worker waits for its turn.
func (w *Worker) verify(ctx context.Context, weights *checkedWeights) error {
	if weights.Digest == w.loaded.weights.Load().Digest {
		return nil // only their name is new
	}
	if weights.dir != "" && weights.listing == listFolder(weights.dir) {
		return nil
	}
	dir, err := findWeights(ctx, weights.Path)
	if err != nil {
		return err
	}
	listing := listFolder(dir)
	digest, err := w.checkFolder(ctx, dir)
	if err != nil {
		return err
	}
	if digest != weights.Digest {
		return fmt.Errorf("%s now holds other weights: their digest is %s, want %s", weights.Path, digest, weights.Digest)
	}
	weights.dir, weights.listing = dir, listing
	return nil
}

// checkWeights answers an operator's question about a path with the digest of its weights.
func (w *Worker) checkWeights(ctx context.Context, path string) (string, error) {
	dir, err := findWeights(ctx, path)
	if err != nil {
		return "", err
	}
	digest, err := w.checkFolder(ctx, dir)
	if err != nil {
		return "", err
	}
	if problem := w.problem.Load(); problem.GetDigest() == digest && w.problem.CompareAndSwap(problem, nil) {
		w.Notify()
		select {
		case w.mended <- struct{}{}:
		default:
		}
	}
	return digest, nil
}

// checkFolder reads a whole checkpoint. Checks take turns, since they share the machine with
// running requests.
func (w *Worker) checkFolder(ctx context.Context, dir string) (digest string, err error) {
	if err := w.checking.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer w.checking.Release(1)
	if err := w.loaded.checkTokenizer(dir); err != nil {
		return "", err
	}
	return w.loaded.model.CheckWeights(ctx, dir)
}

// checkTokenizer passes a folder that has no tokenizer, or the worker's however it was saved.
func (l *loaded) checkTokenizer(dir string) error {
	theirs, err := os.ReadFile(filepath.Join(dir, tokenizerFile))
	switch {
	case errors.Is(err, fs.ErrNotExist), bytes.Equal(theirs, l.textFiles[tokenizerFile]):
		return nil
	case err != nil:
		return err
	}
	files := maps.Clone(l.textFiles)
	files[tokenizerFile] = theirs
	parsed, err := text.Load(files)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if parsed.TokenizerFingerprint != l.info.GetFingerprint().GetTokenizer() {
		return fmt.Errorf("%s: %s differs from the running model's; only weights can be replaced in place, so roll the workers to this model", dir, tokenizerFile)
	}
	return nil
}

// findWeights resolves a path as --model is resolved, but does not take a mistyped folder for a
// reason to wait on the hub.
func findWeights(ctx context.Context, path string) (dir string, err error) {
	source := hub.FromEnv(os.Getenv)
	if _, err := os.Stat(path); err == nil {
		return hub.Resolve(ctx, source, path)
	}
	if parent, _, nested := strings.Cut(path, "/"); nested {
		if _, err := os.Stat(parent); err == nil {
			return "", fmt.Errorf("model %q: there is no such folder", path)
		}
	}
	lookup, cancel := context.WithTimeout(ctx, hubPatience)
	defer cancel()
	textOnly := source
	textOnly.NoWeights = true
	if _, err := hub.Resolve(lookup, textOnly, path); err != nil {
		if lookup.Err() != nil {
			return "", fmt.Errorf("model %q: there is no such folder, and the hub has not answered in %v", path, hubPatience)
		}
		return "", err
	}
	return hub.Resolve(ctx, source, path)
}

// listFolder changes when a file in dir is written, added or removed.
func listFolder(dir string) string {
	var listing strings.Builder
	entries, _ := os.ReadDir(dir) // a folder that is gone lists nothing
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil {
			fmt.Fprintln(&listing, entry.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return listing.String()
}
