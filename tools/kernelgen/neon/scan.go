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

func (g *generator) addTap() {
	g.function("addTap", "sums[] weight[] halves[]")
	halves := g.base("halves")
	g.each([]string{"sums", "weight"}, 1, func(vector) {
		const sum, weight, x = 0, 1, 2
		g.emit("FMOVD.P %d(%s), F%d", vectorBytes/2, halves, x)
		g.do(fcvtl, x, x)
		g.do(fmla, sum, weight, x)
	})
	g.emit("RET")
}
