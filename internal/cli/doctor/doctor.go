// Package doctor reports what a worker would find on this machine: the processor, GPUs and
// libraries, whether each kernel is right, and whether a model fits.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/open"
	"github.com/baton-serving/baton/internal/cli/fit"
	"github.com/baton-serving/baton/internal/worker"
)

// Run writes the report for a worker with the given settings, of which Model may be empty.
// It returns an error if that worker would not start.
func Run(ctx context.Context, out io.Writer, cfg worker.Config) error {
	named := cfg
	named.Model = cmp.Or(cfg.Model, "none")
	if err := named.Validate(); err != nil {
		return err
	}
	r := report{out}
	r.processor()
	r.gpus(cfg.CUDALibraryPath)
	if cfg.Model == "" {
		return r.withDevice(ctx, cfg.DeviceOptions(backend.BF16), func(backend.Device) error { return nil })
	}

	m, err := openModel(ctx, cfg)
	if err != nil {
		return err
	}
	machine, err := fit.Find(cfg)
	if err != nil {
		return err
	}
	r.model(cfg, m)
	r.choices(cfg, m, machine)
	err = r.withDevice(ctx, worker.DeviceOptionsFor(cfg, m.Checkpoint), func(d backend.Device) error {
		held, err := onDevice(cfg, m, d)
		return r.verdict(cfg, m, machine, held, err)
	})
	if err != nil {
		return err
	}
	return checkFolder(cfg)
}

// Plan writes how a model would fit cards that need not be here. It returns an error if a worker
// with the given settings would not fit them.
func Plan(ctx context.Context, out io.Writer, cfg worker.Config, machine fit.Machine) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	if cfg.Device == string(open.CPU) {
		cfg.Device = "" // it describes this machine, as in a container without GPUs
	}
	m, err := openModel(ctx, cfg)
	if err != nil {
		return err
	}
	r := report{out}
	r.model(cfg, m)
	r.choices(cfg, m, machine)
	held, err := m.Check(cfg, machine)
	choice, _ := open.Parse(cfg.Device) // cfg is valid
	if cards, _ := choice.Cards(cfg.TensorParallelSize); slices.Max(cards) >= len(machine.Cards) {
		err = fmt.Errorf("these flags need %d cards, but --gpu-count is %d", slices.Max(cards)+1, len(machine.Cards))
	}
	return r.verdict(cfg, m, machine, held, err)
}

// withDevice opens a device and checks its kernels.
func (r report) withDevice(ctx context.Context, options open.Options, use func(backend.Device) error) (err error) {
	target, err := open.Find(options)
	if err != nil {
		return err
	}
	d, err := target.OpenUnchecked()
	if err != nil {
		return err
	}
	defer func() {
		closed := d.Close() // after a fault this can only repeat it
		err = cmp.Or(err, closed)
	}()
	if err := r.kernels(ctx, d.Info().Name, target); err != nil {
		return err
	}
	return use(d)
}

type report struct{ out io.Writer }

func (r report) heading(title string) { fmt.Fprintf(r.out, "\n%s\n", title) }

func (r report) line(label, format string, args ...any) {
	fmt.Fprintf(r.out, "  %-26s %s\n", label, fmt.Sprintf(format, args...))
}

// check is a line whose label is a kernel check's name, which is longer than the others.
func (r report) check(name, format string, args ...any) {
	r.line(fmt.Sprintf("%-38s", name), format, args...)
}

func (r report) kernels(ctx context.Context, name string, target open.Target) error {
	r.heading("Kernels on " + name + ", against the portable reference")
	for verdict := range target.Checks() {
		switch {
		case verdict.Err != nil:
			// The later checks use this kernel, so they would tell nothing.
			r.check(verdict.Name, "FAILED: %v", verdict.Err)
			return fmt.Errorf("%s failed the kernel check of %s", name, verdict.Name)
		case verdict.Varies:
			r.check(verdict.Name, "ok, error %.1e, but not batch invariant", verdict.Error)
		default:
			r.check(verdict.Name, "ok, error %.1e", verdict.Error)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// onDevice sizes a worker from what its device has free, which leaves out what other programs hold.
func onDevice(cfg worker.Config, m fit.Model, d backend.Device) (worker.Fit, error) {
	if err := m.CheckTensorParallelSize(cfg.Ranks()); err != nil {
		return worker.Fit{}, err
	}
	free, err := d.FreeMemory()
	if err != nil {
		return worker.Fit{}, err
	}
	return worker.NewPlan(cfg, m.Checkpoint, d.Info().GPU != "").Fit(d.Info().Name, free)
}
