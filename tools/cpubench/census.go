package main

import "github.com/baton-serving/baton/internal/backend"

// census counts the arithmetic of a forward pass in place of doing it.
type census struct {
	engine   *engine
	selected bool
}

func (c *census) MatMul(_, _ backend.Buffer, w backend.Matrix, _ backend.Vector) {
	out, in := w.Shape()
	if c.selected {
		c.engine.headWeights += out * in
	} else {
		c.engine.layerWeights += out * in
	}
}

func (c *census) Mix(_, _ backend.Buffer, layer *backend.Mixture) {
	for _, matrices := range []backend.ExpertMatrices{layer.GateUp, layer.Down} {
		_, out, in := matrices.Shape()
		c.engine.layerWeights += layer.TopK * out * in
	}
}

func (c *census) Attend(dst, _ backend.Buffer, _ *backend.Attention) {
	c.engine.queryWidth += dst.Cols()
}

func (c *census) Select(_, _ backend.Buffer)                        { c.selected = true }
func (*census) Embed(backend.Buffer, backend.Matrix, float32)       {}
func (*census) AddNorm(_, _, _ backend.Buffer, _ backend.Norm)      {}
func (*census) Normalize(backend.Buffer, backend.Norm)              {}
func (*census) RopeStore(backend.Buffer, *backend.Attention)        {}
func (*census) Gate(_, _ backend.Buffer, _ backend.Activation)      {}
func (*census) Emit(backend.Buffer)                                 {}
func (*census) Recur(_, _, _ backend.Buffer, _ *backend.Recurrence) {}
func (*census) Sum(_, _, _ backend.Buffer)                          {}
func (*census) Scale(backend.Buffer, backend.Vector)                {}
func (*census) Activate(backend.Buffer, backend.Activation)         {}
func (*census) Modulate(_, _ backend.Buffer, _ backend.Activation)  {}
func (*census) Cap(backend.Buffer, float32)                         {}
