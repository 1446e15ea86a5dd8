package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/backend"
)

// These benchmarks are for tuning one operation, in SmolLM2-135M's shape, with
// more data than the caches hold. `make bench-cpu` measures whole models.

func benchSteps(b *testing.B, d backend.Device, batch *backend.Batch, flops, bytes int, forward func(backend.Ops)) {
	if err := d.Prepare(backend.Limits{}, forward); err != nil {
		b.Fatal(err)
	}
	// The fastest step is the one that a shared machine disturbed least.
	fastest := time.Hour
	for b.Loop() {
		start := time.Now()
		step := d.Launch(batch)
		step.Sample(nil)
		must(step.Wait())
		fastest = min(fastest, time.Since(start))
	}
	nanoseconds := float64(fastest)
	b.ReportMetric(float64(flops)/nanoseconds, "GFLOP/s")
	b.ReportMetric(float64(bytes)/nanoseconds, "GB/s")
}

func BenchmarkMatMul(b *testing.B) {
	const hidden, inner, layers = 576, 1536, 30
	r := rand.New(rand.NewPCG(1, 2))
	gateUp, down := randomTensor(r, backend.BF16, 2*inner, hidden), randomTensor(r, backend.BF16, hidden, inner)
	for _, quantization := range []backend.Quantization{backend.QuantizeNone, backend.QuantizeInt8} {
		for _, rows := range []int{1, 4, 16, 512} {
			b.Run(fmt.Sprintf("%s/rows=%d", quantization, rows), func(b *testing.B) {
				d := must(New(Options{Quantization: quantization}))
				defer d.Close()
				var weights []backend.Matrix
				bytes := 0
				for i := range 2 * layers {
					weights = append(weights, must(d.LoadMatrix(backend.ByRows, []backend.Tensor{gateUp, down}[i%2])))
					bytes += len(weights[i].(*matrix).data)
				}
				activations := func(cols int) backend.Buffer {
					x := must(d.NewBuffer(backend.Hidden, rows, cols))
					copy(x.(*buffer).data, normals(r, rows*strideFor(cols)))
					return x
				}
				x, wide, gated, y := activations(hidden), activations(2*inner), activations(inner), activations(hidden)
				batch := &backend.Batch{Tokens: make([]int32, rows), Sequences: []backend.Sequence{{Len: rows}}}
				benchSteps(b, d, batch, 2*layers*rows*3*hidden*inner, bytes, func(ops backend.Ops) {
					for i := range layers {
						ops.MatMul(wide, x, weights[2*i], nil)
						ops.MatMul(y, gated, weights[2*i+1], nil)
					}
				})
			})
		}
	}
}

func BenchmarkAttend(b *testing.B) {
	for _, kv := range []backend.KVType{backend.KV16, backend.KVFP8} {
		b.Run(kv.String(), func(b *testing.B) { benchAttend(b, kv) })
	}
}

func benchAttend(b *testing.B, kv backend.KVType) {
	const heads = 9
	layout := backend.KVLayout{Layers: 30, KVHeads: 3, HeadDim: 64, PageSize: 16, Type: kv}
	for _, load := range []struct{ sequences, context, tokens int }{{1, 4096, 1}, {16, 320, 1}, {1, 1024, 32}} {
		b.Run(fmt.Sprintf("%+v", load), func(b *testing.B) {
			d := must(New(Options{}))
			defer d.Close()
			pages, rows := ceilDiv(load.context+load.tokens, layout.PageSize), load.sequences*load.tokens
			pool := must(d.NewKVPool(layout, load.sequences*pages))
			clear(pool.(*kvPool).data) // untouched memory is one shared page
			batch := &backend.Batch{Tokens: make([]int32, rows)}
			for sequence := range load.sequences {
				table := make([]int32, pages)
				for i := range table {
					table[i] = int32(i*load.sequences + sequence)
				}
				batch.Sequences = append(batch.Sequences, backend.Sequence{Start: load.context, Len: load.tokens, Pages: [][]int32{table}})
			}
			qkv := must(d.NewBuffer(backend.Hidden, rows, (heads+2*layout.KVHeads)*layout.HeadDim))
			dst := must(d.NewBuffer(backend.Hidden, rows, heads*layout.HeadDim))
			flops := 4 * layout.Layers * rows * heads * layout.HeadDim * (load.context + load.tokens/2)
			benchSteps(b, d, batch, flops, len(pool.(*kvPool).data), func(ops backend.Ops) {
				for layer := range layout.Layers {
					ops.Attend(dst, qkv, &backend.Attention{Heads: heads, Scale: 1, Pool: pool, Layer: layer})
				}
			})
		})
	}
}

// BenchmarkRecur has the recurrent layers of Qwen3.5-0.8B and of Nemotron-H-4B. The bytes are those of S.
func BenchmarkRecur(b *testing.B) {
	for name, s := range map[string]scanShape{
		"delta":  {backend.GatedDelta, backend.StateLayout{Layers: 18, KeyHeads: 16, ValueHeads: 16, KeyDim: 128, ValueDim: 128, ConvWidth: 4}},
		"mamba2": {backend.Mamba2, backend.StateLayout{Layers: 24, KeyHeads: 8, ValueHeads: 112, KeyDim: 128, ValueDim: 64, ConvWidth: 4}},
	} {
		// A decode step is in the middle of a block, or enters one as every sixteenth does.
		for _, load := range []struct{ sequences, start, tokens int }{{1, 0, 512}, {1, 8, 1}, {8, 8, 1}, {8, scanBlock, 1}} {
			b.Run(fmt.Sprintf("%s/%+v", name, load), func(b *testing.B) { benchRecur(b, s, load.sequences, load.start, load.tokens) })
		}
	}
}

func benchRecur(b *testing.B, s scanShape, sequences, start, tokens int) {
	g, batch := newScanRig(b, s, Options{}, sequences*tokens, sequences), &backend.Batch{}
	clear(g.layer.Pool.(*statePool).data)
	o := g.draw(rand.New(rand.NewPCG(1, 2)), start+tokens)
	for slot := range int32(sequences) {
		g.add(batch, o, start, backend.State{Slot: slot, From: slot})
	}
	elements, products := s.Layers*sequences*s.ValueHeads*s.KeyDim*s.ValueDim, 3
	if s.rule == backend.Mamba2 {
		products = 2
	}
	benchSteps(b, g.device, batch, 2*products*tokens*elements, 4*elements, func(ops backend.Ops) {
		for g.layer.Layer = range s.Layers {
			ops.Recur(g.dst, g.inputs, g.rates, &g.layer)
		}
	})
}

// BenchmarkPacked has the feed-forward shape of Llama-3.2-1B, and 16-bit weights for comparison.
func BenchmarkPacked(b *testing.B) {
	const hidden, inner, layers = 2048, 8192, 6
	for _, rounding := range []backend.DType{backend.BF16, backend.F16} {
		for i, e := range append([]backend.Encoding{{DType: rounding}}, backend.PackedEncodings(rounding, inner)...) {
			for _, rows := range []int{1, 2, 4, 8, 16, 512} {
				b.Run(fmt.Sprintf("%s/%d-%s/rows=%d", rounding, i, e.DType, rows), func(b *testing.B) {
					benchFeedForward(b, e, hidden, inner, max(1, layers*16/max(rows, 16)), rows)
				})
			}
		}
	}
}

func benchFeedForward(b *testing.B, e backend.Encoding, hidden, inner, layers, rows int) {
	d := must(New(Options{}))
	defer d.Close()
	r := rand.New(rand.NewPCG(1, 2))
	load := func(out, in int) backend.Matrix {
		part := randomTensor(r, backend.BF16, stripWidth, in)
		if e.Packed() {
			part = e.Random(1, stripWidth, in)
		}
		part.DType = e.DType
		return must(d.LoadMatrix(backend.ByRows, slices.Repeat([]backend.Tensor{part}, out/stripWidth)...))
	}
	var weights []backend.Matrix
	for range layers {
		weights = append(weights, load(2*inner, hidden), load(hidden, inner))
	}
	activations := func(cols int) backend.Buffer {
		x := must(d.NewBuffer(backend.Hidden, rows, cols))
		copy(x.(*buffer).data, normals(r, rows*strideFor(cols)))
		return x
	}
	x, wide, gated, y := activations(hidden), activations(2*inner), activations(inner), activations(hidden)
	batch := &backend.Batch{Tokens: make([]int32, rows), Sequences: []backend.Sequence{{Len: rows}}}
	benchSteps(b, d, batch, 2*layers*rows*3*hidden*inner, 3*layers*hidden*e.RowBytes(inner), func(ops backend.Ops) {
		for i := range layers {
			ops.MatMul(wide, x, weights[2*i], nil)
			ops.MatMul(y, gated, weights[2*i+1], nil)
		}
	})
}

func BenchmarkLoadPacked(b *testing.B) {
	const out, in = 4096, 2048
	for i, e := range backend.PackedEncodings(backend.BF16, in) {
		b.Run(fmt.Sprintf("%d-%s", i, e.DType), func(b *testing.B) {
			d := must(New(Options{Threads: 1}))
			defer d.Close()
			rows := e.Random(1, out, in)
			m := must(d.LoadMatrix(backend.ByRows, rows))
			b.SetBytes(int64(out * e.RowBytes(in)))
			for b.Loop() {
				if err := d.OverwriteRows(m, 0, rows); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
