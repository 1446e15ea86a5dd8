package kernelcheck_test

import (
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

func opener(options cpu.Options) kernelcheck.Opener {
	options.Threads = 1
	return func() (backend.Device, error) { return cpu.New(options) }
}

func TestTheCPUKernelsPass(t *testing.T) {
	for _, quantization := range []backend.Quantization{backend.QuantizeNone, backend.QuantizeInt8} {
		checks := kernelcheck.All()
		if quantization == backend.QuantizeNone {
			uses := backend.Uses{HeadDims: []int{96, 512}, ElementOps: true, AttentionVariants: true, MixtureVariants: true}
			checks = slices.Concat(checks, kernelcheck.FP8KV(), kernelcheck.For(uses, backend.KV16), kernelcheck.For(uses, backend.KVFP8))
			for _, e := range slices.Concat(backend.PackedEncodings(backend.BF16, 8192), backend.PackedEncodings(backend.F16, 64)) {
				checks = append(checks, kernelcheck.Packed(e))
			}
		}
		for _, check := range checks {
			t.Run(string(quantization)+"/"+check.Name, func(t *testing.T) {
				result, err := check.Run(opener(cpu.Options{Quantization: quantization}), opener(cpu.Options{Quantization: quantization, Portable: true}))
				if err != nil || result.Varies {
					t.Errorf("got %+v, %v", result, err)
				}
			})
		}
	}
}

// meddler changes what a device is asked to do.
type meddler struct {
	backend.Device
	ops  func(backend.Ops) backend.Ops
	draw float64
}

func (m meddler) Prepare(limits backend.Limits, forward func(backend.Ops)) error {
	return m.Device.Prepare(limits, func(ops backend.Ops) { forward(m.ops(ops)) })
}

func (m meddler) Launch(batch *backend.Batch) backend.Step {
	return nudgedStep{m.Device.Launch(batch), m.draw}
}

type nudgedStep struct {
	backend.Step
	draw float64
}

func (s nudgedStep) Sample(rows []backend.SampleRow) {
	for i := range rows {
		rows[i].Draw += s.draw
		if rows[i].TopP < 1 {
			rows[i].TopP += float32(s.draw)
		}
	}
	s.Step.Sample(rows)
}

func failures(m meddler) (names []string) {
	reference := opener(cpu.Options{})
	for _, check := range kernelcheck.All() {
		_, err := check.Run(func() (_ backend.Device, err error) {
			m.Device, err = reference()
			return m, err
		}, reference)
		if err != nil {
			names = append(names, check.Name)
		}
	}
	return names
}

type alwaysSiLU struct{ backend.Ops }

func (o alwaysSiLU) Gate(dst, gateUp backend.Buffer, _ backend.Activation) {
	o.Ops.Gate(dst, gateUp, backend.SiLU)
}

func TestAFailureNamesTheOperation(t *testing.T) {
	got := failures(meddler{ops: func(ops backend.Ops) backend.Ops { return alwaysSiLU{ops} }})
	if len(got) != 1 || got[0] != "GELU gate" {
		t.Errorf("these checks failed: %q", got)
	}
}

// A card's exponential may differ in the last bits, which must not choose another token.
func TestNoDrawIsNearABoundary(t *testing.T) {
	for _, nudge := range []float64{-1e-4, 1e-4} {
		if got := failures(meddler{ops: func(ops backend.Ops) backend.Ops { return ops }, draw: nudge}); got != nil {
			t.Errorf("with draws moved by %v, these checks failed: %q", nudge, got)
		}
	}
}
