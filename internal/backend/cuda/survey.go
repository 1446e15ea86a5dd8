package cuda

import (
	"cmp"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// survey is a dry run of the forward pass. It checks every operation once, since a kernel given
// the wrong shape would run past its buffers, and learns what a real pass will need.
type survey struct {
	limits backend.Limits
	err    error
	// isRank is set if the pass is a rank's part of a larger one.
	isRank bool

	sites    []site
	groups   []layerGroup
	layers   []layerID // in the order that they are written
	mixtures []mixtureSite
	states   *statePool // nil without recurrent layers
	logits   *buffer
	// ropeTableRows is the length of the shortest RoPE table, and 0 if there is none.
	ropeTableRows int
	// squaresStride is the largest of any layer with wide norms.
	squaresStride int
}

type layerID struct{ group, layer int }

type mixtureSite struct {
	src   *buffer
	layer *backend.Mixture
}

func rowsOf(b *buffer, tokens, logitRows int) int {
	if b.perToken() {
		return tokens
	}
	return logitRows
}

func (s *survey) require(op string, ok bool) {
	if !ok {
		s.err = cmp.Or(s.err, fmt.Errorf("the operands of %s have shapes or kinds that the GPU kernels do not serve", op))
	}
}

// fits requires buffers of the same rows, enough for any batch, and of the given type and width.
func (s *survey) fits(op string, like, operand backend.Buffer, isFloat bool, cols int) {
	b := operand.(*buffer)
	s.require(op, b.perToken() == like.(*buffer).perToken() && b.rows >= rowsOf(b, s.limits.Tokens, s.limits.LogitRows))
	s.require(op, b.isFloat() == isFloat && b.cols == cols)
}

// hasLen is true of a nil vector too.
func hasLen(v backend.Vector, length int) bool { return v == nil || v.Len() == length }

func (s *survey) Embed(residual backend.Buffer, table backend.Matrix, _ float32) {
	vocab, hidden := table.Shape()
	s.fits("Embed", residual, residual, true, hidden)
	s.require("Embed", residual.(*buffer).perToken() && vocab >= s.limits.Vocab)
}

func (s *survey) AddNorm(dst, residual, delta backend.Buffer, norm backend.Norm) {
	s.Normalize(dst, norm)
	s.fits("AddNorm", dst, residual, true, dst.Cols())
	if delta != nil {
		s.fits("AddNorm", dst, delta, false, dst.Cols())
	}
}

func (s *survey) Normalize(x backend.Buffer, norm backend.Norm) {
	s.fits("RMSNorm", x, x, false, norm.Weight.Len())
	s.require("RMSNorm", x.Cols()%kernels.Chunk == 0)
}

func (s *survey) MatMul(dst, src backend.Buffer, w backend.Matrix, bias backend.Vector) {
	out, in := w.Shape()
	s.fits("MatMul", dst, dst, dst.(*buffer).isFloat(), out)
	s.fits("MatMul", dst, src, false, in)
	s.require("MatMul", dst != src && hasLen(bias, out))
	s.sites = append(s.sites, site{dst.(*buffer), src.(*buffer), w.(*matrix)})
}

func (s *survey) attention(op string, qkv backend.Buffer, layer *backend.Attention) {
	pool := layer.Pool.(*kvPool)
	for len(s.groups) <= layer.Group {
		s.groups = append(s.groups, layerGroup{})
	}
	group := layerGroup{pool: pool, heads: layer.Heads}
	s.groups[layer.Group] = cmp.Or(s.groups[layer.Group], group)
	s.fits(op, qkv, qkv, false, qkvHeads(layer)*pool.layout.HeadDim)
	s.require(op, qkv.(*buffer).perToken() && s.groups[layer.Group] == group)
	s.require(op, layer.Heads%pool.layout.KVHeads == 0 && layer.Layer < pool.layout.Layers)
}

func (s *survey) RopeStore(qkv backend.Buffer, layer *backend.Attention) {
	s.attention("RopeStore", qkv, layer)
	layout, dim := layer.Pool.Layout(), ropeDim(layer)
	if layer.Rope != nil {
		rows := layer.Rope.Len() / dim
		s.require("RopeStore", dim > 0 && dim%2 == 0 && dim <= layout.HeadDim && rows >= s.limits.Context)
		s.ropeTableRows = min(cmp.Or(s.ropeTableRows, rows), rows)
	}
	queries, keys := layout.HeadDim, layout.HeadDim
	if layer.WideNorms {
		queries, keys = layer.Heads*queries, layout.KVHeads*keys
		s.squaresStride = max(s.squaresStride, squaresStride(layer))
	}
	s.require("RopeStore", hasLen(layer.QNorm.Weight, queries) && hasLen(layer.KNorm.Weight, keys) && hasLen(layer.VNorm.Weight, layout.HeadDim))
	if !layer.Borrows {
		s.layers = append(s.layers, layerID{layer.Group, layer.Layer})
	}
}

func (s *survey) Attend(dst, qkv backend.Buffer, layer *backend.Attention) {
	s.attention("Attend", qkv, layer)
	s.require("Attend", hasLen(layer.Sinks, layer.Heads))
	s.fits("Attend", qkv, dst, false, layer.Heads*layer.Pool.Layout().HeadDim)
}

func (s *survey) Gate(dst, gateUp backend.Buffer, _ backend.Activation) {
	s.fits("Gate", dst, dst, false, roundUp(dst.Cols(), kernels.Chunk))
	s.fits("Gate", dst, gateUp, false, 2*dst.Cols())
}

func (s *survey) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	count, routed := layer.Router.Shape()
	gateUp, down := layer.GateUp.(*experts), layer.Down.(*experts)
	hidden, gated := gateUp.in, shapeOfMixture(layer).gated
	s.fits("Mix", dst, routerInput(src, layer), false, routed)
	s.fits("Mix", dst, dst, false, hidden)
	s.fits("Mix", dst, src, false, hidden)
	s.require("Mix", dst.(*buffer).perToken() && gateUp.span() == down.span() && (down.count == count || s.isRank))
	s.require("Mix", down.out == hidden && (gated || gateUp.out == down.in && layer.Clamp == backend.ClampedGate{}))
	s.require("Mix", hasLen(layer.GateUpBias, gateUp.count*gateUp.out) && hasLen(layer.DownBias, down.count*down.out))
	s.require("Mix", hasLen(layer.RouterBias, count) && hasLen(layer.ChoiceBias, count) && hasLen(layer.ExpertScales, count))
	s.require("Mix", layer.ChoiceBias == nil || layer.Scoring == backend.SigmoidScoring)
	s.require("Mix", gateUp.packing == nil || !gated || down.in%kernels.TileRows == 0)
	s.require("Mix", layer.TopK >= 1 && layer.TopK <= count)
	if s.err == nil {
		s.err = shapeOfMixture(layer).check(s.limits.Tokens)
	}
	s.mixtures = append(s.mixtures, mixtureSite{src.(*buffer), layer})
}

func (s *survey) Select(dst, src backend.Buffer) {
	from := src.(*buffer)
	s.fits("Select", src, src, from.isFloat(), dst.Cols())
	s.fits("Select", dst, dst, from.isFloat(), from.cols)
	s.require("Select", from.perToken() && !dst.(*buffer).perToken())
}

func (s *survey) Emit(logits backend.Buffer) {
	s.logits = logits.(*buffer)
	s.fits("Emit", logits, logits, true, logits.Cols())
	s.require("Emit", !s.logits.perToken() && s.limits.Vocab >= 1 && s.limits.Vocab <= logits.Cols())
}
