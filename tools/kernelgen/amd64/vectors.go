package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/baton-serving/baton/tools/kernelgen/layout"
)

// The vector kernels take a whole number of vectors; Go wrappers do the rest.

const (
	greaterOrEqual = 0x1d // a VCMPPS predicate, false for NaN
	roundToEven    = 0    // a VCVTPS2PH mode
)

func (g *generator) float(value float64) Mem { return g.bits(math.Float32bits(float32(value))) }

func (g *generator) lanes() int { return g.vectorBytes / 4 }

func (g *generator) vector() reg.VecVirtual {
	if g.vectorBytes == wideBytes {
		return ZMM()
	}
	return YMM()
}

// eachGroup emits body for every few vectors of the first slice, and then for each
// that is left. body gets those vectors of every slice: group[vector][slice].
func (g *generator) eachGroup(size int, slices []string, body func(group [][]Mem)) {
	left, index := length(slices[0]), GP64()
	XORQ(index, index)
	var starts []Mem
	for _, slice := range slices {
		start := Mem{Base: base(slice), Index: index, Scale: 4}
		if slice == "halves" {
			start.Scale = 2
		}
		starts = append(starts, start)
	}
	loop := func(n int) {
		group := make([][]Mem, n)
		for i := range group {
			for _, start := range starts {
				group[i] = append(group[i], start.Offset(g.lanes()*i*int(start.Scale)))
			}
		}
		g.countDown(left, g.lanes()*n, func() {
			body(group)
			ADDQ(U8(g.lanes()*n), index)
		})
	}
	if size > 1 {
		loop(size)
	}
	loop(1)
}

// each is eachGroup for a body that takes one vector at a time. way tells apart the
// unrolled copies, so that they can sum independently.
func (g *generator) each(ways int, slices []string, body func(way int, v []Mem)) {
	g.eachGroup(ways, slices, func(group [][]Mem) {
		for way, v := range group {
			body(way, v)
		}
	})
}

func (g *generator) broadcast(name string) reg.VecVirtual {
	v := g.vector()
	VBROADCASTSS(address(Param(name)), v)
	return v
}

// address lets a VEX instruction reach an argument. Load and Store would use SSE,
// and mixing the two stalls some processors.
func address(argument gotypes.Component) Mem {
	resolved, err := argument.Resolve()
	if err != nil {
		panic(err)
	}
	return resolved.Addr
}

func (g *generator) load(m Mem) reg.VecVirtual {
	v := g.vector()
	VMOVUPS(m, v)
	return v
}

func (g *generator) accumulators(ways int, initial Mem) []reg.VecVirtual {
	all := make([]reg.VecVirtual, ways)
	for i := range all {
		all[i] = g.load(initial)
	}
	return all
}

// reduce folds every lane of all with op, into the result with the given index.
func reduce(op func(...Op), all []reg.VecVirtual, result int) {
	for _, other := range all[1:] {
		op(other, all[0], all[0])
	}
	x, other := all[0].AsX(), XMM()
	VEXTRACTF128(U8(1), all[0], other)
	op(other, x, x)
	VMOVHLPS(x, x, other)
	op(other, x, x)
	VMOVSHDUP(x, other)
	op(other, x, x)
	VMOVSS(x, address(ReturnIndex(result)))
}

// exp replaces each of xs by e to its power. The vectors advance in step, because
// the chain for one is longer than the processor looks ahead.
func (g *generator) exp(xs []reg.VecVirtual) {
	powers, series := g.accumulators(len(xs), g.float(math.Log2E)), make([]reg.VecVirtual, len(xs))
	inStep := func(step func(i int, x reg.VecVirtual)) {
		for i, x := range xs {
			step(i, x)
		}
	}
	inStep(func(i int, x reg.VecVirtual) { VFMADD213PS(g.float(layout.Rounder), x, powers[i]) })
	inStep(func(i int, x reg.VecVirtual) {
		whole := g.vector()
		VSUBPS(g.float(layout.Rounder), powers[i], whole)
		VFNMADD231PS(g.float(layout.Ln2High), whole, x)
		VFNMADD231PS(g.float(layout.Ln2Low), whole, x)
		series[i] = g.load(g.float(layout.ExpSeries()[0]))
	})
	for _, term := range layout.ExpSeries()[1:] {
		inStep(func(i int, x reg.VecVirtual) { VFMADD213PS(g.float(term), x, series[i]) })
	}
	inStep(func(i int, x reg.VecVirtual) {
		VPSLLD(U8(23), powers[i], powers[i])
		VPADDD(powers[i], series[i], x)
	})
}

func (g *generator) vectors() {
	g.linear()
	g.reductions()
	g.softmax()
	g.gate("gateAsm")
	g.sigmoid()
	g.conversions()
}

func (g *generator) linear() {
	TEXT("combineAsm", NOSPLIT, "func(x, y []float32, a, b float32)")
	a, b := g.broadcast("a"), g.broadcast("b")
	g.each(1, []string{"x", "y"}, func(_ int, v []Mem) {
		x := g.vector()
		VMULPS(v[0], a, x)
		VFMADD231PS(v[1], b, x)
		VMOVUPS(x, v[0])
	})
	leave()

	product := func(slices ...string) {
		a := g.broadcast("a")
		g.each(1, slices, func(_ int, v []Mem) {
			x := g.vector()
			VMULPS(v[1], a, x)
			for _, factor := range v[2:] {
				VMULPS(factor, x, x)
			}
			VMOVUPS(x, v[0])
		})
		leave()
	}
	TEXT("scaleAsm", NOSPLIT, "func(dst, x []float32, a float32)")
	product("dst", "x")
	TEXT("weighAsm", NOSPLIT, "func(dst, x, weight []float32, a float32)")
	product("dst", "x", "weight")

	TEXT("clampAsm", NOSPLIT, "func(dst, x []float32, least, most float32)")
	least, most := g.broadcast("least"), g.broadcast("most")
	g.each(1, []string{"dst", "x"}, func(_ int, v []Mem) {
		x := g.vector()
		VMAXPS(v[1], least, x)
		VMINPS(x, most, x)
		VMOVUPS(x, v[0])
	})
	leave()

	TEXT("rotateAsm", NOSPLIT, "func(x, y, cos, sin []float32)")
	g.each(1, []string{"x", "y", "cos", "sin"}, func(_ int, v []Mem) {
		x, y, newX, newY := g.load(v[0]), g.load(v[1]), g.vector(), g.vector()
		VMULPS(v[2], x, newX)
		VMULPS(v[2], y, newY)
		VFNMADD231PS(v[3], y, newX)
		VFMADD231PS(v[3], x, newY)
		VMOVUPS(newX, v[0])
		VMOVUPS(newY, v[1])
	})
	leave()
}

func (g *generator) reductions() {
	const ways = 4
	fold := func(name string, initial float64, op func(...Op), take func(x, into reg.VecVirtual)) {
		TEXT(name, NOSPLIT, "func(x []float32) float32")
		all := g.accumulators(ways, g.float(initial))
		g.each(ways, []string{"x"}, func(way int, v []Mem) { take(g.load(v[0]), all[way]) })
		reduce(op, all, 0)
		leave()
	}
	fold("sumSquaresAsm", 0, VADDPS, func(x, into reg.VecVirtual) { VFMADD231PS(x, x, into) })
	fold("maxAsm", math.Inf(-1), VMAXPS, func(x, into reg.VecVirtual) { VMAXPS(into, x, into) })
	fold("maxAbsAsm", 0, VMAXPS, func(x, into reg.VecVirtual) {
		VANDPS(g.bits(math.MaxInt32), x, x)
		VMAXPS(into, x, into)
	})

	TEXT("aboveAsm", NOSPLIT, "func(x []float32, floor float32) (sum, count float32)")
	floor, one := g.broadcast("floor"), g.load(g.float(1))
	sums, counts := g.accumulators(ways, g.float(0)), g.accumulators(ways, g.float(0))
	g.each(ways, []string{"x"}, func(way int, v []Mem) {
		x, kept := g.load(v[0]), g.vector()
		VCMPPS(U8(greaterOrEqual), floor, x, kept)
		VANDPS(kept, x, x)
		VANDPS(kept, one, kept)
		VADDPS(x, sums[way], sums[way])
		VADDPS(kept, counts[way], counts[way])
	})
	reduce(VADDPS, sums, 0)
	reduce(VADDPS, counts, 1)
	leave()
}

// together is how many vectors go through exp in step.
const together = 4

func (g *generator) softmax() {
	TEXT("expAsm", NOSPLIT, "func(dst, x []float32, shift, scale float32) float32")
	shift, scale, total := g.broadcast("shift"), g.broadcast("scale"), g.accumulators(1, g.float(0))
	g.eachGroup(together, []string{"dst", "x"}, func(group [][]Mem) {
		var xs []reg.VecVirtual
		for _, v := range group {
			x, kept := g.load(v[1]), g.vector()
			VSUBPS(shift, x, x)
			VMULPS(scale, x, x)
			VCMPPS(U8(greaterOrEqual), g.float(layout.ExpFloor), x, kept)
			VANDPS(kept, x, x)  // far below the floor, the series would be slow as well as wrong
			VMOVUPS(kept, v[0]) // no register is free to hold it
			xs = append(xs, x)
		}
		g.exp(xs)
		for i, v := range group {
			VANDPS(v[0], xs[i], xs[i])
			VMOVUPS(xs[i], v[0])
			VADDPS(xs[i], total[0], total[0])
		}
	})
	reduce(VADDPS, total, 0)
	leave()
}

func (g *generator) gate(name string) {
	TEXT(name, NOSPLIT, "func(dst, gate, up []float32, a, b float32)")
	a, b := g.broadcast("a"), g.broadcast("b")
	ways := together * g.vectorBytes / 32 // AVX-512 has twice the registers
	g.eachGroup(ways, []string{"dst", "gate", "up"}, func(group [][]Mem) {
		var zs []reg.VecVirtual
		for _, v := range group {
			x, z := g.load(v[1]), g.vector()
			VMULPS(x, x, z)
			VFNMSUB213PS(a, b, z)
			VMULPS(x, z, z)
			VMAXPS(g.float(layout.ExpFloor), z, z)
			VMINPS(g.float(-layout.ExpFloor), z, z)
			zs = append(zs, z)
		}
		g.exp(zs)
		for i, v := range group {
			x := g.load(v[1])
			VADDPS(g.float(1), zs[i], zs[i])
			VDIVPS(zs[i], x, x)
			VMULPS(v[2], x, x)
			VMOVUPS(x, v[0])
		}
	})
	leave()
}

func (g *generator) sigmoid() {
	TEXT("sigmoidAsm", NOSPLIT, "func(dst, gate, up []float32, a float32)")
	a := g.broadcast("a")
	VXORPS(g.bits(1<<31), a, a)
	g.eachGroup(together, []string{"dst", "gate", "up"}, func(group [][]Mem) {
		var zs []reg.VecVirtual
		for _, v := range group {
			z := g.vector()
			VMULPS(v[1], a, z)
			VMAXPS(g.float(layout.ExpFloor), z, z)
			VMINPS(g.float(-layout.ExpFloor), z, z)
			zs = append(zs, z)
		}
		g.exp(zs)
		for i, v := range group {
			x := g.load(v[2])
			VADDPS(g.float(1), zs[i], zs[i])
			VDIVPS(zs[i], x, x)
			VMOVUPS(x, v[0])
		}
	})
	leave()
}

func (g *generator) conversions() {
	TEXT("narrowAsm", NOSPLIT, "func(halves []uint16, x []float32)")
	least, most := g.load(g.float(-layout.MaxF16)), g.load(g.float(layout.MaxF16))
	g.each(1, []string{"halves", "x"}, func(_ int, v []Mem) {
		x := g.vector()
		VMAXPS(v[1], least, x)
		VMINPS(x, most, x)
		VCVTPS2PH(U8(roundToEven), x, v[0])
	})
	leave()

	TEXT("quantizeAsm", NOSPLIT, "func(halves []int16, x []float32, a float32)")
	a := g.broadcast("a")
	g.each(1, []string{"halves", "x"}, func(_ int, v []Mem) {
		x, upper := g.vector(), XMM()
		VMULPS(v[1], a, x)
		VCVTPS2DQ(x, x)
		VEXTRACTI128(U8(1), x, upper)
		VPACKSSDW(upper, x.AsX(), upper)
		VMOVDQU(upper, v[0])
	})
	leave()
}
