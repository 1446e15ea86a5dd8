package kernel

import (
	"encoding/binary"
	"math"
)

// Portable returns the reference kernels, which run anywhere.
func Portable() *Set {
	set := &Set{
		Name:       "portable",
		Arithmetic: "portable",
		Tile:       Tile{Rows: TileRows, Panels: 1},
		MatMulInt8: matMulInt8,
		MatVecInt8: MatMulInt8(matMulInt8).oneRow,
		Scores:     scores[uint16],
		Blend:      blend[uint16],
		ScoresFP8:  scores[byte],
		BlendFP8:   blend[byte],
		accumulate: accumulatePanels,
		Vectors:    portableVectors(),
	}
	for format := range floatFormats {
		set.MatMul[format], set.MatVec[format] = format.matMul, format.matVec
	}
	return set
}

// line is one value for each output of a panel.
type line = [PanelWidth]float32

// tile is the running sums of one call.
type tile [TileRows]line

// add extends each row's chains by one link: its element of src times weights.
func (t *tile) add(weights *line, src []float32, stride, rows int) {
	for row := range rows {
		x, sums := src[row*stride], &t[row]
		for i := 0; i < PanelWidth; i += 4 {
			sums[i] += x * weights[i]
			sums[i+1] += x * weights[i+1]
			sums[i+2] += x * weights[i+2]
			sums[i+3] += x * weights[i+3]
		}
	}
}

func (t *tile) store(dst []float32, stride, rows int) {
	for row := range rows {
		*(*line)(dst[row*stride:]) = t[row]
	}
}

func (f Format) decodeLine(dst *line, src []byte) {
	if f == BF16 {
		for i := range PanelWidth / 2 {
			pair := binary.LittleEndian.Uint32(src[i*4:])
			dst[i], dst[i+PanelWidth/2] = math.Float32frombits(pair<<16), math.Float32frombits(pair&^0xffff)
		}
		return
	}
	for i := range dst {
		dst[i] = f.decode(src[i*f.size():])
	}
}

// stored is an element of a KV pool: an F16 or an FP8.
type stored interface{ uint16 | byte }

func widenLine[T stored](dst *line, src []T) {
	switch src := any(src[:PanelWidth]).(type) {
	case []uint16:
		for i, half := range src {
			dst[i] = widen(half)
		}
	case []byte:
		for i, code := range src {
			dst[i] = math.Float32frombits(uint32(code&0x80)<<24 | uint32(code&0x7f)<<20)
		}
	}
}

func (f Format) matMul(dst []float32, dstStride int, src []float32, srcStride int, panel []byte, depth, rows, _, _ int) {
	var sums tile
	var weights line
	for k := range depth {
		f.decodeLine(&weights, panel[f.PanelBytes(k):])
		sums.add(&weights, src[k:], srcStride, rows)
	}
	sums.store(dst, dstStride, rows)
}

func (f Format) matVec(dst, src []float32, panels []byte, depth int) {
	f.matMul(dst, 0, src, 0, panels, depth, 1, 0, 0)
	f.matMul(dst[PanelWidth:], 0, src, 0, panels[f.PanelBytes(depth):], depth, 1, 0, 0)
}

func matMulInt8(dst []float32, dstStride int, src []int16, srcStride int, scales []float32, panel []byte, groups, rows, _, _ int) {
	var sums tile
	var groupScales line
	for g := range groups {
		group := panel[g*groupBytes:][:groupBytes]
		BF16.decodeLine(&groupScales, group)
		for row := range rows {
			x := src[row*srcStride+g*GroupDepth:][:GroupDepth]
			for output, scale := range groupScales {
				var dot int32
				for k := range x {
					dot += int32(x[k]) * int32(int8(group[int8Offset(k, output)]))
				}
				sums[row][output] += float32(dot) * scale
			}
		}
	}
	for row := range rows {
		scale(dst[row*dstStride:][:PanelWidth], sums[row][:], scales[row])
	}
}

func scores[T stored](dst, query []float32, pool []T, spans []Span, headDim, pageSize, rows int) {
	var keys line
	for _, span := range spans {
		var sums tile
		for d := range headDim {
			widenLine(&keys, pool[span.Key+d*pageSize:])
			sums.add(&keys, query[d:], headDim, rows)
		}
		sums.store(dst, ScoreStride, rows)
		dst = dst[span.Count:]
	}
}

func blend[T stored](dst []float32, width int, weights []float32, pool []T, spans []Span, headDim, rows int) {
	for column := 0; column < width; column += PanelWidth {
		blendPanel(dst[column:], width, weights, pool[column:], spans, headDim, rows)
	}
}

func blendPanel[T stored](dst []float32, dstStride int, weights []float32, pool []T, spans []Span, headDim, rows int) {
	var sums tile
	var values line
	for _, span := range spans {
		for i := range span.Count {
			widenLine(&values, pool[span.Value+i*headDim:])
			sums.add(&values, weights[i:], ScoreStride, rows)
		}
		weights = weights[span.Count:]
	}
	sums.store(dst, dstStride, rows)
}
