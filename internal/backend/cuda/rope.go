package cuda

import (
	"cmp"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// qkvHeads is how many heads a row of a layer's qkv has.
func qkvHeads(layer *backend.Attention) int {
	if layer.Borrows {
		return layer.Heads
	}
	return layer.Heads + 2*layer.Pool.Layout().KVHeads
}

func ropeDim(layer *backend.Attention) int { return cmp.Or(layer.RopeDim, layer.Pool.Layout().HeadDim) }

// squaresStride is the length of one card's row of [kernels.Squares].
func squaresStride(layer *backend.Attention) int {
	return roundUp(layer.Heads+layer.Pool.Layout().KVHeads, kernels.Chunk)
}

// ownSquares describes sums that are all of this card's heads.
func ownSquares(sums nvidia.Ptr, layer *backend.Attention) kernels.Squares {
	return kernels.Squares{
		Sums: sums, Stride: int32(squaresStride(layer)), Heads: int32(layer.Heads), KVHeads: int32(layer.Pool.Layout().KVHeads),
	}
}

func (p *pass) RopeStore(qkv backend.Buffer, layer *backend.Attention) {
	var squares kernels.Squares
	if layer.WideNorms {
		p.sumSquares(p.plan.squares, qkv, layer)
		squares = ownSquares(p.plan.squares, layer)
	}
	p.ropeStore(qkv, layer, squares)
}

// headGrid has a warp for each head of qkv.
func (p *pass) headGrid(layer *backend.Attention) nvidia.Grid {
	return nvidia.Grid{X: p.shape.tokens, Y: ceilDiv(qkvHeads(layer), kernels.RopeWarps), Z: 1}
}

func (p *pass) sumSquares(sums nvidia.Ptr, qkv backend.Buffer, layer *backend.Attention) {
	launch(p, &p.plan.inputs.group(layer.Group).programs.sumSquares, p.headGrid(layer), kernels.RopeArgs{
		Cache: p.cache(layer), QKV: address(qkv), Squares: ownSquares(sums, layer),
	})
}

func (p *pass) ropeStore(qkv backend.Buffer, layer *backend.Attention, squares kernels.Squares) {
	in := &p.plan.inputs
	norm := func(n backend.Norm) kernels.Norm { return kernels.Norm{Weight: address(n.Weight), Epsilon: n.Epsilon} }
	launch(p, &in.group(layer.Group).programs.ropeStore, p.headGrid(layer), kernels.RopeArgs{
		Cache: p.cache(layer), QKV: address(qkv), Rope: address(layer.Rope), RopeRows: in.at(in.ropeRows), RopeDim: int32(ropeDim(layer)),
		QNorm: norm(layer.QNorm), KNorm: norm(layer.KNorm), VNorm: norm(layer.VNorm), Squares: squares,
	})
	if p.observe != nil && p.err == nil && !layer.Borrows {
		p.err = p.device.stream.Record(p.plan.layerEvents[p.written%len(p.plan.layerEvents)])
		p.written++
		p.catchUp(layersAhead)
	}
}
