package cpu

import (
	"math"
	"math/bits"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// kvLayer is one layer of a pool.
type kvLayer struct {
	backend.KVLayout
	*shards
	data []byte
}

// locate returns the offsets, in elements, of the K and the V in one slot of a page.
func (l *kvLayer) locate(page int32, head, slot int) (key, value int) {
	keys, size := l.offset(page, head), l.PageSize*l.HeadDim
	if l.Type == backend.KVFP8 {
		return keys + slot, keys + l.HeadBytes() - size + slot*l.HeadDim
	}
	return keys/2 + slot, keys/2 + size + slot*l.HeadDim
}

// keyScales and valueScales are how far the scales of an FP8 slot are from its K.
func (l *kvLayer) keyScales() int   { return l.PageSize * l.HeadDim }
func (l *kvLayer) valueScales() int { return l.keyScales() + l.PageSize }

// oldest is the first position that a query at position sees.
func (l *kvLayer) oldest(position int) int {
	if l.Window == 0 {
		return 0
	}
	return max(0, position+1-l.Window)
}

// appendSpans describes the positions [from, to) of one head.
func (l *kvLayer) appendSpans(spans []kernel.Span, table []int32, head, from, to int) []kernel.Span {
	page, slot := from/l.PageSize, from%l.PageSize
	for from < to {
		count := min(to-from, l.PageSize-slot, kernel.PanelWidth)
		key, value := l.locate(table[page], head, slot)
		spans = append(spans, kernel.Span{Key: key, Value: value, Count: count})
		from, slot = from+count, slot+count
		if slot == l.PageSize {
			page, slot = page+1, 0
		}
	}
	return spans
}

// spread gives a query or a key the rotation that an FP8 pool wants.
func (l *kvLayer) spread(kernels *kernel.Set, head []float32, isKey bool) {
	if l.Type != backend.KVFP8 {
		return
	}
	// The matrix multiplies a score by its size, which the two divide out between them.
	rounds := bits.TrailingZeros(uint(len(head)))
	halvings := rounds / 2
	if isKey {
		halvings = rounds - halvings
	}
	kernel.Hadamard(head, 1<<rounds)
	kernels.Scale(head, head, 1/float32(int(1)<<halvings))
}

// store writes one head of one token.
func (l *kvLayer) store(kernels *kernel.Set, s *scratch, page int32, head, slot int, key, value []float32) {
	keyAt, valueAt := l.locate(page, head, slot)
	if l.Type == backend.KVFP8 {
		l.data[keyAt+l.keyScales()] = kernel.RoundFP8(l.data[keyAt:], l.PageSize, key)
		l.data[keyAt+l.valueScales()] = kernel.RoundFP8(l.data[valueAt:], 1, value)
		return
	}
	pool, halves := view[uint16](l.data), sized(&s.halves, len(key))
	kernels.Narrow(halves, key)
	for d, half := range halves {
		pool[keyAt+d*l.PageSize] = half
	}
	kernels.Narrow(pool[valueAt:][:len(value)], value)
}

// fp8Lift is the part of kernel.FP8Unit that queries make up for. It leaves them room to be
// large, and keeps their products normal.
const fp8Lift = 0x1p96

// queryScale is what score expects its queries to have been multiplied by.
func (l *kvLayer) queryScale() float32 {
	if l.Type == backend.KVFP8 {
		return fp8Lift
	}
	return 1
}

// score sets rows of scores to the products of s.queries with the keys of s.spans.
func (l *kvLayer) score(kernels *kernel.Set, s *attentionScratch, scores []float32, rows int) {
	if l.Type != backend.KVFP8 {
		kernels.Scores(scores, s.queries, view[uint16](l.data), s.spans, l.HeadDim, l.PageSize, rows)
		return
	}
	kernels.ScoresFP8(scores, s.queries, l.data, s.spans, l.HeadDim, l.PageSize, rows)
	l.applyScales(kernels, s, scores, rows, l.keyScales(), 1/(kernel.FP8Unit*fp8Lift))
}

// blend sets rows of dst to the values of s.spans, weighted by rows of weights, which it may overwrite.
func (l *kvLayer) blend(kernels *kernel.Set, s *attentionScratch, dst []float32, width int, weights []float32, rows int) {
	if l.Type != backend.KVFP8 {
		kernels.Blend(dst, width, weights, view[uint16](l.data), s.spans, l.HeadDim, rows)
		return
	}
	l.applyScales(kernels, s, weights, rows, l.valueScales(), 1/kernel.FP8Unit)
	kernels.BlendFP8(dst, width, weights, l.data, s.spans, l.HeadDim, rows)
}

// applyScales multiplies each position in rows of x by a, and by the scale that lies offset bytes after its K.
func (l *kvLayer) applyScales(kernels *kernel.Set, s *attentionScratch, x []float32, rows, offset int, a float32) {
	scales, count := sized(&s.scales, kernel.Block), 0
	for _, span := range s.spans {
		dst := scales[count:][:span.Count]
		for i, exponent := range l.data[span.Key+offset:][:len(dst)] {
			dst[i] = math.Float32frombits(uint32(exponent) << 23)
		}
		count += span.Count
	}
	for row := range rows {
		values := x[row*kernel.ScoreStride:][:count]
		kernels.Weigh(values, values, scales, a)
	}
}
