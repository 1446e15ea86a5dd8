package cuda

import (
	"cmp"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// scanner has the kernels and the work memory of a plan's recurrent layers.
type scanner struct {
	prepare, delta, mamba, finish nvidia.Kernel[kernels.RecurArgs]
	convolved, coefficients       nvidia.Ptr
}

func (d *Device) recurrenceModule(layout backend.StateLayout) kernels.Module {
	return kernels.Module{Source: kernels.Recurrence, F16: d.element == backend.F16, KeyDim: layout.KeyDim}
}

func (d *Device) newScanner(in runInputs) (*scanner, error) {
	s, layout := &scanner{}, in.pool.layout
	l := d.linkModule(d.recurrenceModule(layout))
	l.find(&s.prepare, "prepare_blocks", kernels.RecurThreads, kernels.PrepareSharedMemory(layout.KeyDim))
	l.find(&s.delta, "scan_delta", kernels.RecurThreads, kernels.ScanSharedMemory(layout.KeyDim))
	l.find(&s.mamba, "scan_mamba", kernels.RecurThreads, kernels.ScanSharedMemory(layout.KeyDim))
	l.find(&s.finish, "finish_rows", kernels.RecurThreads, 0)

	a := d.scratch()
	convolved, coefficients := placeBytes(layout)
	s.convolved, s.coefficients = a.memory(in.capacity*convolved), a.zeros(in.capacity*coefficients)
	return s, cmp.Or(l.err, a.err)
}

func (s *survey) Recur(dst, inputs, rates backend.Buffer, layer *backend.Recurrence) {
	const op = "Recur"
	pool := layer.Pool.(*statePool)
	s.states = cmp.Or(s.states, pool)
	s.require(op, s.states == pool && layer.Layer >= 0 && layer.Layer < pool.layout.Layers)

	l := pool.layout
	channels, valueHeads := pool.allHeads*l.Channels(), pool.allHeads*l.ValueHeads/l.KeyHeads // of all ranks
	has := func(v backend.Vector, length int) bool { return v != nil && v.Len() == length }
	rateCols := 2 * valueHeads
	if layer.Rule == backend.Mamba2 {
		rateCols = valueHeads
		s.require(op, has(layer.Skip, valueHeads))
	}
	s.require(op, dst.(*buffer).perToken() && dst != inputs && dst != rates)
	s.fits(op, dst, dst, false, l.ValueHeads*l.ValueDim)
	s.fits(op, dst, inputs, false, l.KeyHeads*(l.Channels()+l.Values()))
	s.fits(op, dst, rates, rates.(*buffer).isFloat(), rateCols)
	s.require(op, has(layer.Conv, l.ConvWidth*channels) && (layer.ConvBias == nil || has(layer.ConvBias, channels)))
	s.require(op, has(layer.LogDecay, valueHeads) && has(layer.StepBias, valueHeads) && has(layer.Norm.Weight, valueHeads*l.ValueDim))
}

func (p *pass) Recur(dst, inputs, rates backend.Buffer, layer *backend.Recurrence) {
	in, s, l := &p.plan.inputs, p.plan.scanner, layer.Pool.Layout()
	args := p.recurArgs(layer)
	args.Dst, args.Inputs, args.Rates = address(dst), address(inputs), address(rates)
	args.RatesStride, args.RatesAreFloat = int32(rates.(*buffer).stride()), flag(rates.(*buffer).isFloat())

	scan, norms := &s.delta, l.ValueHeads
	if layer.Rule == backend.Mamba2 {
		scan, norms = &s.mamba, l.KeyHeads
	}
	rounds := p.shape.rounds
	if p.shape.recorded {
		rounds = in.states.recordedRounds(min(p.shape.tokens, in.limits.Sequences))
	}
	for _, r := range rounds {
		args.Runs = in.at(in.states.runs).Add(r.runs.First * sizeOf[kernels.Run]())
		args.Places = in.at(in.states.places).Add(r.places.First * sizeOf[kernels.Place]())
		launch(p, &s.prepare, nvidia.Grid{X: 1 + ceilDiv(l.Values(), kernels.ConvolvedColumns), Y: l.KeyHeads, Z: r.places.Count}, args)
		launch(p, scan, nvidia.Grid{X: ceilDiv(l.Values(), kernels.ScannedColumns), Y: l.KeyHeads, Z: r.runs.Count}, args)
	}
	launch(p, &s.finish, nvidia.Grid{X: p.shape.tokens, Y: ceilDiv(norms, kernels.RecurWarps), Z: 1}, args)
}

func (p *pass) recurArgs(layer *backend.Recurrence) kernels.RecurArgs {
	in, s, pool := &p.plan.inputs, p.plan.scanner, layer.Pool.(*statePool)
	l := pool.layout
	return kernels.RecurArgs{
		Positions: in.at(in.positions), Convolved: s.convolved, Coefficients: s.coefficients, Slots: pool.at(layer.Layer, 0),
		Conv: address(layer.Conv), ConvBias: address(layer.ConvBias), LogDecay: address(layer.LogDecay),
		StepBias: address(layer.StepBias), Skip: address(layer.Skip), Norm: address(layer.Norm.Weight),
		FirstHead: int32(pool.firstHead), Heads: int32(l.KeyHeads), AllHeads: int32(pool.allHeads), Group: int32(l.ValueHeads / l.KeyHeads),
		ValueDim: int32(l.ValueDim), ConvWidth: int32(l.ConvWidth), HeadBytes: int32(l.HeadBytes()),
		Delta: flag(layer.Rule == backend.GatedDelta), MinStep: layer.MinStep, MaxStep: layer.MaxStep, Epsilon: layer.Norm.Epsilon,
	}
}

// Recur has each rank run its key heads, whose norms span no others.
func (s *script) Recur(dst, inputs, rates backend.Buffer, layer *backend.Recurrence) {
	pool := layer.Pool.(*groupStatePool)
	split := backend.ByGroups(pool.layout.KeyHeads)
	s.reads("Recur", rates)
	s.require("Recur", s.splits[inputs.(*groupBuffer)] == split && dst.Cols() == pool.layout.ValueHeads*pool.layout.ValueDim)
	if s.err != nil {
		return
	}
	held := perRank(s.group, func(r *rank) *buffer { return r.held(inputs, split) })
	layers := perRank(s.group, func(r *rank) *backend.Recurrence {
		own := *layer
		own.Pool, own.Norm = pool.shares[r.Index], r.norm(layer.Norm)
		for _, v := range []*backend.Vector{&own.Conv, &own.ConvBias, &own.LogDecay, &own.StepBias, &own.Skip} {
			*v = r.vector(*v)
		}
		return &own
	})
	parts := s.newParts(dst.(*groupBuffer), func(r *rank) int { return dst.Cols() / r.Count })
	s.each(func(r *rank, ops backend.Ops) {
		ops.Recur(parts[r.Index], held[r.Index], r.buffer(rates), layers[r.Index])
	})
	s.gather(dst.(*groupBuffer), parts)
}
