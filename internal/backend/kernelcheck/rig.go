package kernelcheck

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/baton-serving/baton/internal/backend"
)

const (
	// probes is the vocabulary of most checks: as many logits as one result can report.
	probes = backend.MaxTopLogprobs
	// width is not a multiple of any tile, so that edges are tested.
	width = 72
)

// observation is what a check saw on one device.
type observation struct {
	rows   [][]float32 // compared within the tolerance
	tokens []int32     // compared exactly
	varies bool
	// expected, unless nil, is what the host has computed for rows. Then no reference device runs.
	expected [][]float32
}

// rig builds and runs a check. It draws the same random inputs on every device, and after
// an error runs nothing more.
type rig struct {
	observation
	device backend.Device
	random *rand.Rand
	limits backend.Limits
	// finish, unless nil, works on the logits before they are emitted.
	finish func(ops backend.Ops, logits backend.Buffer)
	err    error
}

func newRig(device backend.Device) *rig {
	return &rig{
		device: device,
		random: rand.New(rand.NewPCG(1, 2)),
		limits: backend.Limits{Tokens: 8, Sequences: 2, LogitRows: 8, Context: 128, Vocab: probes},
	}
}

func keep[T any](r *rig, value T, err error) T {
	if r.err == nil {
		r.err = err
	}
	return value
}

func (r *rig) values(count int, next func() float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(next())
	}
	return values
}

// noise is uniform, with the given standard deviation.
func (r *rig) noise(count int, deviation float64) []float32 {
	return r.values(count, func() float64 { return (r.random.Float64() - 0.5) * math.Sqrt(12) * deviation })
}

// tensor cuts values to BF16, so that every device is given the same weights.
func tensor(values []float32, cols int) backend.Tensor {
	data := make([]byte, 2*len(values))
	for i, value := range values {
		binary.LittleEndian.PutUint16(data[2*i:], uint16(math.Float32bits(value)>>16))
	}
	return backend.Tensor{DType: backend.BF16, Rows: len(values) / cols, Cols: cols, Data: data}
}

// weights maps inputs of unit size to outputs of the given size.
func (r *rig) weights(out, in int, gain float64) backend.Tensor {
	return tensor(r.noise(out*in, gain/math.Sqrt(float64(in))), in)
}

func (r *rig) matrix(parts ...backend.Tensor) backend.Matrix {
	return r.splitMatrix(backend.ByRows, parts...)
}

func (r *rig) splitMatrix(split backend.Split, parts ...backend.Tensor) backend.Matrix {
	m, err := r.device.LoadMatrix(split, parts...)
	return keep(r, m, err)
}

func (r *rig) experts(count, out, in int) backend.ExpertMatrices {
	m, err := r.device.LoadExperts(count, func(int) ([]backend.Tensor, error) { return []backend.Tensor{r.weights(out, in, 1)}, nil })
	return keep(r, m, err)
}

func (r *rig) table(t backend.Tensor) backend.Matrix {
	m, err := r.device.LoadTable(t)
	return keep(r, m, err)
}

func (r *rig) vector(values []float32) backend.Vector {
	v, err := r.device.LoadVector(values)
	return keep(r, v, err)
}

// norm has an epsilon large enough to be missed.
func (r *rig) norm(cols int) backend.Norm {
	return backend.Norm{Weight: r.vector(r.values(cols, func() float64 { return 0.5 + r.random.Float64() })), Epsilon: 0.25}
}

func (r *rig) buffer(kind backend.BufferKind, cols int) backend.Buffer {
	rows := r.limits.Tokens
	if kind == backend.Selected || kind == backend.Scores {
		rows = r.limits.LogitRows
	}
	b, err := r.device.NewBuffer(kind, rows, cols)
	return keep(r, b, err)
}

// signs returns a buffer, and the operations that fill each row with its token's pattern of 1 and -1,
// which every device computes exactly.
func (r *rig) signs() (backend.Buffer, func(backend.Ops)) { return r.signsOf(width) }

func (r *rig) signsOf(width int) (backend.Buffer, func(backend.Ops)) {
	return r.embedSigns(r.signPatterns(width))
}

func (r *rig) signPatterns(width int) backend.Tensor {
	return tensor(r.values(r.limits.Vocab*width, func() float64 { return float64(2*r.random.IntN(2) - 1) }), width)
}

func (r *rig) embedSigns(patterns backend.Tensor) (backend.Buffer, func(backend.Ops)) {
	table, width := r.table(patterns), patterns.Cols
	ones := backend.Norm{Weight: r.vector(r.values(width, func() float64 { return 1 }))}
	residual, x := r.buffer(backend.Residual, width), r.buffer(backend.Hidden, width)
	return x, func(ops backend.Ops) {
		ops.Embed(residual, table, 1)
		ops.AddNorm(x, residual, nil, ones)
	}
}

// emit prepares a pass that ends in the logits x × headᵀ.
func (r *rig) emit(x backend.Buffer, head backend.Tensor, forward func(backend.Ops)) {
	w, selected, logits := r.matrix(head), r.buffer(backend.Selected, head.Cols), r.buffer(backend.Scores, head.Rows)
	if r.err != nil {
		return
	}
	r.err = r.device.Prepare(r.limits, func(ops backend.Ops) {
		forward(ops)
		ops.Select(selected, x)
		ops.MatMul(logits, selected, w, nil)
		if r.finish != nil {
			r.finish(ops, logits)
		}
		ops.Emit(logits)
	})
}

// watch prepares a pass whose logits are random projections of x.
func (r *rig) watch(x backend.Buffer, cols int, forward func(backend.Ops)) {
	r.emit(x, r.probeHead(cols), forward)
}

// probeHead makes logit 0 zero, which fixes the offset that a softmax loses.
func (r *rig) probeHead(cols int) backend.Tensor {
	head := r.weights(probes, cols, 1)
	clear(head.Data[:2*cols])
	return head
}

func (r *rig) randomTokens(count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = r.random.Int32N(int32(r.limits.Vocab))
	}
	return tokens
}

func (r *rig) sample(batch *backend.Batch, rows []backend.SampleRow) []backend.Sampled {
	if r.err != nil {
		return nil
	}
	step := r.device.Launch(batch)
	step.Sample(rows)
	results, err := step.Wait()
	return keep(r, results, err)
}

// step runs a watched pass, records the projections of the logit rows, and returns the last.
func (r *rig) step(batch backend.Batch) (last []float32) {
	rows := make([]backend.SampleRow, len(batch.LogitRows))
	for i := range rows {
		rows[i] = backend.SampleRow{Forced: true, Logprobs: true, TopLogprobs: probes}
	}
	for _, result := range r.sample(&batch, rows) {
		last = make([]float32, probes)
		for _, top := range result.Top {
			if top.Token < 0 || top.Token >= probes {
				r.err = fmt.Errorf("it reported token %d, of a vocabulary of %d", top.Token, probes)
				return nil
			}
			last[top.Token] = top.Logprob - result.Logprob
		}
		r.rows = append(r.rows, last)
	}
	return last
}

// stepRows runs a full batch and a nearly empty one through a pass that has no attention.
func (r *rig) stepRows() {
	full := int32(r.limits.Tokens)
	r.step(backend.Batch{Tokens: r.randomTokens(int(full)), Sequences: []backend.Sequence{{Len: int(full)}}, LogitRows: []int32{0, 2, full / 2, full - 1}})
	r.step(backend.Batch{Tokens: r.randomTokens(2), Sequences: []backend.Sequence{{Len: 1}, {Len: 1}}, LogitRows: []int32{0, 1}})
}

// spreadRows is the most rows that stepSpread records.
const spreadRows = 16

// stepSpread runs one sequence through a pass that has no attention, and records rows from all over it.
func (r *rig) stepSpread(tokens int) {
	batch := backend.Batch{Tokens: r.randomTokens(tokens), Sequences: []backend.Sequence{{Len: tokens}}}
	count := min(tokens, spreadRows)
	for i := range count {
		batch.LogitRows = append(batch.LogitRows, int32(i*(tokens-1)/(count-1)))
	}
	r.step(batch)
}
