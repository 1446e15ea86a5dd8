//go:build cudatest

package cuda

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/cuda/cudatest"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

func deviceOptions(t testing.TB) cuda.Options {
	emulator := cudatest.New(t)
	return cuda.Options{LibraryPath: emulator.LibraryPath(), CacheDir: emulator.CacheDir()}
}

func currentSizes() sizes { return smallSizes() }

// monitorEnv makes a worker load the stand-in for NVML.
func monitorEnv(t testing.TB) []string { return []string{"LD_LIBRARY_PATH=" + buildNVML(t)} }

// buildNVML returns a new folder that holds that stand-in.
func buildNVML(t testing.TB) string {
	module, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml").Output()
	check(t, err)
	dir := t.TempDir()
	check(t, cudatest.Compile("testdata", "-shared", "-isystem", strings.TrimSpace(string(module)), "nvml.cc", "-o", filepath.Join(dir, "libnvidia-ml.so.1")))
	return dir
}

func TestAWrongKernelIsARefusalToStart(t *testing.T) {
	library, err := cudatest.New(t).Plant(t.TempDir(), cudatest.Mistake{Source: "rows", File: "gate.cuh", Right: "activation) * up[i]", Wrong: "activation) + up[i]"})
	check(t, err)
	env := []string{"STANDIN_KERNELS=" + library}
	for _, command := range [][]string{{"doctor"}, {"up", "--port=0", "--prefill=0"}} {
		status, output := harness.Run(t, env, slices.Concat(command, onGPU(t, "--model="+modeltest.Dir("llama")))...)
		if status != 1 || !strings.Contains(output, "cuda:0 (Emulated GPU) failed the kernel check of SiLU gate") {
			t.Errorf("baton %s exited with %d:\n%s", command[0], status, output)
		}
	}
}

func TestABuildWithoutCgoRunsOnAGPUAndSaysThatItHasNoNVML(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "baton")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./cmd/baton")
	build.Dir, build.Env = harness.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	output, err := exec.Command(binary, append([]string{"doctor"}, onGPU(t, "--model="+modeltest.Dir("llama"), "--chunked-prefill-size=64")...)...).CombinedOutput()
	words := strings.Join(strings.Fields(string(output)), " ")
	for _, want := range []string{"this build has no NVML", "libnvrtc.so.13", "compute capability 9.0", "mixture of experts ok", "KV tokens in 23"} {
		if err != nil || !strings.Contains(words, want) {
			t.Fatalf("want %q, got %v:\n%s", want, err, output)
		}
	}
}

// go-nvml's mock leaves out the loading of the library and the binding of its symbols, where a mistake kills the process.
func TestAWorkerLoadsNVMLAndLeavesAfterAnXid(t *testing.T) {
	c, dir := cluster(t, "llama"), t.TempDir()
	c.Env = append(monitorEnv(t), "NVML_FAULT="+filepath.Join(dir, "fault"))
	worker := c.Decode(onGPU(t)...)
	harness.Await(t, "the power is reported", func() bool { return worker.Metrics().Sum("baton_gpu_power_watts") == 412.5 })

	harness.WriteFile(t, dir, "fault", "")
	if status := worker.Wait(); status != 1 || !strings.Contains(worker.Output(), "Xid 79") {
		t.Errorf("the worker exited with %d:\n%s", status, worker.Output())
	}
}

func TestAModelThatDoesNotFitIsOneSentence(t *testing.T) {
	dir := modeltest.Copy(t, "llama")
	harness.EditJSON(t, filepath.Join(dir, "config.json"), func(config harness.JSON) { config["vocab_size"] = 10_000_000 })
	status, output := harness.Run(t, nil, append([]string{"decode"}, onGPU(t, "--model="+dir, "--load-format=dummy", "--etcd="+harness.New(t).Etcd.Address())...)...)
	if status != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, "has only 236 MB free within --mem-fraction-static 0.88") {
		t.Errorf("baton exited with %d:\n%s", status, output)
	}
	status, output = harness.Run(t, nil, append([]string{"up", "--port=0"}, onGPU(t, "--model="+dir, "--load-format=dummy")...)...)
	if status != 1 || !strings.Contains(output, "--prefill 0") {
		t.Errorf("with a shared card, baton up exited with %d:\n%s", status, output)
	}
}

func TestUpSpreadsWorkersAndShowsTheirWarnings(t *testing.T) {
	env := []string{"STANDIN_GPUS=2", "STANDIN_VARYING_BLAS=1"}
	router := harness.Up(t, env, slices.Concat(harness.WorkerFlags(modeltest.Dir("llama")), onGPU(t, "--device=auto"))...)
	router.Complete(harness.Completion(harness.Prompt(1, 20), 2))
	var list struct{ Workers []adminapi.Worker }
	router.Call(http.MethodGet, "/admin/workers", nil, &list)
	a, b := list.Workers[0], list.Workers[1]
	if devices := a.Device + b.Device; !strings.Contains(devices, "cuda:0") || !strings.Contains(devices, "cuda:1") {
		t.Errorf("the workers are on %s", devices)
	}
	const warning = "not batch invariant"
	if a.Arithmetic == b.Arithmetic || !strings.Contains(a.DeviceWarning, warning) || !strings.Contains(router.Output(), warning) {
		t.Errorf("got %+v and %+v", a, b)
	}
}
