//go:build integration

package format

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/chat"
)

// The formats that some published templates must be found to have. Nil is one that Baton lacks.
var publishedFormats = map[string]*Format{
	"Qwen-Qwen3-0.6B": hermes, "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": hermes, "meta-llama-Llama-3.3-70B-Instruct": llama3,
	"tool_chat_template_llama4_json": llama3, "Qwen3-Coder": qwen3Coder, "Qwen3.5-4B": qwen3Coder, "ByteDance-Seed-OSS": seedOSS,
	"mistralai-Mistral-Nemo-Instruct-2407": mistralList, "mistral_7b_v0_3": mistralSpacedList,
	"Mistral-Small-3.2-24B-Instruct-2506": mistralCallID, "mistralai-Ministral-3-14B-Reasoning-2512": mistralArgs,
	"GLM-4.6": glm45, "GLM-4.7-Flash": glm47, "MiniMax-M1": minimaxM1, "MiniMax-M2": minimaxM2,
	"deepseekv3": deepseekV3, "tool_chat_template_deepseekr1": deepseekV3, "deepseek-ai-DeepSeek-V3.1": deepseekV31,
	"deepseek-ai-DeepSeek-V3.2": deepseekV32, "deepseek-ai-DeepSeek-V4": deepseekV4, "deepseekv4_1_flash": deepseekV41,
	"moonshotai-Kimi-K2": kimiK2, "google-gemma-4-31B-it": gemma4, "openai-gpt-oss-120b": harmony,
	"tool_chat_template_llama3.2_pythonic": pythonic, "tool_chat_template_llama4_pythonic": pythonic, "LFM2.5-8B-A1B": lfm2, "olmo3_instruct": olmo3,
	"glm4moe": glm45, "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": qwen3Coder, "NVIDIA-Nemotron-Nano-v2": nemotron, "qwen3_vl": hermes,
	"ibm-granite-granite-3.3-2B-Instruct": granite, "ibm-granite-granite-4.0": hermes, "tool_chat_template_phi4_mini": phi4Mini,
	"Apertus-8B-Instruct": nil, "Cohere2MoE": nil, "meetkai-functionary-medium-v3.1": nil, "muse-spark": nil, "upstage-Solar-Open-100B": nil,
}

// TestPublishedTemplates finds each template's format. That must then read what the template
// writes, and the template must take back what Baton returns, whole or cut.
func TestPublishedTemplates(t *testing.T) {
	root := os.Getenv("PUBLISHED_TEMPLATES")
	if root == "" {
		t.Fatal("PUBLISHED_TEMPLATES must name the folder of published chat templates")
	}
	counts, missing := map[string]int{}, maps.Clone(publishedFormats)
	err := fs.WalkDir(os.DirFS(root), ".", func(file string, _ fs.DirEntry, err error) error {
		name, isTemplate := strings.CutSuffix(path.Base(file), ".jinja")
		if err != nil || !isTemplate {
			return err
		}
		source, err := os.ReadFile(path.Join(root, file))
		if err != nil {
			return err
		}
		template, err := chat.Compile(map[string]string{chat.DefaultName: string(source)}, map[string]string{"bos_token": "", "eos_token": "</s>"})
		if err != nil {
			counts["does not compile"]++
			return nil //nolint:nilerr // package chat's sweep judges that
		}
		m := Detect(template, vocabulary{}, Preference{})
		if want, listed := publishedFormats[name]; listed && m.Calls != want {
			t.Errorf("%s has the format %s", file, verdict(m))
		}
		delete(missing, name)
		counts[verdict(m)]++
		t.Log(file, verdict(m))
		// That one puts nothing between two arguments.
		if m.Calls != nil && !m.Guessed && name != "tool_chat_template_gemma3_pythonic" {
			checkPublished(t, file, m)
		}
		return nil
	})
	if err != nil || len(missing) > 0 {
		t.Errorf("these were not found: %v, %v", slices.Sorted(maps.Keys(missing)), err)
	}
	t.Log(counts)
}

func verdict(m *Model) string {
	switch {
	case m.Calls != nil && m.Guessed:
		return "described: " + m.Calls.name
	case m.Calls != nil:
		return m.Calls.name
	case m.ShowsTools:
		return "unknown"
	}
	return "no tools"
}

func checkPublished(t *testing.T, file string, m *Model) {
	call := parsedCall{sampleID, "tide", `{"days": 2, "metric": true, "marks": ["a"], "place": {"depth": 1.5}, "port": "Fort William"}`}
	prompt, err := m.render(history(&answer{calls: []parsedCall{call}}))
	_, turn, _ := strings.Cut(prompt, sampleQuestion)
	starts := []string{m.Calls.open + m.Calls.call.opening("tide")[:1]}
	if !m.Calls.bare {
		starts = append([]string{" to=functions."}, m.Calls.triggers()...)
	}
	for _, start := range starts {
		if at := strings.Index(turn, start); at >= 0 {
			turn = turn[at:]
			break
		}
	}
	got := parse(m.Expect("", Request{Tools: tools}), turn)
	if err != nil || len(got.calls) != 1 || !sameJSON(got.calls[0].arguments, call.arguments) {
		t.Errorf("%s writes %.300q, which gives %.300q: %v", file, turn, got, err)
		return
	}
	id := got.calls[0].id
	for _, returned := range []*answer{
		{calls: []parsedCall{{id, "tide", `{"port": "Ob`}}},
		{reasoning: "Hm.", text: "Looking.", calls: []parsedCall{{"toolu_01", "tide", "{}"}, {id, "clock", ""}}},
		{reasoning: "Hm"},
	} {
		if _, err := m.render(history(returned)); err != nil {
			t.Errorf("%s refuses %q: %v", file, returned, err)
		}
	}
}
