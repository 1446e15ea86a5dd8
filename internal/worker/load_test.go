package worker

import (
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/hf/text"
)

func TestRoutersHearOfOverridesAndParsers(t *testing.T) {
	w := loadWorker(t, Config{HFOverrides: `{"max_position_embeddings": 300, "eos_token_id": 77}`, ToolCallParser: "glm45", ReasoningParser: "qwen3"})
	defer w.loaded.device.Close()
	if m := w.loaded.describe(); m.GetContextLength() != 300 || m.GetToolCallParser() != "glm45" || m.GetReasoningParser() != "qwen3" {
		t.Errorf("the worker describes %v", m)
	}
	parsed, err := text.Load(w.loaded.textFiles)
	if err != nil || !slices.Contains(parsed.Generation.EOS, 77) {
		t.Errorf("a router would load %+v, %v", parsed, err)
	}
}
