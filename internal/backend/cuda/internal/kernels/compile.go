package kernels

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// cacheVersion is part of every cached file's name. A file is the SHA-256 of a cubin, then the cubin.
const cacheVersion = 1

// Compiler builds modules for one architecture.
type Compiler struct {
	NVRTC *nvidia.NVRTC
	// Arch is the compute capability without its dot: 90.
	Arch int
	// CacheDir keeps cubins between runs. If it is empty or cannot be written, every run compiles.
	CacheDir string
}

func (c Compiler) options(m Module) []string {
	return append(m.Defines(), fmt.Sprint("--gpu-architecture=sm_", c.Arch), "--std=c++17", "--fmad=false")
}

// Compile runs NVRTC, and returns the machine code and the compiler's log.
func (c Compiler) Compile(m Module, extraOptions ...string) (cubin []byte, log string, err error) {
	return c.NVRTC.Compile(m.Source+".cu", m.Files(), append(c.options(m), extraOptions...))
}

// known has the cubins that this process has had, by build. The check of the kernels opens a dozen
// devices, which would each compile anew if the cache cannot be written.
var known sync.Map

type build struct {
	library, cacheDir string
	arch              int
	module            Module
}

// Cubin returns a module's machine code, which the caller must not change.
func (c Compiler) Cubin(m Module) ([]byte, error) {
	key := build{c.NVRTC.Path, c.CacheDir, c.Arch, m}
	if cubin, ok := known.Load(key); ok {
		return cubin.([]byte), nil
	}
	cubin, err := c.readOrCompile(m)
	if err == nil {
		known.Store(key, cubin)
	}
	return cubin, err
}

// Preload gets modules side by side, so that Cubin finds them ready.
func (c Compiler) Preload(modules []Module) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, m := range modules {
		group.Go(func() error {
			_, err := c.Cubin(m)
			return err
		})
	}
	return group.Wait()
}

// readOrCompile uses the cache's file if it is there and intact.
func (c Compiler) readOrCompile(m Module) ([]byte, error) {
	if c.CacheDir == "" {
		cubin, _, err := c.Compile(m)
		return cubin, err
	}
	key := digest(m.Files(), c.options(m), c.NVRTC.Version.String())
	path := filepath.Join(c.CacheDir, fmt.Sprintf("v%d-%s-sm%d-%s.cubin", cacheVersion, m, c.Arch, key))
	if data, err := os.ReadFile(path); err == nil && len(data) > sha256.Size {
		if sum := sha256.Sum256(data[sha256.Size:]); bytes.Equal(sum[:], data[:sha256.Size]) {
			return data[sha256.Size:], nil
		}
	}
	cubin, _, err := c.Compile(m)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(cubin)
	_ = WriteAtomically(path, append(sum[:], cubin...)) // a read-only cache costs time, not correctness
	return cubin, nil
}

// WriteAtomically lets workers that start together share a cache.
func WriteAtomically(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
