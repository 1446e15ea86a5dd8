// Package cuda runs models on NVIDIA GPUs of compute capability 8.0 and up.
//
// The driver, NVRTC and cuBLASLt are loaded at run time. Matrix products go through cuBLASLt with
// pinned algorithms (gemm.go); everything else is a kernel of internal/kernels. One locked thread
// queues all of a device's compute on one stream. KV transfers use streams of their own (kvpool.go).
// A [Group] makes several devices act as one.
package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// DefaultMemoryFraction leaves room for contexts, graphs and scratch, and for a display.
const DefaultMemoryFraction = 0.88

// Options configure a device.
type Options struct {
	// Cards has the index of each rank's card, and may name one twice. If it is empty, card 0 is the only
	// rank. More than one takes [NewGroup].
	Cards []int
	// LibraryPath lists folders, as in PATH, to search first for NVIDIA's libraries.
	LibraryPath string
	// CacheDir keeps compiled kernels and the choices among them; if it is empty, every start makes them anew.
	CacheDir string
	// MemoryFraction is the share of the card for weights, activations and KV; 0 is the default.
	MemoryFraction float64
	// Weights is the checkpoint's type. The device computes in F16 for F16, and else in BF16.
	Weights      backend.DType
	Quantization backend.Quantization
	// Encodings are those of the checkpoint's packed matrices, and KV is the type of the pools. Both are for Precompile.
	Encodings []backend.Encoding
	KV        backend.KVType
	// State is the layout of the recurrent layers' pool, if there is one. It is for Precompile too.
	State backend.StateLayout
	// HeadDims are the model's. Precompile builds the kernels of a rare size only if it is among them.
	HeadDims []int
	// Eager records no CUDA graphs. NoPeerAccess has ranks exchange their results through host memory.
	Eager, NoPeerAccess bool
	// Log is told which kernels were chosen. It may be nil.
	Log *slog.Logger
}

func (o Options) cards() []int {
	if len(o.Cards) == 0 {
		return []int{0}
	}
	return o.Cards
}

// Device is one GPU.
type Device struct {
	gpu      GPU
	context  *nvidia.Context
	blas     *nvidia.BLAS
	compiler kernels.Compiler
	element  backend.DType
	budget   int64
	eager    bool
	owned    resources
	graphs   graphCounters

	jobs    chan job
	stopped chan struct{}

	// The owner thread alone writes these.
	stream     nvidia.Stream
	programs   programs
	uploader   uploader
	packed     packedState
	chooser    chooser
	multiplier *nvidia.Multiplier // nil before the first probe
	plan       *plan              // nil before Prepare
	failure    error              // of a step; the device is useless after it

	launched int // steps; belongs to the driving goroutine
}

var _ backend.Device = (*Device)(nil)

// job is work for the owner thread.
type job struct {
	work func() error
	done func(error)
}

// New opens a card.
func New(opts Options) (*Device, error) {
	if len(opts.Cards) > 1 {
		return nil, fmt.Errorf("one device cannot be the %d ranks of a group", len(opts.Cards))
	}
	d, driver, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if d.context, err = driver.Retain(d.gpu); err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", d.name(), err)
	}
	d.chooser = newChooser(d, opts)
	go d.serve()
	if err := d.call(d.start); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Precompile builds all the kernels that a device with these options can need, on all cores, and
// refuses heads that have none. Without it, a device builds those that it needs one by one.
func Precompile(opts Options) error {
	d, _, err := configure(opts)
	if err != nil {
		return err
	}
	if err := checkHeadDims(opts.HeadDims...); err != nil {
		return err
	}
	modules := kernels.All()
	if opts.KV == backend.KVFP8 {
		modules = append(modules, kernels.FP8KVModules()...)
	}
	if opts.State.Layers > 0 {
		if err := checkState(opts.State); err != nil {
			return err
		}
		modules = append(modules, d.recurrenceModule(opts.State))
	}
	for _, m := range kernels.RareModules() {
		if slices.Contains(opts.HeadDims, m.HeadDim) && m.FP8KV == (opts.KV == backend.KVFP8) {
			modules = append(modules, m)
		}
	}
	for _, e := range opts.PackedEncodings() {
		if module := kernels.PackedModule(e); !slices.Contains(modules, module) {
			modules = append(modules, module)
		}
	}
	return d.compiler.Preload(slices.DeleteFunc(modules, func(m kernels.Module) bool { return m.F16 != (d.element == backend.F16) }))
}

// configure finds a device's card and libraries, but does not open the card.
func configure(opts Options) (*Device, *nvidia.Driver, error) {
	fraction := cmp.Or(opts.MemoryFraction, DefaultMemoryFraction)
	if !(fraction > 0 && fraction <= 1) {
		return nil, nil, fmt.Errorf("--mem-fraction-static must be above 0 and at most 1, not %v", fraction)
	}
	if q := cmp.Or(opts.Quantization, backend.QuantizeNone); q != backend.QuantizeNone && q != backend.QuantizeInt8 {
		return nil, nil, fmt.Errorf("--quantization must be none or int8, not %q", q)
	}
	system, err := Discover(opts.LibraryPath)
	if err != nil {
		return nil, nil, err
	}
	d := &Device{element: backend.BF16, eager: opts.Eager, jobs: make(chan job, 2*stepsInFlight), stopped: make(chan struct{})}
	if opts.Weights == backend.F16 {
		d.element = backend.F16
	}
	d.packed.quantize = opts.Quantization == backend.QuantizeInt8
	if d.gpu, err = system.firstOfEquals(opts.cards()); err != nil {
		return nil, nil, err
	}
	d.budget = int64(fraction * float64(d.gpu.MemoryBytes))
	d.compiler.CacheDir = opts.CacheDir
	if d.compiler.NVRTC, d.blas, err = system.toolkit(); err != nil {
		return nil, nil, err
	}
	if d.compiler.Arch, err = d.compiler.NVRTC.ArchFor(d.gpu); err != nil {
		return nil, nil, err
	}
	return d, system.driver, nil
}

func (d *Device) start() (err error) {
	if d.stream, err = d.newStream(false); err != nil {
		return err
	}
	return d.loadRowKernels()
}

func (d *Device) serve() {
	defer close(d.stopped)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for j := range d.jobs {
		j.done(d.context.Do(j.work))
	}
}

// call runs work on the owner thread and waits for it.
func (d *Device) call(work func() error) error {
	result := make(chan error)
	d.jobs <- job{work, func(err error) { result <- err }}
	return <-result
}

// await sleeps on the caller's thread until an event has happened.
func (d *Device) await(event nvidia.Event) error { return d.blame(d.context.Do(event.Wait)) }

// cardError is an error with the name of the card on which it arose.
type cardError struct{ error }

func (e cardError) Unwrap() error { return e.error }

// blame puts the card's name on an error that has none yet.
func (d *Device) blame(err error) error {
	if err == nil || errors.As(err, &cardError{}) {
		return err
	}
	return cardError{fmt.Errorf("%s: %w", d.name(), err)}
}

func (d *Device) name() string { return fmt.Sprintf("cuda:%d (%s)", d.gpu.Index, d.gpu.Name) }

func (d *Device) elementName() string {
	if d.element == backend.F16 {
		return "f16"
	}
	return "bf16"
}

// Info describes the device.
func (d *Device) Info() backend.Info {
	element := d.elementName()
	info := backend.Info{
		Name:       d.name(),
		GPU:        d.gpu.UUID,
		Arithmetic: fmt.Sprintf("cuda/sm%s/%s/kernels-%s/nvrtc-%s", d.gpu.Capability, element, kernels.Digest(), d.compiler.NVRTC.Version),
		KVFormat:   element + "/rows/v1",
		Pipelined:  true,
	}
	if d.packed.quantize {
		info.Arithmetic += int8Arithmetic
	}
	if d.plan == nil {
		return info
	}
	info.Arithmetic += fmt.Sprintf("/products-%016x", d.plan.products.digest)
	if varying := d.plan.products.varying; varying != "" {
		return info.Varying(varying, d.plan.nonce)
	}
	return info
}

// FreeMemory is what is left of the device's share of the card, or less if others hold the rest.
func (d *Device) FreeMemory() (int64, error) {
	return d.freeMemory(scratchBytes(d.gpu.MemoryBytes, 1, 0), d.owned.deviceBytes.Load())
}

func (d *Device) freeMemory(scratch, owned int64) (free int64, err error) {
	err = d.call(func() (err error) {
		free, err = d.context.FreeMemory()
		return err
	})
	return max(0, min(free-scratch, d.budget-owned)), err
}

func (d *Device) closed() bool {
	select {
	case <-d.stopped:
		return true
	default:
		return false
	}
}

// Close waits for queued work and frees everything. No transfer may be running.
func (d *Device) Close() error {
	if d.closed() {
		return nil
	}
	err := d.call(func() (err error) {
		if d.stream != (nvidia.Stream{}) {
			err = d.stream.Wait()
		}
		freed := d.owned.release() // even after a fault
		return cmp.Or(err, freed)
	})
	close(d.jobs)
	<-d.stopped
	released := d.context.Release()
	return cmp.Or(err, released)
}
