package cuda

import (
	"cmp"
	"fmt"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// A script is written by running the model's forward pass on it once. Its [backend.Ops] divide each
// operation among the ranks. Q, K and V stay on their rank until Attend, and gate and up until Gate.
// Every other result is gathered at once, and all ranks repeat the cheap work between products.

// leadOnly marks a buffer that only the lead has whole. Any other result that is split ByRows is gathered at once.
var leadOnly = backend.ByRows

// division is what is known while a script is written.
type division struct {
	err error
	// splits says how each buffer's present values are divided. It lacks those that every rank has whole.
	splits map[*groupBuffer]backend.Split
	// surveyed are the operations that a rank's survey must see.
	surveyed []func(*rank, backend.Ops)
	sites    []groupSite
	vocab    int // rows of the smallest embedding
	// squares are the buffers of wide norms, by their width.
	squares map[int]*groupBuffer
}

func (s *script) survey(r *rank, ops backend.Ops) {
	for _, op := range s.surveyed {
		op(r, ops)
	}
}

// each adds an operation that every rank runs as a single device would.
func (s *script) each(op func(*rank, backend.Ops)) {
	s.surveyed = append(s.surveyed, op)
	s.queue(func(r *rank, p *pass) { op(r, p) })
}

func (s *script) require(op string, ok bool) {
	if !ok {
		s.err = cmp.Or(s.err, fmt.Errorf("the operands of %s are not divided among the ranks as it needs", op))
	}
}

// reads requires that every rank has all of the buffers, apart from those that are nil.
func (s *script) reads(op string, buffers ...backend.Buffer) {
	for _, b := range buffers {
		s.require(op, b == nil || s.splits[b.(*groupBuffer)] == backend.Whole)
	}
}

func (s *script) writes(b backend.Buffer) { delete(s.splits, b.(*groupBuffer)) }

func (r *rank) buffer(b backend.Buffer) backend.Buffer {
	if b == nil {
		return nil
	}
	return b.(*groupBuffer).copies[r.Index]
}

// held is a rank's columns of a buffer that stays divided. They lie at the start of its memory.
func (r *rank) held(b backend.Buffer, split backend.Split) *buffer {
	part := *b.(*groupBuffer).copies[r.Index]
	part.cols = backend.Total(split.Rows(r.Rank, part.cols, kernels.Chunk))
	return &part
}

func (r *rank) vector(v backend.Vector) backend.Vector {
	if v == nil {
		return nil
	}
	return v.(*groupVector).copies[r.Index]
}

// part is the rank's copy of those runs of v that are in span, if v is count equal runs.
func (r *rank) part(v backend.Vector, span backend.Span, count int) backend.Vector {
	if v == nil {
		return nil
	}
	run := v.Len() / count
	return &vector{ptr: address(r.vector(v)).Add(4 * span.First * run), len: span.Count * run}
}

func (r *rank) norm(n backend.Norm) backend.Norm {
	n.Weight = r.vector(n.Weight)
	return n
}

// perRank computes a value for each rank, so that passes need not.
func perRank[T any](g *Group, of func(*rank) T) []T {
	values := make([]T, len(g.ranks))
	for i, r := range g.ranks {
		values[i] = of(r)
	}
	return values
}

// Embed has each rank look up the tokens of its part of the vocabulary.
func (s *script) Embed(residual backend.Buffer, table backend.Matrix, scale float32) {
	t, dst := table.(*groupMatrix), residual.(*groupBuffer).copies[0]
	s.require("Embed", t.split == backend.ByRows && dst.kind == backend.Residual && dst.cols == t.in)
	s.vocab = min(s.vocab, t.out)
	s.writes(residual)

	m, chunks := s.outgoing(), int32(t.in/kernels.Chunk)
	found := s.newParts(&groupBuffer{[]*buffer{{kind: backend.Hidden, rows: dst.rows}}}, func(*rank) int { return t.in })
	m.boardBytes = max(m.boardBytes, found[0].bytes())
	spans := perRank(s.group, func(r *rank) backend.Span { return t.rows(r)[0] })
	tokens := func(p *pass) kernels.Tokens {
		return kernels.Tokens{IDs: p.plan.inputs.at(p.plan.inputs.tokens), Previous: p.plan.sampler.results}
	}
	s.queue(func(r *rank, p *pass) {
		if span := spans[r.Index]; span.Count > 0 {
			launch(p, &r.gathers.lookUp, chunkGrid(p.shape.tokens, chunks), kernels.LookUpArgs{
				Tokens: tokens(p), Dst: s.source(found[r.Index].ptr, m, 0), Table: t.shares[r.Index].ptr,
				First: int32(span.First), Count: int32(span.Count), Chunks: chunks,
			})
		}
	})
	s.endStage()
	s.queue(func(r *rank, p *pass) {
		args := kernels.EmbedSharesArgs{Tokens: tokens(p), Residual: address(r.buffer(residual)), Chunks: chunks, Scale: scale}
		for i, span := range spans {
			args.Rows.At[i], args.Rows.Ends[i] = s.source(found[i].ptr, m, 0), int32(span.End())
		}
		launch(p, &r.gathers.embed, chunkGrid(p.shape.tokens, chunks), args)
	})
}

func (s *script) AddNorm(dst, residual, delta backend.Buffer, norm backend.Norm) {
	s.reads("AddNorm", residual, delta)
	s.writes(dst)
	s.each(func(r *rank, ops backend.Ops) {
		ops.AddNorm(r.buffer(dst), r.buffer(residual), r.buffer(delta), r.norm(norm))
	})
}

func (s *script) Normalize(x backend.Buffer, norm backend.Norm) {
	s.reads("RMSNorm", x)
	s.each(func(r *rank, ops backend.Ops) { ops.Normalize(r.buffer(x), r.norm(norm)) })
}

func (s *script) Select(dst, src backend.Buffer) {
	s.reads("Select", src)
	s.writes(dst)
	s.each(func(r *rank, ops backend.Ops) { ops.Select(r.buffer(dst), r.buffer(src)) })
}

func (s *script) Emit(logits backend.Buffer) {
	split := s.splits[logits.(*groupBuffer)]
	s.require("Emit", split == backend.Whole || split == leadOnly)
	s.each(func(r *rank, ops backend.Ops) { ops.Emit(r.buffer(logits)) })
}

func (s *script) MatMul(dst, src backend.Buffer, w backend.Matrix, bias backend.Vector) {
	m, result := w.(*groupMatrix), dst.(*groupBuffer)
	s.reads("MatMul", src)
	if s.require("MatMul", dst != src && dst.Cols() == m.out && (bias == nil || bias.Len() == m.out)); s.err != nil {
		return
	}
	s.sites = append(s.sites, groupSite{result.copies[0], src.(*groupBuffer).copies[0], m})
	parts := perRank(s.group, func(r *rank) *buffer { return r.held(dst, m.split) })
	if m.split == backend.ByRows {
		parts = s.newParts(result, func(r *rank) int { return backend.Total(m.rows(r)) })
	}
	biases := perRank(s.group, func(r *rank) backend.Vector {
		if bias == nil || m.shares[r.Index] == nil {
			return nil
		}
		cut, err := bias.(*groupVector).cut(r, m.rows(r))
		s.err = cmp.Or(s.err, err)
		return cut
	})
	s.each(func(r *rank, ops backend.Ops) {
		if share := m.shares[r.Index]; share != nil {
			ops.MatMul(parts[r.Index], r.buffer(src), share, biases[r.Index])
		}
	})
	if s.splits[result] = m.split; m.split == backend.ByRows {
		s.gather(result, parts)
	}
}

// heads returns each rank's part of qkv and of its layer.
func (s *script) heads(op string, qkv backend.Buffer, layer *backend.Attention) ([]*buffer, []*backend.Attention) {
	kvHeads := layer.Pool.Layout().KVHeads
	split := backend.ByHeads(layer.Heads, kvHeads)
	if layer.Borrows {
		split = backend.ByHeads(layer.Heads, 0)
	}
	s.require(op, s.splits[qkv.(*groupBuffer)] == split)
	return perRank(s.group, func(r *rank) *buffer { return r.held(qkv, split) }),
		perRank(s.group, func(r *rank) *backend.Attention {
			held, heads := *layer, r.Heads(layer.Heads)
			held.Heads, held.Pool = heads.Count, layer.Pool.(*groupPool).shares[r.Index]
			held.QNorm, held.KNorm, held.VNorm = r.norm(layer.QNorm), r.norm(layer.KNorm), r.norm(layer.VNorm)
			held.Rope, held.Sinks = r.vector(layer.Rope), r.part(layer.Sinks, heads, layer.Heads)
			if layer.WideNorms {
				held.QNorm.Weight = r.part(layer.QNorm.Weight, heads, layer.Heads)
				held.KNorm.Weight = r.part(layer.KNorm.Weight, r.KVHeads(kvHeads), kvHeads)
			}
			return &held
		})
}

// RopeStore gathers, for wide norms, the sum of the squares of each head.
func (s *script) RopeStore(qkv backend.Buffer, layer *backend.Attention) {
	inputs, layers := s.heads("RopeStore", qkv, layer)
	whole := func(r *rank, ops backend.Ops) { ops.RopeStore(inputs[r.Index], layers[r.Index]) }
	if !layer.WideNorms {
		s.each(whole)
		return
	}
	s.surveyed = append(s.surveyed, whole)
	ranks, kvHeads, cols := len(layers), layer.Pool.Layout().KVHeads, squaresStride(layers[0])
	all := s.squaresBuffer(inputs[0].rows, ranks*cols)
	if s.err != nil {
		return
	}
	parts := s.newParts(all, func(*rank) int { return cols })
	s.queue(func(r *rank, p *pass) { p.sumSquares(parts[r.Index].ptr, inputs[r.Index], layers[r.Index]) })
	s.gather(all, parts)
	s.queue(func(r *rank, p *pass) {
		p.ropeStore(inputs[r.Index], layers[r.Index], kernels.Squares{
			Sums: all.copies[r.Index].ptr, Stride: int32(ranks * cols), RankStride: int32(cols),
			Heads: int32(layer.Heads), KVHeads: int32(kvHeads), Holders: int32(max(1, ranks/kvHeads)),
		})
	})
}

func (s *script) squaresBuffer(rows, cols int) *groupBuffer {
	if s.squares[cols] == nil {
		made, err := s.group.NewBuffer(backend.Residual, rows, cols)
		s.squares[cols], s.err = made.(*groupBuffer), cmp.Or(s.err, err)
	}
	return s.squares[cols]
}

func (s *script) Attend(dst, qkv backend.Buffer, layer *backend.Attention) {
	inputs, layers := s.heads("Attend", qkv, layer)
	headDim := layer.Pool.Layout().HeadDim
	s.require("Attend", dst.Cols() == layer.Heads*headDim)
	parts := s.newParts(dst.(*groupBuffer), func(r *rank) int { return layers[r.Index].Heads * headDim })
	s.each(func(r *rank, ops backend.Ops) { ops.Attend(parts[r.Index], inputs[r.Index], layers[r.Index]) })
	s.gather(dst.(*groupBuffer), parts)
}

func (s *script) Gate(dst, gateUp backend.Buffer, activation backend.Activation) {
	s.require("Gate", s.splits[gateUp.(*groupBuffer)] == backend.ByHalves && gateUp.Cols() == 2*dst.Cols())
	inputs := perRank(s.group, func(r *rank) *buffer { return r.held(gateUp, backend.ByHalves) })
	parts := s.newParts(dst.(*groupBuffer), func(r *rank) int { return inputs[r.Index].cols / 2 })
	s.each(func(r *rank, ops backend.Ops) {
		if parts[r.Index].cols > 0 {
			ops.Gate(parts[r.Index], inputs[r.Index], activation)
		}
	})
	s.gather(dst.(*groupBuffer), parts)
}

// Mix has every rank route every token and run its own experts. Then each adds up some columns of
// all the outputs, and those are gathered. The outputs need no outbox, since that gather comes
// between their being read and the next layer's.
func (s *script) Mix(dst, src backend.Buffer, layer *backend.Mixture) {
	router, result := layer.Router.(*groupMatrix), dst.(*groupBuffer)
	s.reads("Mix", src, layer.RouterInput)
	count, _, _ := layer.Down.Shape()
	if s.require("Mix", router.split == backend.Whole && router.out == count); s.err != nil {
		return
	}
	layers := perRank(s.group, func(r *rank) *backend.Mixture {
		held := *layer
		held.Router, held.GateUp, held.Down = router.shares[r.Index], layer.GateUp.(groupExperts)[r.Index], layer.Down.(groupExperts)[r.Index]
		held.RouterInput, held.RouterBias = r.buffer(layer.RouterInput), r.vector(layer.RouterBias)
		held.ChoiceBias, held.ExpertScales = r.vector(layer.ChoiceBias), r.vector(layer.ExpertScales)
		held.GateUpBias, held.DownBias = r.part(layer.GateUpBias, r.Experts(count), count), r.part(layer.DownBias, r.Experts(count), count)
		return &held
	})
	s.surveyed = append(s.surveyed, func(r *rank, ops backend.Ops) { ops.Mix(r.buffer(dst), r.buffer(src), layers[r.Index]) })

	m, chunks := s.outgoing(), result.copies[0].rowChunks()
	m.boardBytes = max(m.boardBytes, layer.TopK*result.copies[0].bytes())
	s.queue(func(r *rank, p *pass) {
		routing := p.expertOutputs(r.buffer(src), layers[r.Index])
		if held := r.Experts(count); s.group.throughHost {
			launch(p, &r.gathers.post, chunkGrid(p.shape.tokens*layer.TopK, chunks), kernels.PostArgs{
				Dst: m.board.Address(), Outputs: p.plan.mixture.outputs, Experts: routing.Experts,
				First: int32(held.First), Count: int32(held.Count), Chunks: chunks,
			})
		}
	})
	s.endStage()

	parts := s.newParts(result, func(r *rank) int { return r.Share(dst.Cols(), kernels.Chunk).Count })
	s.queue(func(r *rank, p *pass) {
		mine, routing := r.Share(int(chunks), 1), p.plan.mixture.routing
		args := kernels.CombineSharesArgs{
			Experts: routing.Experts, Weights: routing.Weights, Dst: parts[r.Index].ptr,
			First: int32(mine.First), Count: int32(mine.Count), Chunks: chunks, TopK: int32(layer.TopK),
		}
		for i, other := range s.group.ranks {
			args.Outputs.At[i], args.Outputs.Ends[i] = s.source(s.plans[i].mixture.outputs, m, 0), int32(other.Experts(count).End())
		}
		launch(p, &r.gathers.combine, chunkGrid(p.shape.tokens, args.Count), args)
	})
	s.gather(result, parts)
}
