package reply

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/internal/hf/text/texttest"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

func options(t *testing.T) *output.Options {
	model, err := text.Load(texttest.Files())
	if err != nil {
		t.Fatal(err)
	}
	return &output.Options{Tokenizer: model.Tokenizer, Echo: true}
}

func apiOf(format api.Format) API {
	apis := APIs()
	return apis[slices.IndexFunc(apis, func(a API) bool { return a.Format == format })]
}

// spellChoice returns the whole reply, or else the events, of one choice.
func spellChoice(t *testing.T, req api.Request, deltas ...output.Delta) (documents []string) {
	var out bytes.Buffer
	w, o := NewWriter(&out), options(t)
	req.N, req.IncludeUsage, deltas[0].Prompt = 1, req.Stream, output.NewPrompt(o, []int32{64, 65}, "", 0, nil)
	header := Header{ID: "r", Choices: 1, Tokenizer: o.Tokenizer}
	stream, whole := apiOf(req.Format).NewStream(w, &req, header), apiOf(req.Format).NewWhole(&req, header)
	for _, delta := range deltas {
		if whole.Add(&delta); req.Stream {
			stream.Chunk(&delta, true)
		}
	}
	if req.Stream {
		stream.End(Ending{})
	} else {
		whole.Write(w, Ending{})
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(out.String(), "\n\ndata: [DONE]\n\n"), "\n\n") {
		if event = strings.TrimPrefix(event, "data: "); !json.Valid([]byte(event)) {
			t.Fatalf("not JSON: %s", event)
		}
		documents = append(documents, event)
	}
	return documents
}

func contains(t *testing.T, document string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(document, part) {
			t.Errorf("%s\nlacks %s", document, part)
		}
	}
}

func TestRepliesSayWhatComputedWhichTokens(t *testing.T) {
	from := func(fingerprint, version string, tokens int, finish output.Finish) output.Delta {
		source := &output.Source{SystemFingerprint: fingerprint, WeightVersion: version}
		return output.Delta{Source: source, Text: []byte("a"), Tokens: make([]int32, tokens), Finish: finish}
	}
	deltas := []output.Delta{from("old", "", 1, ""), from("old", "", 2, ""), from("new", `v"2`, 1, output.Length)}
	const versions = `"weight_version":"v\"2","weight_versions":[{"version":"default","start":0,"end":3},{"version":"v\"2","start":3,"end":4}]`
	for _, format := range []api.Format{api.Chat, api.Completion, api.Generate} {
		contains(t, spellChoice(t, api.Request{Format: format}, deltas...)[0], `"system_fingerprint":"new"`, versions)
		events := spellChoice(t, api.Request{Format: format, Stream: true}, deltas...)
		contains(t, events[1], `"system_fingerprint":"old"`)
		contains(t, events[2], versions)
		contains(t, events[len(events)-1], `"system_fingerprint":"new"`)
	}
	if plain := spellChoice(t, api.Request{}, from("old", "", 1, output.Stop))[0]; strings.Contains(plain, "weight_version") || strings.Contains(plain, "service_tier") {
		t.Errorf("a plain chat has fields that it did not ask for: %s", plain)
	}
	for _, event := range spellChoice(t, api.Request{Offline: true, Stream: true}, deltas...) {
		contains(t, event, `"service_tier":"flex"`)
	}
}

func TestAChoiceMayBeAbortedBeforeItsPromptIsScored(t *testing.T) {
	req := api.Request{Format: api.Completion, Echo: true, Logprobs: true, PromptLogprobs: true}
	contains(t, spellChoice(t, req, output.Delta{Finish: output.Abort})[0], `"text":"ab"`, `"token_logprobs":[null,null]`, `"finish_reason":"abort"`)
	req.Format = api.Generate
	contains(t, spellChoice(t, req, output.Delta{Finish: output.Abort})[0], `{"type":"abort"`, `"weight_versions":[]`)
}

// leaver takes so many writes, and then fails.
type leaver struct{ writes, largest int }

func (l *leaver) Write(data []byte) (int, error) {
	l.largest = max(l.largest, len(data))
	if l.writes--; l.writes < 0 {
		return 0, errors.New("gone")
	}
	return len(data), nil
}

func TestAHugeReplyGoesOutInPiecesUntilItsClientLeaves(t *testing.T) {
	o := options(t)
	prompt := output.NewPrompt(o, slices.Repeat([]int32{64}, 1<<18), "", 0, nil)
	const choices = 1 << 16 // some 400 GB
	for _, format := range []api.Format{api.Completion, api.Generate} {
		client := &leaver{writes: 400}
		w := NewWriter(client)
		req := &api.Request{Format: format, N: choices, Echo: true, Logprobs: true, PromptLogprobs: true, ReturnTokenIDs: true}
		whole := apiOf(format).NewWhole(req, Header{Choices: choices, Tokenizer: o.Tokenizer})
		for i := range choices {
			whole.Add(&output.Delta{Index: i, Prompt: prompt, Finish: output.Length})
		}
		whole.Write(w, Ending{})
		if w.Flush() == nil || client.largest > 2*Piece {
			t.Errorf("the largest write had %d bytes, and the error is %v", client.largest, w.Err())
		}
	}
}
