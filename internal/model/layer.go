package model

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// A part is a mixer, a feed-forward part, or a piece of one. It is a description: names, sizes and
// constants, with no function or map among them. Its fields are hashed into the fingerprint by name,
// leaving out zeros, so a field or a type may be added but not renamed.
type part interface {
	// load asks for the part's weights and buffers. The builder may answer with nils, when it only counts.
	load(b *builder) step
}

// A step sets dst to the output of a part for src.
type step func(ops backend.Ops, dst, src backend.Buffer)

// layer adds to the residual what its mixer makes of it, and then what its feed-forward part does.
// Either may be absent.
type layer struct {
	mixer, feedForward branch
	// finish, unless nil, then changes the residual in place.
	finish finisher
}

// branch is a part between two norms, of which the second may be absent.
type branch struct {
	norm  norm
	part  part
	after norm
}

// A finisher is what a family does to the residual at the end of a layer.
type finisher interface {
	load(b *builder) stage
}

// load asks for the weights in the order that released fingerprints hash them in.
func (l layer) load(b *builder) (stages []stage) {
	if m := l.mixer; m.part != nil {
		before, run, after := m.norm.load(b), m.part.load(b), m.after.load(b)
		stages = append(stages, func(p pass) backend.Buffer { return p.branch(before, run, after) })
	}
	if f := l.feedForward; f.part != nil {
		before, after, run := f.norm.load(b), f.after.load(b), f.part.load(b)
		stages = append(stages, func(p pass) backend.Buffer { return p.branch(before, run, after) })
	}
	if l.finish != nil {
		stages = append(stages, l.finish.load(b))
	}
	return stages
}

// layerPrefix starts the names of a layer's tensors.
func layerPrefix(index int) string { return fmt.Sprintf("layers.%d.", index) }

// preNormLayer is a layer with the two norms of Llama.
func (c *config) preNormLayer(prefix string, mixer, feedForward part) layer {
	return layer{
		mixer:       branch{norm: c.norm(prefix+"input_layernorm", c.hidden), part: mixer},
		feedForward: branch{norm: c.norm(prefix+"post_attention_layernorm", c.hidden), part: feedForward},
	}
}

// norm is an RMSNorm. The zero value is none, and one without a name has weights of 1.
type norm struct {
	// name is that of the tensor.
	name    string
	size    int
	epsilon float32
	// offset is added to the stored weights, and factor, unless 0, then multiplies them.
	offset, factor float32
}

// norm names the norm of a module.
func (c *config) norm(module string, size int) norm {
	return norm{name: module + ".weight", size: size, epsilon: c.epsilon, offset: c.normOffset}
}

func (n norm) load(b *builder) backend.Norm {
	switch {
	case n.size == 0:
		return backend.Norm{}
	case n.name == "":
		return backend.Norm{Weight: b.constant(slices.Repeat([]float32{1}, n.size)), Epsilon: n.epsilon}
	}
	adjust := eachValue(func(value float32) float32 {
		if n.factor != 0 {
			return (value + n.offset) * n.factor
		}
		return value + n.offset
	})
	return backend.Norm{Weight: b.derived(adjust, gains(n.name, n.size)), Epsilon: n.epsilon}
}

// sum adds the outputs of two parts, such as routed and shared experts. Sums do not nest.
type sum struct{ first, second part }

func (s sum) load(b *builder) step {
	first, second := s.first.load(b), s.second.load(b)
	addend := b.buffer("addend", b.hidden)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		first(ops, dst, src)
		second(ops, addend, src)
		ops.Sum(dst, dst, addend)
	}
}

// gated multiplies the output of a part by the sigmoid of one value for each token.
type gated struct {
	part part
	gate linear
}

func (g gated) load(b *builder) step {
	run, gate := g.part.load(b), g.gate.loadSplit(b, backend.Whole)
	opening := b.buffer("opening", 1)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		run(ops, dst, src)
		gate(ops, opening, src)
		ops.Modulate(dst, opening, backend.Sigmoid)
	}
}
