package cpu

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

func (p *pass) Embed(residual backend.Buffer, table backend.Matrix, scale float32) {
	dst, m := p.live(residual), table.(*matrix)
	for _, t := range p.tokens {
		if int(t.id) >= m.out {
			p.failf("token %d is outside a vocabulary of %d", t.id, m.out)
		}
	}
	if p.fits("Embed", m.packed == nil && dst.cols == m.in && dst.rows == len(p.tokens)) {
		p.embed = embedJob{p.kernels, dst, m, p.tokens, scale}
		p.team.runRows(&p.embed, dst.rows, dst.cols)
	}
}

type embedJob struct {
	kernels *kernel.Set
	dst     grid
	table   *matrix
	tokens  []token
	scale   float32
}

func (j *embedJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		row, id := j.dst.row(i), int(j.tokens[i].id)
		j.table.format.Unpack(row, j.table.panels(id, 1), id%kernel.PanelWidth)
		j.kernels.Scale(row, row, j.scale)
	}
}

func (p *pass) AddNorm(dst, residual, delta backend.Buffer, norm backend.Norm) {
	p.norm = normJob{kernels: p.kernels, dst: p.live(dst), residual: p.live(residual), norm: normOf(norm)}
	j := &p.norm
	agree := sameShape(j.dst, j.residual) && len(j.norm.weight) == j.dst.cols
	if delta != nil {
		j.delta = p.live(delta)
		agree = agree && sameShape(j.dst, j.delta)
	}
	if p.fits("AddNorm", agree) {
		p.team.runRows(j, j.dst.rows, j.dst.cols)
	}
}

func (p *pass) Normalize(x backend.Buffer, norm backend.Norm) { p.AddNorm(x, x, nil, norm) }

func sameShape(a, b grid) bool { return a.rows == b.rows && a.cols == b.cols }

type rmsNorm struct {
	weight  []float32
	epsilon float32
}

func normOf(norm backend.Norm) rmsNorm { return rmsNorm{floats(norm.Weight), norm.Epsilon} }

func (n *rmsNorm) apply(kernels *kernel.Set, dst, x []float32) {
	meanSquare := kernels.SumSquares(x) / float32(len(x))
	kernels.Weigh(dst, x, n.weight, float32(1/math.Sqrt(float64(meanSquare+n.epsilon))))
}

// applyToRuns normalizes, in place, each run of x that is as long as the weight. Without a weight it does nothing.
func (n *rmsNorm) applyToRuns(kernels *kernel.Set, x []float32) {
	for size := len(n.weight); size > 0 && len(x) > 0; x = x[size:] {
		n.apply(kernels, x[:size], x[:size])
	}
}

type normJob struct {
	kernels              *kernel.Set
	dst, residual, delta grid
	norm                 rmsNorm
}

func (j *normJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		if j.delta.rows > 0 {
			j.kernels.Combine(j.residual.row(i), j.delta.row(i), 1, 1)
		}
		j.norm.apply(j.kernels, j.dst.row(i), j.residual.row(i))
	}
}
