//go:build integration

package text_test

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/hf/text"
)

// realModel loads SmolLM2, or the hub id or folder in TEXT_MODEL, and decodes into result
// what a command of the reference script prints for it.
func realModel(t testing.TB, command string, result any) *text.Model {
	cfg := hub.FromEnv(os.Getenv)
	cfg.NoWeights = true
	dir, err := hub.Resolve(t.Context(), cfg, cmp.Or(os.Getenv("TEXT_MODEL"), "HuggingFaceTB/SmolLM2-135M-Instruct"))
	if err != nil {
		t.Fatal(err)
	}
	script := exec.CommandContext(t.Context(), "python3", "-B", "../../../tools/textref/reference.py", command, dir)
	script.Env, script.Stderr = append(os.Environ(), "TOKENIZERS_PARALLELISM=false"), os.Stderr
	out, err := script.Output()
	if err == nil {
		err = json.Unmarshal(out, result)
	}
	if err != nil {
		t.Fatal(err)
	}
	files, err := text.ReadFiles(dir)
	if err != nil {
		t.Fatal(err)
	}
	m, err := text.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestRealTokenizerEqualsReference(t *testing.T) {
	var cases []struct {
		Text    string
		Special bool
		IDs     []int32
		Decoded *string
	}
	tok := realModel(t, "encode", &cases).Tokenizer
	if len(cases) < 5000 {
		t.Fatalf("only %d texts", len(cases))
	}
	for _, c := range cases {
		if got := tok.Encode(c.Text, c.Special); !slices.Equal(got, c.IDs) {
			t.Errorf("Encode(%+q)\n got %v\nwant %v", c.Text, got, c.IDs)
		}
		if got, want := tok.Decode(c.IDs, c.Special), *cmp.Or(c.Decoded, &c.Text); got != want {
			t.Errorf("Decode(%v)\n got %+q\nwant %+q", c.IDs, got, want)
		}
	}
}

func TestRealTemplateEqualsTransformers(t *testing.T) {
	var cases []struct {
		Messages, Tools, Kwargs json.RawMessage
		Generate                bool    `json:"add_generation_prompt"`
		Continue                bool    `json:"continue_final_message"`
		Prompt                  *string // nil if the template refuses
	}
	template := realModel(t, "chat", &cases).Template
	for i, c := range cases {
		got, err := template.Render(chat.Request{
			Messages: c.Messages, Tools: c.Tools, Kwargs: c.Kwargs, AddGenerationPrompt: c.Generate, ContinueFinalMessage: c.Continue,
		})
		if want := *cmp.Or(c.Prompt, new("")); got != want || (err != nil) != (c.Prompt == nil) {
			t.Errorf("case %d: %v\n got %q\nwant %q", i, err, got, want)
		}
	}
}

// BenchmarkEncode reports how many times faster Encode is than Hugging Face's tokenizers,
// each on one thread.
func BenchmarkEncode(b *testing.B) {
	var reference struct {
		Texts   []string
		Seconds float64
	}
	tok := realModel(b, "speed", &reference).Tokenizer
	var size int64
	for _, prompt := range reference.Texts {
		size += int64(len(prompt))
	}
	b.SetBytes(size)
	for b.Loop() {
		for _, prompt := range reference.Texts {
			tok.Encode(prompt, true)
		}
	}
	b.ReportMetric(float64(size)/1e6/reference.Seconds, "reference-MB/s")
	b.ReportMetric(reference.Seconds*float64(b.N)/b.Elapsed().Seconds(), "times-reference")
}
