package cuda

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// pass queues the kernels of one forward pass. After an error it queues nothing more.
type pass struct {
	device *Device
	plan   *plan
	shape  shape
	err    error

	// observe, unless nil, is told of each layer once the GPU has written it.
	observe           func(layerID) (proceed bool)
	written, observed int // layers
}

func (d *Device) runPass(p *plan, s shape, observe func(layerID) bool) error {
	run := &pass{device: d, plan: p, shape: s, observe: observe}
	p.forward(run)
	run.catchUp(0)
	return run.err
}

func launch[Args any](p *pass, kernel *nvidia.Kernel[Args], grid nvidia.Grid, args Args) {
	if p.err == nil {
		p.err = kernel.Launch(p.device.stream, grid, args)
	}
}

func (p *pass) rows(b backend.Buffer) int {
	return rowsOf(b.(*buffer), p.shape.tokens, p.shape.logitRows)
}

// address is where a buffer or a vector is, and null for nil.
func address(operand any) nvidia.Ptr {
	switch operand := operand.(type) {
	case *buffer:
		return operand.ptr
	case *vector:
		return operand.ptr
	}
	return 0
}

func (p *pass) Embed(residual backend.Buffer, table backend.Matrix, scale float32) {
	in := &p.plan.inputs
	launch(p, &p.device.programs.embed, nvidia.Blocks(p.shape.tokens), kernels.EmbedArgs{
		Residual: address(residual), Table: table.(*matrix).ptr, Tokens: in.at(in.tokens), Previous: p.plan.sampler.results,
		Cols: int32(residual.Cols()), Scale: scale,
	})
}

func (p *pass) AddNorm(dst, residual, delta backend.Buffer, norm backend.Norm) {
	launch(p, &p.device.programs.addNorm, nvidia.Blocks(p.rows(dst)), kernels.NormArgs{
		Dst: address(dst), Residual: address(residual), Delta: address(delta), Weight: address(norm.Weight),
		Cols: int32(dst.Cols()), Epsilon: norm.Epsilon,
	})
}

func (p *pass) Normalize(x backend.Buffer, norm backend.Norm) { p.AddNorm(x, nil, x, norm) }

func (p *pass) MatMul(dst, src backend.Buffer, w backend.Matrix, bias backend.Vector) {
	s, rows := site{dst.(*buffer), src.(*buffer), w.(*matrix)}, p.rows(dst)
	if p.err != nil || rows == 0 {
		return
	}
	p.err = p.multiply(s, rows)
	if bias != nil {
		launch(p, &p.device.programs.addBias, nvidia.Blocks(rows), kernels.BiasArgs{
			Rows: s.dst.ptr, Bias: address(bias), Stride: int32(s.dst.stride()), IsFloat: flag(s.dst.isFloat()),
		})
	}
}

// catchUp waits for written layers and reports them, until at most ahead are unreported.
func (p *pass) catchUp(ahead int) {
	for ; p.err == nil && p.written-p.observed > ahead; p.observed++ {
		p.err = p.plan.layerEvents[p.observed%len(p.plan.layerEvents)].Wait()
		if p.err == nil && !p.observe(p.plan.layers[p.observed]) {
			p.err = backend.ErrAbandoned
		}
	}
}

func (p *pass) Gate(dst, gateUp backend.Buffer, activation backend.Activation) {
	launch(p, &p.device.programs.gate, p.elementGrid(dst), kernels.GateArgs{
		Dst: address(dst), GateUp: address(gateUp), Cols: int32(dst.Cols()), Activation: int32(activation),
	})
}

func (p *pass) Select(dst, src backend.Buffer) {
	in := &p.plan.inputs
	launch(p, &p.device.programs.selectRows, nvidia.Blocks(p.shape.logitRows), kernels.SelectArgs{
		Dst: address(dst), Src: address(src), Rows: in.at(in.logitRows), Chunks: src.(*buffer).rowChunks(),
	})
}

// Emit has nothing to queue: the survey has noted the buffer.
func (p *pass) Emit(backend.Buffer) {}
