package cpu

import (
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// S changes only between blocks. With d(t, i) for the product of the decays of a block's tokens after i
// and up to t, and g(t) for that of all up to t, token t has:
//
//	u(t)   = sigmoid(b) × (v - g(t) × Sᵀ k(t) - Σ d(t, i) × (k(t) · k(i)) × u(i))   over i < t, for the delta rule
//	out(t) = g(t) × Sᵀ q(t) + Σ d(t, i) × (q(t) · k(i)) × u(i)                      over i ≤ t
//
// The next block starts from g(last) × S + Σ k(i) × (d(last, i) × u(i))ᵀ. Every sum is a chain of its own
// for each token, so the bits are the same whether a block's tokens come at once or one by one.

// leastDecay is the product of decays below which it is 0. What is left of a state by then is far below
// the rounding of the tokens since, and would soon be subnormal, which is slow.
const leastDecay = 0x1p-60

// keyBlock is what the value heads of a key head share in one segment.
type keyBlock struct {
	// rows has each token's q and then its k.
	rows []float32
	// scores has, for each probe, its products with the keys of the block.
	scores []float32
	// lastKeys is the keys of the block before, if the segment advances: [KeyDim, scanBlock].
	lastKeys []float32
}

func (j *recurJob) keyBlockSize() int { return scanBlock * (3*j.KeyDim + 2*scanBlock) }

func (j *recurJob) keyBlock(segment, keyHead int) keyBlock {
	memory := nth(j.shared, segment*j.KeyHeads+keyHead, j.keyBlockSize())
	keys := scanBlock * j.KeyDim
	return keyBlock{rows: memory[:2*keys], lastKeys: memory[2*keys : 3*keys], scores: memory[3*keys:]}
}

// probes is how many of a token's rows are multiplied by S and by the keys: its q, and under the delta rule its k.
func (j *recurJob) probes() int {
	if j.layer.Rule == backend.GatedDelta {
		return 2
	}
	return 1
}

// probe sets rows of dst to the products of a segment's probes with a matrix of KeyDim rows.
func (j *recurJob) probe(dst []float32, s *segment, keys *keyBlock, weights kernel.Matrix, cols int) {
	j.kernels.Accumulate(kernel.RowMajor(dst, cols), 0, keys.rows, 2*j.KeyDim/j.probes(), weights, j.probes()*s.tokens(), j.KeyDim, cols)
}

// convolve adds some of a key head's channels, from first on, to their history, and sets rows of dst to their
// convolution and SiLU.
func (j *recurJob) convolve(dst []float32, history []float32, s *segment, keyHead, first, count int) {
	k, channels := j.kernels, j.Channels()
	column, channel := keyHead*j.groupCols()+first, keyHead*channels+first
	for i := range s.tokens() {
		copy(nth(history, j.ConvWidth-1+s.first+i, count), j.inputs.row(s.row + i)[column:])
	}
	for i := range s.tokens() {
		k.Convolve(nth(dst, i, count), j.convBias[channel:], j.conv[channel:], j.KeyHeads*channels, history[(s.first+i)*count:], j.ConvWidth)
	}
	for i := range s.tokens() {
		for piece := range slices.Chunk(nth(dst, i, count), pieceCols) {
			k.Gate(piece, piece, ones, 1, 0)
		}
	}
}

// keyJob has an item for each key head of each run. It fills the keyBlocks.
type keyJob recurJob

func (kj *keyJob) run(_ *scratch, from, to int) {
	j := (*recurJob)(kj)
	for item := from; item < to; item++ {
		run := j.runs[item/j.KeyHeads]
		for index := run.First; index < run.End(); index++ {
			j.scanKeys(index, item%j.KeyHeads)
		}
	}
}

func (j *recurJob) scanKeys(index, head int) {
	s, keys, dim := &j.segments[index], j.keyBlock(index, head), j.KeyDim
	state := j.enter(s,
		func(slot int32) headState { return j.pool.keyHead(j.layer.Layer, slot, head) },
		func(state headState) { copy(keys.lastKeys, state.block) })
	j.kernels.Prefetch(bytesOf(state.block))
	if head+1 < j.KeyHeads && s.opens() {
		j.prefetchHistory(j.pool.keyHead(j.layer.Layer, s.State.Slot, head+1).history, s, 2*dim)
	}
	j.convolve(keys.rows, state.history, s, head, 0, 2*dim)
	for i := range s.tokens() {
		j.prefetchRow(&j.inputs, s, i, head*j.groupCols(), 2*dim)
		q, k := nth(keys.rows, 2*i, dim), nth(keys.rows, 2*i+1, dim)
		if j.layer.Rule == backend.GatedDelta {
			j.toLength(q, 1/math.Sqrt(float64(dim)))
			j.toLength(k, 1)
		}
		column := state.block[s.first+i:]
		for d, value := range k {
			column[d*scanBlock] = value
		}
	}
	// Each key has a lane of its own, so those that are not written yet spoil only scores that are never read.
	j.probe(keys.scores, s, &keys, kernel.RowMajor(state.block, scanBlock), scanBlock)
}

func (j *recurJob) toLength(x []float32, length float64) {
	j.kernels.Scale(x, x, float32(length/math.Sqrt(float64(j.kernels.SumSquares(x))+1e-6)))
}

// valueJob has an item for each value head of each run.
type valueJob recurJob

// scanScratch is the working memory of a valueJob's thread.
type scanScratch struct {
	// values has a row for each token, and reads one for each probe.
	values, reads []float32
	// decays has d(t, i) for one token t, and weights has their products with its scores.
	decays, weights [scanBlock]float32
}

func (vj *valueJob) run(s *scratch, from, to int) {
	j, own := (*recurJob)(vj), &s.scan
	own.values, own.reads = sized(&own.values, scanBlock*j.ValueDim), sized(&own.reads, 2*scanBlock*j.ValueDim)
	for item := from; item < to; item++ {
		run := j.runs[item/j.ValueHeads]
		for index := run.First; index < run.End(); index++ {
			j.scanValues(own, index, item%j.ValueHeads)
		}
	}
}

func (j *recurJob) scanValues(own *scanScratch, index, head int) {
	k, dim, keyHead := j.kernels, j.ValueDim, head/j.pool.sharing
	s, keys := &j.segments[index], j.keyBlock(index, keyHead)
	state := j.enter(s,
		func(slot int32) headState { return j.pool.valueHead(j.layer.Layer, slot, head) },
		func(state headState) { j.fold(own, &state, keys.lastKeys) })
	firstChannel := 2*j.KeyDim + head%j.pool.sharing*dim
	column := keyHead*j.groupCols() + firstChannel
	gates := column + j.pool.sharing*dim
	j.convolve(own.values, state.history, s, keyHead, firstChannel, dim)
	j.probe(own.reads, s, &keys, kernel.Panelled(state.base, j.KeyDim, dim), dim)

	if head+1 < j.ValueHeads && s.opens() {
		j.prefetchValueHead(s, head+1)
	}

	decayRate := math.Exp(float64(floats(j.layer.LogDecay)[head]))
	for i := range s.tokens() {
		j.prefetchRow(&j.inputs, s, i, column, dim)
		j.prefetchRow(&j.inputs, s, i, gates, dim)
		j.prefetchRow(&j.dst, s, i, head*dim, dim)
		t, rates, query := s.first+i, j.rates.row(s.row+i), i*j.probes()
		v, u, out := nth(own.values, i, dim), nth(state.block, t, dim), nth(own.reads, query, dim)
		step := j.stepSize(rates[head] + floats(j.layer.StepBias)[head])
		state.decays[t] = flush(float32(math.Exp(-decayRate * step)))
		kept := own.decayTo(state.decays[:t+1])
		if j.layer.Rule == backend.GatedDelta {
			strength := flush(float32(1 / (1 + math.Exp(-float64(rates[j.ValueHeads+head])))))
			copy(u, v)
			k.Combine(u, nth(own.reads, query+1, dim), strength, -strength*kept)
			j.addEarlier(own, u, 1, -strength, nth(keys.scores, query+1, scanBlock)[:t], state.block)
		} else {
			k.Scale(u, v, flush(float32(step)))
		}
		j.addEarlier(own, out, kept, 1, nth(keys.scores, query, scanBlock)[:t+1], state.block)
	}
	j.finish(own, s, head, gates)
}

func (j *recurJob) stepSize(rate float32) float64 {
	x := float64(rate)
	step := max(max(x, 0)+math.Log1p(math.Exp(-math.Abs(x))), float64(j.layer.MinStep))
	if j.layer.MaxStep != 0 {
		return min(step, float64(j.layer.MaxStep))
	}
	return step
}

func flush(factor float32) float32 {
	if factor < leastDecay {
		return 0
	}
	return factor
}

// decayTo sets own.decays to d(t, i), where t is the last of the tokens that have these decays, and returns g(t).
// Multiplying backwards needs no quotient and no difference of logarithms, so a strong decay costs no precision.
func (own *scanScratch) decayTo(decays []float32) float32 {
	product := float32(1)
	for i := len(decays) - 1; i >= 0; i-- {
		own.decays[i], product = product, flush(product*decays[i])
	}
	return product
}

// addEarlier sets x to keep × x + factor × Σ d(t, i) × scores[i] × u(i).
func (j *recurJob) addEarlier(own *scanScratch, x []float32, keep, factor float32, scores, us []float32) {
	for i, score := range scores {
		own.weights[i] = factor * own.decays[i] * score
	}
	j.kernels.Accumulate(kernel.RowMajor(x, len(x)), keep, own.weights[:], 0, kernel.RowMajor(us, len(x)), 1, len(scores), len(x))
}

// fold adds a full block to S.
func (j *recurJob) fold(own *scanScratch, state *headState, keys []float32) {
	dim, kept := j.ValueDim, own.decayTo(state.decays)
	for i, decay := range &own.decays {
		j.kernels.Scale(nth(own.values, i, dim), nth(state.block, i, dim), decay)
	}
	base := kernel.Panelled(state.base, j.KeyDim, dim)
	j.kernels.Accumulate(base, kept, keys, scanBlock, kernel.RowMajor(own.values, dim), j.KeyDim, scanBlock, dim)
}

// finish gates a segment's outputs into dst. The head's gates are the columns of inputs from firstGate on.
func (j *recurJob) finish(own *scanScratch, s *segment, head, firstGate int) {
	k, dim := j.kernels, j.ValueDim
	norm := rmsNorm{nth(j.norm.weight, head, dim), j.norm.epsilon}
	for i := range s.tokens() {
		out := nth(own.reads, i*j.probes(), dim)
		if j.layer.Rule == backend.GatedDelta {
			norm.apply(k, out, out)
		} else {
			k.Combine(out, nth(own.values, i, dim), 1, floats(j.layer.Skip)[head])
		}
		k.Gate(nth(j.dst.row(s.row+i), head, dim), j.inputs.row(s.row + i)[firstGate:], out, 1, 0)
	}
}
