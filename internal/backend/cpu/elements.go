package cpu

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

func (p *pass) Sum(dst, a, b backend.Buffer) {
	if dst == b {
		a, b = b, a
	}
	p.sum = sumJob{kernels: p.kernels, dst: p.live(dst), a: p.live(a)}
	j := &p.sum
	agree := sameShape(j.dst, j.a)
	if b != nil {
		j.b = p.live(b)
		agree = agree && sameShape(j.dst, j.b)
	}
	if p.fits("Sum", agree) {
		p.team.runRows(j, j.dst.rows, j.dst.cols)
	}
}

// sumJob may have a for dst, but not b alone.
type sumJob struct {
	kernels   *kernel.Set
	dst, a, b grid
}

func (j *sumJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		copy(j.dst.row(i), j.a.row(i))
		if j.b.rows > 0 {
			j.kernels.Combine(j.dst.row(i), j.b.row(i), 1, 1)
		}
	}
}

func (p *pass) Scale(x backend.Buffer, factor backend.Vector) {
	rows, values := p.live(x), floats(factor)
	if p.fits("Scale", len(values) == 1) {
		p.scale = scaleJob{p.kernels, rows, values[0]}
		p.team.runRows(&p.scale, rows.rows, rows.cols)
	}
}

type scaleJob struct {
	kernels *kernel.Set
	x       grid
	factor  float32
}

func (j *scaleJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		j.kernels.Scale(j.x.row(i), j.x.row(i), j.factor)
	}
}

func (p *pass) Cap(x backend.Buffer, limit float32) {
	rows := p.live(x)
	if !(limit > 0) {
		p.failf("Cap: the limit %g is not positive", limit)
	}
	if p.running() {
		p.cap = capJob{p.kernels, rows, limit}
		p.team.runRows(&p.cap, rows.rows, rows.cols)
	}
}

type capJob struct {
	kernels *kernel.Set
	x       grid
	limit   float32
}

func (j *capJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		for piece := range slices.Chunk(j.x.row(i), pieceCols) {
			// tanh(z) is 2 × sigmoid(2z) - 1.
			j.kernels.Sigmoid(piece, piece, ones, 2/j.limit)
			j.kernels.Combine(piece, ones, 2*j.limit, -j.limit)
		}
	}
}
