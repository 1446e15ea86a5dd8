package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

// scanShape is what decides the results of a scanRig.
type scanShape struct {
	rule backend.Rule
	backend.StateLayout
}

// scanRig runs Recur alone, on operands that a test writes straight into its buffers.
type scanRig struct {
	kernelcheck.Scan
	device             backend.Device
	layer              backend.Recurrence
	dst, inputs, rates backend.Buffer
}

// newScanRig has the same weights for a shape whatever the options. Every slot starts as NaN.
func newScanRig(tb testing.TB, s scanShape, options Options, tokens, slots int) *scanRig {
	d := must(New(options))
	tb.Cleanup(func() { d.Close() })
	r := rand.New(rand.NewPCG(5, 6))
	around := func(n int, middle, spread float32) []float32 {
		values := normals(r, n)
		for i := range values {
			values[i] = middle + spread*values[i]
		}
		return values
	}
	channels, cols, rates := s.KeyHeads*s.Channels(), s.ValueHeads*s.ValueDim, 2*s.ValueHeads
	g := &scanRig{device: d, Scan: kernelcheck.Scan{
		Rule: s.rule, Layout: s.StateLayout, Conv: around(s.ConvWidth*channels, 0, 0.6),
		LogDecay: around(s.ValueHeads, -2.5, 1), StepBias: around(s.ValueHeads, -0.5, 0.5), NormWeight: around(cols, 1, 0.2), Epsilon: 1e-5,
	}}
	if s.rule == backend.Mamba2 {
		g.ConvBias, g.Skip, g.MinStep, g.MaxStep = around(channels, 0, 0.5), around(s.ValueHeads, 1, 1), 0.1, 1.5
		rates = s.ValueHeads
	}
	vector := func(values []float32) backend.Vector {
		if values == nil {
			return nil
		}
		return must(d.LoadVector(values))
	}
	g.layer = backend.Recurrence{
		Rule: s.rule, Conv: vector(g.Conv), ConvBias: vector(g.ConvBias), LogDecay: vector(g.LogDecay), StepBias: vector(g.StepBias),
		Skip: vector(g.Skip), MinStep: g.MinStep, MaxStep: g.MaxStep, Norm: backend.Norm{Weight: vector(g.NormWeight), Epsilon: g.Epsilon},
		Pool: must(d.NewStatePool(s.StateLayout, slots)), Layer: s.Layers - 1,
	}
	memory := g.layer.Pool.(*statePool).data
	for i := range memory {
		memory[i] = 0xff
	}
	hidden := func(cols int) backend.Buffer { return must(d.NewBuffer(backend.Hidden, tokens, cols)) }
	g.dst, g.inputs, g.rates = hidden(cols), hidden(channels+cols), hidden(rates)
	return g
}

// prepare makes the one call of Recur the whole pass.
func (g *scanRig) prepare(t *testing.T) *scanRig {
	if err := g.device.Prepare(backend.Limits{}, func(ops backend.Ops) { ops.Recur(g.dst, g.inputs, g.rates, &g.layer) }); err != nil {
		t.Fatal(err)
	}
	return g
}

// operands are the rows of inputs and of rates for the tokens of one sequence.
type operands struct{ inputs, rates [][]float32 }

// draw returns random operands.
func (g *scanRig) draw(r *rand.Rand, tokens int) (o operands) {
	for range tokens {
		o.inputs, o.rates = append(o.inputs, normals(r, g.inputs.Cols())), append(o.rates, normals(r, g.rates.Cols()))
	}
	return o
}

// upTo returns the first tokens of o, followed by those of more.
func (o operands) upTo(tokens int, more operands) operands {
	return operands{slices.Concat(o.inputs[:tokens], more.inputs), slices.Concat(o.rates[:tokens], more.rates)}
}

// add puts the tokens of o from start on in a batch, and in the buffers.
func (g *scanRig) add(batch *backend.Batch, o operands, start int, state backend.State) *backend.Batch {
	batch.Sequences = append(batch.Sequences, backend.Sequence{Start: start, Len: len(o.inputs) - start, State: state})
	for position := start; position < len(o.inputs); position++ {
		copy(g.inputs.(*buffer).row(len(batch.Tokens)), o.inputs[position])
		copy(g.rates.(*buffer).row(len(batch.Tokens)), o.rates[position])
		batch.Tokens = append(batch.Tokens, 0)
	}
	return batch
}

func (g *scanRig) step(batch *backend.Batch) error {
	step := g.device.Launch(batch)
	step.Sample(nil)
	_, err := step.Wait()
	return err
}

// run returns the rows of dst.
func (g *scanRig) run(t *testing.T, batch *backend.Batch) (rows [][]float32) {
	t.Helper()
	if err := g.step(batch); err != nil {
		t.Fatal(err)
	}
	for i := range batch.Tokens {
		rows = append(rows, slices.Clone(g.dst.(*buffer).row(i)))
	}
	return rows
}

// whole computes a sequence in one step, in slot 0.
func (g *scanRig) whole(t *testing.T, o operands) [][]float32 {
	t.Helper()
	return g.run(t, g.add(&backend.Batch{}, o, 0, backend.State{}))
}
