//go:build cudatest

package kernels_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

func loadNVRTC(t *testing.T, major int) *nvidia.NVRTC {
	t.Helper()
	search, err := nvidia.NewSearch(os.Getenv("CUDA_WHEELS"), func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	nvrtc, err := nvidia.LoadNVRTC(search, nvidia.Version{Major: major})
	if err != nil {
		t.Fatal(err)
	}
	if nvrtc.Version.Major != major {
		t.Fatalf("found NVRTC %s, want %d", nvrtc.Version, major)
	}
	return nvrtc
}

func kernelCount(m kernels.Module) int {
	count := strings.Count(kernels.Files()[m.Source+".cu"], "\nKERNEL(")
	if m.Source == kernels.Attention { // not every head size has both kernels for splits
		count -= 2 - len(kernels.SplitShapes(m.HeadDim))
	}
	return count
}

// Local memory, by a spill or by an array that is indexed at run time, would cripple a kernel.
func TestEveryVariantCompilesIntoRegisters(t *testing.T) {
	usage := regexp.MustCompile(`Function properties for (\w+)\n.*?(\d+ bytes stack frame.*)\n.*Used (\d+) registers`)
	for _, target := range []struct{ cuda, arch int }{{13, 80}, {13, 89}, {13, 90}, {13, 100}, {13, 120}, {12, 90}} {
		compiler := kernels.Compiler{NVRTC: loadNVRTC(t, target.cuda), Arch: target.arch}
		modules := kernels.All()
		for _, module := range append(kernels.FP8KVModules(), kernels.RareModules()...) {
			// These are slow to compile, so the oldest and the commonest card stand for all.
			if target.cuda == 13 && (target.arch == 80 && !module.F16 || target.arch == 90 && module.F16) {
				modules = append(modules, module)
			}
		}
		if target.cuda == 13 && (target.arch == 80 || target.arch == 90) {
			// Of the packed modules, these need the most registers: INT4, reordered INT4, and NVFP4.
			all := backend.PackedEncodings(backend.BF16, 128)
			modules = append(modules, kernels.PackedModule(all[4]), kernels.PackedModule(all[6]), kernels.PackedModule(all[8]))
		}
		if target.cuda == 13 && target.arch <= 90 {
			// These are the key sizes of published models.
			modules = append(modules, kernels.Module{Source: kernels.Recurrence, KeyDim: 128, F16: target.arch == 89}, kernels.Module{Source: kernels.Recurrence, KeyDim: 256})
		}
		for _, module := range modules {
			t.Run(fmt.Sprintf("cuda%d/sm_%d/%s", target.cuda, target.arch, module), func(t *testing.T) {
				t.Parallel()
				_, log, err := compiler.Compile(module, "--ptxas-options=-v")
				if err != nil || strings.Contains(log, "warning") {
					t.Fatalf("%v\n%s", err, log)
				}
				reports := usage.FindAllStringSubmatch(log, -1)
				if want := kernelCount(module); len(reports) != want {
					t.Fatalf("ptxas reported on %d of %d kernels:\n%s", len(reports), want, log)
				}
				for _, report := range reports {
					t.Logf("%s: %s registers", report[1], report[3])
					if report[2] != "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" {
						t.Errorf("%s: %s", report[1], report[2])
					}
				}
			})
		}
	}
}

func TestCacheIsUsedAndMended(t *testing.T) {
	compiler := kernels.Compiler{NVRTC: loadNVRTC(t, 13), Arch: 80, CacheDir: t.TempDir()}
	cubin := func() []byte {
		t.Helper()
		kernels.ForgetCubins()
		cubin, err := compiler.Cubin(kernels.Module{Source: kernels.Rows})
		if err != nil {
			t.Fatal(err)
		}
		return cubin
	}
	want := cubin()
	files, _ := filepath.Glob(filepath.Join(compiler.CacheDir, "*"))
	if len(files) != 1 {
		t.Fatalf("the cache holds %v, want one file", files)
	}
	before, _ := os.Stat(files[0])
	got := cubin()
	if after, _ := os.Stat(files[0]); !bytes.Equal(got, want) || !os.SameFile(before, after) {
		t.Error("the second call did not use the cache")
	}

	for _, size := range []int64{0, before.Size() / 2} {
		if err := os.Truncate(files[0], size); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(cubin(), want) {
			t.Errorf("a file cut to %d bytes was trusted", size)
		}
	}
	compiler.CacheDir = filepath.Join(files[0], "not-a-folder")
	if !bytes.Equal(cubin(), want) {
		t.Error("an unusable cache changed the result")
	}
}

func TestPreloadedModulesNeedNeitherTheCacheNorTheCompiler(t *testing.T) {
	compiler := kernels.Compiler{NVRTC: loadNVRTC(t, 13), Arch: 80, CacheDir: filepath.Join(t.TempDir(), "cache")}
	modules := []kernels.Module{{Source: kernels.Rows}, {Source: kernels.Rows, F16: true}}
	if err := compiler.Preload(modules); err != nil {
		t.Fatal(err)
	}
	if err := os.RemoveAll(compiler.CacheDir); err != nil {
		t.Fatal(err)
	}
	for _, m := range modules {
		if cubin, err := compiler.Cubin(m); err != nil || !bytes.Contains(cubin, []byte(m.Symbol("embed"))) {
			t.Errorf("%s: got %d bytes, %v", m, len(cubin), err)
		}
	}
	if _, err := os.Stat(compiler.CacheDir); err == nil {
		t.Error("a module was compiled again")
	}
	if err := compiler.Preload([]kernels.Module{{Source: kernels.Attention, HeadDim: -1}}); err == nil {
		t.Error("a module that does not compile was no error")
	}
}
