package kernelcheck

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
)

// All returns the checks, in the order to run them.
func All() []Check {
	return []Check{
		{"matrix product", matMul},
		{"embedding and RMSNorm", norms},
		{"SiLU gate", gate(backend.SiLU)},
		{"GELU gate", gate(backend.GELUTanh)},
		{"sampling", sampling},
		{"attention, head size 64", attention{heads: 4, kvHeads: 2, headDim: 64, pageSize: 16, prompt: 330, prefix: 752, normed: true}.run},
		{"attention, head size 128", attention{heads: 2, kvHeads: 1, headDim: 128, pageSize: 5, prompt: 275, window: 40}.run},
		{"attention, head size 256", attention{heads: 2, kvHeads: 1, headDim: 256, pageSize: 16, prompt: 40, prefix: 752, normed: true}.run},
		{"attention after a long prefix", attention{heads: 3, kvHeads: 1, headDim: 128, pageSize: 4, prompt: 40, prefix: 2292}.run},
		{"sliding-window attention", attention{heads: 17, kvHeads: 1, headDim: 64, pageSize: 4, prompt: 40, window: 6}.run},
		{"page transfer", attention{heads: 2, kvHeads: 2, headDim: 64, pageSize: 4, prompt: 22, transfer: true}.run},
		{"transfer of large pages", attention{heads: 2, kvHeads: 2, headDim: 64, pageSize: 32, prompt: 70, transfer: true}.run},
		{"mixture of experts", mixture},
	}
}

func matMul(r *rig) {
	r.limits.Tokens = 20
	x, input := r.signs()
	w, bias, y := r.matrix(r.weights(24, width, 1), r.weights(80, width, 1)), r.vector(r.noise(104, 1)), r.buffer(backend.Hidden, 104)
	r.watch(y, 104, func(ops backend.Ops) {
		input(ops)
		ops.MatMul(y, x, w, bias)
	})
	r.stepRows()
}

func norms(r *rig) {
	const cols = 2568 // more than a GPU block covers at once
	small, other := r.table(tensor(r.noise(probes*cols, 0.3), cols)), r.table(tensor(r.noise(probes*cols, 0.5), cols))
	residual, x, y := r.buffer(backend.Residual, cols), r.buffer(backend.Hidden, cols), r.buffer(backend.Hidden, cols)
	first, second, third, last := r.norm(cols), r.norm(cols), r.norm(cols), r.norm(cols)
	r.watch(x, cols, func(ops backend.Ops) {
		ops.Embed(residual, small, 1)
		ops.AddNorm(x, residual, nil, first)
		ops.Normalize(x, second)
		ops.Embed(residual, other, 1.5)
		ops.AddNorm(y, residual, x, third)
		ops.AddNorm(x, residual, y, last)
	})
	r.stepRows()
}

func gate(activation backend.Activation) func(*rig) {
	return func(r *rig) {
		const cols = 2056
		x, input := r.signs()
		w, gateUp, y := r.matrix(r.weights(2*cols, width, 1)), r.buffer(backend.Hidden, 2*cols), r.buffer(backend.Hidden, cols)
		r.watch(y, cols, func(ops backend.Ops) {
			input(ops)
			ops.MatMul(gateUp, x, w, nil)
			ops.Gate(y, gateUp, activation)
		})
		r.stepRows()
	}
}

// mixture has two layers. One has few experts, so that each of its batches asks for another size of
// tile, and two of them always tie. The other has more experts than a warp has lanes, most of them idle.
func mixture(r *rig) {
	r.limits.Tokens, r.limits.Context, r.limits.LogitRows = 140, 140, spreadRows
	x, input := r.signs()
	newLayer := func(count, topK, inner int) backend.Mixture {
		router := r.weights(count, width, 1)
		copy(router.Data[2*2*width:][:2*width], router.Data[2*1*width:])
		return backend.Mixture{Router: r.matrix(router), GateUp: r.experts(count, 2*inner, width), Down: r.experts(count, width, inner), TopK: topK}
	}
	// The first is deep enough for a product to reuse its stages.
	routed, weighed := newLayer(3, 2, 520), newLayer(70, 3, 24)
	routed.Renormalize, weighed.Activation = true, backend.GELUTanh
	residual, y, z, norm := r.buffer(backend.Residual, width), r.buffer(backend.Hidden, width), r.buffer(backend.Hidden, width), r.norm(width)
	zeros := r.table(tensor(make([]float32, probes*width), width))
	r.watch(z, width, func(ops backend.Ops) {
		input(ops)
		ops.Embed(residual, zeros, 1)
		for _, layer := range []*backend.Mixture{&routed, &weighed} {
			ops.Mix(y, x, layer)
			ops.AddNorm(z, residual, y, norm)
		}
	})
	r.stepSpread(r.limits.Tokens)
	r.stepSpread(30)
	r.stepSpread(2)
}

// sampling has logits that are multiples of 1/4, so every device sees the same ones, with many ties.
func sampling(r *rig) {
	rows := sampleRows()
	r.limits.Vocab, r.limits.Tokens, r.limits.LogitRows = samplingVocab, len(rows), len(rows)
	x, input := r.signs()
	r.emit(x, tensor(r.values(samplingVocab*width, func() float64 { return float64(r.random.IntN(5)-2) / 4 }), width), input)

	batch := backend.Batch{Tokens: r.randomTokens(len(rows)), Sequences: []backend.Sequence{{Len: len(rows)}}}
	for i := range rows {
		batch.LogitRows = append(batch.LogitRows, int32(i))
	}
	r.record(rows, r.sample(&batch, rows))

	// The next step's input is a token that the host has not seen.
	batch = backend.Batch{Tokens: []int32{backend.Pending(3)}, Sequences: []backend.Sequence{{Len: 1}}, LogitRows: []int32{0}}
	r.record(rows, r.sample(&batch, rows[:1]))
}

const samplingVocab = 4203

func sampleRows() []backend.SampleRow {
	odd := make([]uint32, (samplingVocab+31)/32)
	for i := range odd {
		odd[i] = 0x88a8a22a
	}
	var penalties []backend.Adjustment
	for token := range int32(samplingVocab) {
		penalties = append(penalties, backend.Adjustment{Token: token, Repetition: float32(int(1) << (token % 3)), Add: float32(token % 5)})
	}
	penalties[0].Add = float32(math.Inf(-1))
	last := []backend.Adjustment{{Token: samplingVocab - 1, Repetition: 1, Add: 100}}
	return []backend.SampleRow{
		{TopP: 1, Logprobs: true, TopLogprobs: 5},
		{TopP: 1, Allowed: odd},
		{TopP: 1, Adjust: penalties, Logprobs: true},
		{TopP: 1, Temperature: 1, Draw: 0.37},
		{TopP: 1, Temperature: 0.7, Draw: 0.81, Allowed: odd, Adjust: penalties},
		{TopP: 1, Temperature: 8, Draw: 0.97, TopK: 4},
		{TopP: 0.3, Temperature: 1.5, Draw: 0.93},
		{TopP: 1, Temperature: 2, Draw: 0.61, MinP: 0.3},
		{TopP: 0.6, Temperature: 4, Draw: 0.55, TopK: 30},
		{TopP: 1, Temperature: 1, Draw: 0.5, Adjust: last, Logprobs: true},
		{TopP: 1, Forced: true, Token: 77, Logprobs: true, TopLogprobs: 1},
	}
}

// record makes each log probability a row of its own, so that a wrong one is not averaged away.
func (r *rig) record(rows []backend.SampleRow, results []backend.Sampled) {
	for i, result := range results {
		r.tokens = append(r.tokens, result.Token)
		if rows[i].Logprobs {
			r.rows = append(r.rows, []float32{result.Logprob})
		}
		for _, top := range result.Top {
			r.tokens, r.rows = append(r.tokens, top.Token), append(r.rows, []float32{top.Logprob})
		}
	}
}
