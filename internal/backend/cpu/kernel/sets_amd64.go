package kernel

import "golang.org/x/sys/cpu"

func vectorSets() (sets []*Set) {
	// The kernels also use F16C, which is older than both and part of the same x86-64-v3 level.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VNNI {
		sets = append(sets, avx512())
	}
	return append(sets, assembly("avx2"))
}

// avx512 widens the AVX2 kernels that are limited by arithmetic, and keeps their bits.
func avx512() *Set {
	set := assembly("avx2")
	set.Name, set.Tile = "avx512", Tile{Rows: 12, Panels: 2}
	set.MatMul = [...]MatMul{F32: matMulF32Wide, F16: matMulF16Wide, BF16: matMulBF16Wide}
	set.MatMulInt8, set.MatVecInt8 = matMulInt8Wide, matVecInt8Wide
	set.Packed = &Packed{rows: 6, widenScales: widenScalesWide, expand: expandWide, matMul: matMulPackedWide}
	set.MultiplyAdds = multiplyAddsWide
	set.Scores, set.Blend = scoresWide, blendWide
	set.ScoresFP8, set.BlendFP8 = scoresFP8Wide, blendFP8Wide

	set.accumulate = accumulatePairs

	narrow := set.Vectors
	set.Exp = func(dst, x []float32, shift, scale float32) float32 {
		if len(dst)%PanelWidth != 0 { // a sum cannot be continued by another kernel
			return narrow.Exp(dst, x, shift, scale)
		}
		return expWide(dst, x[:len(dst)], shift, scale)
	}
	set.Gate = func(dst, gate, up []float32, a, b float32) {
		n := len(dst) - len(dst)%PanelWidth
		gateWide(dst[:n], gate[:n], up[:n], a, b)
		narrow.Gate(dst[n:], gate[n:], up[n:], a, b)
	}
	return set
}

// accumulatePairs leaves an odd panel to AVX2.
func accumulatePairs(dst []float32, dstStride, dstPanel int, src []float32, srcStride int,
	weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32,
) {
	accumulateWide(dst, dstStride, dstPanel, src, srcStride, weights, weightStride, weightPanel, depth, rows, panels, keep)
	if last := panels - 1; panels%2 == 1 {
		accumulateAsm(dst[last*dstPanel:], dstStride, dstPanel, src, srcStride, weights[last*weightPanel:], weightStride, weightPanel, depth, rows, 1, keep)
	}
}

func matMulF32Wide(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulF16Wide(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulBF16Wide(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, ahead, step int)
func matMulInt8Wide(dst []float32, dstStride int, src []int16, srcStride int, scales []float32, panel []byte, groups, rows, ahead, step int)
func matVecInt8Wide(dst []float32, src []int16, scale []float32, panels []byte, groups int)
func widenScalesWide(table, ratios, scales, zeros []byte, zeroStride, groups, dtype int, unit, shift float32)
func expandWide(panels, elements, table []byte, records []int32, dtype, method int, nearOne float32)
func matMulPackedWide(dst []float32, dstStride int, src []float32, srcStride, rows int, elements, table []byte, records []int32, dtype, method int, nearOne float32)
func scoresWide(dst, query []float32, pool []uint16, spans []Span, headDim, pageSize, rows int)
func blendWide(dst []float32, width int, weights []float32, pool []uint16, spans []Span, headDim, rows int)
func scoresFP8Wide(dst, query []float32, pool []byte, spans []Span, headDim, pageSize, rows int)
func blendFP8Wide(dst []float32, width int, weights []float32, pool []byte, spans []Span, headDim, rows int)
func accumulateWide(dst []float32, dstStride, dstPanel int, src []float32, srcStride int, weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32)
func multiplyAddsWide(lines int)
func expWide(dst, x []float32, shift, scale float32) float32
func gateWide(dst, gate, up []float32, a, b float32)
