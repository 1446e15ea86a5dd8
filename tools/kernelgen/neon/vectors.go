package main

import (
	"math"

	"github.com/baton-serving/baton/tools/kernelgen/layout"
)

// The vector kernels take eight elements at a time; Go wrappers do the rest.
// V0 to V7 are temporaries, and these hold what lasts through a loop.
const (
	first, second vector = 8, 9 // arguments or bounds
	totals        vector = 10   // two of them
	counts        vector = 12   // two of them
	one, floor    vector = 14, 15
	constants     vector = 16 // those of exp
)

// each emits body for every four elements of the first slice. Vector i holds the
// elements of slice i on entry, and the first stored of them are written back.
// way is 0 and 1 in turn, so that sums can be independent.
func (g *generator) each(slices []string, stored int, body func(way vector)) {
	var pointers []register
	for _, slice := range slices {
		pointers = append(pointers, g.base(slice))
	}
	g.countDown(g.length(slices[0]), 8, func() {
		for way := range vector(2) {
			for i, pointer := range pointers {
				if slices[i] != "dst" && slices[i] != "halves" {
					g.load(vector(i), pointer, 0)
				}
			}
			body(way)
			for i, pointer := range pointers {
				switch {
				case i >= stored:
					g.emit("ADD $%d, %s", vectorBytes, pointer)
				case slices[i] == "halves":
					g.emit("FMOVD.P F%d, %d(%s)", i, vectorBytes/2, pointer)
				default:
					g.emit("FMOVQ.P F%d, %d(%s)", i, vectorBytes, pointer)
				}
			}
		}
	})
}

// reduce folds the lanes of v and the vector after it with a pairwise instruction, into a result.
func (g *generator) reduce(pairwise instruction, v vector, result string) {
	g.do(pairwise, v, v, v+1)
	g.do(pairwise, v, v, v)
	g.do(pairwise, v, v, v)
	g.emit("FMOVS F%d, %s", v, g.argument(result, "", 0))
}

func (g *generator) linear() {
	g.function("combine", "x[] y[] a. b.")
	g.broadcast(first, "a")
	g.broadcast(second, "b")
	g.each([]string{"x", "y"}, 1, func(vector) {
		g.do(fmul, 0, 0, first)
		g.do(fmla, 0, 1, second)
	})
	g.emit("RET")

	g.function("scale", "dst[] x[] a.")
	g.broadcast(first, "a")
	g.each([]string{"dst", "x"}, 1, func(vector) { g.do(fmul, 0, 1, first) })
	g.emit("RET")

	g.function("weigh", "dst[] x[] weight[] a.")
	g.broadcast(first, "a")
	g.each([]string{"dst", "x", "weight"}, 1, func(vector) {
		g.do(fmul, 0, 1, first)
		g.do(fmul, 0, 0, 2)
	})
	g.emit("RET")

	g.function("clamp", "dst[] x[] least. most.")
	g.broadcast(first, "least")
	g.broadcast(second, "most")
	g.each([]string{"dst", "x"}, 1, func(vector) {
		g.do(fmax, 0, 1, first)
		g.do(fmin, 0, 0, second)
	})
	g.emit("RET")

	g.function("rotate", "x[] y[] cos[] sin[]")
	g.each([]string{"x", "y", "cos", "sin"}, 2, func(vector) {
		const x, y, cos, sin, oldX = 0, 1, 2, 3, 4
		g.move(oldX, x)
		g.do(fmul, x, x, cos)
		g.do(fmls, x, y, sin)
		g.do(fmul, y, y, cos)
		g.do(fmla, y, oldX, sin)
	})
	g.emit("RET")
}

func (g *generator) reductions() {
	fold := func(name string, initial float64, pairwise instruction, take func(into vector)) {
		g.function(name, "x[] -> ret.")
		g.fill(totals, initial)
		g.fill(totals+1, initial)
		g.each([]string{"x"}, 0, func(way vector) { take(totals + way) })
		g.reduce(pairwise, totals, "ret")
		g.emit("RET")
	}
	fold("sumSquares", 0, faddp, func(into vector) { g.do(fmla, into, 0, 0) })
	fold("max", math.Inf(-1), fmaxnmp, func(into vector) { g.do(fmaxnm, into, into, 0) })
	fold("maxAbs", 0, fmaxnmp, func(into vector) {
		g.do(fabs, 0, 0)
		g.do(fmaxnm, into, into, 0)
	})

	g.function("above", "x[] floor. -> sum. count.")
	g.broadcast(floor, "floor")
	g.fill(one, 1)
	for v := totals; v < counts+2; v++ {
		g.zero(v)
	}
	g.each([]string{"x"}, 0, func(way vector) {
		const x, kept = 0, 1
		g.do(fcmge, kept, x, floor)
		g.do(and, x, x, kept)
		g.do(and, kept, one, kept)
		g.do(fadd, totals+way, totals+way, x)
		g.do(fadd, counts+way, counts+way, kept)
	})
	g.reduce(faddp, totals, "sum")
	g.reduce(faddp, counts, "count")
	g.emit("RET")
}

// prepareExp loads constants, and returns what emits x = exp(x) using V5 to V7.
func (g *generator) prepareExp() (exp func(x vector)) {
	const log2E, rounder, ln2High, ln2Low, terms = constants, constants + 1, constants + 2, constants + 3, constants + 4
	for i, value := range []float64{math.Log2E, layout.Rounder, layout.Ln2High, layout.Ln2Low} {
		g.fill(constants+vector(i), value)
	}
	for i, term := range layout.ExpSeries() {
		g.fill(terms+vector(i), term)
	}
	g.fill(floor, layout.ExpFloor)
	return func(x vector) {
		power, series, spare := vector(5), terms, vector(6)
		g.move(power, rounder)
		g.do(fmla, power, x, log2E)
		g.do(fsub, spare, power, rounder)
		g.do(fmls, x, spare, ln2High)
		g.do(fmls, x, spare, ln2Low)
		for i := range vector(len(layout.ExpSeries()) - 1) {
			next := spare + i%2
			g.move(next, terms+i+1)
			g.do(fmla, next, series, x)
			series = next
		}
		g.do(shl(23), power, power)
		g.do(add, x, series, power)
	}
}

func (g *generator) exponentials() {
	g.function("exp", "dst[] x[] shift. scale. -> ret.")
	g.broadcast(first, "shift")
	g.broadcast(second, "scale")
	g.zero(totals)
	g.zero(totals + 1)
	exp := g.prepareExp()
	g.each([]string{"dst", "x"}, 1, func(way vector) {
		const dst, x, kept = 0, 1, 2
		g.do(fsub, x, x, first)
		g.do(fmul, x, x, second)
		g.do(fcmge, kept, x, floor)
		exp(x)
		g.do(and, dst, x, kept)
		g.do(fadd, totals+way, totals+way, dst)
	})
	g.reduce(faddp, totals, "ret")
	g.emit("RET")

	g.function("gate", "dst[] gate[] up[] a. b.")
	const ceiling = totals
	g.broadcast(first, "a")
	g.broadcast(second, "b")
	g.fill(one, 1)
	g.fill(ceiling, -layout.ExpFloor)
	exp = g.prepareExp()
	g.each([]string{"dst", "gate", "up"}, 1, func(vector) {
		const dst, x, up, z = 0, 1, 2, 3
		g.do(fmul, dst, x, x)
		g.do(fneg, z, first)
		g.do(fmls, z, dst, second)
		g.do(fmul, z, z, x)
		g.do(fmax, z, z, floor)
		g.do(fmin, z, z, ceiling)
		exp(z)
		g.do(fadd, z, z, one)
		g.do(fdiv, dst, x, z)
		g.do(fmul, dst, dst, up)
	})
	g.emit("RET")

	g.function("sigmoid", "dst[] gate[] up[] a.")
	g.broadcast(first, "a")
	g.do(fneg, first, first)
	g.fill(one, 1)
	g.fill(ceiling, -layout.ExpFloor)
	exp = g.prepareExp()
	g.each([]string{"dst", "gate", "up"}, 1, func(vector) {
		const dst, z, up = 0, 1, 2
		g.do(fmul, z, z, first)
		g.do(fmax, z, z, floor)
		g.do(fmin, z, z, ceiling)
		exp(z)
		g.do(fadd, z, z, one)
		g.do(fdiv, dst, up, z)
	})
	g.emit("RET")
}

func (g *generator) conversions() {
	g.function("narrow", "halves[] x[]")
	g.fill(first, -layout.MaxF16)
	g.fill(second, layout.MaxF16)
	g.each([]string{"halves", "x"}, 1, func(vector) {
		g.do(fmax, 1, 1, first)
		g.do(fmin, 1, 1, second)
		g.do(fcvtn, 0, 1)
	})
	g.emit("RET")

	g.function("quantize", "halves[] x[] a.")
	g.broadcast(first, "a")
	g.each([]string{"halves", "x"}, 1, func(vector) {
		g.do(fmul, 1, 1, first)
		g.do(fcvtns, 1, 1)
		g.do(sqxtn, 0, 1)
	})
	g.emit("RET")
}
