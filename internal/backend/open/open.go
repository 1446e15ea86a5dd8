package open

import (
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

// DefaultMemoryFraction is the default of [Options.MemoryFraction].
const DefaultMemoryFraction = cuda.DefaultMemoryFraction

// GPUCount is how many GPUs a worker started with opts could use: 0 for the CPU, and for auto on a
// machine with no NVIDIA driver or card. A driver that is there but does not work is an error even
// for auto, since a silent fall back to the CPU would hide it.
func GPUCount(opts Options) (int, error) {
	choice, err := Parse(opts.Name)
	if err != nil || choice.Kind == CPU {
		return 0, err
	}
	system, err := cuda.Discover(opts.CUDALibraryPath)
	switch {
	case err == nil:
		return len(system.GPUs), nil
	case choice.Kind == Auto && errors.Is(err, cuda.ErrNoGPU):
		return 0, nil
	case choice.Kind == Auto:
		return 0, fmt.Errorf("%w (--device cpu runs without it)", err)
	}
	return 0, err
}

// Target is a device that can be opened.
type Target struct {
	opts Options
	gpu  bool
	// cards has the card of each rank. On a CPU only their number counts.
	cards []int
}

// Find settles which device opts name.
func Find(opts Options) (Target, error) {
	cards, err := opts.cards()
	if err != nil {
		return Target{}, err
	}
	count, err := GPUCount(opts)
	if err != nil {
		return Target{}, err
	}
	if last := slices.Max(cards); count > 0 && len(cards) > 1 && last >= count {
		return Target{}, fmt.Errorf("--tensor-parallel-size %d needs cuda:%d, but the last GPU is cuda:%d: lower the size, or let ranks share a card, as in --device cuda:0,0",
			len(cards), last, count-1)
	}
	if opts.KernelCacheDir == "" {
		if cache, err := os.UserCacheDir(); err == nil { // with no home, kernels are compiled on each start
			opts.KernelCacheDir = filepath.Join(cache, "baton", "kernels")
		}
	}
	return Target{opts: opts, gpu: count > 0, cards: cards}, nil
}

// OpenUnchecked starts the device without checking its kernels.
func (t Target) OpenUnchecked() (backend.Device, error) {
	if t.gpu { // the checks that usually follow need every kernel
		if err := cuda.Precompile(t.gpuOptions()); err != nil {
			return nil, err
		}
	}
	return t.open()
}

func (t Target) gpuOptions() cuda.Options {
	return cuda.Options{
		Cards: t.cards, LibraryPath: t.opts.CUDALibraryPath, CacheDir: t.opts.KernelCacheDir,
		MemoryFraction: t.opts.MemoryFraction, Weights: t.opts.Weights, Quantization: t.opts.Quantization,
		Encodings: t.opts.Encodings, KV: t.opts.KV, HeadDims: t.opts.Uses.HeadDims, State: t.opts.State,
		Eager: t.opts.Eager, NoPeerAccess: t.opts.NoPeerAccess, Log: t.opts.Log,
	}
}

func (t Target) open() (backend.Device, error) {
	if !t.gpu {
		return cpu.New(cpu.Options{Threads: t.opts.Threads, Ranks: len(t.cards), Quantization: t.opts.Quantization})
	}
	return cuda.Open(t.gpuOptions())
}

// Verdict is the outcome of one kernel check.
type Verdict struct {
	Name string
	kernelcheck.Result
	Err error
}

// Checks compares each kernel with the portable CPU reference, on one card at a time. On a GPU it
// is much quicker while the device is open, which keeps its contexts alive.
func (t Target) Checks() iter.Seq[Verdict] {
	t.opts.Threads, t.opts.Log = 1, nil // the inputs are tiny, and what is chosen for them is of no interest
	more, plain := t.furtherChecks(), t
	plain.opts.Quantization = backend.QuantizeNone
	if t.gpu {
		t = plain // its int8 is a packed encoding, while the reference's also rounds activations
	}
	return func(yield func(Verdict) bool) {
		if t.runChecks(kernelcheck.All(), yield) {
			plain.runChecks(more, yield)
		}
	}
}

// furtherChecks are of the kernels that only some workers use.
func (t Target) furtherChecks() (checks []kernelcheck.Check) {
	if t.opts.KV == backend.KVFP8 {
		checks = kernelcheck.FP8KV()
	}
	checks = append(checks, kernelcheck.For(t.opts.Uses, t.opts.KV)...)
	if t.opts.State.Layers > 0 {
		checks = append(checks, kernelcheck.Recurrent(t.opts.State)...)
	}
	encodings := t.opts.Encodings
	if t.gpu {
		encodings = t.gpuOptions().PackedEncodings()
	}
	for _, e := range encodings {
		checks = append(checks, kernelcheck.Packed(e))
	}
	return checks
}

// runChecks reports whether yield wants more.
func (t Target) runChecks(checks []kernelcheck.Check, yield func(Verdict) bool) bool {
	reference := func() (backend.Device, error) {
		return cpu.New(cpu.Options{Threads: 1, Quantization: t.opts.Quantization, Portable: true})
	}
	cards := t.distinctCards()
	for _, card := range cards {
		alone := Target{opts: t.opts, gpu: t.gpu, cards: []int{card}}
		for _, check := range checks {
			verdict := Verdict{Name: check.Name}
			if len(cards) > 1 {
				verdict.Name += fmt.Sprint(" on cuda:", card)
			}
			if verdict.Result, verdict.Err = check.Run(alone.open, reference); !yield(verdict) {
				return false
			}
		}
	}
	return true
}

// Device starts the device that opts name, unless one of its kernels is wrong.
func Device(opts Options) (backend.Device, error) {
	target, err := Find(opts)
	if err != nil {
		return nil, err
	}
	device, err := target.OpenUnchecked()
	if err != nil {
		return nil, err
	}
	checked := device
	for verdict := range target.Checks() {
		if verdict.Err != nil {
			err := fmt.Errorf("%s failed the kernel check of %s: %w", device.Info().Name, verdict.Name, verdict.Err)
			_ = device.Close() // after a fault this can only repeat it
			return nil, err
		}
		if verdict.Varies {
			reason := verdict.Name + " rounds differently in prefill and decode"
			gpu, ok := device.(recordingDevice)
			if !ok {
				return nil, errors.Join(errors.New(reason), device.Close())
			}
			checked = varying{gpu, reason, rand.Text()}
		}
	}
	return checked, nil
}

// recordingDevice is a card, or a group of them.
type recordingDevice interface {
	backend.Device
	backend.Recorder
}

// varying is a GPU that is correct but was seen not to be batch invariant.
type varying struct {
	recordingDevice
	reason, nonce string
}

func (v varying) Info() backend.Info { return v.recordingDevice.Info().Varying(v.reason, v.nonce) }
