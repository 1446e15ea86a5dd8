package cpu

import (
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// pieceCols is how much of a row an activation takes at a time. It is whole vectors, so the cuts change no bits.
const pieceCols = 1024

// ones is the up projection of an activation that has none.
var ones = slices.Repeat([]float32{1}, pieceCols)

func (p *pass) Gate(dst, gateUp backend.Buffer, activation backend.Activation) {
	to, from := p.live(dst), p.live(gateUp)
	if p.fits("Gate", to.rows == from.rows && 2*to.cols == from.cols) {
		p.applyGate(to, from, gating{activation: activation})
	}
}

func (p *pass) Activate(x backend.Buffer, activation backend.Activation) {
	rows := p.live(x)
	p.applyGate(rows, rows, gating{activation: activation})
}

func (p *pass) Modulate(x, gate backend.Buffer, activation backend.Activation) {
	rows, gates := p.live(x), p.live(gate)
	if p.fits("Modulate", rows.rows == gates.rows && (gates.cols == rows.cols || gates.cols == 1)) {
		p.runGate(gateJob{gating: gating{activation: activation}, dst: rows, gate: gates, up: rows})
	}
}

// applyGate takes rows of a gate and then, if they are twice as wide as dst, of an up projection.
func (p *pass) applyGate(dst, gateUp grid, how gating) {
	j := gateJob{gating: how, dst: dst, gate: gateUp.columns(0, dst.cols)}
	if gateUp.cols > dst.cols {
		j.up = gateUp.columns(dst.cols, dst.cols)
	}
	p.runGate(j)
}

func (p *pass) runGate(j gateJob) {
	if j.activation > backend.Sigmoid {
		p.failf("there is no activation %d", j.activation)
	}
	if p.running() {
		p.gate = j
		p.gate.kernels = p.kernels
		p.team.runRows(&p.gate, j.dst.rows, 2*j.dst.cols)
	}
}

// gating is an activation, or a clamped gate in its place.
type gating struct {
	activation backend.Activation
	clamp      backend.ClampedGate
}

// gateJob sets dst to activation(gate) × up. Without rows, up is 1. A gate of one column serves the whole row.
type gateJob struct {
	gating
	kernels       *kernel.Set
	dst, gate, up grid
}

func (j *gateJob) run(s *scratch, from, to int) {
	spare := sized(&s.floats, 2*pieceCols)
	for i := from; i < to; i++ {
		dst, gate := j.dst.row(i), j.gate.row(i)
		if len(gate) < len(dst) {
			factor := spare[pieceCols:][:1]
			j.apply(factor, gate, ones, spare)
			j.kernels.Scale(dst, j.up.row(i), factor[0])
			continue
		}
		for first := 0; first < len(dst); first += pieceCols {
			up := ones
			if j.up.rows > 0 {
				up = j.up.row(i)[first:]
			}
			j.apply(dst[first:min(first+pieceCols, len(dst))], gate[first:], up, spare)
		}
	}
}

// apply does one piece of a row. dst may be gate or up.
func (j *gateJob) apply(dst, gate, up, spare []float32) {
	k, cutGate, cutUp := j.kernels, spare[:len(dst)], spare[pieceCols:][:len(dst)]
	infinity := float32(math.Inf(1))
	switch limit := j.clamp.Limit; {
	case j.clamp != backend.ClampedGate{}:
		k.Clamp(cutGate, gate, -infinity, limit)
		k.Clamp(cutUp, up, -limit, limit)
		k.Combine(cutUp, ones, 1, 1)
		k.Gate(dst, cutGate, cutUp, j.clamp.Alpha, 0)
	case j.activation == backend.SiLU:
		k.Gate(dst, gate, up, 1, 0)
	case j.activation == backend.GELUTanh:
		// (1 + tanh(z)) / 2 is sigmoid(2z), so GELU is SiLU with a cubic argument.
		const twice = 2 * math.Sqrt2 / math.SqrtPi
		k.Gate(dst, gate, up, twice, twice*0.044715)
	case j.activation == backend.ReLUSquared:
		k.Clamp(cutGate, gate, 0, infinity)
		k.Weigh(cutGate, cutGate, cutGate, 1)
		k.Weigh(dst, cutGate, up, 1)
	case j.activation == backend.Sigmoid:
		k.Sigmoid(dst, gate, up, 1)
	}
}
