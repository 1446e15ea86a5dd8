package cpu

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

const (
	// bandUnit is a whole number of tiles for every set of kernels.
	bandUnit = 2 * kernel.TileRows
	// bandRows is how many rows meet a panel while it is in cache. They stay in the
	// second-level cache from one panel to the next.
	bandRows = 8 * bandUnit
	// packedBandRows is more, as a packed strip is decoded again for each band.
	packedBandRows = 12 * bandUnit
	// cachedBytes is the most weights that a tile may prefetch whole, beside those that it reads.
	cachedBytes = 128 << 10
)

func (p *pass) MatMul(dst, src backend.Buffer, w backend.Matrix, bias backend.Vector) {
	p.multiply(p.live(dst), p.live(src), w.(*matrix), floats(bias))
}

func (p *pass) multiply(dst, src grid, w *matrix, bias []float32) {
	p.matMul.bands = appendBands(p.matMul.bands[:0], w, bias, 0, src.rows)
	p.multiplyBands(dst, src)
}

// multiplyBands runs the bands in p.matMul, whose matrices and biases have one shape.
func (p *pass) multiplyBands(dst, src grid) {
	j := &p.matMul
	if len(j.bands) == 0 {
		return
	}
	w, bias := j.bands[0].weights, j.bands[0].bias
	if !p.fits("MatMul", dst.rows == src.rows && src.cols == w.in && dst.cols == w.out && (bias == nil || len(bias) == w.out)) {
		return
	}
	if w.format == kernel.Int8 {
		if p.err = j.quantized.reset(p.kernels, src); p.err != nil {
			return
		}
		p.team.runRows(&j.quantized, src.rows, src.cols)
	}
	p.lookahead.multiplying(j.bands)
	j.kernels, j.dst, j.src, j.strips = p.kernels, dst, src, w.strips()
	p.team.runSharded(j, len(j.bands)*j.strips)
}

// band is a run of rows and the matrix that they are multiplied by.
type band struct {
	weights     *matrix
	bias        []float32 // may be nil
	first, rows int
}

func appendBands(bands []band, w *matrix, bias []float32, first, rows int) []band {
	most := bandRows
	if w.packed != nil {
		most = packedBandRows
	}
	for left := ceilDiv(rows, most); left > 0; left-- {
		n := min(rows, roundUp(ceilDiv(rows, left), bandUnit))
		bands = append(bands, band{w, bias, first, n})
		first, rows = first+n, rows-n
	}
	return bands
}

// matMulJob has an item for each strip of each band.
type matMulJob struct {
	kernels   *kernel.Set
	dst, src  grid
	bands     []band
	strips    int
	quantized quantizeJob
}

func (j *matMulJob) run(s *scratch, from, to int) {
	for item := from; item < to; item++ {
		b, output := &j.bands[item/j.strips], item%j.strips*stripWidth
		if b.weights.packed != nil {
			j.multiplyPacked(&s.expansion, b, output)
		} else {
			j.multiplyStrip(b, output, b.weights.panels(output, 2))
		}
		if b.bias != nil {
			end := min(output+stripWidth, len(b.bias))
			for row := b.first; row < b.first+b.rows; row++ {
				j.kernels.Combine(j.dst.row(row)[output:end], b.bias[output:end], 1, 1)
			}
		}
	}
}

// multiplyStrip takes a band through the two panels from output on.
func (j *matMulJob) multiplyStrip(b *band, output int, strip []byte) {
	if b.rows == 1 {
		j.multiplyRow(b, output, strip)
		return
	}
	panelBytes, count := len(strip)/2, j.kernels.Tile.Panels
	for first := 0; first < 2; first += count {
		j.multiplyPanels(b, output+first*kernel.PanelWidth, strip[first*panelBytes:][:count*panelBytes])
	}
}

// multiplyRow takes a band of one row through a strip.
func (j *matMulJob) multiplyRow(b *band, output int, strip []byte) {
	w, q := b.weights, &j.quantized
	dst := j.dst.data[b.first*j.dst.stride+output:]
	if w.format == kernel.Int8 {
		j.kernels.MatVecInt8(dst, q.values[b.first*q.stride:], q.scales[b.first:], strip, kernel.Groups(w.in))
	} else {
		j.kernels.MatVec[w.format](dst, j.src.row(b.first), strip, w.in)
	}
}

// multiplyPanels takes a band through a tile's panels, in tiles of nearly equal height.
// Each tile prefetches its share of the next panels, so memory is read at an even
// pace behind the arithmetic.
func (j *matMulJob) multiplyPanels(b *band, output int, panel []byte) {
	w := b.weights
	tiles := ceilDiv(b.rows, j.kernels.Tile.Rows)
	ahead, share := len(panel), w.panelBytes/tiles
	if panels := j.kernels.Tile.Panels; tiles == 1 && (panels == 1 || len(panel) > cachedBytes) {
		// One stream can simply run on into the next panel. Two miss the start of theirs.
		ahead = kernel.StreamAhead / panels
	}
	if w.packed != nil { // nothing follows the thread's own copy
		ahead, share = 0, 0
	}
	step := ceilDiv(4*share, w.in)
	height, taller := b.rows/tiles, b.rows%tiles
	row := b.first
	for tile := range tiles {
		rows := height
		if tile < taller {
			rows++
		}
		dst := j.dst.data[row*j.dst.stride+output:]
		if q := &j.quantized; w.format == kernel.Int8 {
			j.kernels.MatMulInt8(dst, j.dst.stride, q.values[row*q.stride:], q.stride, q.scales[row:], panel, kernel.Groups(w.in), rows, ahead, step)
		} else {
			j.kernels.MatMul[w.format](dst, j.dst.stride, j.src.data[row*j.src.stride:], j.src.stride, panel, w.in, rows, ahead, step)
		}
		row, ahead = row+rows, ahead+share
	}
}

// quantizeJob turns the rows that meet Int8 weights into 16-bit integers. Each row
// has its own scale, so no row affects another, and 16 bits leave room for the few
// huge activations of a trained model.
type quantizeJob struct {
	kernels *kernel.Set
	src     grid
	memory  workspace
	// values has rows of whole groups. The padding meets weights of zero.
	values []int16
	stride int
	scales []float32
}

func (j *quantizeJob) reset(kernels *kernel.Set, src grid) error {
	j.kernels, j.src, j.stride = kernels, src, roundUp(src.cols, kernel.GroupDepth)+cacheLine/2
	memory, err := j.memory.reserve(2 * src.rows * j.stride)
	j.values, j.scales = view[int16](memory), sized(&j.scales, src.rows)
	return err
}

func (j *quantizeJob) run(_ *scratch, from, to int) {
	const tiny = 1e-30 // keeps the inverse finite for a row of zeros
	for i := from; i < to; i++ {
		row := j.src.row(i)
		j.scales[i] = max(j.kernels.MaxAbs(row), tiny) / math.MaxInt16
		j.kernels.Quantize(j.values[i*j.stride:][:len(row)], row, 1/j.scales[i])
	}
}
