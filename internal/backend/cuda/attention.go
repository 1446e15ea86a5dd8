package cuda

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// smallBatchTokens is a bucket, so a batch takes the same kernel in a graph as outside one.
const smallBatchTokens = 8

// attentionKind is what attention's kernels are compiled for.
type attentionKind struct {
	headDim int
	kv      backend.KVType
}

// attentionPrograms are the kernels of one kind.
type attentionPrograms struct {
	sumSquares  nvidia.Kernel[kernels.RopeArgs]
	ropeStore   nvidia.Kernel[kernels.RopeArgs]
	tiles       tileKernel
	smallBatch  splitKernel // for at most smallBatchTokens
	largeBatch  splitKernel
	mergeTiles  nvidia.Kernel[kernels.TileArgs]
	mergeSplits nvidia.Kernel[kernels.SplitArgs]
}

type attentionKernel[Args any] struct {
	kernels.AttentionShape
	kernel nvidia.Kernel[Args]
}

type (
	tileKernel  = attentionKernel[kernels.TileArgs]
	splitKernel = attentionKernel[kernels.SplitArgs]
)

func findShapes[Args any](l *linker, shapes []kernels.AttentionShape) []attentionKernel[Args] {
	var found []attentionKernel[Args]
	for i, shape := range shapes {
		variant := attentionKernel[Args]{AttentionShape: shape}
		if l.findVariant(i, &variant.kernel, shape.Name, shape.Threads(), shape.SharedMemory()) {
			found = append(found, variant)
		}
	}
	return found
}

func (d *Device) loadAttentionKernels(kind attentionKind) (*attentionPrograms, error) {
	if p := d.programs.attention[kind]; p != nil {
		return p, nil
	}
	p, headDim := &attentionPrograms{}, kind.headDim
	l := d.linkModule(kernels.Module{Source: kernels.Attention, F16: d.element == backend.F16, HeadDim: headDim, FP8KV: kind.kv == backend.KVFP8})
	l.find(&p.sumSquares, "sum_squares", kernels.RopeWarps*kernels.Warp, 0)
	l.find(&p.ropeStore, "rope_store", kernels.RopeWarps*kernels.Warp, 0)
	l.find(&p.mergeTiles, "merge_tiles", kernels.MergeThreads(headDim), 0)
	l.find(&p.mergeSplits, "merge_splits", kernels.MergeThreads(headDim), 0)
	tiles := findShapes[kernels.TileArgs](l, kernels.TileShapes(headDim))
	splits := findShapes[kernels.SplitArgs](l, kernels.SplitShapes(headDim))
	if l.err != nil {
		return nil, l.err
	}
	d.programs.attention[kind] = p
	return p, d.chooseAttention(p, kind, tiles, splits)
}

// layerGroup is the layers that share a pool.
type layerGroup struct {
	pool     *kvPool // nil if no layer is in the group
	heads    int
	programs *attentionPrograms
}

// groupSize is how many heads share a KV head.
func (g layerGroup) groupSize() int { return g.heads / g.pool.layout.KVHeads }

// headBlocks is how many blocks of a kernel cover a token's heads.
func (g layerGroup) headBlocks(kernel interface{ Rows() int }) int {
	return g.pool.layout.KVHeads * ceilDiv(g.groupSize(), kernel.Rows())
}

// partials is the scratch for splits that wait to be merged, in slots; see AttendArgs in attention.cu.
type partials struct{ sums, stats nvidia.Ptr }

func newPartials(alloc func(bytes int) nvidia.Ptr, slots int, groups []groupInputs) partials {
	var heads, width int
	for _, g := range groups {
		heads, width = max(heads, g.heads), max(width, g.heads*g.pool.layout.HeadDim)
	}
	return partials{sums: alloc(4 * slots * width), stats: alloc(8 * slots * heads)}
}

func (p *pass) cache(layer *backend.Attention) kernels.Cache {
	in := &p.plan.inputs
	g := in.group(layer.Group)
	layout := g.pool.layout
	return kernels.Cache{
		Layer: g.pool.layer(layer.Layer), Positions: in.at(in.positions), Tables: in.at(g.tables), Pages: in.at(in.pages),
		Heads: int32(g.heads), Window: int32(layout.Window), QKVHeads: int32(qkvHeads(layer)),
		KVHeads: kernels.NewDivisor(layout.KVHeads), PageSize: kernels.NewDivisor(layout.PageSize), Group: kernels.NewDivisor(g.groupSize()),
	}
}

func (p *pass) Attend(dst, qkv backend.Buffer, layer *backend.Attention) {
	g := p.plan.inputs.group(layer.Group)
	args := kernels.AttendArgs{
		Cache: p.cache(layer), Dst: address(dst), QKV: address(qkv),
		PartialSums: p.plan.partials.sums, PartialStats: p.plan.partials.stats, Sinks: address(layer.Sinks), Scale: layer.Scale * math.Log2E,
	}
	p.attendTiles(g, args)
	p.attendSplits(g, args)
}

func (p *pass) attendTiles(g *groupInputs, attend kernels.AttendArgs) {
	in, t, tiles := &p.plan.inputs, p.shape.tilings[g.index], &g.programs.tiles
	headBlocks := g.headBlocks(tiles)
	args := kernels.TileArgs{Attend: attend, Tiles: in.at(g.tiles + tileWords*t.dealt), HeadBlocks: kernels.NewDivisor(headBlocks)}
	launch(p, &tiles.kernel, nvidia.Grid{X: t.whole * headBlocks, Y: 1, Z: tiles.Parts()}, args)

	args.Tiles = in.at(g.tiles)
	for _, round := range t.rounds(in.slots) {
		args.Round = round
		launch(p, &tiles.kernel, nvidia.Grid{X: t.dealt * headBlocks, Y: int(round.Splits), Z: tiles.Parts()}, args)
		launch(p, &g.programs.mergeTiles, nvidia.Grid{X: min(g.tileTokens(), t.dealtTokens), Y: g.heads, Z: t.dealt}, args)
	}
}

func (p *pass) attendSplits(g *groupInputs, attend kernels.AttendArgs) {
	in, splits := &p.plan.inputs, &g.programs.largeBatch
	if p.shape.tokens <= smallBatchTokens {
		splits = &g.programs.smallBatch
	}
	args := kernels.SplitArgs{Attend: attend, Splits: in.at(g.splits), SplitCount: in.at(g.splitCount), FirstSplits: in.at(g.firstSplits)}
	grid := nvidia.Grid{X: g.headBlocks(splits), Y: p.shape.splits, Z: 1}
	if p.shape.recorded {
		// Enough blocks to fill the card for one long sequence, and a few for each of many.
		const resident = 4 // blocks on a multiprocessor
		grid.Y = min(in.slots, max(ceilDiv(resident*in.multiprocessors, grid.X), 4*p.shape.tokens))
	}
	if grid.Y > 0 {
		launch(p, &splits.kernel, grid, args)
		launch(p, &g.programs.mergeSplits, nvidia.Grid{X: p.shape.tokens, Y: g.heads, Z: 1}, args)
	}
}
