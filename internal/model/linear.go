package model

import "github.com/baton-serving/baton/internal/backend"

// projection is the [out, in] weight of a linear layer, and its bias if it has one.
type projection struct {
	name    string
	out, in int
	// The outputs first, first + step, ... are the only ones used, unless count is 0.
	first, count, step int
}

func project(name string, out, in int) projection { return projection{name: name, out: out, in: in} }

// rows narrows a projection to a run of its outputs.
func (p projection) rows(first, count int) projection {
	p.first, p.count, p.step = first, count, 1
	return p
}

func (p projection) slice() rowSlice {
	w := tensor(p.name+".weight", p.out, p.in)
	if p.count == 0 {
		return w.whole()
	}
	return rowSlice{w, p.first, p.count, p.step}
}

// linear is a linear layer whose outputs are those of some projections, one after another.
type linear struct {
	parts  []projection
	biased bool
}

func stacked(parts ...projection) linear { return linear{parts: parts} }

func (l linear) withBias(biased bool) linear {
	l.biased = biased
	return l
}

func (l linear) exists() bool { return len(l.parts) > 0 }

func (l linear) stack() stack {
	var s stack
	for _, p := range l.parts {
		s = append(s, p.slice())
	}
	return s
}

func (l linear) outputs() int {
	rows, _ := l.stack().size()
	return rows
}

// biases are the stored vectors from which [stack.pick] takes the layer's bias.
func (l linear) biases() []weight {
	var biases []weight
	for _, w := range l.stack().weights() {
		biases = append(biases, tensor(w.layer()+".bias", w.shape[0]))
	}
	return biases
}

// load makes a linear layer a [part] whose outputs are gathered from all ranks.
func (l linear) load(b *builder) step { return l.loadSplit(b, backend.ByRows) }

func (l linear) loadSplit(b *builder, split backend.Split) step {
	matrix, bias := l.loadWeights(b, split)
	return func(ops backend.Ops, dst, src backend.Buffer) { ops.MatMul(dst, src, matrix, bias) }
}

// loadWeights never packs a matrix that every rank has whole. Those are small, and sensitive to rounding.
func (l linear) loadWeights(b *builder, split backend.Split) (matrix backend.Matrix, bias backend.Vector) {
	rows := l.stack()
	if split == backend.Whole {
		rows = rows.unpacked()
	}
	matrix = b.matrix(split, rows)
	if l.biased {
		bias = b.derived(rows.pick, l.biases()...)
	}
	return matrix, bias
}
