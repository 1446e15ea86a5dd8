package kernelcheck

import (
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
}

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
		return backend.Sequence{Start: start, Len: length, Pages: tables[table : table+1]}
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
		Tokens: tokens, Sequences: []backend.Sequence{{Start: a.prefix, Len: chunk, Pages: pages}}, LogitRows: []int32{0, chunk / 2, chunk - 1},
	})
	decoded := r.step(backend.Batch{
		Tokens: tokens[chunk-1:], Sequences: []backend.Sequence{{Start: a.prefix + chunk - 1, Len: 1, Pages: pages}}, LogitRows: []int32{0},
	})
	r.varies = r.varies || !slices.Equal(decoded, prefilled)
}

// layerUnderTest is not the first, so that its offset in the pool counts.
const layerUnderTest = 1

func (a attention) prepare(r *rig, pages int) backend.KVPool {
	pool, err := r.device.NewKVPool(backend.KVLayout{Layers: 2, KVHeads: a.kvHeads, HeadDim: a.headDim, PageSize: a.pageSize, Window: a.window, Type: a.kv}, pages)
	layer := &backend.Attention{
		Heads: a.heads, Scale: float32(2 / math.Sqrt(float64(a.headDim))), Rope: r.vector(a.rope(r.limits.Context)),
		Pool: keep(r, pool, err), Layer: layerUnderTest,
	}
	if a.normed {
		layer.QNorm, layer.KNorm = r.norm(a.headDim), r.norm(a.headDim)
	}
	x, input := r.signs()
	qkvCols, cols := (a.heads+2*a.kvHeads)*a.headDim, a.heads*a.headDim
	w, qkv, y := r.matrix(a.projection(r, qkvCols)), r.buffer(backend.Hidden, qkvCols), r.buffer(backend.Hidden, cols)
	r.watch(y, cols, func(ops backend.Ops) {
		input(ops)
		ops.MatMul(qkv, x, w, nil)
		ops.RopeStore(qkv, layer)
		ops.Attend(y, qkv, layer)
	})
	return pool
}

// projection makes Q, K and V from signs. For FP8 they are exact in 16 bits, or else a device that
// rounds them twice would now and then store another value, which is 6% or more away.
func (a attention) projection(r *rig, cols int) backend.Tensor {
	if a.kv == backend.KV16 {
		return r.weights(cols, width, 1)
	}
	return tensor(r.values(cols*width, func() float64 { return float64(r.random.IntN(7)-3) / 16 }), width)
}

func (a attention) rope(positions int) []float32 {
	table, half := make([]float32, positions*a.headDim), a.headDim/2
	for i := range half {
		frequency := math.Pow(100, -float64(i)/float64(half))
		for position := range positions {
			sine, cosine := math.Sincos(float64(position) * frequency)
			table[position*a.headDim+i], table[position*a.headDim+half+i] = float32(cosine), float32(sine)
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
