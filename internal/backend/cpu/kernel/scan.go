package kernel

// Matrix is float32 values in memory, with any distances between its rows and between its panels of columns.
// Element (row, col) is Data[row×Stride + col/PanelWidth×Panel + col%PanelWidth].
type Matrix struct {
	Data          []float32
	Stride, Panel int
}

// RowMajor is data as whole rows, one after another.
func RowMajor(data []float32, stride int) Matrix { return Matrix{data, stride, PanelWidth} }

// Panelled is data as rows × cols, in the order that is the fastest to multiply by and that needs no padding.
func Panelled(data []float32, rows, cols int) Matrix {
	if cols%PanelWidth != 0 {
		return RowMajor(data, cols)
	}
	return Matrix{data, PanelWidth, rows * PanelWidth}
}

// accumulate is [Set.Accumulate] for up to TileRows rows and whole panels.
type accumulate func(dst []float32, dstStride, dstPanel int, src []float32, srcStride int,
	weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32)

// Accumulate sets dst, which is rows × cols, to src × weights + keep × dst. src is rows × depth.
// If keep is 0, dst is not read.
func (set *Set) Accumulate(dst Matrix, keep float32, src []float32, srcStride int, weights Matrix, rows, depth, cols int) {
	panels, rest := cols/PanelWidth, cols%PanelWidth
	for row := 0; row < rows; {
		// A last tile of one or two rows would have too few chains to hide their latency.
		height := rows - row
		if height > TileRows {
			height = min(TileRows, (height+1)/2)
		}
		to, from := dst.Data[row*dst.Stride:], src[row*srcStride:]
		set.accumulate(to, dst.Stride, dst.Panel, from, srcStride, weights.Data, weights.Stride, weights.Panel, depth, height, panels, keep)
		if rest > 0 {
			lastTo, lastWeights := to[panels*dst.Panel:], weights.Data[panels*weights.Panel:]
			accumulateColumns(lastTo, dst.Stride, from, srcStride, lastWeights, weights.Stride, depth, height, rest, keep)
		}
		row += height
	}
}

func accumulatePanels(dst []float32, dstStride, dstPanel int, src []float32, srcStride int,
	weights []float32, weightStride, weightPanel, depth, rows, panels int, keep float32,
) {
	for i := range panels {
		accumulateColumns(dst[i*dstPanel:], dstStride, src, srcStride, weights[i*weightPanel:], weightStride, depth, rows, PanelWidth, keep)
	}
}

// accumulateColumns does one panel, which may be narrow.
func accumulateColumns(dst []float32, dstStride int, src []float32, srcStride int,
	weights []float32, weightStride, depth, rows, cols int, keep float32,
) {
	var sums tile
	var values line
	for k := range depth {
		copy(values[:cols], weights[k*weightStride:])
		sums.add(&values, src[k:], srcStride, rows)
	}
	for row := range rows {
		to, sum := dst[row*dstStride:][:cols], sums[row][:cols]
		if keep != 0 {
			combine(sum, to, 1, keep)
		}
		copy(to, sum)
	}
}
