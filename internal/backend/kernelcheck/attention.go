package kernelcheck

import (
	"cmp"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// attention checks RopeStore and Attend on a prompt and a decode step, over scattered pages.
type attention struct {
	heads, kvHeads, headDim  int
	pageSize, window, prompt int
	normed                   bool
	// prefix, a whole number of pages, adds a chunk after so many positions.
	prefix int
	// transfer moves the prompt's KV to other pages before decoding.
	transfer bool
	kv       backend.KVType

	// ropeDim is that of [backend.Attention], or noRope.
	ropeDim int
	// ropeOffset is the first sequence's. From that row on, the table has other frequencies.
	ropeOffset int
	// wide makes the norms of Q and K span all heads, which then differ in size.
	wide, normedValues, sinks bool
	// borrows watches a second layer, which reads the pages of the first.
	borrows bool
}

const noRope = -1

// FP8KV returns the checks of attention over an FP8 pool. They come after those of [All], on devices that do not quantize weights.
func FP8KV() []Check {
	const kv = backend.KVFP8
	return []Check{
		{"FP8 KV, head size 64", attention{heads: 4, kvHeads: 2, headDim: 64, pageSize: 16, prompt: 70, prefix: 304, normed: true, kv: kv}.run},
		{"FP8 KV, head size 128", attention{heads: 2, kvHeads: 2, headDim: 128, pageSize: 21, prompt: 70, window: 40, transfer: true, kv: kv}.run},
		{"FP8 KV, head size 256", attention{heads: 2, kvHeads: 1, headDim: 256, pageSize: 4, prompt: 40, normed: true, kv: kv}.run},
	}
}

// chunk is more tokens than a device takes one by one.
const chunk = 20

func (a attention) run(r *rig) {
	const neighbour = 3 // tokens of a second sequence, which shares the batches
	r.limits.Tokens, r.limits.Context = a.prompt+neighbour, max(a.prompt+1, a.prefix+chunk)
	perTable := a.prompt/a.pageSize + 1
	var order []int32
	for _, page := range r.random.Perm(3 * perTable) {
		order = append(order, int32(page))
	}
	tables := slices.Collect(slices.Chunk(order, perTable))
	pool := a.prepare(r, len(order))
	sequence := func(table, start, length int) backend.Sequence {
		s := backend.Sequence{Start: start, Len: length, Pages: tables[table : table+1]}
		if table != 1 {
			s.RopeOffset = a.ropeOffset
		}
		return s
	}

	tokens, end := r.randomTokens(a.prompt+1), int32(a.prompt)
	r.step(backend.Batch{
		Tokens:    slices.Concat(tokens[:a.prompt], r.randomTokens(neighbour)),
		Sequences: []backend.Sequence{sequence(0, 0, a.prompt), sequence(1, 0, neighbour)},
		LogitRows: []int32{1, 9, end / 2, end - 4, end - 1, end + neighbour - 1},
	})
	table := 0
	if a.transfer && r.err == nil {
		table, r.err = 2, movePages(pool, tables[0], tables[2])
	}
	decoded := r.step(backend.Batch{
		Tokens:    []int32{1, tokens[a.prompt]},
		Sequences: []backend.Sequence{sequence(1, neighbour, 1), sequence(table, a.prompt, 1)},
		LogitRows: []int32{0, 1},
	})

	// The same token, as the end of a chunk.
	start := a.prompt + 1 - chunk
	prefilled := r.step(backend.Batch{Tokens: tokens[start:], Sequences: []backend.Sequence{sequence(table, start, chunk)}, LogitRows: []int32{chunk - 1}})
	r.varies = !slices.Equal(decoded, prefilled)

	if a.prefix > 0 {
		a.runAfterPrefix(r, tables[0][:a.prompt/a.pageSize], tables[2])
	}
}

// runAfterPrefix runs a short chunk on a long context, which a GPU spreads over the card in another way.
// Computing such a context would be slow, so it repeats each of the full pages many times.
func (a attention) runAfterPrefix(r *rig, full, free []int32) {
	table := make([]int32, a.prefix/a.pageSize)
	for i := range table {
		table[i] = full[i*len(full)/len(table)]
	}
	pages, tokens := [][]int32{append(table, free...)}, r.randomTokens(chunk)
	prefilled := r.step(backend.Batch{
		Tokens:    tokens,
		Sequences: []backend.Sequence{{Start: a.prefix, Len: chunk, Pages: pages, RopeOffset: a.ropeOffset}},
		LogitRows: []int32{0, chunk / 2, chunk - 1},
	})
	decoded := r.step(backend.Batch{
		Tokens:    tokens[chunk-1:],
		Sequences: []backend.Sequence{{Start: a.prefix + chunk - 1, Len: 1, Pages: pages, RopeOffset: a.ropeOffset}},
		LogitRows: []int32{0},
	})
	r.varies = r.varies || !slices.Equal(decoded, prefilled)
}

// layerUnderTest is not the first, so that its offset in the pool counts.
const layerUnderTest = 1

func (a attention) prepare(r *rig, pages int) backend.KVPool {
	pool, err := r.device.NewKVPool(backend.KVLayout{Layers: 2, KVHeads: a.kvHeads, HeadDim: a.headDim, PageSize: a.pageSize, Window: a.window, Type: a.kv}, pages)
	layer := a.layer(r, keep(r, pool, err))
	x, input := r.signs()
	cols := a.heads * a.headDim
	store := func(layer *backend.Attention, kvHeads int) (backend.Buffer, func(backend.Ops)) {
		qkvCols := cols + 2*kvHeads*a.headDim
		w, qkv := r.splitMatrix(backend.ByHeads(a.heads, kvHeads), a.projection(r, qkvCols)), r.buffer(backend.Hidden, qkvCols)
		return qkv, func(ops backend.Ops) {
			ops.MatMul(qkv, x, w, nil)
			ops.RopeStore(qkv, layer)
		}
	}
	qkv, own := store(layer, a.kvHeads)
	watched, borrow := *layer, func(backend.Ops) {}
	if watched.Borrows = a.borrows; a.borrows {
		qkv, borrow = store(&watched, 0)
	}
	y := r.buffer(backend.Hidden, cols)
	r.watch(y, cols, func(ops backend.Ops) {
		input(ops)
		own(ops)
		borrow(ops)
		ops.Attend(y, qkv, &watched)
	})
	return pool
}

func (a attention) layer(r *rig, pool backend.KVPool) *backend.Attention {
	layer := &backend.Attention{Heads: a.heads, Scale: float32(2 / math.Sqrt(float64(a.headDim))), Pool: pool, Layer: layerUnderTest}
	if a.ropeDim != noRope {
		layer.Rope, layer.RopeDim = r.vector(a.rope(a.ropeOffset+r.limits.Context)), a.ropeDim
	}
	if a.normed {
		layer.QNorm, layer.KNorm = r.norm(a.headDim), r.norm(a.headDim)
	}
	if a.wide {
		layer.QNorm, layer.KNorm, layer.WideNorms = r.norm(a.heads*a.headDim), r.norm(a.kvHeads*a.headDim), true
	}
	if a.normedValues {
		layer.VNorm = r.norm(a.headDim)
	}
	if a.sinks {
		layer.Sinks = r.vector(r.values(a.heads, func() float64 { return 4 + 4*r.random.Float64() })) // about as heavy as a context
	}
	return layer
}

// projection makes Q, K and V from signs. For FP8 they are exact in 16 bits, or else a device that
// rounds them twice would now and then store another value, which is 6% or more away.
func (a attention) projection(r *rig, cols int) backend.Tensor {
	var values []float32
	if a.kv == backend.KV16 {
		values = r.noise(cols*width, 1/math.Sqrt(width))
	} else {
		values = r.values(cols*width, func() float64 { return float64(r.random.IntN(7)-3) / 16 })
	}
	for i := range values {
		if head := i / (a.headDim * width); a.wide && head%3 == 0 {
			values[i] /= 4
		}
	}
	return tensor(values, width)
}

func (a attention) rope(rows int) []float32 {
	dim := cmp.Or(a.ropeDim, a.headDim)
	table, half := make([]float32, rows*dim), dim/2
	for i := range half {
		frequency := math.Pow(100, -float64(i)/float64(half))
		for row := range rows {
			angle := float64(row) * frequency
			if row < a.ropeOffset {
				angle /= 3
			}
			sine, cosine := math.Sincos(angle)
			table[row*dim+i], table[row*dim+half+i] = float32(cosine), float32(sine)
		}
	}
	return table
}

// transferable is a KV pool or a state pool.
type transferable interface {
	Export(layer int, pages []int32, move func(regions [][]byte) error) error
	Import(layer int, pages []int32, move func(regions [][]byte) error) error
}

func movePages(pool transferable, from, to []int32) error {
	var wire []byte
	err := pool.Export(layerUnderTest, from, func(regions [][]byte) error {
		wire = append(wire, slices.Concat(regions...)...)
		return nil
	})
	if err != nil {
		return err
	}
	return pool.Import(layerUnderTest, to, func(regions [][]byte) error {
		for _, region := range regions {
			wire = wire[copy(region, wire):]
		}
		return nil
	})
}
