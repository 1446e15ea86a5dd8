package cpu

import (
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
)

const scanBlock = backend.ScanBlock

// statePool is a pool whose heads are key heads. Each has, in this order:
//
//	S       float32  [value head][KeyDim × ValueDim], as kernel.Panelled lays it out
//	keys    float32  [KeyDim, scanBlock]
//	u       float32  [value head][scanBlock, ValueDim]
//	decays  float32  [value head][scanBlock]
//	history float32  [ConvWidth-1 + scanBlock, 2 × KeyDim], and then [value head][ConvWidth-1 + scanBlock, ValueDim]
//
// Rows and columns past the block's last token may hold any bits.
type statePool struct {
	*pool
	layout backend.StateLayout
	// sharing is the number of value heads for each key head.
	sharing int
}

func (d *device) NewStatePool(layout backend.StateLayout, slots int) (backend.StatePool, error) {
	const most = 1 << 16 // keeps the sizes from overflowing
	l := layout
	if min(l.Layers, l.KeyHeads, l.ValueHeads, l.KeyDim, l.ValueDim, l.ConvWidth, slots) < 1 || l.ValueHeads%l.KeyHeads != 0 ||
		max(l.ValueHeads, l.KeyDim, l.ValueDim, l.ConvWidth) > most {
		return nil, fmt.Errorf("cannot make a state pool of %d slots with layout %+v", slots, layout)
	}
	p, err := d.newPool(poolShape{unit: "slot", layers: l.Layers, pages: slots, heads: l.KeyHeads, headBytes: l.HeadBytes()})
	if err != nil {
		return nil, fmt.Errorf("state pool: %w", err)
	}
	return &statePool{p, layout, l.ValueHeads / l.KeyHeads}, nil
}

func (p *statePool) Layout() backend.StateLayout { return p.layout }

// headState is the part of a slot that belongs to one key head alone, or to one value head.
type headState struct {
	// base is S at the start of the block. A key head has none.
	base []float32
	// block has the k, or the u, of the block's tokens.
	block []float32
	// decays has the factor by which each token shrinks S. A key head has none.
	decays []float32
	// history has a row of the convolution's inputs for each of the block's tokens, after those that the first needs.
	history []float32
}

// parts returns the three kinds of values in a key head's part of a slot.
func (p *statePool) parts(layer int, slot int32, keyHead int) (states, block, history []float32) {
	l, values := &p.layout, p.sharing*p.layout.ValueDim
	memory := p.from(layer)[p.shards.offset(slot, keyHead):][:p.headBytes]
	blockAt := 4 * l.KeyDim * values
	historyAt := blockAt + 4*scanBlock*(l.KeyDim+values+p.sharing)
	return view[float32](memory[:blockAt]), view[float32](memory[blockAt:historyAt]), view[float32](memory[historyAt:])
}

func (p *statePool) historyRows() int { return p.layout.ConvWidth - 1 + scanBlock }

func (p *statePool) keyHead(layer int, slot int32, head int) headState {
	_, block, history := p.parts(layer, slot, head)
	dim := p.layout.KeyDim
	return headState{block: block[:scanBlock*dim], history: history[:p.historyRows()*2*dim]}
}

func (p *statePool) valueHead(layer int, slot int32, head int) headState {
	states, block, history := p.parts(layer, slot, head/p.sharing)
	keyDim, dim, index := p.layout.KeyDim, p.layout.ValueDim, head%p.sharing
	return headState{
		base:    nth(states, index, keyDim*dim),
		block:   nth(block[scanBlock*keyDim:], index, scanBlock*dim),
		decays:  nth(block[scanBlock*(keyDim+p.sharing*dim):], index, scanBlock),
		history: nth(history[p.historyRows()*2*keyDim:], index, p.historyRows()*dim),
	}
}

// nth returns run number index of x, whose runs have the given size.
func nth[T any](x []T, index, size int) []T { return x[index*size:][:size] }
