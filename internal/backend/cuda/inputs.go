package cuda

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

const (
	// maxSplitTokens is the longest run of new tokens that attention takes token by token, which a
	// graph can do. A longer one runs as tiles, whose tokens share what they read.
	maxSplitTokens = 8
	// maxSlots bounds the scratch for partial results. A slot is one split of one token, so it covers
	// two million positions in a step. Sequences beyond it run as tiles, with the same result.
	maxSlots = 8192
)

// inputs is the layout of a batch in device memory: arrays of int32 at fixed offsets, so that graphs
// can hold their addresses, and then the page tables, packed, so that one short copy carries it all.
type inputs struct {
	ptr             nvidia.Ptr
	limits          backend.Limits
	multiprocessors int
	slots           int // of partials
	words           int
	ropeTableRows   int // see survey

	tokens, positions, ropeRows, logitRows, pages int
	groups                                        []groupInputs
	states                                        runInputs
}

// groupInputs are the offsets for one layer group; see Cache, TileArgs and SplitArgs in the kernels.
type groupInputs struct {
	layerGroup
	index                                          int
	tables, tiles, firstSplits, splits, splitCount int
}

func newInputs(limits backend.Limits, multiprocessors int, groups []layerGroup) inputs {
	in := inputs{limits: limits, multiprocessors: multiprocessors}
	decoding := min(limits.Tokens, limits.Sequences*maxSplitTokens) * ceilDiv(limits.Context, kernels.SplitSize)
	in.slots = min(maxSlots, max(decoding, 2*limits.Tokens)) // a dealt token needs at least two
	section := func(words int) int {
		in.words += words
		return in.words - words
	}
	rows, tableWords := bucket(limits.Tokens), 0
	in.tokens, in.positions, in.ropeRows, in.logitRows = section(rows), section(rows), section(rows), section(rows)
	for index, group := range groups {
		if group.pool == nil {
			continue
		}
		g := groupInputs{layerGroup: group, index: index}
		g.tables, g.firstSplits = section(rows), section(rows)
		g.tiles = section(tileWords * (limits.Tokens/g.tileTokens() + limits.Sequences))
		g.splits, g.splitCount = section(2*in.slots), section(1)
		in.groups = append(in.groups, g)
		tableWords += limits.Sequences * ceilDiv(limits.Context, group.pool.layout.PageSize)
	}
	in.pages = section(tableWords)
	return in
}

func (in *inputs) at(offset int) nvidia.Ptr { return in.ptr.Add(4 * offset) }

func (in *inputs) group(index int) *groupInputs {
	return &in.groups[slices.IndexFunc(in.groups, func(g groupInputs) bool { return g.index == index })]
}

func (g *groupInputs) firstVisible(position int) int {
	if window := g.pool.layout.Window; window > 0 {
		return max(0, position-window+1)
	}
	return 0
}

func (g *groupInputs) splitRange(position int) (first, last int) {
	return g.firstVisible(position) / kernels.SplitSize, position / kernels.SplitSize
}

// shape is what the launches of a pass depend on.
type shape struct {
	tokens, logitRows int
	tilings           map[int]tiling // by layer group; nil if no chunk runs as tiles
	splits            int            // the most in any group
	rounds            []round        // of the recurrent layers
	recorded          bool           // the pass is a graph, so its splits and rounds are not known
}

// encoder writes one batch.
type encoder struct {
	*inputs
	shape  shape
	words  []int32
	end    int     // of the page tables
	chunks []chunk // that run as tiles
}

// encode fills words, and returns the batch's shape and how many of the words it needs.
func (in *inputs) encode(words []int32, batch *backend.Batch) (shape, int, error) {
	if err := in.check(batch); err != nil {
		return shape{}, 0, err
	}
	e := encoder{inputs: in, words: words, end: in.pages}
	padded := bucket(len(batch.Tokens))
	fill(words[in.tokens:][:padded], 0)
	fill(words[in.logitRows:][:padded], 0)
	fill(words[in.positions:][:padded], -1)
	copy(words[in.tokens:], batch.Tokens)
	copy(words[in.logitRows:], batch.LogitRows)
	for _, g := range in.groups {
		fill(words[g.firstSplits:][:padded], -1)
		words[g.splitCount] = 0
	}
	for _, seq := range batch.Sequences {
		if err := e.add(seq); err != nil {
			return shape{}, 0, err
		}
	}
	if len(e.chunks) > 0 {
		e.shape.tilings = map[int]tiling{}
		for i, g := range in.groups {
			e.shape.tilings[g.index] = e.addTiles(&in.groups[i])
		}
	}
	e.shape.logitRows = len(batch.LogitRows)
	var err error
	e.shape.rounds, err = in.states.encode(words, batch.Sequences)
	return e.shape, e.end, err
}

func (in *inputs) check(batch *backend.Batch) error {
	limits, rows := in.limits, 0
	for _, seq := range batch.Sequences {
		if seq.Start < 0 || seq.Len < 1 || seq.Start+seq.Len > limits.Context {
			return fmt.Errorf("%d tokens at position %d are outside the context of %d", seq.Len, seq.Start, limits.Context)
		}
		if last := seq.RopeOffset + seq.Start + seq.Len - 1; in.ropeTableRows > 0 && (seq.RopeOffset < 0 || last >= in.ropeTableRows) {
			return fmt.Errorf("row %d is outside a RoPE table of %d", last, in.ropeTableRows)
		}
		rows += seq.Len
	}
	if rows != len(batch.Tokens) || rows > limits.Tokens || len(batch.Sequences) > limits.Sequences || len(batch.LogitRows) > min(rows, limits.LogitRows) {
		return fmt.Errorf("a batch of %d tokens, %d sequences of %d rows and %d logit rows is outside %+v",
			len(batch.Tokens), len(batch.Sequences), rows, len(batch.LogitRows), limits)
	}
	for _, token := range batch.Tokens {
		if int(token) >= limits.Vocab || int(backend.Pending(token)) >= limits.LogitRows {
			return fmt.Errorf("a token is outside the vocabulary of %d", limits.Vocab)
		}
	}
	for _, row := range batch.LogitRows {
		if row < 0 || int(row) >= rows {
			return fmt.Errorf("logit row %d is outside a batch of %d", row, rows)
		}
	}
	return nil
}

func (e *encoder) add(seq backend.Sequence) error {
	first := e.shape.tokens
	e.shape.tokens += seq.Len
	for i := range seq.Len {
		e.words[e.positions+first+i] = int32(seq.Start + i)
		e.words[e.ropeRows+first+i] = int32(seq.RopeOffset + seq.Start + i)
	}
	for i := range e.groups {
		if err := e.addTable(&e.groups[i], seq, first); err != nil {
			return err
		}
	}
	if seq.Len <= maxSplitTokens && e.splitsFit(seq) {
		for i := range e.groups {
			e.addSplits(&e.groups[i], seq, first)
		}
		return nil
	}
	e.chunks = append(e.chunks, chunk{first, seq.Len, seq.Start})
	return nil
}

// addTable appends the entries of a page table that the new tokens can see.
func (e *encoder) addTable(g *groupInputs, seq backend.Sequence, first int) error {
	size := g.pool.layout.PageSize
	from, to := g.firstVisible(seq.Start)/size, ceilDiv(seq.Start+seq.Len, size)
	if g.index >= len(seq.Pages) || len(seq.Pages[g.index]) < to {
		return fmt.Errorf("a sequence of %d tokens lacks pages in layer group %d", seq.Start+seq.Len, g.index)
	}
	visible := seq.Pages[g.index][from:to]
	fill(e.words[g.tables+first:][:seq.Len], int32(e.end-e.pages-from))
	e.end += copy(e.words[e.end:], visible)
	return g.pool.checkPages(visible)
}

func (e *encoder) splitsFit(seq backend.Sequence) bool {
	for _, g := range e.groups {
		count := int(e.words[g.splitCount])
		for i := range seq.Len {
			first, last := g.splitRange(seq.Start + i)
			count += last - first + 1
		}
		if count > e.slots {
			return false
		}
	}
	return true
}

func (e *encoder) addSplits(g *groupInputs, seq backend.Sequence, firstToken int) {
	count := int(e.words[g.splitCount])
	for i := range seq.Len {
		e.words[g.firstSplits+firstToken+i] = int32(count)
		first, last := g.splitRange(seq.Start + i)
		for index := first; index <= last; index++ {
			e.words[g.splits+2*count], e.words[g.splits+2*count+1] = int32(firstToken+i), int32(index)
			count++
		}
	}
	e.words[g.splitCount] = int32(count)
	e.shape.splits = max(e.shape.splits, count)
}

func fill(words []int32, value int32) {
	for i := range words {
		words[i] = value
	}
}
