// Package scripted writes checkpoints that say what a test tells them to. They are ordinary
// Llama folders, so real workers run them, but their weights are built and not trained.
package scripted

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf8"
)

// endToken ends every reply.
const endToken = "</s>"

// Model is a script, and the text files that go with it.
type Model struct {
	// Template is the chat template.
	Template string
	// Tags and Special are the added tokens, which prompts may hold too. Special ones are
	// skipped when tokens become text.
	Tags, Special []string
	// Replies are the possible answers. The model gives the last whose cue is in the prompt,
	// or else the first, which needs no cue.
	Replies []Reply
}

// Reply is one answer, which is the same at any temperature. If the prompt ends in one of its
// tags, it goes on from there. Where a grammar forbids its next piece, the token is random.
type Reply struct {
	Cue string
	// Pieces are its tokens. They all differ, and each has more than one character.
	Pieces []string
}

// Write returns a temporary folder with the checkpoint.
func (m Model) Write(t testing.TB) string {
	t.Helper()
	if err := m.check(); err != nil {
		t.Fatal(err)
	}
	network := m.network()
	files := map[string][]byte{
		"config.json":           encode(network.config()),
		"model.safetensors":     network.safetensors(),
		"tokenizer.json":        encode(m.tokenizer()),
		"tokenizer_config.json": encode(object{"bos_token": "<s>", "eos_token": endToken}),
		"chat_template.jinja":   []byte(m.Template),
	}
	dir := t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// Token is the id of a piece, or -1 if the model lacks it.
func (m Model) Token(piece string) int32 { return int32(slices.Index(m.vocabulary(), piece)) }

func (m Model) check() error {
	if len(m.Replies) == 0 || len(m.Replies) > headSize {
		return fmt.Errorf("a scripted model has 1 to %d replies", headSize)
	}
	for r, reply := range m.Replies {
		if (r == 0) != (reply.Cue == "") || len(reply.Pieces) == 0 {
			return fmt.Errorf("reply %d: each needs pieces, and each but the first a cue", r)
		}
		for i, piece := range reply.Pieces {
			if utf8.RuneCountInString(piece) < 2 || slices.Contains(reply.Pieces[:i], piece) {
				return fmt.Errorf("reply %d: the piece %q is too short or comes twice", r, piece)
			}
		}
	}
	return nil
}

// added lists the tokens that the tokenizer finds in text. It spells all else byte by byte.
func (m Model) added() []string {
	added := slices.Concat([]string{"<s>", endToken}, m.Special, m.Tags)
	for _, reply := range m.Replies[1:] {
		added = append(added, reply.Cue)
	}
	return added
}

func (m Model) vocabulary() []string {
	var vocabulary []string
	for b := range 256 {
		vocabulary = append(vocabulary, fmt.Sprintf("<0x%02X>", b))
	}
	vocabulary = append(vocabulary, m.added()...)
	for _, reply := range m.Replies {
		for _, piece := range reply.Pieces {
			if !slices.Contains(vocabulary, piece) {
				vocabulary = append(vocabulary, piece)
			}
		}
	}
	return vocabulary
}

func (m Model) tokenizer() object {
	ids := object{}
	for id, token := range m.vocabulary() {
		ids[token] = id
	}
	var added []object
	for _, token := range m.added() {
		special := token == "<s>" || token == endToken || slices.Contains(m.Special, token)
		added = append(added, object{"id": ids[token], "content": token, "special": special})
	}
	return object{
		"added_tokens": added,
		"model":        object{"type": "BPE", "vocab": ids, "merges": []string{}, "byte_fallback": true},
		"decoder":      object{"type": "Sequence", "decoders": []object{{"type": "ByteFallback"}, {"type": "Fuse"}}},
	}
}

type object = map[string]any

func encode(value object) []byte {
	data, _ := json.Marshal(value) // It holds only strings, numbers, booleans and their collections.
	return data
}
