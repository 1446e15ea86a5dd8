//go:build cudatest

package cudatest

import (
	"errors"
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// bench is an open stand-in with 64 bytes of each kind of memory, and one kernel.
type bench struct {
	context *nvidia.Context
	stream  nvidia.Stream
	event   nvidia.Event
	module  nvidia.Module
	memory  nvidia.Ptr
	pinned  nvidia.Pinned
	gate    nvidia.Kernel[kernels.GateArgs]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// onBench returns the errors of use, of running what it queued, and of closing.
func onBench(t *testing.T, use func(*bench) error) error { return onCard(t, 0, use) }

func onCard(t *testing.T, index int, use func(*bench) error) error {
	e := New(t)
	search := must(nvidia.NewSearch(e.LibraryPath(), os.Getenv))
	driver := must(nvidia.LoadDriver(search))
	compiler := kernels.Compiler{NVRTC: must(nvidia.LoadNVRTC(search, driver.Version)), Arch: 90, CacheDir: e.CacheDir()}
	c := must(driver.Retain(must(driver.GPUs())[index]))
	err := c.Do(func() error {
		b := &bench{context: c, stream: must(c.NewStream(false)), memory: must(c.Alloc(64)), pinned: must(c.AllocPinned(64))}
		b.module = must(c.LoadModule(must(compiler.Cubin(kernels.Module{Source: kernels.Rows}))))
		b.event = must(c.NewSignal())
		err := b.gate.Find(b.module, "gate_bf16", kernels.RowThreads, 0)
		if err == nil {
			err = use(b)
		}
		return errors.Join(err, b.stream.Wait(), b.event.Close(), b.module.Close(), b.stream.Close(), c.Free(b.memory), c.FreePinned(b.pinned))
	})
	return errors.Join(err, c.Release())
}

func (b *bench) launch(grid nvidia.Grid, dst nvidia.Ptr) error {
	return b.gate.Launch(b.stream, grid, kernels.GateArgs{Dst: dst, GateUp: b.memory, Cols: 8})
}

// launchAs launches another kernel, or another size of block, with the gate's arguments.
func (b *bench) launchAs(name string, threads int) error {
	if err := b.gate.Find(b.module, name, threads, 0); err != nil {
		return err
	}
	return b.launch(nvidia.Blocks(1), b.memory)
}

func (b *bench) capture(call func() error) error {
	_, err := b.stream.Capture(call)
	return err
}

func TestTheStandInRefusesWhatACardWould(t *testing.T) {
	one := nvidia.Blocks(1)
	for name, c := range map[string]struct {
		use  func(*bench) error
		want string
	}{
		"a store past the end": {func(b *bench) error { return b.launch(one, b.memory.Add(64)) }, "outside device memory"},
		"a misaligned store":   {func(b *bench) error { return b.launch(one, b.memory.Add(8)) }, "misaligned"},
		"a kernel given host memory": {func(b *bench) error {
			return b.launch(one, nvidia.Ptr(uintptr(unsafe.Pointer(&b.pinned[0]))))
		}, "outside device memory"},
		"a copy past the end":         {func(b *bench) error { return b.stream.Upload(b.memory.Add(1), b.pinned) }, "in_bounds"},
		"a copy from pageable memory": {func(b *bench) error { return b.stream.Upload(b.memory, make([]byte, 8)) }, "in_bounds"},
		"too tall a grid":             {func(b *bench) error { return b.launch(nvidia.Grid{X: 1, Y: 65536, Z: 1}, b.memory) }, "65535"},
		"too much shared memory":      {func(b *bench) error { return b.gate.Find(b.module, "gate_bf16", 256, 100<<10) }, "USUAL_SHARED"},
		"too many threads":            {func(b *bench) error { return b.launchAs("gate_bf16", 512) }, "max_threads"},
		"another kernel's arguments":  {func(b *bench) error { return b.launchAs("embed_bf16", 256) }, "args_size"},
		"a kernel of another module":  {func(b *bench) error { return b.gate.Find(b.module, "gate_f16", 256, 0) }, "image"},
		"a wait during capture":       {func(b *bench) error { return b.capture(b.stream.Wait) }, "during graph capture"},
		"an allocation during capture": {func(b *bench) error {
			return b.capture(func() error { _, err := b.context.Alloc(8); return err })
		}, "during graph capture"},
		"a thread with no context": {func(b *bench) error {
			result := make(chan error)
			go func() { result <- b.stream.Wait() }()
			return <-result
		}, "no current context"},
	} {
		if err := onBench(t, c.use); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestWorkRunsOnlyWhenItIsWaitedFor(t *testing.T) {
	err := onBench(t, func(b *bench) error {
		err := errors.Join(b.stream.Zero(b.memory, 64), b.launch(nvidia.Blocks(1), b.memory.Add(48)), b.stream.Download(b.pinned, b.memory))
		early := b.pinned[0]
		if err = errors.Join(err, b.stream.Wait()); early != 0xff || b.pinned[0] != 0 {
			t.Errorf("the host saw %#x before the wait and %#x after", early, b.pinned[0])
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}
