package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The vector kernels take a whole number of vectors; Go wrappers do the rest.

const (
	greaterOrEqual = 0x1d // a VCMPPS predicate, false for NaN
	roundToEven    = 0    // a VCVTPS2PH mode
)

func (g *generator) float(value float64) Mem { return g.bits(math.Float32bits(float32(value))) }

// each emits body for every vector of the first slice, with that vector of every slice.
// way tells apart the copies of an unrolled body, so that they can sum independently.
func (g *generator) each(ways int, slices []string, body func(way int, v []Mem)) {
	left, index := length(slices[0]), GP64()
	XORQ(index, index)
	var bases []reg.Register
	for _, slice := range slices {
		bases = append(bases, base(slice))
	}
	for n := ways; ; n = 1 {
		g.countDown(left, 8*n, func() {
			for way := range n {
				var v []Mem
				for i, b := range bases {
					size := 4
					if slices[i] == "halves" {
						size = 2
					}
					v = append(v, Mem{Base: b, Index: index, Scale: uint8(size), Disp: 8 * way * size})
				}
				body(way, v)
			}
			ADDQ(U8(8*n), index)
		})
		if n == 1 {
			return
		}
	}
}

func broadcast(name string) reg.VecVirtual {
	v := YMM()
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

func load(m Mem) reg.VecVirtual {
	v := YMM()
	VMOVUPS(m, v)
	return v
}

func accumulators(ways int, initial Mem) []reg.VecVirtual {
	all := make([]reg.VecVirtual, ways)
	for i := range all {
		all[i] = load(initial)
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

// exp returns e to the power of x, which it destroys. It splits off a power of two,
// which goes straight into the exponent, and takes a Taylor series of the rest.
func (g *generator) exp(x reg.VecVirtual) reg.VecVirtual {
	const (
		rounder = 0x1.8p23 // adding it leaves the nearest integer in the low bits
		ln2High = 0x1.62ep-1
	)
	power, whole := load(g.float(math.Log2E)), YMM()
	VFMADD213PS(g.float(rounder), x, power)
	VSUBPS(g.float(rounder), power, whole)
	VFNMADD231PS(g.float(ln2High), whole, x)
	VFNMADD231PS(g.float(math.Ln2-ln2High), whole, x)
	series := load(g.float(1.0 / 720))
	for _, factorial := range []float64{120, 24, 6, 2, 1, 1} {
		VFMADD213PS(g.float(1/factorial), x, series)
	}
	VPSLLD(U8(23), power, power)
	VPADDD(power, series, series)
	return series
}

func (g *generator) vectors() {
	g.linear()
	g.reductions()
	g.exponentials()
	g.conversions()
}

func (g *generator) linear() {
	TEXT("combineAsm", NOSPLIT, "func(x, y []float32, a, b float32)")
	a, b := broadcast("a"), broadcast("b")
	g.each(1, []string{"x", "y"}, func(_ int, v []Mem) {
		x := YMM()
		VMULPS(v[0], a, x)
		VFMADD231PS(v[1], b, x)
		VMOVUPS(x, v[0])
	})
	leave()

	product := func(slices ...string) {
		a := broadcast("a")
		g.each(1, slices, func(_ int, v []Mem) {
			x := YMM()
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

	TEXT("rotateAsm", NOSPLIT, "func(x, y, cos, sin []float32)")
	g.each(1, []string{"x", "y", "cos", "sin"}, func(_ int, v []Mem) {
		x, y, newX, newY := load(v[0]), load(v[1]), YMM(), YMM()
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
		all := accumulators(ways, g.float(initial))
		g.each(ways, []string{"x"}, func(way int, v []Mem) { take(load(v[0]), all[way]) })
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
	floor, one := broadcast("floor"), load(g.float(1))
	sums, counts := accumulators(ways, g.float(0)), accumulators(ways, g.float(0))
	g.each(ways, []string{"x"}, func(way int, v []Mem) {
		x, kept := load(v[0]), YMM()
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

func (g *generator) exponentials() {
	TEXT("expAsm", NOSPLIT, "func(dst, x []float32, shift, scale float32) float32")
	shift, scale, total := broadcast("shift"), broadcast("scale"), accumulators(1, g.float(0))
	g.each(1, []string{"dst", "x"}, func(_ int, v []Mem) {
		x, kept := load(v[1]), YMM()
		VSUBPS(shift, x, x)
		VMULPS(scale, x, x)
		VCMPPS(U8(greaterOrEqual), g.float(expFloor), x, kept)
		VANDPS(kept, x, x) // far below the floor, the series would be slow as well as wrong
		VANDPS(kept, g.exp(x), kept)
		VMOVUPS(kept, v[0])
		VADDPS(kept, total[0], total[0])
	})
	reduce(VADDPS, total, 0)
	leave()

	TEXT("gateAsm", NOSPLIT, "func(dst, gate, up []float32, a, b float32)")
	a, b := broadcast("a"), broadcast("b")
	g.each(1, []string{"dst", "gate", "up"}, func(_ int, v []Mem) {
		x, z := load(v[1]), YMM()
		VMULPS(x, x, z)
		VFNMSUB213PS(a, b, z)
		VMULPS(x, z, z)
		VMAXPS(g.float(expFloor), z, z)
		VMINPS(g.float(-expFloor), z, z)
		VADDPS(g.float(1), g.exp(z), z)
		VDIVPS(z, x, x)
		VMULPS(v[2], x, x)
		VMOVUPS(x, v[0])
	})
	leave()
}

func (g *generator) conversions() {
	const maxF16 = 65504
	TEXT("narrowAsm", NOSPLIT, "func(halves []uint16, x []float32)")
	least, most := load(g.float(-maxF16)), load(g.float(maxF16))
	g.each(1, []string{"halves", "x"}, func(_ int, v []Mem) {
		x := YMM()
		VMAXPS(v[1], least, x)
		VMINPS(x, most, x)
		VCVTPS2PH(U8(roundToEven), x, v[0])
	})
	leave()

	TEXT("quantizeAsm", NOSPLIT, "func(halves []int16, x []float32, a float32)")
	a := broadcast("a")
	g.each(1, []string{"halves", "x"}, func(_ int, v []Mem) {
		x, upper := YMM(), XMM()
		VMULPS(v[1], a, x)
		VCVTPS2DQ(x, x)
		VEXTRACTI128(U8(1), x, upper)
		VPACKSSDW(upper, x.AsX(), upper)
		VMOVDQU(upper, v[0])
	})
	leave()
}
