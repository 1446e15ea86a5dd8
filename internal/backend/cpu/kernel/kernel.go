// Package kernel holds the inner loops of the CPU backend: a portable reference
// in Go, and generated assembly for AVX2, AVX-512 and NEON.
//
// Every product is one chain of multiply-adds in depth order, with a vector lane
// for each output. No kernel adds across rows or splits a chain, so the bits of a
// result do not depend on how many rows share its tile.
//
// The assembly checks no bounds, and cannot be preempted: each call is one tile or one row.
package kernel

// The shape of a tile.
const (
	// PanelWidth is the number of outputs in a panel of weights.
	PanelWidth = 16
	// TileRows is the most queries that attention takes at a time. Every set's products take as many rows.
	TileRows = 6
	// Block is the number of positions that attention takes at a time.
	Block = 256
	// ScoreStride separates the rows of a block's scores. It leaves room for the
	// lanes that Scores writes past the last position.
	ScoreStride = Block + PanelWidth
)

// StreamAhead is how many bytes of weights that are read only once are prefetched at a time.
// It covers the latency of memory at the speed at which one core can read.
const StreamAhead = 8 << 10

// ExpFloor is the exponent below which Exp gives 0. Smaller weights add nothing
// to a sum that holds a 1, and their products would be subnormal, which is slow.
const ExpFloor = -64

// Tile is what one call of a set's products takes: up to Rows rows, and exactly Panels adjacent panels.
type Tile struct{ Rows, Panels int }

// MatMul multiplies the rows of a tile by its panels, which must fill panel. It prefetches from
// ahead bytes past the start of panel, moving on by step for every four of depth.
type MatMul func(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)

// MatVec multiplies one row by two adjacent panels. One panel alone has too few
// independent chains to hide the latency of a multiply-add.
type MatVec func(dst, src []float32, panels []byte, depth int)

// MatMulInt8 is MatMul for Int8 panels.
type MatMulInt8 func(dst []float32, dstStride int, src []int16, srcStride int, scales []float32, panel []byte, groups, rows, ahead, step int)

// oneRow takes one row through two panels in turn, which reads them as a single stream.
func (multiply MatMulInt8) oneRow(dst []float32, src []int16, scale []float32, panels []byte, groups int) {
	const step = 4 * groupBytes / GroupDepth
	for i := range 2 {
		multiply(dst[i*PanelWidth:], 0, src, 0, scale, panels[i*groups*groupBytes:], groups, 1, StreamAhead, step)
	}
}

// Span is a run of at most PanelWidth positions within one page of the KV pool.
type Span struct {
	Key, Value int // offsets in the pool of the first position's K and V
	Count      int
}

// Set is the kernels for one instruction set. Those on vectors take their length
// from the first argument.
type Set struct {
	Name string
	// Arithmetic names the first set that gave these bits.
	Arithmetic string
	Tile       Tile

	// MatMul and MatVec are indexed by Format.
	MatMul [floatFormats]MatMul
	MatVec [floatFormats]MatVec
	// Their Int8 forms take rows from Quantize, each with its scale.
	MatMulInt8 MatMulInt8
	MatVecInt8 func(dst []float32, src []int16, scale []float32, panels []byte, groups int)

	// Packed is nil in the portable set.
	Packed *Packed

	// Scores sets rows of dst to the products of rows of query with the keys of
	// spans. Successive elements of a key are pageSize apart.
	Scores func(dst, query []float32, pool []uint16, spans []Span, headDim, pageSize, rows int)
	// Blend sets rows of dst to the values of spans, weighted by rows of weights.
	// width is headDim rounded up to whole panels.
	Blend func(dst []float32, width int, weights []float32, pool []uint16, spans []Span, headDim, rows int)
	// Their FP8 forms take each element of the pool times FP8Unit.
	ScoresFP8 func(dst, query []float32, pool []byte, spans []Span, headDim, pageSize, rows int)
	BlendFP8  func(dst []float32, width int, weights []float32, pool []byte, spans []Span, headDim, rows int)

	accumulate accumulate

	// MultiplyAdds does the arithmetic of that many lines of a full tile, on registers
	// alone, to measure the processor's ceiling. The portable set has none.
	MultiplyAdds func(lines int)

	Vectors
}

// Available returns the sets that this processor can run, the fastest first and the portable one last.
func Available() []*Set { return append(vectorSets(), Portable()) }

// Best returns the fastest of them.
func Best() *Set { return Available()[0] }

// Vectors are the kernels that work along one row.
type Vectors struct {
	// Combine sets x to a×x + b×y.
	Combine func(x, y []float32, a, b float32)
	// Scale sets dst to a×x.
	Scale func(dst, x []float32, a float32)
	// Weigh sets dst to a×x×weight.
	Weigh func(dst, x, weight []float32, a float32)
	// SumSquares returns the sum of x².
	SumSquares func(x []float32) float32
	// Max returns the largest of x, or -Inf.
	Max func(x []float32) float32
	// MaxAbs returns the largest magnitude in x.
	MaxAbs func(x []float32) float32
	// Exp sets dst to exp((x-shift)×scale) and returns its sum. shift is at least the largest of x.
	Exp func(dst, x []float32, shift, scale float32) float32
	// Above returns the sum and the number of the elements that are at least floor.
	Above func(x []float32, floor float32) (sum, count float32)
	// Gate sets dst to gate × sigmoid(a×gate + b×gate³) × up.
	Gate func(dst, gate, up []float32, a, b float32)
	// Sigmoid sets dst to sigmoid(a×gate) × up.
	Sigmoid func(dst, gate, up []float32, a float32)
	// Clamp sets dst to x, cut to [least, most].
	Clamp func(dst, x []float32, least, most float32)
	// Rotate turns each pair (x, y) by its angle.
	Rotate func(x, y, cos, sin []float32)
	// Narrow converts to F16, saturating at the largest finite value.
	Narrow func(dst []uint16, x []float32)
	// Convolve sets dst to bias plus the products of taps rows of weights with as many rows of x.
	// The rows of x are as long as dst.
	Convolve func(dst, bias, weights []float32, weightStride int, x []float32, taps int)
	// Prefetch asks for x to be brought into the cache, and does not wait for it.
	Prefetch func(x []byte)
	// Quantize rounds a×x to the nearest integer.
	Quantize func(dst []int16, x []float32, a float32)
}
