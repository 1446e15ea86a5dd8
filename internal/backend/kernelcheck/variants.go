package kernelcheck

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// For returns the checks of what a model uses beyond [All], over pools of the given type. They come after
// those, on devices that do not quantize weights. Up to two ranks can run them all.
func For(uses backend.Uses, kv backend.KVType) (checks []Check) {
	if uses.ElementOps {
		checks = append(checks, Check{"element operations", elementOps})
	}
	for _, dim := range uses.HeadDims {
		if !slices.Contains([]int{64, 128, 256}, dim) {
			a := attention{heads: 2, kvHeads: 1, headDim: dim, pageSize: 8, prompt: 40, prefix: 272, normed: true, kv: kv}
			checks = append(checks, Check{fmt.Sprint("attention, head size ", dim), a.run})
		}
	}
	if uses.AttentionVariants {
		shape := attention{heads: 4, kvHeads: 2, headDim: 64, pageSize: 8, prompt: 40, kv: kv}
		if len(uses.HeadDims) > 0 { // each size has kernels of its own
			shape.headDim = slices.Min(uses.HeadDims)
		}
		partial, wide := shape, shape
		partial.ropeDim, partial.ropeOffset, partial.prefix = shape.headDim/8*2, 50, 752
		partial.normed, partial.normedValues, partial.sinks, partial.borrows = true, true, true, true
		wide.ropeDim, wide.wide = noRope, true
		checks = append(checks, Check{"partial RoPE, sinks and borrowed pages", partial.run}, Check{"wide norms without RoPE", wide.run})
	}
	if uses.MixtureVariants {
		checks = append(checks, Experts(40, 3))
	}
	return checks
}

// Experts checks the variants of a mixture, of which one chooses topK of count experts.
func Experts(count, topK int) Check {
	return Check{"biased, clamped and ungated experts", func(r *rig) { mixtureVariants(r, count, topK) }}
}

// elementOps mixes buffers of both widths.
func elementOps(r *rig) {
	const cols = 2056 // more than a GPU block covers at once
	x, input := r.signs()
	toValues, toGates := r.matrix(r.weights(cols, width, 1)), r.matrix(r.weights(cols, width, 1))
	toGate := r.splitMatrix(backend.Whole, r.weights(1, width, 1))
	y, gates := r.buffer(backend.Hidden, cols), r.buffer(backend.Hidden, cols)
	gate, sum := r.buffer(backend.Hidden, 1), r.buffer(backend.Residual, cols)
	factor := r.vector([]float32{1.75})
	r.finish = func(ops backend.Ops, logits backend.Buffer) {
		ops.Scale(logits, factor)
		ops.Cap(logits, 3)
	}
	r.watch(y, cols, func(ops backend.Ops) {
		input(ops)
		ops.MatMul(y, x, toValues, nil)
		ops.MatMul(gates, x, toGates, nil)
		ops.MatMul(gate, x, toGate, nil)
		ops.Activate(y, backend.ReLUSquared)
		ops.Modulate(y, gates, backend.GELUTanh)
		ops.Sum(sum, y, gates)
		ops.Scale(sum, factor)
		ops.Cap(sum, 2)
		ops.Sum(y, sum, nil)
		ops.Modulate(y, gate, backend.Sigmoid)
	})
	r.stepRows()
}

// mixtureVariants has a layer like gpt-oss's, and one like Nemotron's, whose router has an input of its own.
func mixtureVariants(r *rig, many, topK int) {
	const few, inner, routed = 5, 24, 48
	r.limits.Tokens, r.limits.LogitRows = 40, spreadRows
	x, input := r.signs()
	other, otherInput := r.signsOf(routed)
	clamped := backend.Mixture{
		Router: r.splitMatrix(backend.Whole, r.weights(few, width, 1)), RouterBias: r.vector(r.noise(few, 1)), TopK: 2, Renormalize: true,
		GateUp: r.experts(few, 2*inner, width), GateUpBias: r.vector(r.noise(few*2*inner, 1)), Clamp: backend.ClampedGate{Limit: 1.25, Alpha: 3},
		Down: r.experts(few, width, inner), DownBias: r.vector(r.noise(few*width, 0.5)),
	}
	ungated := backend.Mixture{
		Router: r.splitMatrix(backend.Whole, r.weights(many, routed, 1)), RouterInput: other, TopK: topK, Renormalize: true,
		Scoring: backend.SigmoidScoring, ChoiceBias: r.vector(r.noise(many, 0.3)),
		ExpertScales: r.vector(r.values(many, func() float64 { return 0.5 + 2*r.random.Float64() })),
		GateUp:       r.experts(many, inner, width), Activation: backend.ReLUSquared, Down: r.experts(many, width, inner),
	}
	residual, y, z, norm := r.buffer(backend.Residual, width), r.buffer(backend.Hidden, width), r.buffer(backend.Hidden, width), r.norm(width)
	zeros := r.table(tensor(make([]float32, probes*width), width))
	r.watch(z, width, func(ops backend.Ops) {
		input(ops)
		otherInput(ops)
		ops.Embed(residual, zeros, 1)
		for _, layer := range []*backend.Mixture{&clamped, &ungated} {
			ops.Mix(y, x, layer)
			ops.AddNorm(z, residual, y, norm)
		}
	})
	r.stepSpread(r.limits.Tokens)
	r.stepSpread(2)
}
