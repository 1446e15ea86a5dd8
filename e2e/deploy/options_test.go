//go:build deploy

package deploy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestChartGivesTheModelsOptionsToWhateverRunsIt(t *testing.T) {
	const (
		values    = "model.toolCallParser=hermes,model.reasoningParser=qwen3,model.hfOverrides.rope_theta=1000000"
		overrides = `={"rope_theta":1000000}`
	)
	has := func(who string, args []string, more ...string) {
		for _, want := range append(more, "--tool-call-parser=hermes", "--reasoning-parser=qwen3") {
			if !slices.Contains(args, want) {
				t.Errorf("%s lacks %s: %s", who, want, args)
			}
		}
	}
	has("a worker", workerPods(t, values)[0].Spec.Containers[0].Args, "--hf-overrides"+overrides)
	vllm, sglang := workerPods(t, withEngine("vllm", values))[1].Spec, workerPods(t, withEngine("sglang", values))[1].Spec
	has("a sidecar", vllm.Containers[0].Args)
	has("vLLM", vllm.InitContainers[0].Args, "--hf-overrides"+overrides, "--enable-auto-tool-choice")
	has("SGLang", sglang.InitContainers[0].Args, "--json-model-override-args"+overrides)
}

func TestChartAllowsOnlyTheNamedOrigins(t *testing.T) {
	sh := shell{t, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}}
	router := func(values ...string) string {
		return sh.run(append([]string{"helm", "template", chart, "--show-only=templates/router.yaml"}, values...)...)
	}
	if strings.Contains(router(), "--allowed-origins") {
		t.Error("an origin is allowed by default")
	}
	if got := router("--set=router.allowedOrigins={https://a.test,*}"); !strings.Contains(got, "--allowed-origins=https://a.test") || !strings.Contains(got, "--allowed-origins=*") {
		t.Errorf("the router is\n%s", got)
	}
}
