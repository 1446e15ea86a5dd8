package model

import "github.com/baton-serving/baton/internal/backend"

// mlp is the dense feed-forward part. up is the gate and the up projection. With only as many
// outputs as down has inputs it is the up projection alone, and the activation applies to that.
type mlp struct {
	up, down   linear
	activation backend.Activation
}

func parseIntermediate(k keys) int { return k.between("intermediate_size", 1, 1<<20) }

func parseActivation(k keys, key string) backend.Activation {
	switch k.text(key) {
	case "silu", "swish":
		return backend.SiLU
	case "gelu_pytorch_tanh", "gelu_new":
		return backend.GELUTanh
	case "relu2":
		return backend.ReLUSquared
	}
	k.refuse(key, "want silu, gelu_pytorch_tanh or relu2")
	return 0
}

// mlp has the three projections of Llama, under a prefix such as "layers.0.mlp.".
func (c *config) mlp(prefix string, intermediate int, activation backend.Activation) mlp {
	return mlp{
		up:         stacked(project(prefix+"gate_proj", intermediate, c.hidden), project(prefix+"up_proj", intermediate, c.hidden)),
		down:       stacked(project(prefix+"down_proj", c.hidden, intermediate)),
		activation: activation,
	}
}

func (m mlp) withBias(biased bool) mlp {
	m.up.biased, m.down.biased = biased, biased
	return m
}

func (m mlp) load(b *builder) step {
	intermediate := m.down.parts[0].in
	if m.up.outputs() == intermediate {
		return m.loadUngated(b, intermediate)
	}
	up, down := m.up.loadSplit(b, backend.ByHalves), m.down.load(b)
	gateUp, gated := b.buffer("gate and up", 2*intermediate), b.buffer("gated", intermediate)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		up(ops, gateUp, src)
		ops.Gate(gated, gateUp, m.activation)
		down(ops, dst, gated)
	}
}

func (m mlp) loadUngated(b *builder, intermediate int) step {
	up, down := m.up.load(b), m.down.load(b)
	activated := b.buffer("activated", intermediate)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		up(ops, activated, src)
		ops.Activate(activated, m.activation)
		down(ops, dst, activated)
	}
}
