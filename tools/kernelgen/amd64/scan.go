package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/baton-serving/baton/tools/kernelgen/layout"
)

const accumulateSignature = "func(dst []float32, dstStride, dstPanel int, src []float32, srcStride int, " +
	"weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32)"

// A row of an accumulating tile is two vectors: the halves of one panel with AVX2, and two panels with AVX-512.

func (g *generator) panelsAtOnce() int { return 2 * g.lanes() / layout.PanelWidth }

// vectorPair addresses a row's two vectors, in a matrix whose panels are panelBytes apart.
func (g *generator) vectorPair(row, panelBytes reg.Register) [2]Mem {
	if g.panelsAtOnce() == 1 {
		return [2]Mem{at(row, 0), at(row, g.vectorBytes)}
	}
	return [2]Mem{at(row, 0), {Base: row, Index: panelBytes, Scale: 1}}
}

func (g *generator) accumulate(name string) {
	TEXT(name, NOSPLIT, accumulateSignature)
	dst, weights, panels := base("dst"), base("weights"), integer("panels")
	dstPanel, weightPanel := byteStride("dstPanel", 2), byteStride("weightPanel", 2)
	forEachHeight(layout.TileRows, func(rows int) {
		g.countDown(panels, g.panelsAtOnce(), func() {
			sums := make([][2]reg.VecVirtual, rows)
			for row := range sums {
				sums[row] = [2]reg.VecVirtual{g.vector(), g.vector()}
				zero(sums[row][0])
				zero(sums[row][1])
			}
			eachSum := func(body func(sum reg.VecVirtual, place Mem)) {
				row, stride := clone(dst), byteStride("dstStride", 2)
				for _, pair := range sums {
					for i, place := range g.vectorPair(row, dstPanel) {
						body(pair[i], place)
					}
					ADDQ(stride, row)
				}
			}
			g.linkLines(sums, clone(weights), weightPanel)

			store, bits := g.label("store"), GP32()
			MOVL(address(Param("keep")), bits)
			ADDL(bits, bits) // drops the sign
			JE(LabelRef(store))
			keep := g.broadcast("keep")
			eachSum(func(sum reg.VecVirtual, place Mem) { VFMADD231PS(place, keep, sum) })
			Label(store)
			eachSum(func(sum reg.VecVirtual, place Mem) { VMOVUPS(sum, place) })

			LEAQ(Mem{Base: dst, Index: dstPanel, Scale: uint8(g.panelsAtOnce())}, dst)
			LEAQ(Mem{Base: weights, Index: weightPanel, Scale: uint8(g.panelsAtOnce())}, weights)
		})
	})
}

// linkLines adds the products of the rows of src with depth lines of weights to sums.
func (g *generator) linkLines(sums [][2]reg.VecVirtual, line, panelBytes reg.Register) {
	const ahead = 1 << 10 // bytes
	src := newStrided(base("src"), byteStride("srcStride", 2), len(sums))
	depth, stride := integer("depth"), byteStride("weightStride", 2)
	for _, n := range []int{4, 1} {
		g.countDown(depth, n, func() {
			for k := range n {
				places := g.vectorPair(line, panelBytes)
				for _, place := range places[:g.panelsAtOnce()] {
					PREFETCHT0(place.Offset(ahead))
				}
				loaded := [2]reg.VecVirtual{g.load(places[0]), g.load(places[1])}
				ADDQ(stride, line)
				for row, pair := range sums {
					x := g.vector()
					VBROADCASTSS(src.row(row).Offset(4*k), x)
					VFMADD231PS(loaded[0], x, pair[0])
					VFMADD231PS(loaded[1], x, pair[1])
				}
			}
			src.advance(4*n, len(sums))
		})
	}
}

func (g *generator) convolve() {
	TEXT("convolveAsm", NOSPLIT, "func(dst, bias, weights []float32, weightStride int, x []float32, taps int)")
	weightStride, rowStride := byteStride("weightStride", 2), length("dst")
	SHLQ(U8(2), rowStride)
	g.eachGroup(together, []string{"dst", "bias", "weights", "x"}, func(group [][]Mem) {
		var sums []reg.VecVirtual
		for _, v := range group {
			sums = append(sums, g.load(v[1]))
		}
		weights, row := GP64(), GP64()
		LEAQ(group[0][2], weights)
		LEAQ(group[0][3], row)
		g.countDown(integer("taps"), 1, func() {
			for i, sum := range sums {
				VFMADD231PS(at(weights, i*g.vectorBytes), g.load(at(row, i*g.vectorBytes)), sum)
			}
			ADDQ(weightStride, weights)
			ADDQ(rowStride, row)
		})
		for i, v := range group {
			VMOVUPS(sums[i], v[0])
		}
	})
	leave()
}

func (g *generator) prefetch() {
	TEXT("prefetchAsm", NOSPLIT, "func(x []byte)")
	line := base("x")
	g.countDown(length("x"), cacheLine, func() {
		PREFETCHT1(at(line, 0))
		ADDQ(U8(cacheLine), line)
	})
	RET()
}
