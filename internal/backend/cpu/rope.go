package cpu

import (
	"cmp"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

func (p *pass) RopeStore(qkv backend.Buffer, layer *backend.Attention) {
	rows := p.live(qkv)
	kv, ok := p.cache(layer, rows)
	if !ok {
		return
	}
	p.rope = ropeJob{
		kernels: p.kernels, qkv: rows, tokens: p.tokens, kv: kv, heads: layer.Heads, group: layer.Group,
		queryNorm: normOf(layer.QNorm), keyNorm: normOf(layer.KNorm), valueNorm: normOf(layer.VNorm),
	}
	j := &p.rope
	if layer.Rope != nil {
		j.angles, j.ropeDim = floats(layer.Rope), cmp.Or(layer.RopeDim, kv.HeadDim)
		p.checkRopeRows(len(j.angles) / j.ropeDim)
	}
	if !p.fits("RopeStore", normsFit(layer, kv.KVLayout) && j.ropeDim >= 0 && j.ropeDim <= kv.HeadDim && j.ropeDim%2 == 0) {
		return
	}
	p.team.runRows(j, rows.rows, rows.cols)
	if observer := p.batch.Observer; observer != nil && !layer.Borrows && !observer.LayerWritten(layer.Group, layer.Layer) {
		p.err = backend.ErrAbandoned
	}
}

// checkRopeRows fails the step unless every token has one of the rows of a RoPE table.
func (p *pass) checkRopeRows(rows int) {
	for i := range p.batch.Sequences {
		sequence := &p.batch.Sequences[i]
		if end := sequence.RopeOffset + sequence.Start + sequence.Len; end > rows || sequence.RopeOffset < 0 {
			p.failf("position %d is beyond the RoPE table", end-1)
		}
	}
}

func normsFit(layer *backend.Attention, shape backend.KVLayout) bool {
	queries, keys := shape.HeadDim, shape.HeadDim
	if layer.WideNorms {
		queries, keys = layer.Heads*shape.HeadDim, shape.KVHeads*shape.HeadDim
	}
	return sizedOrNil(layer.QNorm.Weight, queries) && sizedOrNil(layer.KNorm.Weight, keys) && sizedOrNil(layer.VNorm.Weight, shape.HeadDim)
}

// cache returns a layer's K and V, once it has checked qkv and every page that the batch will touch.
func (p *pass) cache(layer *backend.Attention, qkv grid) (kvLayer, bool) {
	pool := layer.Pool.(*kvPool)
	shape := pool.layout
	heads := layer.Heads
	if !layer.Borrows {
		heads += 2 * shape.KVHeads
	}
	if !p.fits("attention", qkv.rows == len(p.tokens) && layer.Heads > 0 && layer.Heads%shape.KVHeads == 0 &&
		qkv.cols == heads*shape.HeadDim && layer.Layer >= 0 && layer.Layer < shape.Layers) {
		return kvLayer{}, false
	}
	kv := pool.layer(layer.Layer)
	for _, sequence := range p.batch.Sequences {
		end := ceilDiv(sequence.Start+sequence.Len, kv.PageSize)
		if layer.Group >= len(sequence.Pages) || end > len(sequence.Pages[layer.Group]) {
			return kv, p.failf("a page table of group %d is shorter than its sequence", layer.Group)
		}
		if p.err = pool.check(layer.Layer, sequence.Pages[layer.Group][kv.oldest(sequence.Start)/kv.PageSize:end]); p.err != nil {
			return kv, false
		}
	}
	return kv, true
}

type ropeJob struct {
	kernels                       *kernel.Set
	qkv                           grid
	tokens                        []token
	kv                            kvLayer
	heads, group                  int
	queryNorm, keyNorm, valueNorm rmsNorm
	angles                        []float32
	ropeDim                       int // 0 without RoPE
}

func (j *ropeJob) run(s *scratch, from, to int) {
	dim, pageSize := j.kv.HeadDim, j.kv.PageSize
	for i := from; i < to; i++ {
		t, row := j.tokens[i], j.qkv.row(i)
		angles := j.angles[(t.sequence.RopeOffset+t.position)*j.ropeDim:][:j.ropeDim]
		queries, stored := row[:j.heads*dim], row[j.heads*dim:]
		j.encode(queries, &j.queryNorm, angles, false)
		if len(stored) == 0 { // the layer borrows its pages
			continue
		}
		keys, values := stored[:len(stored)/2], stored[len(stored)/2:]
		j.encode(keys, &j.keyNorm, angles, true)
		j.valueNorm.applyToRuns(j.kernels, values)
		page := t.sequence.Pages[j.group][t.position/pageSize]
		for head := range j.kv.KVHeads {
			j.kv.store(j.kernels, s, page, head, t.position%pageSize, keys[head*dim:][:dim], values[head*dim:][:dim])
		}
	}
}

// encode normalizes a token's queries or its keys, if the model does that, and rotates them.
func (j *ropeJob) encode(heads []float32, norm *rmsNorm, angles []float32, areKeys bool) {
	norm.applyToRuns(j.kernels, heads)
	half := len(angles) / 2
	for ; len(heads) > 0; heads = heads[j.kv.HeadDim:] {
		head := heads[:j.kv.HeadDim]
		j.kernels.Rotate(head[:half], head[half:], angles[:half], angles[half:])
		j.kv.spread(j.kernels, head, areKeys)
	}
}
