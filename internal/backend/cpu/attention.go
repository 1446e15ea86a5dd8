package cpu

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// Attention takes a query through blocks of kernel.Block positions, counted from
// the start of its sequence, and merges the blocks' softmaxes in order. So a result
// depends neither on the page size nor on which thread took which block.

// tilesPerThread is how many tiles keep a thread busy. With fewer, as in the decode
// step of one long sequence, their blocks are shared out instead.
const tilesPerThread = 4

func (p *pass) Attend(dst, qkv backend.Buffer, layer *backend.Attention) {
	j := &p.attention
	j.dst, j.qkv = p.live(dst), p.live(qkv)
	var ok bool
	if j.kv, ok = p.cache(layer, j.qkv); !ok {
		return
	}
	if !p.fits("Attend", j.dst.rows == j.qkv.rows && j.dst.cols == layer.Heads*j.kv.HeadDim && sizedOrNil(layer.Sinks, layer.Heads)) {
		return
	}
	j.sinks = floats(layer.Sinks)
	j.kernels, j.scale, j.sharing = p.kernels, layer.Scale*j.kv.queryScale(), layer.Heads/j.kv.KVHeads
	j.width = roundUp(j.kv.HeadDim, kernel.PanelWidth)
	j.plan(p.batch.Sequences, layer.Group)

	j.blocks = j.blocks[:0]
	if threads := p.team.size(); threads > 1 && len(j.tiles) < tilesPerThread*threads {
		if p.err = j.planBlocks(); p.err != nil {
			return
		}
		p.team.runSharded((*blockJob)(j), len(j.blocks))
	}
	p.team.runSharded(j, len(j.tiles))
}

// queryTile is up to kernel.TileRows queries that share a KV head, and so one
// reading of its K and V. Queries are numbered by token and then by head.
type queryTile struct {
	table         []int32
	head          int // KV head
	row, position int // of the sequence's first new token
	first, count  int // queries
	from, to      int // the positions that any of them sees
	firstBlock    int // in attentionJob.blocks, when those are in use
}

type tileBlock struct{ tile, start int }

// attentionJob has an item for each tile.
type attentionJob struct {
	kernels  *kernel.Set
	dst, qkv grid
	kv       kvLayer
	scale    float32
	sinks    []float32
	sharing  int // query heads for each KV head
	width    int // the head size in whole panels
	tiles    []queryTile

	// blocks, unless empty, lists the partials that a blockJob has left in shared.
	blocks []tileBlock
	shared []float32
	memory workspace
}

func (j *attentionJob) plan(sequences []backend.Sequence, group int) {
	j.tiles = j.tiles[:0]
	row := 0
	for _, sequence := range sequences {
		queries := sequence.Len * j.sharing
		for head := range j.kv.KVHeads {
			t := queryTile{table: sequence.Pages[group], head: head, row: row, position: sequence.Start}
			for left := ceilDiv(queries, kernel.TileRows); left > 0; left-- {
				t.count = ceilDiv(queries-t.first, left)
				t.from, t.to = j.kv.oldest(j.positionOf(&t, 0)), j.positionOf(&t, t.count-1)+1
				j.tiles = append(j.tiles, t)
				t.first += t.count
			}
		}
		row += sequence.Len
	}
}

func (j *attentionJob) planBlocks() error {
	for i := range j.tiles {
		t := &j.tiles[i]
		t.firstBlock = len(j.blocks)
		for start := t.from - t.from%kernel.Block; start < t.to; start += kernel.Block {
			j.blocks = append(j.blocks, tileBlock{i, start})
		}
	}
	memory, err := j.memory.reserve(4 * len(j.blocks) * j.partialSize())
	j.shared = view[float32](memory)
	return err
}

func (j *attentionJob) positionOf(t *queryTile, query int) int {
	return t.position + (t.first+query)/j.sharing
}

func (j *attentionJob) headIndex(t *queryTile, query int) int {
	return t.head*j.sharing + (t.first+query)%j.sharing
}

// headOf returns the part of g that belongs to one of a tile's queries.
func (j *attentionJob) headOf(g *grid, t *queryTile, query int) []float32 {
	token, head := (t.first+query)/j.sharing, j.headIndex(t, query)
	return g.row(t.row + token)[head*j.kv.HeadDim:][:j.kv.HeadDim]
}

// partial is a tile's softmax over some positions, not yet divided by its sum.
type partial struct {
	peak, sum []float32 // for each query: the highest score, and the sum of exp(score - peak)
	values    []float32 // [query, width]
}

func (j *attentionJob) partialSize() int { return kernel.PanelWidth + kernel.TileRows*j.width }

func (j *attentionJob) partialAt(memory []float32, index int) partial {
	memory = memory[index*j.partialSize():][:j.partialSize()]
	return partial{memory[:kernel.TileRows], memory[kernel.TileRows:][:kernel.TileRows], memory[kernel.PanelWidth:]}
}

type attentionScratch struct {
	queries  []float32
	scores   []float32
	partials []float32
	scales   []float32
	spans    []kernel.Span
}

func (j *attentionJob) run(s *scratch, from, to int) {
	own := sized(&s.attention.partials, 2*j.partialSize())
	total, block := j.partialAt(own, 0), j.partialAt(own, 1)
	for i := from; i < to; i++ {
		t := &j.tiles[i]
		clear(total.sum)
		if len(j.blocks) == 0 {
			j.gather(&s.attention, t)
		}
		for n, start := 0, t.from-t.from%kernel.Block; start < t.to; n, start = n+1, start+kernel.Block {
			if len(j.blocks) == 0 {
				j.attendBlock(&s.attention, &block, t, start)
			} else {
				block = j.partialAt(j.shared, t.firstBlock+n)
			}
			j.merge(&total, &block, t.count)
		}
		for query := range t.count {
			if j.sinks != nil { // a sum that overflows gives the values no weight, which is right
				total.sum[query] += float32(math.Exp(float64(j.sinks[j.headIndex(t, query)] - total.peak[query])))
			}
			j.kernels.Scale(j.headOf(&j.dst, t, query), total.values[query*j.width:], 1/total.sum[query])
		}
	}
}

// blockJob is an attentionJob with an item for each block of each tile.
type blockJob attentionJob

func (b *blockJob) run(s *scratch, from, to int) {
	j := (*attentionJob)(b)
	for i := from; i < to; i++ {
		t, dst := &j.tiles[j.blocks[i].tile], j.partialAt(j.shared, i)
		j.gather(&s.attention, t)
		j.attendBlock(&s.attention, &dst, t, j.blocks[i].start)
	}
}

// gather puts a tile's queries side by side, scaled.
func (j *attentionJob) gather(s *attentionScratch, t *queryTile) {
	dim := j.kv.HeadDim
	s.queries = sized(&s.queries, kernel.TileRows*dim)
	for query := range t.count {
		j.kernels.Scale(s.queries[query*dim:][:dim], j.headOf(&j.qkv, t, query), j.scale)
	}
}

// attendBlock sets dst to a tile's softmax over the block that begins at start.
// Only slots that some query sees are weighted, so unused ones may hold anything.
func (j *attentionJob) attendBlock(s *attentionScratch, dst *partial, t *queryTile, start int) {
	from, to := max(t.from, start)-start, min(t.to-start, kernel.Block)
	scores := sized(&s.scores, kernel.TileRows*kernel.ScoreStride)
	s.spans = j.kv.appendSpans(s.spans[:0], t.table, t.head, start+from, start+to)
	j.kv.score(j.kernels, s, scores[from:], t.count)
	for query := range t.count {
		position := j.positionOf(t, query)
		row := scores[query*kernel.ScoreStride:][:roundUp(to, kernel.PanelWidth)]
		dst.peak[query], dst.sum[query] = j.soften(row, max(j.kv.oldest(position)-start, 0), min(position+1-start, to))
	}
	j.kv.blend(j.kernels, s, dst.values, j.width, scores[from:], t.count)
}

// soften turns the scores [from, to) of row into weights, and gives the rest none.
func (j *attentionJob) soften(row []float32, from, to int) (peak, sum float32) {
	if from >= to {
		clear(row)
		return 0, 0
	}
	// The kernels see whole panels, chosen by this query's range alone and not by its tile's.
	left, right := from-from%kernel.PanelWidth, roundUp(to, kernel.PanelWidth)
	clear(row[:left])
	forbid(row[left:from])
	forbid(row[to:right])
	clear(row[right:])
	row = row[left:right]
	peak = j.kernels.Max(row)
	return peak, j.kernels.Exp(row, row, peak, 1)
}

// forbid gives scores or logits no weight in a softmax.
func forbid(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}

func (j *attentionJob) merge(total, block *partial, queries int) {
	for query := range queries {
		values, more := total.values[query*j.width:][:j.width], block.values[query*j.width:][:j.width]
		switch {
		case block.sum[query] == 0:
		case total.sum[query] == 0:
			total.peak[query], total.sum[query] = block.peak[query], block.sum[query]
			copy(values, more)
		default:
			peak := max(total.peak[query], block.peak[query])
			a, b := decay(total.peak[query]-peak), decay(block.peak[query]-peak)
			total.peak[query], total.sum[query] = peak, a*total.sum[query]+b*block.sum[query]
			j.kernels.Combine(values, more, a, b)
		}
	}
}

// decay is exp(x) for x ≤ 0.
func decay(x float32) float32 {
	switch {
	case x == 0:
		return 1
	case x < kernel.ExpFloor:
		return 0
	}
	return float32(math.Exp(float64(x)))
}
