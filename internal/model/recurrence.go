package model

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	// linearAttention is the entry of layer_types for a recurrent layer.
	linearAttention = "linear_attention"
	maxConvWidth    = 16
)

// recurrence is the mixer that keeps a state of fixed size. [backend.Recurrence] has its formulas.
type recurrence struct {
	rule   backend.Rule
	layout backend.StateLayout
	// The outputs of inputs and rates are in the order that [backend.Ops.Recur] takes.
	inputs, rates, output linear

	// prefix starts the names of the convolution and of the vectors, which all families share.
	prefix     string
	convBiased bool
	// channels is where the convolution has the channels of q, k and v.
	channels         offsets
	minStep, maxStep float32
	epsilon          float32
}

// offsets says where q, k and v start in a tensor that has each of them whole, with its heads in order.
type offsets struct{ q, k, v int }

// spans lists the q, k and v of one key head.
func (o offsets) spans(l backend.StateLayout, head int) []backend.Span {
	return []backend.Span{
		{First: o.q + head*l.KeyDim, Count: l.KeyDim},
		{First: o.k + head*l.KeyDim, Count: l.KeyDim},
		{First: o.v + head*l.Values(), Count: l.Values()},
	}
}

// byKeyHead puts the rows of qkv, and those of gates from the first on, in the order of a recurrence's inputs.
func byKeyHead(l backend.StateLayout, qkv projection, at offsets, gates projection) linear {
	var parts []projection
	for head := range l.KeyHeads {
		for _, span := range at.spans(l, head) {
			parts = append(parts, qkv.rows(span.First, span.Count))
		}
		parts = append(parts, gates.rows(head*l.Values(), l.Values()))
	}
	return stacked(parts...)
}

// layoutKeys are a family's names for the fields of a [backend.StateLayout].
type layoutKeys struct{ keyHeads, valueHeads, keyDim, valueDim, convWidth string }

func (names layoutKeys) parse(k keys) backend.StateLayout {
	l := backend.StateLayout{
		KeyHeads: k.between(names.keyHeads, 1, maxHeads), ValueHeads: k.between(names.valueHeads, 1, maxHeads),
		KeyDim: k.between(names.keyDim, 1, maxHeadDim), ValueDim: k.between(names.valueDim, 1, maxHeadDim),
		ConvWidth: k.between(names.convWidth, 1, maxConvWidth),
	}
	if l.ValueHeads%l.KeyHeads != 0 {
		k.refuse(names.keyHeads, "it must divide %s, which is %d", names.valueHeads, l.ValueHeads)
		l.KeyHeads = 1
	}
	return l
}

// requireSiLU refuses any other activation for the convolution.
func requireSiLU(k keys, key string) {
	if name := k.text(key); name != "silu" && name != "swish" {
		k.refuse(key, "recurrent layers support only silu")
	}
}

// modernLayerType gives today's name for an entry of layer_types.
func modernLayerType(entry any) any {
	switch entry {
	case "mamba":
		return linearAttention
	case "attention":
		return fullAttention
	}
	return entry
}

// parseAttending reports which layers have attention and not a recurrence: as layer_types lists them, or else by the family's rule.
func parseAttending(k keys, layers int, attends func(layer int) bool) []bool {
	attending, types := make([]bool, layers), parseLayerTypes(k, layers)
	for i := range attending {
		switch {
		case types == nil:
			attending[i] = attends(i)
		case modernLayerType(types[i]) == fullAttention:
			attending[i] = true
		case modernLayerType(types[i]) != linearAttention:
			k.refuse("layer_types", "want full_attention or linear_attention for layer %d", i)
		}
	}
	return attending
}

func (r recurrence) load(b *builder) step {
	l := r.layout
	project := r.inputs.loadSplit(b, backend.ByGroups(l.KeyHeads))
	rate, output := r.rates.loadSplit(b, backend.Whole), r.output.load(b)
	layer := r.loadVectors(b)
	b.addRecurrence(l, layer)

	inputs, rates := b.buffer("recurrent inputs", r.inputs.outputs()), b.buffer("rates", r.rates.outputs())
	recalled := b.buffer("recalled", l.ValueHeads*l.ValueDim)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		project(ops, inputs, src)
		rate(ops, rates, src)
		ops.Recur(recalled, inputs, rates, layer)
		output(ops, dst, recalled)
	}
}

func (r recurrence) loadVectors(b *builder) *backend.Recurrence {
	l := r.layout
	channels := l.KeyHeads * l.Channels()
	layer := &backend.Recurrence{
		Rule: r.rule, MinStep: r.minStep, MaxStep: r.maxStep, Norm: backend.Norm{Epsilon: r.epsilon},
		Conv:     b.derived(r.byTap, tensor(r.prefix+"conv1d.weight", channels, 1, l.ConvWidth)),
		LogDecay: b.vector(tensor(r.prefix+"A_log", l.ValueHeads)),
		StepBias: b.vector(tensor(r.prefix+"dt_bias", l.ValueHeads)),
	}
	if r.convBiased {
		layer.ConvBias = b.derived(r.byTap, tensor(r.prefix+"conv1d.bias", channels))
	}
	switch r.rule {
	case backend.GatedDelta: // all heads share the norm's weights
		forEachHead := func(values []float32) []float32 { return slices.Repeat(values, l.ValueHeads) }
		layer.Norm.Weight = b.derived(forEachHead, gains(r.prefix+"norm.weight", l.ValueDim))
	case backend.Mamba2:
		layer.Norm.Weight = b.vector(gains(r.prefix+"norm.weight", l.ValueHeads*l.ValueDim))
		layer.Skip = b.vector(gains(r.prefix+"D", l.ValueHeads))
	}
	return layer
}

// byTap turns [stored channels, taps] into [taps, channels by key head].
func (r recurrence) byTap(stored []float32) []float32 {
	taps := len(stored) / (r.layout.KeyHeads * r.layout.Channels())
	values := make([]float32, 0, len(stored))
	for tap := range taps {
		for head := range r.layout.KeyHeads {
			for _, span := range r.channels.spans(r.layout, head) {
				for i := range span.Count {
					values = append(values, stored[(span.First+i)*taps+tap])
				}
			}
		}
	}
	return values
}
