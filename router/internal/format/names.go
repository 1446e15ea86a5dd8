package format

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Preference is what an operator has said of the models' formats. Its zero value says nothing.
type Preference struct {
	// calls are the formats that go by one name. The template picks among them.
	calls     []*Format
	reasoning *Reasoning
}

// The names are vLLM's and SGLang's, with "_" for "-".
var (
	callNames = map[string][]*Format{
		"hermes": {hermes}, "qwen": {hermes}, "qwen25": {hermes}, "granite4": {hermes},
		"llama3": {llama3}, "llama3_json": {llama3}, "llama4_json": {llama3},
		"qwen3_coder": {qwen3Coder}, "qwen3_xml": {qwen3Coder}, "step3p5": {qwen3Coder}, "mimo": {qwen3Coder}, "seed_oss": {seedOSS},
		"mistral": {mistralList, mistralSpacedList, mistralArgs, mistralCallID},
		"glm":     {glm45, glm47}, "glm45": {glm45, glm47}, "glm47": {glm47, glm45}, "poolside_v1": {glm45, glm47},
		"minimax": {minimaxM1}, "minimax_m1": {minimaxM1}, "minimax_m2": {minimaxM2},
		"deepseek_v3": {deepseekV3}, "deepseek_v31": {deepseekV31}, "deepseek_v32": {deepseekV32},
		"deepseekv3": {deepseekV3}, "deepseekv31": {deepseekV31}, "deepseekv32": {deepseekV32},
		"deepseek_v4": {deepseekV4, deepseekV41}, "deepseekv4": {deepseekV4, deepseekV41}, "deepseek_v41": {deepseekV41},
		"kimi_k2": {kimiK2}, "gemma4": {gemma4},
		"pythonic": {pythonic}, "llama4_pythonic": {pythonic}, "lfm2": {lfm2}, "olmo3": {olmo3},
		"openai": {harmony}, "gpt_oss": {harmony}, "harmony": {harmony},
		"granite": {granite}, "jamba": {jamba}, "nemotron": {nemotron}, "xlam": {xlam}, "phi4_mini_json": {phi4Mini},
	}
	reasoningNames = map[string]*Reasoning{
		"qwen3": think, "deepseek_v3": think, "deepseek_v4": think, "glm45": think, "glm47": think, "kimi_k2": think, "mimo": think,
		"nemotron_3": think, "nemotron_v3": think, "olmo3": think, "poolside_v1": think, "interns1": think, "holo2": think,
		"deepseek_r1": impliedThink, "qwen3_thinking": impliedThink, "minimax": impliedThink, "minimax_m2": impliedThink,
		"minimax_m2_append_think": impliedThink, "minimax_append_think": impliedThink, "step3": impliedThink, "step3p5": impliedThink,
		"mistral": mistralThink, "seed_oss": seedThink, "minimax_m3": minimaxThink, "kimi": kimiThink, "gemma4": gemmaThought,
		"openai_gptoss": channels, "gpt_oss": channels, "harmony": channels,
	}
)

// Named reads the values of --tool-call-parser and --reasoning-parser. One that is empty or
// "auto" leaves the choice to each model's template.
func Named(toolCallParser, reasoningParser string) (Preference, error) {
	calls, err := lookUp(callNames, "--tool-call-parser", toolCallParser)
	if err != nil {
		return Preference{}, err
	}
	reasoning, err := lookUp(reasoningNames, "--reasoning-parser", reasoningParser)
	return Preference{calls, reasoning}, err
}

func lookUp[T any](names map[string]T, flag, name string) (T, error) {
	found, ok := names[strings.ReplaceAll(strings.ToLower(name), "-", "_")]
	if !ok && name != "" && name != "auto" {
		return found, fmt.Errorf("%s %q is unknown: leave it out to have it found from the chat template, or use one of %s",
			flag, name, strings.Join(slices.Sorted(maps.Keys(names)), ", "))
	}
	return found, nil
}
