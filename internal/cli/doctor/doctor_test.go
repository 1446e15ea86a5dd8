package doctor_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend/kernelcheck"
	"github.com/baton-serving/baton/internal/cli/doctor"
	"github.com/baton-serving/baton/internal/cli/fit"
	"github.com/baton-serving/baton/internal/cli/fit/fittest"
	"github.com/baton-serving/baton/internal/model/modeltest"
	"github.com/baton-serving/baton/internal/worker"
)

func TestTheReportHasEveryCheckAndThePool(t *testing.T) {
	var out strings.Builder
	if err := doctor.Run(t.Context(), &out, worker.Config{Device: "cpu", Model: modeltest.Dir("gemma3"), ContextLength: 1024}); err != nil {
		t.Fatal(err)
	}
	if strings.Count(out.String(), " ok, error ") != len(kernelcheck.All()) || !strings.Contains(out.String(), "yes, with 4096 KV tokens") {
		t.Errorf("got:\n%s", &out)
	}
	columns := map[int]bool{}
	for line := range strings.Lines(out.String()) {
		if name, _, isCheck := strings.Cut(line, " ok, error "); isCheck {
			columns[len([]rune(name))] = true
		}
	}
	if len(columns) != 1 {
		t.Errorf("the checks' results are not in one column:\n%s", &out)
	}
}

func TestWhatWouldStopAWorkerIsAnError(t *testing.T) {
	hot, unweighted := modeltest.Copy(t, "llama"), modeltest.Copy(t, "llama")
	if err := errors.Join(os.WriteFile(filepath.Join(hot, "generation_config.json"), []byte(`{"temperature": NaN}`), 0o644),
		os.Remove(filepath.Join(unweighted, "model.safetensors"))); err != nil {
		t.Fatal(err)
	}
	for want, cfg := range map[string]worker.Config{
		"tokens fit":                {Device: "cpu", Model: modeltest.Dir("llama"), MaxTotalTokens: 1<<31 - 1},
		"config.json":               {Device: "cpu", Model: t.TempDir()},
		"temperature must be":       {Device: "cpu", Model: hot},
		"model.safetensors":         {Device: "cpu", Model: unweighted},
		"cannot divide":             {Device: "cpu", Model: modeltest.Dir("llama"), TensorParallelSize: 7},
		"--device must be":          {Device: "tpu"},
		"--page-size must":          {PageSize: -1},
		"--cuda-library-path names": {CUDALibraryPath: "/no/such/folder"},
	} {
		if err := doctor.Run(t.Context(), &strings.Builder{}, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryFamilyIsPlannedFromItsConfigurationAlone(t *testing.T) {
	for _, name := range modeltest.Families() {
		dir := t.TempDir()
		if err := os.Symlink(filepath.Join(modeltest.Dir(name), "config.json"), filepath.Join(dir, "config.json")); err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		cfg := worker.Config{Model: dir, LoadFormat: "dummy", MaxMambaCacheSize: 7}
		if err := doctor.Plan(t.Context(), &out, cfg, fit.Like(fittest.H100, 1)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		hybrid := regexp.MustCompile(`qwen3\.5|qwen3-next|nemotron-h|hybrid`).MatchString(name)
		for _, part := range []string{"for each request or snapshot", " + 7", "at most that many requests"} {
			if strings.Contains(out.String(), part) != hybrid {
				t.Errorf("%s: only a hybrid model's report has %q:\n%s", name, part, &out)
			}
		}
	}
}
