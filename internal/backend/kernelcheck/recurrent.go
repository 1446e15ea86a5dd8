package kernelcheck

import (
	"fmt"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// Recurrent returns the checks of recurrent layers with the head sizes of a model's, and with few heads.
// They come after those of [All], on devices that do not quantize weights. Their reference is [Scan].
func Recurrent(model backend.StateLayout) []Check {
	layout := model
	layout.KeyHeads = min(model.KeyHeads, 2)
	layout.ValueHeads = layout.KeyHeads * min(model.ValueHeads/model.KeyHeads, 2)
	return []Check{RecurrentShape(backend.GatedDelta, layout), RecurrentShape(backend.Mamba2, layout)}
}

// RecurrentShape checks one rule with all the heads of a layout: a prompt, decoding into a new block, guesses that
// are taken back, and a snapshot that has been transferred. Every slot holds NaN at first.
func RecurrentShape(rule backend.Rule, layout backend.StateLayout) Check {
	name := map[backend.Rule]string{backend.GatedDelta: "gated delta rule", backend.Mamba2: "Mamba-2"}[rule]
	layout.Layers = layerUnderTest + 1
	return Check{fmt.Sprintf("%s, heads of %d×%d", name, layout.KeyDim, layout.ValueDim), func(r *rig) {
		c := &recurrence{rig: r, Scan: Scan{Rule: rule, Layout: layout}}
		c.run()
	}}
}

// recurrence is a check of Recur, with the weights that the host needs to know its results.
type recurrence struct {
	*rig
	Scan
	pool backend.StatePool
	// tokenInputs and tokenRates are the operands' rows, by token.
	tokenInputs, tokenRates [][]float32
	head                    [][]float32
}

// stateRun is a sequence's part of a batch: its tokens from start on.
type stateRun struct {
	tokens []int32
	start  int
	state  backend.State
}

func (c *recurrence) run() {
	const (
		block                           = backend.ScanBlock
		prompt                          = 2*block - 1
		own, neighbour, snapshot, moved = 2, 0, 3, 1 // slots
	)
	c.limits.Tokens = prompt + 2
	if c.prepare(); c.err != nil {
		return
	}
	tokens, other := c.randomTokens(prompt+3), c.randomTokens(4)
	in := func(slot int32, base int) backend.State { return backend.State{Slot: slot, From: slot, Base: base} }

	c.runBatch(
		stateRun{other[:2], 0, in(neighbour, 0)},
		stateRun{tokens[:prompt], 0, backend.State{Slot: own, Snapshots: []backend.Snapshot{{Position: block, Slot: snapshot}}}},
	)
	c.runBatch(stateRun{other[:3], 2, in(neighbour, 0)}, stateRun{tokens[:prompt+1], prompt, in(own, block)})
	guessed := append(slices.Clone(tokens[:prompt+2]), other...)
	c.runBatch(stateRun{guessed, prompt + 1, in(own, block)})
	decoded := c.runBatch(stateRun{tokens, prompt + 2, in(own, 2*block)})

	if c.err == nil {
		c.err = movePages(c.pool, []int32{snapshot}, []int32{moved})
	}
	prefilled := c.runBatch(stateRun{tokens, block, backend.State{Slot: neighbour, From: moved, Base: block}})
	c.varies = !slices.Equal(decoded, prefilled)
}

// runBatch records and foresees the first, the middle and the last row of each run, and returns the very last.
func (c *recurrence) runBatch(runs ...stateRun) []float32 {
	var batch backend.Batch
	for _, run := range runs {
		var inputs, rates [][]float32
		for _, token := range run.tokens {
			inputs, rates = append(inputs, c.tokenInputs[token]), append(rates, c.tokenRates[token])
		}
		fresh := c.Run(inputs, rates)[run.start:]
		for _, row := range slices.Compact([]int{0, len(fresh) / 2, len(fresh) - 1}) {
			batch.LogitRows = append(batch.LogitRows, int32(len(batch.Tokens)+row))
			c.expected = append(c.expected, multiply(c.head, fresh[row]))
		}
		batch.Tokens = append(batch.Tokens, run.tokens[run.start:]...)
		batch.Sequences = append(batch.Sequences, backend.Sequence{Start: run.start, Len: len(fresh), State: run.state})
	}
	return c.step(batch)
}

func (c *recurrence) prepare() {
	const slots = 4
	l, cols := c.Layout, c.Layout.ValueHeads*c.Layout.ValueDim
	pool, err := c.device.NewStatePool(l, slots)
	if c.pool = keep(c.rig, pool, err); c.err != nil {
		return
	}
	c.err = pool.Import(layerUnderTest, []int32{0, 1, 2, 3}, func(regions [][]byte) error {
		for _, region := range regions {
			for i := range region {
				region[i] = 0xff
			}
		}
		return nil
	})
	layer := c.layer()

	rateCols := l.ValueHeads
	if c.Rule == backend.GatedDelta {
		rateCols *= 2
	}
	patterns := c.signPatterns(width)
	x, input := c.embedSigns(patterns)
	inputs, toInputs, tokenInputs := c.project(patterns, l.KeyHeads*(l.Channels()+l.Values()), backend.ByGroups(l.KeyHeads))
	rates, toRates, tokenRates := c.project(patterns, rateCols, backend.Whole)
	c.tokenInputs, c.tokenRates = tokenInputs, tokenRates

	y, head := c.buffer(backend.Hidden, cols), c.probeHead(cols)
	c.head = rowsOf(head)
	c.emit(y, head, func(ops backend.Ops) {
		input(ops)
		ops.MatMul(inputs, x, toInputs, nil)
		ops.MatMul(rates, x, toRates, nil)
		ops.Recur(y, inputs, rates, layer)
	})
}

// layer draws the weights. A state lasts for tens of tokens, so that one from an earlier block counts.
func (c *recurrence) layer() *backend.Recurrence {
	l := c.Layout
	between := func(count int, low, high float64) []float32 {
		return c.values(count, func() float64 { return low + (high-low)*c.random.Float64() })
	}
	channels := l.KeyHeads * l.Channels()
	c.Conv = c.noise(l.ConvWidth*channels, 1/math.Sqrt(float64(l.ConvWidth)))
	c.LogDecay, c.StepBias = between(l.ValueHeads, -3.5, -2), between(l.ValueHeads, -1, 0)
	c.NormWeight, c.Epsilon = between(l.ValueHeads*l.ValueDim, 0.5, 1.5), 0.05/float32(l.KeyDim)
	layer := &backend.Recurrence{Rule: c.Rule, Pool: c.pool, Layer: layerUnderTest}
	if c.Rule == backend.Mamba2 {
		c.ConvBias, c.Skip = between(channels, -1, 0), between(l.ValueHeads, 1, 3)
		c.MinStep, c.MaxStep, c.Epsilon = 0.25, 1, 0.25
		layer.ConvBias, layer.Skip = c.vector(c.ConvBias), c.vector(c.Skip)
	}
	layer.Conv, layer.LogDecay, layer.StepBias = c.vector(c.Conv), c.vector(c.LogDecay), c.vector(c.StepBias)
	layer.MinStep, layer.MaxStep = c.MinStep, c.MaxStep
	layer.Norm = backend.Norm{Weight: c.vector(c.NormWeight), Epsilon: c.Epsilon}
	return layer
}

// project returns a buffer, a matrix that fills it from signs with values that are exact in 16 bits, and each token's row.
func (c *recurrence) project(patterns backend.Tensor, cols int, split backend.Split) (backend.Buffer, backend.Matrix, [][]float32) {
	weights := tensor(c.values(cols*width, func() float64 { return float64(c.random.IntN(7)-3) / 16 }), width)
	var byToken [][]float32
	rows := rowsOf(weights)
	for _, pattern := range rowsOf(patterns) {
		byToken = append(byToken, multiply(rows, pattern))
	}
	m, err := c.device.LoadMatrix(split, weights)
	return c.buffer(backend.Hidden, cols), keep(c.rig, m, err), byToken
}

// rowsOf reads a result of [tensor].
func rowsOf(t backend.Tensor) [][]float32 {
	values := make([]float32, t.Rows*t.Cols)
	for i := range values {
		values[i] = math.Float32frombits(uint32(t.Data[2*i])<<16 | uint32(t.Data[2*i+1])<<24)
	}
	return slices.Collect(slices.Chunk(values, t.Cols))
}

func multiply(matrix [][]float32, x []float32) []float32 {
	product := make([]float32, len(matrix))
	for i, row := range matrix {
		product[i] = float32(dot(row, x))
	}
	return product
}
