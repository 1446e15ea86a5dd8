package main

import "fmt"

func (g *generator) accumulate() {
	g.function("accumulate", "dst[] dstStride dstPanel src[] srcStride weights[] weightStride weightPanel depth rows panels keep.")
	dst, dstStride, dstPanel := g.base("dst"), g.byteStride("dstStride", 2), g.byteStride("dstPanel", 2)
	src, srcStride := g.base("src"), g.byteStride("srcStride", 2)
	weights, weightStride, weightPanel := g.base("weights"), g.byteStride("weightStride", 2), g.byteStride("weightPanel", 2)
	const keep = mask
	g.broadcast(keep, "keep")
	g.forEachHeight(func(rows int) {
		g.countDown(g.integer("panels"), 1, func() {
			pointers, line := g.rowPointers(src, srcStride, rows), g.value("%s", weights)
			g.clearSums(rows)
			g.countDown(g.integer("depth"), 1, func() {
				g.widen(f32, line)
				g.emit("ADD %s, %s", weightStride, line)
				g.linkAll(pointers)
			})

			store := fmt.Sprint("store", rows)
			g.emit("FCMPS $(0.0), F%d", keep)
			g.emit("BEQ %s", store)
			g.forEachRow(dst, dstStride, rows, func(row int, pointer register) {
				g.widen(f32, pointer)
				g.link(row, keep)
			})
			g.label(store)
			g.storeSums(dst, dstStride, rows)

			g.emit("ADD %s, %s", dstPanel, dst)
			g.emit("ADD %s, %s", weightPanel, weights)
		})
	})
}

func (g *generator) convolve() {
	g.function("convolve", "dst[] bias[] weights[] weightStride x[] taps")
	weights, weightStride, inputs, rowStride := g.base("weights"), g.byteStride("weightStride", 2), g.base("x"), g.length("dst")
	g.emit("LSL $2, %s", rowStride)
	g.each([]string{"dst", "bias"}, 1, func(vector) {
		const sum, bias, weight, x = 0, 1, 2, 3
		g.move(sum, bias)
		g.scope(func() {
			tap, row := g.value("%s", weights), g.value("%s", inputs)
			g.countDown(g.integer("taps"), 1, func() {
				g.load(weight, tap, 0)
				g.load(x, row, 0)
				g.do(fmla, sum, weight, x)
				g.emit("ADD %s, %s", weightStride, tap)
				g.emit("ADD %s, %s", rowStride, row)
			})
		})
		g.emit("ADD $%d, %s", vectorBytes, weights)
		g.emit("ADD $%d, %s", vectorBytes, inputs)
	})
	g.emit("RET")
}

func (g *generator) prefetch() {
	const cacheLine = 64
	g.function("prefetch", "x[]")
	line := g.base("x")
	g.countDown(g.length("x"), cacheLine, func() {
		g.emit("PRFM (%s), PLDL2KEEP", line)
		g.emit("ADD $%d, %s", cacheLine, line)
	})
	g.emit("RET")
}
