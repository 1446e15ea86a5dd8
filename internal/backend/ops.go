package backend

// Ops are the fused operations that a forward pass is written in. Each works on
// the live rows of the current batch. A failure surfaces in [Step.Wait].
type Ops interface {
	// Embed sets each row of residual to its token's row of table, times scale.
	Embed(residual Buffer, table Matrix, scale float32)
	// AddNorm adds delta, unless nil, to residual, and sets dst to RMSNorm(residual).
	AddNorm(dst, residual, delta Buffer, norm Norm)
	// Normalize replaces x by RMSNorm(x).
	Normalize(x Buffer, norm Norm)
	// MatMul sets dst to src × wᵀ, plus bias unless nil.
	MatMul(dst, src Buffer, w Matrix, bias Vector)
	// RopeStore applies the head norms and RoPE to the Q and K of qkv, leaves Q in
	// place, and writes K and V to their pages.
	// qkv: [tokens, (heads + 2 × kvHeads) × headDim]
	RopeStore(qkv Buffer, layer *Attention)
	// Attend sets dst to the causal attention of the Q in qkv over the pages.
	// dst: [tokens, heads × headDim]
	Attend(dst, qkv Buffer, layer *Attention)
	// Recur runs a recurrent layer over the batch, and advances each sequence's state.
	Recur(dst, inputs, rates Buffer, layer *Recurrence)
	// Gate sets dst to activation(gate) × up, the two halves of each row of gateUp.
	Gate(dst, gateUp Buffer, activation Activation)
	// Mix sets dst to the output of a mixture-of-experts layer for src.
	Mix(dst, src Buffer, layer *Mixture)
	// Select copies the batch's logit rows from src to dst.
	Select(dst, src Buffer)
	// Emit names the buffer that [Step.Sample] reads. It ends the pass.
	Emit(logits Buffer)

	ElementOps
}

// ElementOps are the small steps that some families put between the fused ones. Their
// buffers have the same rows, and may otherwise be of any kinds.
type ElementOps interface {
	// Sum sets dst to a + b, or to a if b is nil. Either may be dst.
	Sum(dst, a, b Buffer)
	// Scale multiplies x by the one value of factor.
	Scale(x Buffer, factor Vector)
	// Activate replaces x by activation(x).
	Activate(x Buffer, activation Activation)
	// Modulate multiplies x by activation(gate). A gate of one column serves the whole row.
	Modulate(x, gate Buffer, activation Activation)
	// Cap replaces x by limit × tanh(x / limit).
	Cap(x Buffer, limit float32)
}

// Narrower is Ops that can leave out the rows that no logits come from.
type Narrower interface {
	// Narrow says that the pass has no Attend, RopeStore or Recur left, so that only its logit rows still matter.
	Narrow()
}

// Norm is an RMSNorm: x × Weight / sqrt(mean(x²) + Epsilon).
type Norm struct {
	Weight  Vector
	Epsilon float32
}

// Activation is the nonlinearity of an MLP or a gate. Its values are part of fingerprints.
type Activation uint8

// The activations.
const (
	SiLU Activation = iota
	GELUTanh
	ReLUSquared
	Sigmoid
)

// Attention describes one attention layer. The pool's layout gives the KV heads,
// the head size and the window.
type Attention struct {
	Heads int
	// Scale multiplies each query-key product.
	Scale float32
	// QNorm, KNorm and VNorm apply to each head before RoPE, unless their Weight is nil.
	QNorm, KNorm, VNorm Norm
	// WideNorms makes QNorm span all of a token's query heads, and KNorm all of its KV heads.
	WideNorms bool
	// Rope, unless nil, has a row of n values for each position: n/2 cosines, then as many
	// sines. Element i of a head rotates with element i + n/2, and those from n on stay.
	Rope Vector
	// RopeDim is that n. 0 is the head size.
	RopeDim int
	// Sinks, unless nil, has a score for each head that takes part in the softmax and has no value.
	Sinks Vector

	Pool KVPool
	// Group indexes [Sequence.Pages]; Layer counts within that group's pool.
	Group, Layer int
	// Borrows says that an earlier layer has written these pages. Then qkv holds
	// only Q, split ByHeads(Heads, 0), and RopeStore stores and reports nothing.
	Borrows bool
}

// Mixture describes one mixture-of-experts layer. A token goes to the TopK experts with the
// highest scores, ties to the lower index, and their weighted outputs are added in that order.
// Any of its vectors may be nil.
type Mixture struct {
	Router Matrix // [experts, columns of its input], never packed
	// RouterInput, unless nil, is what the router reads in place of the experts' input.
	RouterInput Buffer
	// RouterBias is added to the router's outputs, which Scoring then turns into weights.
	RouterBias Vector
	Scoring    Scoring
	// ChoiceBias is added to sigmoid weights for choosing the experts, and not for weighing them.
	ChoiceBias Vector
	TopK       int
	// Renormalize scales the chosen experts' weights to a sum of 1.
	Renormalize bool
	// ExpertScales then multiplies each expert's weight.
	ExpertScales Vector

	// GateUp is the gate and the up projection. With only as many outputs as Down has
	// inputs it is the up projection alone, and Activation applies to that.
	GateUp, Down ExpertMatrices
	// GateUpBias and DownBias are [experts, outputs].
	GateUpBias, DownBias Vector
	Activation           Activation
	// Clamp, unless zero, is the gate in place of Activation.
	Clamp ClampedGate
}

// Scoring is how a router's outputs become weights.
type Scoring uint8

// The scorings.
const (
	SoftmaxScoring Scoring = iota
	SigmoidScoring
)

// ClampedGate gives g × sigmoid(Alpha × g) × (u + 1), where g is the gate cut to at most
// Limit, and u is the up projection cut to ±Limit.
type ClampedGate struct{ Limit, Alpha float32 }
