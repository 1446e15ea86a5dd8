package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/baton-serving/baton/tools/kernelgen/layout"
)

// The AVX-512 kernels hold a whole line in one register. Each lane does what it does
// with AVX2, in the same order, so the two sets give the same bits.

const wideBytes = 64

func (g *generator) avx512() {
	order := bf16Order()
	for _, f := range []format{f32, f16, bf16} {
		g.wideMatMul(f, order)
	}
	g.wideMatMulInt8(order)
	g.wideMatVecInt8(order)
	g.wideAttention()
	g.packed("Wide", layout.WidePackedRows)
	g.wideSoftmax()
	g.gate("gateWide")
	g.wideMultiplyAdds()
	g.accumulate("accumulateWide")
}

// wideTile is the running sums of some rows, each of some lines.
type wideTile [][]reg.VecVirtual

func newWideTile(rows, lines int) wideTile {
	t := make(wideTile, rows)
	for row := range t {
		for range lines {
			sum := ZMM()
			zero(sum)
			t[row] = append(t[row], sum)
		}
	}
	return t
}

// link extends every chain by one product: of the row's input and the line's weights.
func (t wideTile) link(multiplyAdd func(...Op), lines []reg.VecVirtual, input func(row int) Mem) {
	for row, sums := range t {
		x := ZMM()
		VBROADCASTSS(input(row), x)
		for i, sum := range sums {
			multiplyAdd(lines[i], x, sum)
		}
	}
}

func (t wideTile) store(dst, stride reg.Register) {
	for _, sums := range t {
		for i, sum := range sums {
			VMOVUPS(sum, at(dst, i*wideBytes))
		}
		ADDQ(stride, dst)
	}
}

// bf16Order is the shuffle that widens a BF16 line, of which each half of a register has
// a copy: the lower half takes the low part of each word, and the upper half the high part.
func bf16Order() Mem {
	const zeros = 0x8080
	order := GLOBL("bf16Order", RODATA|NOPTR)
	for lane := range layout.PanelWidth {
		first := lane%4*4 + lane/8*2
		DATA(4*lane, U32((first+1)<<24|first<<16|zeros))
	}
	return order
}

// wideLine loads a line as float32. Only BF16 needs order.
func (f format) wideLine(line Mem, order Op) reg.VecVirtual {
	v := ZMM()
	switch f {
	case f32:
		VMOVUPS(line, v)
	case f16:
		VCVTPH2PS(line, v)
	case bf16:
		VBROADCASTI32X8(line, v)
		VPSHUFB(order, v, v)
	}
	return v
}

// strip addresses the two adjacent panels that the argument panel holds.
type strip struct{ first, panelBytes reg.Register }

func newStrip() strip {
	s := strip{base("panel"), length("panel")}
	SHRQ(U8(1), s.panelBytes)
	return s
}

// lines loads what lies at one offset in each panel.
func (s strip) lines(offset int, load func(Mem) reg.VecVirtual) []reg.VecVirtual {
	return []reg.VecVirtual{load(at(s.first, offset)), load(Mem{Base: s.first, Index: s.panelBytes, Scale: 1, Disp: offset})}
}

// prefetch asks for some bytes at ahead, and as many a panel further on.
func (s strip) prefetch(ahead, step reg.Register, bytes int) {
	for offset := 0; offset < bytes; offset += cacheLine {
		PREFETCHT0(at(ahead, offset))
		PREFETCHT0(Mem{Base: ahead, Index: s.panelBytes, Scale: 1, Disp: offset})
	}
	ADDQ(step, ahead)
}

func (g *generator) wideMatMul(f format, orderAt Mem) {
	TEXT("matMul"+string(f)+"Wide", NOSPLIT, matMulSignature)
	weights, depth, ahead, step := newStrip(), integer("depth"), integer("ahead"), integer("step")
	ADDQ(weights.first, ahead)
	order := g.load(orderAt)
	forEachHeight(layout.WideRows, func(rows int) {
		prefetchSums(rows, 2)
		src, sums := newStrided(base("src"), byteStride("srcStride", 2), rows), newWideTile(rows, 2)
		lines := func(n int) {
			for k := range n {
				loaded := weights.lines(k*f.lineBytes(), func(line Mem) reg.VecVirtual { return f.wideLine(line, order) })
				sums.link(VFMADD231PS, loaded, func(row int) Mem { return src.row(row).Offset(4 * k) })
			}
			ADDQ(U32(n*f.lineBytes()), weights.first)
			src.advance(4*n, rows)
		}
		g.countDown(depth, 4, func() {
			weights.prefetch(ahead, step, 4*f.lineBytes())
			lines(4)
		})
		g.countDown(depth, 1, func() { lines(1) })
		sums.store(base("dst"), byteStride("dstStride", 2))
	})
}

// wideMatMulInt8 sums each group exactly in 32-bit integers, and keeps the running float totals in dst.
func (g *generator) wideMatMulInt8(order Mem) {
	TEXT("matMulInt8Wide", NOSPLIT, matMulInt8Signature)
	weights, groups, ahead, step := newStrip(), integer("groups"), integer("ahead"), integer("step")
	ADDQ(weights.first, ahead)
	forEachHeight(layout.WideRows, func(rows int) {
		src := newStrided(base("src"), byteStride("srcStride", 1), rows)
		newWideTile(1, 2).repeat(rows).store(base("dst"), byteStride("dstStride", 2))
		g.countDown(groups, 1, func() {
			scales := weights.lines(0, func(line Mem) reg.VecVirtual { return bf16.wideLine(line, order) })
			ADDQ(U8(bf16.lineBytes()), weights.first)
			sums := g.wideGroup(weights, src, rows, func(bytes int) { weights.prefetch(ahead, step, bytes) })
			dst, stride := base("dst"), byteStride("dstStride", 2)
			for _, row := range sums {
				for i, sum := range row {
					VCVTDQ2PS(sum, sum)
					VFMADD213PS(at(dst, i*wideBytes), scales[i], sum)
					VMOVUPS(sum, at(dst, i*wideBytes))
				}
				ADDQ(stride, dst)
			}
		})
		dst, stride, scales := base("dst"), byteStride("dstStride", 2), base("scales")
		for row := range rows {
			for i := range 2 {
				total := g.load(at(dst, i*wideBytes))
				VMULPS_BCST(at(scales, 4*row), total, total)
				VMOVUPS(total, at(dst, i*wideBytes))
			}
			ADDQ(stride, dst)
		}
	})
}

// repeat returns a tile whose rows all are the first row of t.
func (t wideTile) repeat(rows int) (repeated wideTile) {
	for range rows {
		repeated = append(repeated, t[0])
	}
	return repeated
}

// wideGroup returns the integer sums of one Int8 group. They are exact, so a short
// tile can hide its latency in two sets of sums.
func (g *generator) wideGroup(weights strip, src strided, rows int, prefetch func(bytes int)) wideTile {
	const pairs, pairBytes = 4, 2 * layout.PanelWidth
	ways := []wideTile{newWideTile(rows, 2)}
	if 2*rows <= layout.TileRows {
		ways = append(ways, newWideTile(rows, 2))
	}
	left := GP64()
	MOVQ(U32(layout.GroupDepth), left)
	g.countDown(left, 2*pairs, func() {
		for pair := range pairs {
			if pair%2 == 0 {
				prefetch(2 * pairBytes)
			}
			loaded := weights.lines(pair*pairBytes, widePair)
			ways[pair%len(ways)].link(VPDPWSSD, loaded, func(row int) Mem { return src.row(row).Offset(4 * pair) })
		}
		ADDQ(U32(pairs*pairBytes), weights.first)
		src.advance(4*pairs, rows)
	})
	for _, other := range ways[1:] {
		for row, sums := range ways[0] {
			for i, sum := range sums {
				VPADDD(other[row][i], sum, sum)
			}
		}
	}
	return ways[0]
}

// wideMatVecInt8 reads its panels in turn, as one stream. Four sets of exact sums hide the latency.
func (g *generator) wideMatVecInt8(order Mem) {
	const pairBytes, groupBytes = 2 * layout.PanelWidth, (2 + layout.GroupDepth) * layout.PanelWidth
	TEXT("matVecInt8Wide", NOSPLIT, "func(dst []float32, src []int16, scale []float32, panels []byte, groups int)")
	panel := base("panels")
	for i := range 2 {
		src, groups, total := base("src"), integer("groups"), newWideTile(1, 1)[0][0]
		g.countDown(groups, 1, func() {
			sums := newWideTile(1, 4)[0]
			PREFETCHT0(at(panel, layout.StreamAhead))
			for pair := range layout.GroupDepth / 2 {
				line := at(panel, bf16.lineBytes()+pair*pairBytes)
				if pair%2 == 1 {
					PREFETCHT0(line.Offset(layout.StreamAhead))
				}
				VPDPWSSD_BCST(at(src, 4*pair), widePair(line), sums[pair%len(sums)])
			}
			for _, other := range sums[1:] {
				VPADDD(other, sums[0], sums[0])
			}
			VCVTDQ2PS(sums[0], sums[0])
			VFMADD231PS(bf16.wideLine(at(panel, 0), order), sums[0], total)
			ADDQ(U32(groupBytes), panel)
			ADDQ(U32(2*layout.GroupDepth), src)
		})
		VMULPS_BCST(at(base("scale"), 0), total, total)
		VMOVUPS(total, at(base("dst"), i*wideBytes))
	}
	leave()
}

// widePair loads the Int8 weights of two inputs as 16-bit integers.
func widePair(line Mem) reg.VecVirtual {
	v := ZMM()
	VPMOVSXBW(line, v)
	return v
}

// wideMultiplyAdds fills the pipelines with a tile's arithmetic and nothing else.
func (g *generator) wideMultiplyAdds() {
	TEXT("multiplyAddsWide", NOSPLIT, "func(lines int)")
	lines, operands := integer("lines"), newWideTile(1, 2)[0]
	sums := newWideTile(layout.WideRows, 2)
	g.countDown(lines, 1, func() {
		for _, row := range sums {
			for _, sum := range row {
				VFMADD231PS(operands[0], operands[1], sum)
			}
		}
	})
	leave()
}
