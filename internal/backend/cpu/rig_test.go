package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"

	"github.com/baton-serving/baton/internal/backend"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The rig's sizes are deliberately not multiples of any tile.
const (
	rigVocab, rigHidden, rigInner = 77, 42, 27
	rigContext, rigTokens         = 600, 700
	rigSequences                  = 4
)

// shape is what decides a rig's results, where the thread count and page size must not.
type shape struct {
	quantization                    backend.Quantization
	heads, kvHeads, headDim, window int
	kv                              backend.KVType
}

// rig is a random one-layer model that uses every operation and every format.
type rig struct {
	device backend.Device
	pool   backend.KVPool
	tables [rigSequences][][]int32

	table, qkv, output backend.Matrix
	bias               backend.Vector
	norm               backend.Norm
	attention          backend.Attention
	mixture            backend.Mixture

	residual, normed, projected, attended, delta, selected, logits backend.Buffer
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func normals(r *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func randomTensor(r *rand.Rand, dtype backend.DType, rows, cols int) backend.Tensor {
	t := backend.Tensor{DType: dtype, Rows: rows, Cols: cols}
	for _, value := range normals(r, rows*cols) {
		switch bits := math.Float32bits(value / 4); dtype {
		case backend.F32:
			t.Data = binary.LittleEndian.AppendUint32(t.Data, bits)
		case backend.BF16:
			t.Data = binary.LittleEndian.AppendUint16(t.Data, uint16(bits>>16))
		default:
			t.Data = binary.LittleEndian.AppendUint16(t.Data, uint16(bits>>16)&0x8000|0x2c00|uint16(bits)&0x7ff)
		}
	}
	return t
}

func newRig(t *testing.T, s shape, threads, pageSize int) *rig {
	d := must(New(Options{Threads: threads, Quantization: s.quantization}))
	t.Cleanup(func() { d.Close() })
	r := rand.New(rand.NewPCG(1, 2))
	queries, keys := s.heads*s.headDim, s.kvHeads*s.headDim
	norm := func(n int) backend.Norm {
		return backend.Norm{Weight: must(d.LoadVector(normals(r, n))), Epsilon: 1e-5}
	}
	experts := func(out, in int) backend.ExpertMatrices {
		return must(d.LoadExperts(5, func(int) ([]backend.Tensor, error) {
			return []backend.Tensor{randomTensor(r, backend.BF16, out, in)}, nil
		}))
	}
	hidden := func(cols int) backend.Buffer { return must(d.NewBuffer(backend.Hidden, rigTokens, cols)) }
	pages := ceilDiv(rigContext, pageSize)
	g := &rig{
		device: d,
		pool:   must(d.NewKVPool(backend.KVLayout{Layers: 2, KVHeads: s.kvHeads, HeadDim: s.headDim, PageSize: pageSize, Window: s.window, Type: s.kv}, rigSequences*pages)),
		table:  must(d.LoadTable(randomTensor(r, backend.BF16, rigVocab, rigHidden))),
		qkv:    must(d.LoadMatrix(backend.ByHeads(s.heads, s.kvHeads), randomTensor(r, backend.BF16, queries, rigHidden), randomTensor(r, backend.F32, 2*keys, rigHidden))),
		output: must(d.LoadMatrix(backend.ByRows, randomTensor(r, backend.F16, rigHidden, queries))),
		bias:   must(d.LoadVector(normals(r, queries+2*keys))),
		norm:   norm(rigHidden),
		mixture: backend.Mixture{
			Router: must(d.LoadMatrix(backend.Whole, randomTensor(r, backend.F32, 5, rigHidden))),
			GateUp: experts(2*rigInner, rigHidden), Down: experts(rigHidden, rigInner), TopK: 3, Renormalize: true,
		},
		residual: hidden(rigHidden), normed: hidden(rigHidden), delta: hidden(rigHidden),
		projected: hidden(queries + 2*keys), attended: hidden(queries),
		selected: must(d.NewBuffer(backend.Selected, rigTokens, rigHidden)),
		logits:   must(d.NewBuffer(backend.Scores, rigTokens, rigVocab)),
	}
	g.attention = backend.Attention{
		Heads: s.heads, Scale: 1 / float32(math.Sqrt(float64(s.headDim))), QNorm: norm(s.headDim), KNorm: norm(s.headDim),
		Rope: must(d.LoadVector(normals(r, rigContext*s.headDim))), Pool: g.pool, Layer: 1,
	}
	for i := range g.tables {
		g.tables[i] = [][]int32{nil}
	}
	for i, page := range r.Perm(rigSequences * pages) {
		g.tables[i/pages][0] = append(g.tables[i/pages][0], int32(page))
	}
	// Every slot starts as NaN, which must never reach a result.
	memory := g.pool.(*kvPool).data
	for i := range memory {
		memory[i] = 0xff
	}
	if err := d.Prepare(backend.Limits{Tokens: rigTokens, Sequences: rigSequences, LogitRows: rigTokens, Context: rigContext, Vocab: rigVocab}, g.forward); err != nil {
		t.Fatal(err)
	}
	return g
}

func (g *rig) forward(ops backend.Ops) {
	ops.Embed(g.residual, g.table, 2)
	ops.AddNorm(g.normed, g.residual, nil, g.norm)
	ops.MatMul(g.projected, g.normed, g.qkv, g.bias)
	ops.RopeStore(g.projected, &g.attention)
	ops.Attend(g.attended, g.projected, &g.attention)
	ops.(backend.Narrower).Narrow()
	ops.MatMul(g.delta, g.attended, g.output, nil)
	ops.Normalize(g.delta, g.norm)
	ops.AddNorm(g.normed, g.residual, g.delta, g.norm)
	ops.Mix(g.delta, g.normed, &g.mixture)
	ops.AddNorm(g.normed, g.residual, g.delta, g.norm)
	ops.Select(g.selected, g.normed)
	ops.MatMul(g.logits, g.selected, g.table, nil)
	ops.Emit(g.logits)
}

// extend adds the positions [from, to) of one sequence to a batch, each as a logit row.
func (g *rig) extend(batch *backend.Batch, sequence, from, to int) *backend.Batch {
	batch.Sequences = append(batch.Sequences, backend.Sequence{Start: from, Len: to - from, Pages: g.tables[sequence]})
	for position := from; position < to; position++ {
		batch.LogitRows = append(batch.LogitRows, int32(len(batch.Tokens)))
		batch.Tokens = append(batch.Tokens, int32((position*position+sequence*13)%rigVocab))
	}
	return batch
}

func (g *rig) run(batch *backend.Batch) ([]backend.Sampled, error) {
	step := g.device.Launch(batch)
	step.Sample(make([]backend.SampleRow, len(batch.LogitRows)))
	return step.Wait()
}
