//go:build deploy

package deploy

import (
	"slices"
	"testing"
)

func TestChartGivesTheTemplateToWhateverCanTakeIt(t *testing.T) {
	const kwargs = `--default-chat-template-kwargs={"enable_thinking":false}`
	// Kubernetes reads $$ as $.
	for value, flag := range map[string]string{"/data/own.jinja": "--chat-template=/data/own.jinja", "$(A) {{ a }}": "--chat-template=$$(A) {{ a }}"} {
		values := "model.defaultChatTemplateKwargs.enable_thinking=false,model.chatTemplate=" + value
		vllm, sglang := workerPods(t, withEngine("vllm", values))[1].Spec, workerPods(t, withEngine("sglang", values))[1].Spec
		for who, args := range map[string][]string{
			"a worker":  workerPods(t, values)[0].Spec.Containers[0].Args,
			"a sidecar": sglang.Containers[0].Args,
			"vLLM":      vllm.InitContainers[0].Args,
			"SGLang":    sglang.InitContainers[0].Args,
		} {
			takesIt := who != "SGLang" || value[0] == '/'
			if slices.Contains(args, flag) != takesIt || !slices.Contains(args, kwargs) {
				t.Errorf("with %s, %s has %q", value, who, args)
			}
		}
	}
}
