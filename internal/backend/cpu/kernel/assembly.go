//go:build amd64 || arm64

package kernel

// assembly returns the generated kernels of this architecture.
func assembly(name string) *Set {
	return &Set{
		Name:         name,
		Arithmetic:   name,
		Tile:         Tile{Rows: TileRows, Panels: 1},
		MatMul:       [...]MatMul{F32: matMulF32Asm, F16: matMulF16Asm, BF16: matMulBF16Asm},
		MatVec:       [...]MatVec{F32: matVecF32Asm, F16: matVecF16Asm, BF16: matVecBF16Asm},
		MatMulInt8:   matMulInt8Asm,
		MatVecInt8:   MatMulInt8(matMulInt8Asm).oneRow,
		Packed:       &Packed{rows: 2, widenScales: widenScalesAsm, expand: expandAsm, matMul: matMulPackedAsm},
		Scores:       scoresAsm,
		Blend:        blendAsm,
		ScoresFP8:    scoresFP8Asm,
		BlendFP8:     blendFP8Asm,
		accumulate:   accumulateAsm,
		MultiplyAdds: multiplyAddsAsm,
		Vectors:      assemblyVectors(),
	}
}

// whole is how many of n elements the assembly takes. The reference does the rest.
func whole(n int) int { return n &^ 7 }

func assemblyVectors() Vectors {
	return Vectors{
		Combine: func(x, y []float32, a, b float32) {
			n := whole(len(x))
			combineAsm(x, y[:n], a, b)
			combine(x[n:], y[n:], a, b)
		},
		Scale: func(dst, x []float32, a float32) {
			n := whole(len(dst))
			scaleAsm(dst, x[:n], a)
			scale(dst[n:], x[n:], a)
		},
		Weigh: func(dst, x, weight []float32, a float32) {
			n := whole(len(dst))
			weighAsm(dst, x[:n], weight[:n], a)
			weigh(dst[n:], x[n:], weight[n:], a)
		},
		SumSquares: func(x []float32) float32 { return sumSquaresAsm(x) + sumSquares(x[whole(len(x)):]) },
		Max:        func(x []float32) float32 { return max(maxAsm(x), largest(x[whole(len(x)):])) },
		MaxAbs:     func(x []float32) float32 { return max(maxAbsAsm(x), largestAbs(x[whole(len(x)):])) },
		Exp: func(dst, x []float32, shift, scale float32) float32 {
			n := whole(len(dst))
			return expAsm(dst, x[:n], shift, scale) + exp(dst[n:], x[n:], shift, scale)
		},
		Above: func(x []float32, floor float32) (sum, count float32) {
			sum, count = aboveAsm(x, floor)
			restSum, restCount := above(x[whole(len(x)):], floor)
			return sum + restSum, count + restCount
		},
		Gate: func(dst, gate, up []float32, a, b float32) {
			n := whole(len(dst))
			gateAsm(dst, gate[:n], up[:n], a, b)
			gated(dst[n:], gate[n:], up[n:], a, b)
		},
		Sigmoid: func(dst, gate, up []float32, a float32) {
			n := whole(len(dst))
			sigmoidAsm(dst, gate[:n], up[:n], a)
			sigmoid(dst[n:], gate[n:], up[n:], a)
		},
		Clamp: func(dst, x []float32, least, most float32) {
			n := whole(len(dst))
			clampAsm(dst, x[:n], least, most)
			clamp(dst[n:], x[n:], least, most)
		},
		Rotate: func(x, y, cos, sin []float32) {
			n := whole(len(x))
			rotateAsm(x, y[:n], cos[:n], sin[:n])
			rotate(x[n:], y[n:], cos[n:], sin[n:])
		},
		Narrow: func(dst []uint16, x []float32) {
			n := whole(len(dst))
			narrowAsm(dst, x[:n])
			narrowAll(dst[n:], x[n:])
		},
		Convolve: func(dst, bias, weights []float32, weightStride int, x []float32, taps int) {
			convolveAsm(dst, bias[:len(dst)], weights, weightStride, x[:taps*len(dst)], taps)
			convolveFrom(whole(len(dst)), dst, bias, weights, weightStride, x, taps)
		},
		Prefetch: prefetchAsm,
		Quantize: func(dst []int16, x []float32, a float32) {
			n := whole(len(dst))
			quantizeAsm(dst, x[:n], a)
			quantize(dst[n:], x[n:], a)
		},
	}
}

func matMulF32Asm(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulF16Asm(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulBF16Asm(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulInt8Asm(dst []float32, dstStride int, src []int16, srcStride int, scales []float32, panel []byte, groups, rows, ahead, step int)
func matVecF32Asm(dst, src []float32, panels []byte, depth int)
func matVecF16Asm(dst, src []float32, panels []byte, depth int)
func matVecBF16Asm(dst, src []float32, panels []byte, depth int)
func widenScalesAsm(table, ratios, scales, zeros []byte, zeroStride, groups, dtype int, unit, shift float32)
func expandAsm(panels, elements, table []byte, records []int32, dtype, method int, nearOne float32)
func matMulPackedAsm(dst []float32, dstStride int, src []float32, srcStride, rows int, elements, table []byte, records []int32, dtype, method int, nearOne float32)
func scoresAsm(dst, query []float32, pool []uint16, spans []Span, headDim, pageSize, rows int)
func blendAsm(dst []float32, width int, weights []float32, pool []uint16, spans []Span, headDim, rows int)
func scoresFP8Asm(dst, query []float32, pool []byte, spans []Span, headDim, pageSize, rows int)
func blendFP8Asm(dst []float32, width int, weights []float32, pool []byte, spans []Span, headDim, rows int)
func accumulateAsm(dst []float32, dstStride, dstPanel int, src []float32, srcStride int, weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32)
func multiplyAddsAsm(lines int)

func combineAsm(x, y []float32, a, b float32)
func scaleAsm(dst, x []float32, a float32)
func weighAsm(dst, x, weight []float32, a float32)
func rotateAsm(x, y, cos, sin []float32)
func sumSquaresAsm(x []float32) float32
func maxAsm(x []float32) float32
func maxAbsAsm(x []float32) float32
func aboveAsm(x []float32, floor float32) (sum, count float32)
func expAsm(dst, x []float32, shift, scale float32) float32
func gateAsm(dst, gate, up []float32, a, b float32)
func sigmoidAsm(dst, gate, up []float32, a float32)
func clampAsm(dst, x []float32, least, most float32)
func narrowAsm(halves []uint16, x []float32)
func convolveAsm(dst, bias, weights []float32, weightStride int, x []float32, taps int)
func prefetchAsm(x []byte)
func quantizeAsm(halves []int16, x []float32, a float32)
