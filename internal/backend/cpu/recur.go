package cpu

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// Recur cuts each sequence's tokens at the starts of blocks, into segments, and takes the segments in
// rounds. In a round, a keyJob first works out what the value heads of a key head have in common, and a
// valueJob then scans each value head. No two items write the same part of a slot.

// roundSegments is the most segments in a round. What the first job leaves for the second stays in cache.
const roundSegments = 8

// segment is the new tokens of one sequence in one block.
type segment struct {
	*backend.Sequence
	row        int // of the first token in the batch
	block      int // the block's first position
	first, end int // counted from there
}

func (s *segment) tokens() int { return s.end - s.first }

// opens reports whether the segment is its sequence's first in this step.
func (s *segment) opens() bool { return s.block+s.first == s.Start }

// advances reports whether the slot's base is still the block before.
func (s *segment) advances() bool { return s.block > s.State.Base }

// recurJob is what the jobs of one call share.
type recurJob struct {
	backend.StateLayout
	kernels            *kernel.Set
	layer              *backend.Recurrence
	pool               *statePool
	dst, inputs, rates grid
	conv, convBias     []float32
	norm               rmsNorm

	segments []segment
	// runs has the round's segments, by sequence.
	runs []backend.Span
	// shared has a keyBlock for each segment and key head.
	shared  []float32
	memory  workspace
	zeros   []float32 // the bias of a convolution that has none
	written []int32   // the slots that the step writes
}

func (p *pass) Recur(dst, inputs, rates backend.Buffer, layer *backend.Recurrence) {
	j := &p.recur
	j.kernels, j.layer, j.pool = p.kernels, layer, layer.Pool.(*statePool)
	j.StateLayout, j.dst, j.inputs, j.rates = j.pool.layout, p.live(dst), p.live(inputs), p.live(rates)
	j.conv, j.convBias, j.norm = floats(layer.Conv), floats(layer.ConvBias), normOf(layer.Norm)
	if !p.fits("Recur", j.buffersFit(len(p.tokens)) && j.weightsFit()) {
		return
	}
	if p.err = j.checkStates(p.batch.Sequences); p.err != nil {
		return
	}
	if j.convBias == nil {
		j.convBias = sized(&j.zeros, j.KeyHeads*j.Channels())
	}
	memory, err := j.memory.reserve(4 * roundSegments * j.KeyHeads * j.keyBlockSize())
	if j.shared, p.err = view[float32](memory), err; err != nil {
		return
	}
	row := 0
	for i := range p.batch.Sequences {
		sequence := &p.batch.Sequences[i]
		for at, end := sequence.Start, sequence.Start+sequence.Len; at < end; {
			block := backend.BlockStart(at)
			s := segment{Sequence: sequence, row: row, block: block, first: at - block, end: min(end-block, scanBlock)}
			j.add(s)
			at, row = at+s.tokens(), row+s.tokens()
			if len(j.segments) == roundSegments || row == len(p.tokens) {
				p.scanRound()
			}
		}
	}
}

func (j *recurJob) buffersFit(tokens int) bool {
	rates := j.ValueHeads
	if j.layer.Rule == backend.GatedDelta {
		rates *= 2
	}
	return j.dst.rows == tokens && j.inputs.rows == tokens && j.rates.rows == tokens &&
		j.dst.cols == j.ValueHeads*j.ValueDim && j.inputs.cols == j.KeyHeads*j.groupCols() && j.rates.cols == rates
}

func (j *recurJob) weightsFit() bool {
	layer, channels := j.layer, j.KeyHeads*j.Channels()
	perHead := func(v backend.Vector) bool { return len(floats(v)) == j.ValueHeads }
	rule := layer.Rule == backend.GatedDelta && layer.Skip == nil || layer.Rule == backend.Mamba2 && perHead(layer.Skip)
	return rule && perHead(layer.LogDecay) && perHead(layer.StepBias) && len(j.norm.weight) == j.dst.cols &&
		len(j.conv) == j.ConvWidth*channels && sizedOrNil(layer.ConvBias, channels)
}

// groupCols is the number of columns of inputs for each key head.
func (j *recurJob) groupCols() int { return 2*j.KeyDim + 2*j.pool.sharing*j.ValueDim }

// add puts a segment in the round.
func (j *recurJob) add(s segment) {
	if len(j.runs) == 0 || s.opens() {
		j.runs = append(j.runs, backend.Span{First: len(j.segments)})
	}
	j.segments = append(j.segments, s)
	j.runs[len(j.runs)-1].Count++
}

// scanRound does the round's segments, unless the step is over, and begins another round.
func (p *pass) scanRound() {
	j := &p.recur
	if p.running() {
		p.team.runSharded((*keyJob)(j), len(j.runs)*j.KeyHeads)
		p.team.runSharded((*valueJob)(j), len(j.runs)*j.ValueHeads)
		if last := &j.segments[len(j.segments)-1]; j.layer.Rule == backend.Mamba2 {
			p.team.runRows((*groupNormJob)(j), last.row+last.tokens()-j.segments[0].row, j.dst.cols)
		}
	}
	j.segments, j.runs = j.segments[:0], j.runs[:0]
}

// groupNormJob is Mamba-2's norm, which spans value heads. It has an item for each token of the round.
type groupNormJob recurJob

func (j *groupNormJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		row, size := j.dst.row(j.segments[0].row+i), j.pool.sharing*j.ValueDim
		for head := range j.KeyHeads {
			group, norm := nth(row, head, size), rmsNorm{nth(j.norm.weight, head, size), j.norm.epsilon}
			norm.apply(j.kernels, group, group)
		}
	}
}

// enter moves one head's state to the block of a segment, and takes the snapshots that lie on the way.
// head finds that head in a slot, and fold adds a full block to the base.
func (j *recurJob) enter(s *segment, head func(slot int32) headState, fold func(headState)) headState {
	own := head(s.State.Slot)
	before := len(own.history) / j.pool.historyRows() * (j.ConvWidth - 1)
	copyBase := func(to, from headState) {
		copy(to.base, from.base)
		copy(to.history[:before], from.history)
	}
	takeSnapshot := func(position int) {
		for _, snapshot := range s.State.Snapshots {
			if snapshot.Position == position {
				copyBase(head(snapshot.Slot), own)
			}
		}
	}
	if s.opens() {
		if s.Start == 0 {
			clear(own.base)
			clear(own.history[:before])
		} else if s.State.From != s.State.Slot {
			copyBase(own, head(s.State.From))
		}
		takeSnapshot(s.State.Base)
	}
	if s.advances() {
		fold(own)
		copy(own.history, own.history[len(own.history)-before:])
		takeSnapshot(s.block)
	}
	return own
}
