package kernelcheck

import "github.com/baton-serving/baton/internal/backend"

// Packed returns the check of the dense and the experts' products in a packed encoding. It comes after those of [All].
func Packed(e backend.Encoding) Check {
	return Check{e.String(), func(r *rig) { packedProducts(r, e) }}
}

// packedProducts sends every token to both of two experts, so that each batch asks for another size of tile.
func packedProducts(r *rig, e backend.Encoding) {
	// The rows are long enough for a product to reuse its stages, and no tile divides them.
	const hidden, inner, out, experts = 1040, 32, 40, 2
	r.limits.Tokens, r.limits.LogitRows = 40, spreadRows
	stack := func(rows, cols int) []backend.Tensor {
		return []backend.Tensor{e.Random(r.random.Uint64(), rows/2, cols), e.Random(r.random.Uint64(), rows/2, cols)}
	}
	load := func(rows, cols int) backend.ExpertMatrices {
		m, err := r.device.LoadExperts(experts, func(int) ([]backend.Tensor, error) { return stack(rows, cols), nil })
		return keep(r, m, err)
	}
	x, input := r.signsOf(hidden)
	router := r.splitMatrix(backend.Whole, r.weights(experts, hidden, 1))
	layer := backend.Mixture{Router: router, GateUp: load(2*inner, hidden), Down: load(hidden, inner), TopK: experts}
	w, y, z := r.matrix(stack(out, hidden)...), r.buffer(backend.Hidden, hidden), r.buffer(backend.Hidden, out)
	norm := r.norm(hidden)
	norm.Epsilon = 1e-12 // the experts' results are small
	r.watch(z, out, func(ops backend.Ops) {
		input(ops)
		ops.Mix(y, x, &layer)
		ops.Normalize(y, norm)
		ops.MatMul(z, y, w, nil)
	})
	for _, tokens := range []int{r.limits.Tokens, 30, 2} {
		r.stepSpread(tokens)
	}
}
