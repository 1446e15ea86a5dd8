package backend

// Uses says which of the rarer parts of [Ops] a model needs, so that only those are compiled and checked at start-up.
type Uses struct {
	// HeadDims are the sizes of its attention heads.
	HeadDims   []int
	ElementOps bool
	// AttentionVariants are partial or no RoPE, RoPE offsets, VNorm, WideNorms, Sinks and Borrows.
	AttentionVariants bool
	// MixtureVariants are RouterInput, any of a [Mixture]'s vectors, sigmoid scoring, and any gate but SiLU's or GELU's.
	MixtureVariants bool
}
