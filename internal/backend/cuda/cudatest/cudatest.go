// Package cudatest builds an emulated GPU for tests: a stand-in for the driver and cuBLASLt that
// runs the real kernel sources on the CPU. It needs g++ on x86-64, and CUDA_WHEELS to name a folder
// into which the wheels of .ci/setup/cuda.sh are installed. It is never part of the product.
package cudatest

import (
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

//go:embed standin cudatest.go packed.go
var sources embed.FS

// Emulator is a built stand-in.
type Emulator struct {
	// Wheels is where NVIDIA's headers and the real NVRTC are.
	Wheels string
	// Dir holds the stand-in's sources and libraries.
	Dir string
	// store keeps what has been built, under a hash of all that went into it. So an edit to one
	// kernel rebuilds only the modules that include it.
	store string
}

// New builds the stand-in, unless an earlier run has built the same sources.
func New(t testing.TB) Emulator {
	t.Helper()
	e := Emulator{Wheels: Wheels(t)}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	files := allSources()
	e.store = filepath.Join(cache, "baton-test")
	e.Dir = e.stored("standin", files)
	if _, err := os.Stat(e.Dir); err != nil {
		if err := e.install(files); err != nil {
			t.Fatal(err)
		}
	}
	return e
}

// Wheels returns the folder that CUDA_WHEELS names.
func Wheels(t testing.TB) string {
	t.Helper()
	wheels := os.Getenv("CUDA_WHEELS")
	if _, err := os.Stat(filepath.Join(wheels, "nvidia")); err != nil {
		t.Fatal("CUDA_WHEELS must name a folder of NVIDIA's wheels; `.ci/run test-cuda` installs them")
	}
	return wheels
}

// LibraryPath is the --cuda-library-path that selects the stand-in and the real NVRTC.
func (e Emulator) LibraryPath() string { return e.Dir + string(filepath.ListSeparator) + e.Wheels }

// CacheDir is a kernel cache that all tests share.
func (e Emulator) CacheDir() string { return e.stored("cubins", standinSources()) }

func (e Emulator) stored(name string, inputs ...any) string {
	key := sha256.Sum256(fmt.Append(nil, inputs, e.Wheels))
	return filepath.Join(e.store, fmt.Sprintf("%s-%x", name, key[:8]))
}

// build makes a stored library by running g++ in dir, unless it is there already, and links to it from there.
func build(dir, link, stored string, args ...string) error {
	if _, err := os.Stat(stored); err != nil {
		partial := fmt.Sprintf("%s.%s", stored, rand.Text())
		if err := Compile(dir, append(args, "-o", partial)...); err != nil {
			return err
		}
		if err := os.Rename(partial, stored); err != nil {
			return err
		}
	}
	return os.Symlink(stored, filepath.Join(dir, link))
}

func standinSources() map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, _ error) error { // embedded files can always be read
		if text, err := sources.ReadFile(path); err == nil {
			files[entry.Name()] = string(text)
		}
		return nil
	})
	return files
}

func allSources() map[string]string {
	files := kernels.Files()
	maps.Copy(files, standinSources())
	return files
}

// install builds aside and renames, since the tests of several packages may start together.
func (e Emulator) install(files map[string]string) error {
	if err := os.MkdirAll(filepath.Dir(e.Dir), 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(e.Dir), "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	files["build-packed.sh"] = e.packedScript()
	if err := writeFiles(dir, files); err != nil {
		return err
	}
	err = build(dir, "libstandin.so", e.stored("libstandin", standinSources(), commonFlags()),
		"-O3", "-Wall", "-Werror", "-shared", "-Wl,-soname,libstandin.so,-Bsymbolic-functions", "-isystem", Headers(e.Wheels),
		"driver.cc", "memory.cc", "streams.cc", "blas.cc", "processor.cc")
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for _, name := range []string{"libcuda.so.1", "libcublasLt.so.12", "libcublasLt.so.13"} {
		group.Go(func() error { return os.Symlink("libstandin.so", filepath.Join(dir, name)) })
	}
	for _, module := range kernels.All() {
		group.Go(func() error { return e.buildKernels(dir, dir, module, module.Files(), "-O2") })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := os.Rename(dir, e.Dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Headers is the folder of NVIDIA's headers.
func Headers(wheels string) string { return filepath.Join(wheels, "nvidia", "cu13", "include") }

func writeFiles(dir string, files map[string]string) (err error) {
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return err
}

func commonFlags() []string {
	return []string{"-std=c++17", "-fPIC", "-mavx2", "-mfma", "-mf16c", "-fno-strict-aliasing", "-fcf-protection=none"}
}

// Compile runs g++ in dir.
func Compile(dir string, args ...string) error {
	cmd := exec.Command("g++", append(commonFlags(), args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

func kernelLibrary(module kernels.Module) string { return fmt.Sprintf("kernels-%s.so", module) }

func (e Emulator) storedKernels(module kernels.Module, files map[string]string, optimization string) string {
	shim, _ := sources.ReadFile("standin/shim.h") // embedded files can always be read
	thread, _ := sources.ReadFile("standin/thread.h")
	return e.stored(module.String(), files, string(shim), string(thread), commonFlags(), kernelFlags(".", module, optimization))
}

// buildKernels builds a module from its files, which are in dir.
func (e Emulator) buildKernels(dir, standin string, module kernels.Module, files map[string]string, optimization string) error {
	return build(dir, kernelLibrary(module), e.storedKernels(module, files, optimization), kernelFlags(standin, module, optimization)...)
}

func kernelFlags(standin string, module kernels.Module, optimization string) []string {
	return append(module.Defines(), optimization, "-shared", "-ffp-contract=off", "-fno-math-errno", "-fvisibility-inlines-hidden",
		"-fsanitize=kernel-address,alignment", "--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0", "--param=asan-globals=0",
		"-include", filepath.Join(standin, "shim.h"), "-x", "c++", module.Source+".cu", "-L", standin, "-lstandin")
}

// Mistake is an edit to one kernel source.
type Mistake struct {
	// Source, HeadDim, KeyDim, FP8KV and Packing name the BF16 module to build; File, which it includes or is, has Right once.
	Source       string
	HeadDim      int
	KeyDim       int
	FP8KV        bool
	Packing      kernels.Packing
	File         string
	Right, Wrong string
}

// Plant builds a module with a mistake into dir, and returns the value of STANDIN_KERNELS that selects it.
func (e Emulator) Plant(dir string, m Mistake) (string, error) {
	module := kernels.Module{Source: m.Source, HeadDim: m.HeadDim, KeyDim: m.KeyDim, FP8KV: m.FP8KV, Packing: m.Packing}
	files := module.Files()
	if count := strings.Count(files[m.File], m.Right); count != 1 {
		return "", fmt.Errorf("%s has %q %d times, want once", m.File, m.Right, count)
	}
	files[m.File] = strings.Replace(files[m.File], m.Right, m.Wrong, 1)
	if err := writeFiles(dir, files); err != nil {
		return "", err
	}
	return filepath.Join(dir, kernelLibrary(module)), e.buildKernels(dir, e.Dir, module, files, "-O1")
}
