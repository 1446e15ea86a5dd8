package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/baton-serving/baton/tools/kernelgen/layout"
)

const vectorBytes = 32

func (g *generator) avx2() {
	for _, f := range []format{f32, f16, bf16} {
		g.matMul(f)
		g.matVec(f)
	}
	g.matMulInt8()
	g.attention()
	g.packed("Asm", layout.PackedRows)
	g.vectors()
	g.multiplyAdds()
	g.accumulate("accumulateAsm")
	g.convolve()
	g.prefetch()
}

// A full tile takes all sixteen registers: twelve sums, the two halves of a line
// of weights, one broadcast input and one spare.
var low, high, input, spare = reg.Y12, reg.Y13, reg.Y14, reg.Y15

func sum(row, half int) reg.VecPhysical {
	return []reg.VecPhysical{
		reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7, reg.Y8, reg.Y9, reg.Y10, reg.Y11,
	}[2*row+half]
}

const upperHalves = 0xffff0000

// widen loads a line into low and high. BF16 needs upperHalves in spare.
func (f format) widen(line Mem) {
	switch f {
	case f32:
		VMOVUPS(line, low)
		VMOVUPS(line.Offset(vectorBytes), high)
	case f16:
		VCVTPH2PS(line, low)
		VCVTPH2PS(line.Offset(vectorBytes/2), high)
	case bf16:
		VMOVDQU(line, high)
		VPSLLD(U8(16), high, low)
		VPAND(spare, high, high)
	}
}

func forEachSum(rows int, body func(row, half int)) {
	for i := range 2 * rows {
		body(i/2, i%2)
	}
}

func clearSums(rows int) { forEachSum(rows, func(row, half int) { zero(sum(row, half)) }) }

// link extends one row's chains by the loaded line.
func link(row int, x Mem) {
	VBROADCASTSS(x, input)
	VFMADD231PS(low, input, sum(row, 0))
	VFMADD231PS(high, input, sum(row, 1))
}

// storeSums writes the tile to the arguments dst and dstStride.
func storeSums(rows int) {
	dst, stride := base("dst"), byteStride("dstStride", 2)
	for row := range rows {
		VMOVUPS(sum(row, 0), at(dst, 0))
		VMOVUPS(sum(row, 1), at(dst, vectorBytes))
		ADDQ(stride, dst)
	}
}

func (g *generator) matMul(f format) {
	mask := g.bits(upperHalves)
	TEXT("matMul"+string(f)+"Asm", NOSPLIT, matMulSignature)
	src := newStrided(base("src"), byteStride("srcStride", 2), layout.TileRows)
	panel, depth, ahead, step := base("panel"), integer("depth"), integer("ahead"), integer("step")
	ADDQ(panel, ahead)
	if f == bf16 {
		VMOVDQU(mask, spare)
	}
	forEachHeight(layout.TileRows, func(rows int) {
		prefetchSums(rows, 1)
		clearSums(rows)
		lines := func(n int) {
			for k := range n {
				f.widen(at(panel, k*f.lineBytes()))
				for row := range rows {
					link(row, src.row(row).Offset(4*k))
				}
			}
			ADDQ(U32(n*f.lineBytes()), panel)
			src.advance(4*n, rows)
		}
		g.countDown(depth, 4, func() {
			for offset := 0; offset < 4*f.lineBytes(); offset += cacheLine {
				PREFETCHT0(at(ahead, offset))
			}
			ADDQ(step, ahead)
			lines(4)
		})
		g.countDown(depth, 1, func() { lines(1) })
		storeSums(rows)
	})
}

func (g *generator) matVec(f format) {
	const ahead = layout.StreamAhead / 2
	mask := g.bits(upperHalves)
	TEXT("matVec"+string(f)+"Asm", NOSPLIT, matVecSignature)
	src, depth := base("src"), integer("depth")
	panels := []reg.Register{base("panels"), GP64()}
	IMUL3Q(U8(f.lineBytes()), depth, panels[1])
	ADDQ(panels[0], panels[1])
	// Near its end, each panel's prefetches must skip to the panel that follows it in the next call.
	skip, panelBytes := GP64(), clone(panels[1])
	SUBQ(panels[0], panelBytes)
	XORQ(skip, skip)
	VMOVDQU(mask, spare)
	clearSums(2)
	lines := func(n int) {
		for k := range n {
			VBROADCASTSS(at(src, 4*k), input)
			for i, panel := range panels {
				f.widen(at(panel, k*f.lineBytes()))
				VFMADD231PS(low, input, sum(i, 0))
				VFMADD231PS(high, input, sum(i, 1))
			}
		}
		ADDQ(U8(4*n), src)
		for _, panel := range panels {
			ADDQ(U32(n*f.lineBytes()), panel)
		}
	}
	g.countDown(depth, 4, func() {
		CMPQ(depth, U8(ahead/f.lineBytes()-4))
		CMOVQLE(panelBytes, skip)
		for _, panel := range panels {
			for offset := 0; offset < 4*f.lineBytes(); offset += cacheLine {
				PREFETCHT0(Mem{Base: panel, Index: skip, Scale: 1, Disp: ahead + offset})
			}
		}
		lines(4)
	})
	g.countDown(depth, 1, func() { lines(1) })
	dst := base("dst")
	forEachSum(2, func(i, half int) { VMOVUPS(sum(i, half), at(dst, (2*i+half)*vectorBytes)) })
	leave()
}

// matMulInt8 sums each group exactly in 32-bit integers, two inputs to an
// instruction, and keeps the running float totals on the stack.
func (g *generator) matMulInt8() {
	const pairs, pairBytes = 4, 2 * layout.PanelWidth
	mask := g.bits(upperHalves)
	TEXT("matMulInt8Asm", NOSPLIT, matMulInt8Signature)
	totals := GP64()
	LEAQ(AllocLocal((2*layout.TileRows+1)*vectorBytes).Offset(vectorBytes-1), totals)
	ANDQ(I8(-vectorBytes), totals)
	total := func(row, half int) Mem { return at(totals, (2*row+half)*vectorBytes) }
	src := newStrided(base("src"), byteStride("srcStride", 1), layout.TileRows)
	panel, groups, ahead, step := base("panel"), integer("groups"), integer("ahead"), integer("step")
	ADDQ(panel, ahead)
	forEachHeight(layout.TileRows, func(rows int) {
		prefetchSums(rows, 1)
		zero(input)
		forEachSum(rows, func(row, half int) { VMOVUPS(input, total(row, half)) })
		g.countDown(groups, 1, func() {
			scales, left := clone(panel), GP64()
			ADDQ(U8(bf16.lineBytes()), panel)
			MOVQ(U32(layout.GroupDepth), left)
			clearSums(rows)
			g.countDown(left, 2*pairs, func() {
				for pair := range pairs {
					if pair%2 == 0 {
						PREFETCHT0(at(ahead, 0))
						ADDQ(step, ahead)
					}
					VPMOVSXBW(at(panel, pair*pairBytes), low)
					VPMOVSXBW(at(panel, pair*pairBytes+layout.PanelWidth), high)
					for row := range rows {
						VBROADCASTSS(src.row(row).Offset(4*pair), input)
						VPMADDWD(low, input, spare)
						VPMADDWD(high, input, input)
						VPADDD(spare, sum(row, 0), sum(row, 0))
						VPADDD(input, sum(row, 1), sum(row, 1))
					}
				}
				ADDQ(U32(pairs*pairBytes), panel)
				src.advance(4*pairs, rows)
			})
			VMOVDQU(mask, spare)
			bf16.widen(at(scales, 0))
			forEachSum(rows, func(row, half int) {
				VCVTDQ2PS(sum(row, half), sum(row, half))
				VFMADD213PS(total(row, half), []reg.VecPhysical{low, high}[half], sum(row, half))
				VMOVUPS(sum(row, half), total(row, half))
			})
		})
		scales := base("scales")
		for row := range rows {
			VBROADCASTSS(at(scales, 4*row), input)
			VMULPS(input, sum(row, 0), sum(row, 0))
			VMULPS(input, sum(row, 1), sum(row, 1))
		}
		storeSums(rows)
	})
}

// multiplyAdds fills the pipelines with a tile's arithmetic and nothing else.
func (g *generator) multiplyAdds() {
	TEXT("multiplyAddsAsm", NOSPLIT, "func(lines int)")
	lines := integer("lines")
	VZEROALL()
	g.countDown(lines, 1, func() {
		forEachSum(layout.TileRows, func(row, half int) { VFMADD231PS(low, input, sum(row, half)) })
	})
	leave()
}
