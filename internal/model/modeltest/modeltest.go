// Package modeltest gives tests a tiny random checkpoint of each architecture, and the
// log probabilities that transformers computes from it. tools/checkpoints makes both.
//
// Each checkpoint of [Names] and [Families] is a complete model folder: 320 tokens of byte-level BPE, a ChatML
// template with Hermes tool calls and <think>, and a context of 4,096 tokens.
package modeltest

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Names lists the checkpoints that release 3e08e8c can serve too.
func Names() []string {
	return []string{
		"llama", "llama3-rope", "llama-yarn", "llama-linear-bias",
		"qwen2", "qwen2-window", "qwen3", "qwen3-moe", "mistral", "gemma3",
	}
}

// Families lists the later checkpoints. Each has a published configuration or transformers' default, shrunk,
// and the published tensor names.
func Families() []string {
	return []string{
		// attention in every layer
		"gemma4", "gemma4-moe", "glm4-moe", "granite", "minimax-m2", "mistral3", "mixtral",
		"phi3", "phi4-mini", "qwen2.5-vl", "qwen3-vl", "qwen3-vl-moe",

		"gpt-oss", "gpt-oss-mxfp4",
		// recurrent layers
		"qwen3-next", "qwen3.5", "qwen3.5-moe", "nemotron-h", "nemotron-h-moe", "granite-hybrid",
	}
}

// Dir is the folder of a checkpoint, in the source tree. Do not write to it.
func Dir(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "testdata", name)
}

// Copy returns a temporary copy of a checkpoint's folder, for a test to change.
func Copy(t testing.TB, name string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(Dir(name))); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Scores are what a model makes of a prompt. Entry i is about the token after position i.
type Scores struct {
	// NextLogprobs are those of the prompt's own next tokens.
	NextLogprobs []float32 `json:"next_logprobs"`
	// BestTokens are the likeliest next tokens.
	BestTokens   []int32   `json:"best_tokens"`
	BestLogprobs []float32 `json:"best_logprobs"`
}

// Reference is a prompt, several windows long, and its scores from transformers in float32.
type Reference struct {
	Version int     `json:"version"`
	Tokens  []int32 `json:"tokens"`
	Scores
	// These are what [Reference.Error] gives for transformers itself when it runs in BF16.
	BF16MaxError  float64 `json:"bf16_max_error"`
	BF16MeanError float64 `json:"bf16_mean_error"`
}

// Expected returns the reference for a checkpoint, or for "smollm2", the real
// HuggingFaceTB/SmolLM2-135M-Instruct. Under LongRoPE, name+"-short" is a prompt that takes the short factors.
func Expected(t testing.TB, name string) Reference {
	t.Helper()
	var r Reference
	readJSON(t, Dir(name)+".json", &r)
	if r.Version != 1 {
		t.Fatalf("%s.json has version %d, want 1", name, r.Version)
	}
	return r
}

// Error is how far got's log probabilities are from the reference's. A NaN counts as infinitely far.
func (r Reference) Error(got Scores) (worst, mean float64) {
	for i := range r.NextLogprobs {
		for _, difference := range []float32{got.NextLogprobs[i] - r.NextLogprobs[i], got.BestLogprobs[i] - r.BestLogprobs[i]} {
			distance := math.Abs(float64(difference))
			if math.IsNaN(distance) {
				distance = math.Inf(1)
			}
			worst, mean = max(worst, distance), mean+distance
		}
	}
	return worst, mean / float64(2*len(r.NextLogprobs))
}
