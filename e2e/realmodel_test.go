//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/hf/hub"
)

const defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

func TestOpenAIClientStreamsFromTheDefaultModel(t *testing.T) {
	r := harness.Up(t, nil, "--device=cpu", "--local-prefill=never")
	script := exec.Command("python3", "python/chat.py", r.URL, "What is the capital of France?")
	script.Stderr = t.Output()
	output, err := script.Output()
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Model, Whole string
		Deltas       []string
		Usage        harness.Usage
		Timings      harness.Timings
	}
	if err := json.Unmarshal(output, &got); err != nil {
		t.Fatal(err)
	}
	t.Logf("answer: %q", got.Whole)
	if got.Model != defaultModel || !strings.Contains(got.Whole, "Paris") || len(got.Deltas) < 2 || strings.Join(got.Deltas, "") != got.Whole {
		t.Errorf("got %s", output)
	}

	pids := map[string]int{}
	for _, w := range r.Workers() {
		pids[w.ID] = w.PID
		computed := harness.Scrape(t, w.MetricsURL).Sum("baton_prefill_tokens_total", "source=computed")
		if w.Role == "decode" && computed != 0 || w.Role == "prefill" && int(computed) < got.Usage.PromptTokens {
			t.Errorf("%s computed %v tokens for a prompt of %d", w.ID, computed, got.Usage.PromptTokens)
		}
	}
	prompt, tokens := pids[got.Timings.Worker("prefill_forward")], pids[got.Timings.Worker("decode_forward")]
	if prompt == 0 || tokens == 0 || prompt == tokens {
		t.Errorf("the prompt was computed in process %d and the tokens in %d", prompt, tokens)
	}
}

func TestWorkerMemoryIsWeightsPoolAndLittleElse(t *testing.T) {
	const (
		poolTokens      = 2048
		kvBytesPerToken = 30 * 2 * 3 * 64 * 2 // layers, K and V, heads, head size, F16
		allowance       = 200e6
	)
	dir, err := hub.Resolve(t.Context(), hub.FromEnv(os.Getenv), defaultModel)
	if err != nil {
		t.Fatal(err)
	}
	weights, err := os.Stat(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	r := harness.Up(t, nil, "--device=cpu", "--local-prefill=never", "--served-model-name="+harness.ModelName,
		"--max-total-tokens="+strconv.Itoa(poolTokens))

	// Fill the pool, with full prefill chunks and a batch of decodes.
	var requests []*harness.Pending
	for i, length := range []int{1200, 100, 100, 100, 100, 100, 100, 100, 100} {
		requests = append(requests, r.Begin(t.Context(), harness.Completion(harness.Prompt(i, length), 16)))
	}
	for _, request := range requests {
		result(t, request)
	}
	for _, w := range r.Workers() {
		peak := memory(t, w.PID, "VmHWM")
		rest := peak - weights.Size() - poolTokens*kvBytesPerToken
		t.Logf("%s: peak %d MB, of which %d MB besides weights and KV", w.Role, peak/1e6, rest/1e6)
		if rest > allowance {
			t.Errorf("%s is past its allowance", w.Role)
		}
	}
}

// memory reads a field of a process's status on Linux, in bytes.
func memory(t *testing.T, pid int, field string) int64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Fatal(err)
	}
	_, value, _ := strings.Cut(string(status), field+":")
	var kib int64
	if _, err := fmt.Sscan(value, &kib); err != nil {
		t.Fatal(err)
	}
	return kib << 10
}
