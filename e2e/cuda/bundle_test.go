//go:build cudatest

package cuda

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// bundle is the unpacked archive of `make gpu-check`, on a host with an emulated GPU and no Go.
type bundle struct {
	dir string
	env []string
}

func unpackBundle(t *testing.T) bundle {
	// The test cache sees only what this process opens.
	for _, dir := range []string{"cmd", "internal", "router", "prefill", "decode", "kvtransfer", "e2e/cuda", "mk", "tools"} {
		_ = filepath.WalkDir(filepath.Join(harness.Root(), dir), func(string, fs.DirEntry, error) error { return nil })
	}
	built, host := t.TempDir(), t.TempDir()
	for _, command := range [][]string{
		{"make", "-C", harness.Root(), "gpu-check", "GPU_CHECK=" + filepath.Join(built, "gpu-check")},
		{"tar", "-C", host, "-xzf", filepath.Join(built, "gpu-check.tar.gz")},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	// The sources are on this host, so the checks would pass even if they looked for their files there.
	checks, err := os.ReadFile(filepath.Join(host, "gpu-check", "checks"))
	check(t, err)
	for _, dir := range []string{"e2e/harness", "internal/model/modeltest"} {
		if source := filepath.Join(harness.Root(), dir); bytes.Contains(checks, []byte(source)) {
			t.Fatalf("the checks know of %s", source)
		}
	}
	standins, err := filepath.Abs("testdata")
	check(t, err)
	python, err := exec.LookPath(interpreter())
	check(t, err)
	return bundle{filepath.Join(host, "gpu-check"), append(monitorEnv(t),
		"PATH="+standins+":/usr/bin:/bin", "HOME="+t.TempDir(), "GPU_CHECK_PYTHON="+python,
		"BATON_CUDA_LIBRARY_PATH="+deviceOptions(t).LibraryPath)}
}

// lendKernels saves the stages from compiling again what other tests have. It holds back the modules
// that match a pattern, and returns where the stages should leave those.
func (b bundle) lendKernels(t *testing.T, heldBack string) string {
	cache := filepath.Join(b.dir, "kernel-cache")
	check(t, os.Mkdir(cache, 0o755))
	modules, _ := filepath.Glob(filepath.Join(deviceOptions(t).CacheDir, "*.cubin"))
	for _, module := range modules {
		if held, _ := filepath.Match(heldBack, filepath.Base(module)); !held {
			check(t, os.Symlink(module, filepath.Join(cache, filepath.Base(module))))
		}
	}
	return filepath.Join(cache, heldBack)
}

// checkRun is a finished run of the bundle.
type checkRun struct {
	t      *testing.T
	out    string
	status int
}

func (b bundle) run(t *testing.T, env []string, args ...string) checkRun {
	cwd := t.TempDir()
	cmd := exec.Command(filepath.Join(b.dir, "run.sh"), append(args, "--small", "--limit=25m", "--out=results")...)
	cmd.Dir, cmd.Env = cwd, slices.Concat(b.env, env)
	console, _ := cmd.CombinedOutput()
	r := checkRun{t, filepath.Join(cwd, "results"), cmd.ProcessState.ExitCode()}
	t.Logf("%s", console)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.read("all.log"))
		}
	})
	if !strings.HasSuffix(string(console), r.read("summary.txt")) {
		t.Error("the output does not end with the summary")
	}

	programs, _ := filepath.Glob("/proc/*/exe")
	for _, link := range programs {
		if program, _ := os.Readlink(link); strings.HasPrefix(program, b.dir) {
			t.Errorf("%s is still running as %s", program, link)
		}
	}
	return r
}

func (r checkRun) read(file string) string {
	text, err := os.ReadFile(filepath.Join(r.out, file))
	check(r.t, err)
	return string(text)
}

// has requires a file to match each pattern, one after another.
func (r checkRun) has(file string, patterns ...string) {
	r.t.Helper()
	text := r.read(file)
	for _, pattern := range patterns {
		if at := regexp.MustCompile("(?m)" + pattern).FindStringIndex(text); at == nil {
			r.t.Errorf("%s lacks %q", file, pattern)
		} else {
			text = text[at[1]:]
		}
	}
}

func TestTheBundle(t *testing.T) {
	b := unpackBundle(t)
	missingKernels := b.lendKernels(t, "*-rows_bf16-*.cubin")

	t.Run("passes every stage", func(t *testing.T) {
		// This cuBLASLt's reference adds as the tensor cores do, so the packed kernels may serve.
		r := b.run(t, []string{"STANDIN_BLAS_FEW=4320", "STANDIN_BLAS_MANY=40"}, "checks=10m", "speed=10m")
		if r.status != 0 {
			t.Errorf("the exit status is %d", r.status)
		}
		r.has("summary.txt", `^Small sizes`, `^doctor +passed`,
			`^llama +passed`, `\[emulated\] one stream at 24, on the device: .*attention`,
			`\[emulated\] prefill of 96, served: .*of the roofline$`, `\[emulated\] 12 tokens after 96, served`, `\[emulated\] 9 streams at 40, served`,
			`^bits +passed`, `small Llama: equal bits`, `small mixture: equal bits`, `small gpt-oss: equal bits`, `small hybrid: equal bits`,
			`^mixture +passed`, `prefill of 48: the last layer used 4 of 4 experts`,
			`^families +passed`, `1 of 1 checkpoints agree`, `Mamba-2, heads of 32×16: .* off the definition`,
			`^gptoss +passed`, `prefill of 48: the last layer used 4 of 4 experts`, `\[emulated\] 9 streams at 24, served`,
			`^hybrid +passed`, `\[emulated\] prefill of 48, on the device: .*scans`, `\[emulated\] 9 streams at 24, served`,
			`^packed +passed`, `2 of 2 checkpoints have the bits of their twins`, `small Llama in INT4: equal bits`, `small mixture in FP8: equal bits`,
			`^llama70 +passed`, `one stream at 24: 8 products dequantize in registers .*, and 0 unpack`, `\[emulated\] one stream at 24, served`,
			`^ranks +passed`, `small Llama in FP8 on cuda:0,0 against one rank: equal bits`, `small mixture on cuda:0,0 against one rank: equal bits`,
			`\[emulated\] one stream at 24, served: .* on cuda:0,0, .* times the speed`,
			`^kvfp8 +passed`, `with FP8 KV: equal bits`, `with --kv-cache-dtype fp8`,
			`^gauges +passed`, `\[emulated\] 75% busy, 412 W, 61 °C, 1 GB used, 3 GB free`,
			`^pytorch +passed`, `on the CPU`, `small mixture, 9 streams at 24: attention .*, products`,
			`\[emulated\] KV transfer`, `1 thread\): prefill of 32`, `\[emulated\] loading weights`,
			`^PASSED: 21 stages, and 0 skipped`)
		r.has("stages/llama.log", `^choice: product`, `^kernels of one stream`, `µs  attend`)
		if strings.Contains(r.read("summary.txt"), "target") {
			t.Error("an emulated figure was judged against a target")
		}

		list := exec.Command(filepath.Join(b.dir, "checks"), "-test.list=.")
		names, err := list.Output()
		check(t, err)
		backend := filepath.Join(harness.Root(), "internal/backend/cuda")
		for name := range strings.FieldsSeq(string(names)) {
			if count := strings.Count(r.read("all.log"), "--- PASS: "+name+" "); count != 1 {
				t.Errorf("%s passed %d times", name, count)
			}
			if exec.Command("grep", "-rqw", "func "+name, backend).Run() == nil {
				t.Errorf("the backend also has a %s, which make test-cuda would skip", name)
			}
		}
		if modules, _ := filepath.Glob(missingKernels); len(modules) == 0 {
			t.Error("the stages left no kernels for each other")
		}
	})

	t.Run("goes on after a failure and a hang", func(t *testing.T) {
		r := b.run(t, []string{"STANDIN_VARYING_BLAS=1", "NVML_HANG=1"}, "cpu=10m", "gauges=15s", "bits=10m")
		if r.status != 1 {
			t.Errorf("the exit status is %d", r.status)
		}
		r.has("summary.txt", `^bits +FAILED`, `device_warning: not batch invariant`,
			`first failure: TestRealWidthsGiveEqualBitsInAnyBatch/small_Llama`, `under compute-sanitizer: `,
			`^gauges +HUNG`, `^cpu +passed`, `^FAILED: bits gauges`)
		r.has("stages/bits.sanitizer.log", `COMPUTE-SANITIZER`, `RUN .*small_Llama`)
		if strings.Contains(r.read("stages/bits.sanitizer.log"), "small_mixture") {
			t.Error("more than the first failure ran under the sanitizer")
		}
		r.has("stages/gauges.log", `baton decode crashed`, `SIGABRT`, `goroutine `)
	})
}
