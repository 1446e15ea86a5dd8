package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/hf/text"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/format"
)

const (
	textTimeout  = 30 * time.Second
	maxTextBytes = 256 << 20
)

// textFiles is a tokenizer, a chat template and generation defaults, loaded once for all
// workers that have the same files and name the same parsers.
type textFiles struct {
	digest       string
	model        *text.Model
	format       *format.Model
	grammars     grammar.Checker
	longestToken int
}

// textOf returns a worker's text files. A worker of release 3e08e8c states no digest, so its
// files must be fetched to be told from others.
func (f *Fleet) textOf(ctx context.Context, client batonv1.WorkerServiceClient, worker *batonv1.DescribeResponse) (*textFiles, error) {
	if worker.GetEngine().GetForwardAll() != "" {
		return &textFiles{}, nil
	}
	toolCalls, reasoning := worker.GetModel().GetToolCallParser(), worker.GetModel().GetReasoningParser()
	parsers := fmt.Sprintf(" %q %q", toolCalls, reasoning)
	digest := worker.GetModel().GetTextDigest() + parsers
	if known := f.knownText(digest); known != nil {
		return known, nil
	}
	f.loading.Lock()
	defer f.loading.Unlock()
	if known := f.knownText(digest); known != nil {
		return known, nil
	}
	files, err := fetchTextFiles(ctx, client)
	if err != nil {
		return nil, err
	}
	digest = text.Digest(files) + parsers
	if known := f.knownText(digest); known != nil {
		return known, nil
	}
	loaded := &textFiles{digest: digest}
	if loaded.model, err = text.Load(files); err != nil {
		return nil, err
	}
	preferred, err := format.Named(toolCalls, reasoning)
	if err != nil { // a later release may know more names
		f.cfg.Log.Warn("a worker names a parser that this router lacks, so its template decides", "model", worker.GetModel().GetName(), "error", err)
	}
	loaded.format = format.Detect(loaded.model.Template, loaded.model.Tokenizer, preferred)
	if found := loaded.format; found != nil && found.Calls != nil {
		f.cfg.Log.Info("found the model's format of tool calls", "model", worker.GetModel().GetName(), "format", found.Calls.Name())
	}
	for id := range int32(loaded.model.Tokenizer.Size()) {
		loaded.longestToken = max(loaded.longestToken, len(loaded.model.Tokenizer.Bytes(id)))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.texts[digest] = loaded
	return loaded, nil
}

func (f *Fleet) knownText(digest string) *textFiles {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.texts[digest]
}

// forgetTexts lets go of the files that no worker and no pool has.
func (f *Fleet) forgetTexts() {
	used := map[string]bool{}
	for _, p := range f.pools {
		used[p.latest.textDigest] = true
		for _, w := range p.workers {
			used[w.revision.textDigest] = true
		}
	}
	maps.DeleteFunc(f.texts, func(digest string, _ *textFiles) bool { return !used[digest] })
}

func fetchTextFiles(ctx context.Context, client batonv1.WorkerServiceClient) (map[string][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, textTimeout)
	defer cancel()
	stream, err := client.GetTextFiles(ctx, &batonv1.GetTextFilesRequest{})
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for total := 0; total <= maxTextBytes; {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		files[piece.GetName()] = append(files[piece.GetName()], piece.GetData()...)
		total += len(piece.GetData())
	}
	return nil, fmt.Errorf("they are over %d MiB", maxTextBytes>>20)
}
