package cuda

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// One kernel serves all of [backend.ElementOps]. It also maps the padding of a row, which nothing reads.

func operand(b backend.Buffer) kernels.Operand {
	if b == nil {
		return kernels.Operand{}
	}
	rows := b.(*buffer)
	return kernels.Operand{Rows: rows.ptr, Stride: int32(rows.stride()), IsFloat: flag(rows.isFloat())}
}

// elementGrid has a thread for each chunk of b.
func (p *pass) elementGrid(b backend.Buffer) nvidia.Grid {
	return nvidia.Grid{X: p.rows(b), Y: ceilDiv(b.Cols(), kernels.RowThreads*kernels.Chunk), Z: 1}
}

func (p *pass) mapElements(dst, a, b backend.Buffer, args kernels.ElementArgs) {
	args.Dst, args.A, args.B = operand(dst), operand(a), operand(b)
	launch(p, &p.device.programs.mapElements, p.elementGrid(dst), args)
}

func (p *pass) Sum(dst, a, b backend.Buffer) {
	op := kernels.Sum
	if b == nil {
		op = kernels.Copy
	}
	p.mapElements(dst, a, b, kernels.ElementArgs{Op: op})
}

func (p *pass) Scale(x backend.Buffer, factor backend.Vector) {
	p.mapElements(x, x, nil, kernels.ElementArgs{Op: kernels.Scale, Factor: address(factor)})
}

func (p *pass) Activate(x backend.Buffer, activation backend.Activation) {
	p.mapElements(x, x, nil, kernels.ElementArgs{Op: kernels.Activate, Activation: int32(activation)})
}

func (p *pass) Modulate(x, gate backend.Buffer, activation backend.Activation) {
	op := kernels.Modulate
	if gate.Cols() == 1 {
		op = kernels.ModulateRow
	}
	p.mapElements(x, x, gate, kernels.ElementArgs{Op: op, Activation: int32(activation)})
}

func (p *pass) Cap(x backend.Buffer, limit float32) {
	p.mapElements(x, x, nil, kernels.ElementArgs{Op: kernels.Cap, Limit: limit})
}

// alike requires buffers of the rows and the width of the first, apart from those that are nil.
func (s *survey) alike(op string, buffers ...backend.Buffer) {
	for _, b := range buffers {
		if b != nil {
			s.fits(op, buffers[0], b, b.(*buffer).isFloat(), buffers[0].Cols())
		}
	}
}

func (s *survey) Sum(dst, a, b backend.Buffer) { s.alike("Sum", dst, a, b) }

func (s *survey) Scale(x backend.Buffer, factor backend.Vector) {
	s.alike("Scale", x)
	s.require("Scale", factor.Len() == 1)
}

func (s *survey) Activate(x backend.Buffer, _ backend.Activation) { s.alike("Activate", x) }

func (s *survey) Modulate(x, gate backend.Buffer, _ backend.Activation) {
	s.alike("Modulate", x)
	s.fits("Modulate", x, gate, gate.(*buffer).isFloat(), gate.Cols())
	s.require("Modulate", gate.Cols() == 1 || gate.Cols() == x.Cols())
}

func (s *survey) Cap(x backend.Buffer, limit float32) {
	s.alike("Cap", x)
	s.require("Cap", limit > 0)
}

// derives notes that each element of dst comes from the same row of inputs. Those may be logits, which
// only the lead has: then the other ranks map rows that nothing reads.
func (s *script) derives(op string, dst backend.Buffer, inputs ...backend.Buffer) {
	result := backend.Whole
	for _, b := range inputs {
		if b != nil && s.splits[b.(*groupBuffer)] == leadOnly {
			result = leadOnly
		} else {
			s.reads(op, b)
		}
	}
	s.splits[dst.(*groupBuffer)] = result
}

func (s *script) Sum(dst, a, b backend.Buffer) {
	s.derives("Sum", dst, a, b)
	s.each(func(r *rank, ops backend.Ops) { ops.Sum(r.buffer(dst), r.buffer(a), r.buffer(b)) })
}

func (s *script) Scale(x backend.Buffer, factor backend.Vector) {
	s.derives("Scale", x, x)
	s.each(func(r *rank, ops backend.Ops) { ops.Scale(r.buffer(x), r.vector(factor)) })
}

func (s *script) Activate(x backend.Buffer, activation backend.Activation) {
	s.derives("Activate", x, x)
	s.each(func(r *rank, ops backend.Ops) { ops.Activate(r.buffer(x), activation) })
}

func (s *script) Modulate(x, gate backend.Buffer, activation backend.Activation) {
	s.derives("Modulate", x, x, gate)
	s.each(func(r *rank, ops backend.Ops) { ops.Modulate(r.buffer(x), r.buffer(gate), activation) })
}

func (s *script) Cap(x backend.Buffer, limit float32) {
	s.derives("Cap", x, x)
	s.each(func(r *rank, ops backend.Ops) { ops.Cap(r.buffer(x), limit) })
}
