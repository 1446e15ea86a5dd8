//go:build deploy

package deploy

import (
	"encoding/json"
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

func TestChartGivesEachRoleItsOwnStatePool(t *testing.T) {
	const interval, ratio, slots = "--mamba-track-interval=512", "--mamba-full-memory-ratio=0.2", "--max-mamba-cache-size=512"
	pods := workerPods(t, "workers.extraArgs={"+interval+"},prefill.extraArgs={"+ratio+"},decode.extraArgs={"+slots+"}")
	for i, want := range [][]string{{interval, ratio}, {interval, slots}} {
		got := slices.DeleteFunc(pods[i].Spec.Containers[0].Args, func(arg string) bool { return !strings.Contains(arg, "mamba") })
		if !slices.Equal(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestComposeGivesWorkersTheFlagsOfRecurrentState(t *testing.T) {
	settings := []string{"BATON_MAX_MAMBA_CACHE_SIZE=12", "BATON_MAMBA_FULL_MEMORY_RATIO=0.5", "BATON_MAMBA_TRACK_INTERVAL=64"}
	sh := shell{t, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}}.with(settings...)
	var config struct {
		Services map[string]struct{ Environment map[string]string }
	}
	check(t, json.Unmarshal([]byte(sh.run(compose("config", "--format=json")...)), &config))
	for _, role := range []string{"prefill", "decode"} {
		for _, setting := range settings {
			name, want, _ := strings.Cut(setting, "=")
			if got := config.Services[role].Environment[name]; got != want {
				t.Errorf("%s has %s=%s, want %s", role, name, got, want)
			}
		}
	}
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
