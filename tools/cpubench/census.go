package main

import "github.com/baton-serving/baton/internal/backend"

// census counts the arithmetic of a forward pass in place of doing it.
type census struct {
	engine *engine
	// narrowed says that only the rows with logits are left.
	narrowed bool
}

func (c *census) Narrow() { c.narrowed = true }

func (c *census) count(weights int) {
	if c.narrowed {
		c.engine.headWeights += weights
	} else {
		c.engine.layerWeights += weights
	}
}

func (c *census) MatMul(_, _ backend.Buffer, w backend.Matrix, _ backend.Vector) {
	out, in := w.Shape()
	c.count(out * in)
}

func (c *census) Mix(_, _ backend.Buffer, layer *backend.Mixture) {
	for _, matrices := range []backend.ExpertMatrices{layer.GateUp, layer.Down} {
		_, out, in := matrices.Shape()
		c.count(layer.TopK * out * in)
	}
}

func (c *census) Attend(dst, _ backend.Buffer, _ *backend.Attention) {
	c.engine.queryWidth += dst.Cols()
}

func (*census) Select(_, _ backend.Buffer)                          {}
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
