package model

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// Uses reports what the forward pass asks of a device, from a dry run without weights.
func (c *Checkpoint) Uses() backend.Uses {
	m, _ := c.config.build(placeholders{})
	var run dryRun
	m.Forward(&run)
	for _, g := range c.config.plan.groups {
		if !slices.Contains(run.HeadDims, g.dim) {
			run.HeadDims = append(run.HeadDims, g.dim)
		}
		run.AttentionVariants = run.AttentionVariants || g.rope.dim != g.dim
	}
	if _, offset := c.LongRope(); offset > 0 {
		run.AttentionVariants = true
	}
	return run.Uses
}

// placeholders is a fetcher whose vectors, buffers and experts can be told from absent ones.
type placeholders struct{ noWeights }

type placeholder struct {
	backend.ExpertMatrices
	count, out, in int
}

func (placeholder) Len() int                      { return 0 }
func (placeholder) Cols() int                     { return 0 }
func (p placeholder) Shape() (count, out, in int) { return p.count, p.out, p.in }

func (placeholders) vector(derivation, ...weight) backend.Vector   { return placeholder{} }
func (placeholders) constant([]float32) backend.Vector             { return placeholder{} }
func (placeholders) buffer(backend.BufferKind, int) backend.Buffer { return placeholder{} }

func (placeholders) experts(count int, rows func(int) stack) backend.ExpertMatrices {
	out, in := rows(0).size()
	return placeholder{count: count, out: out, in: in}
}

// dryRun notes the operations that it is given.
type dryRun struct{ backend.Uses }

func (d *dryRun) RopeStore(_ backend.Buffer, a *backend.Attention) {
	if a.VNorm.Weight != nil || a.WideNorms || a.Sinks != nil || a.Borrows {
		d.AttentionVariants = true
	}
}

func (d *dryRun) Mix(_, _ backend.Buffer, m *backend.Mixture) {
	_, outputs, _ := m.GateUp.Shape()
	_, _, inputs := m.Down.Shape()
	plainGate := outputs == 2*inputs && m.Clamp == backend.ClampedGate{} && (m.Activation == backend.SiLU || m.Activation == backend.GELUTanh)
	plainRouter := m.RouterInput == nil && m.RouterBias == nil && m.Scoring == backend.SoftmaxScoring && m.ExpertScales == nil
	if !plainGate || !plainRouter || m.GateUpBias != nil || m.DownBias != nil {
		d.MixtureVariants = true
	}
}

func (d *dryRun) Sum(_, _, _ backend.Buffer)                         { d.ElementOps = true }
func (d *dryRun) Scale(backend.Buffer, backend.Vector)               { d.ElementOps = true }
func (d *dryRun) Activate(backend.Buffer, backend.Activation)        { d.ElementOps = true }
func (d *dryRun) Modulate(_, _ backend.Buffer, _ backend.Activation) { d.ElementOps = true }
func (d *dryRun) Cap(backend.Buffer, float32)                        { d.ElementOps = true }

func (*dryRun) Embed(backend.Buffer, backend.Matrix, float32)                  {}
func (*dryRun) AddNorm(_, _, _ backend.Buffer, _ backend.Norm)                 {}
func (*dryRun) Normalize(backend.Buffer, backend.Norm)                         {}
func (*dryRun) MatMul(_, _ backend.Buffer, _ backend.Matrix, _ backend.Vector) {}
func (*dryRun) Attend(_, _ backend.Buffer, _ *backend.Attention)               {}
func (*dryRun) Recur(_, _, _ backend.Buffer, _ *backend.Recurrence)            {}
func (*dryRun) Gate(_, _ backend.Buffer, _ backend.Activation)                 {}
func (*dryRun) Select(_, _ backend.Buffer)                                     {}
func (*dryRun) Emit(backend.Buffer)                                            {}
