package cuda

import (
	"cmp"
	"log/slog"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/nvidia"
)

// programs are a device's kernels. Only those that its model needs are compiled.
type programs struct {
	embed                     nvidia.Kernel[kernels.EmbedArgs]
	addNorm                   nvidia.Kernel[kernels.NormArgs]
	addBias                   nvidia.Kernel[kernels.BiasArgs]
	gate                      nvidia.Kernel[kernels.GateArgs]
	mapElements               nvidia.Kernel[kernels.ElementArgs]
	selectRows                nvidia.Kernel[kernels.SelectArgs]
	gatherPages, scatterPages nvidia.Kernel[kernels.MoveArgs]
	fillProbe, compareProbe   nvidia.Kernel[kernels.ProbeArgs]

	sample    nvidia.Kernel[kernels.SampleArgs]
	attention map[attentionKind]*attentionPrograms
	experts   expertPrograms
}

// linker finds the kernels of one module and keeps the first error.
type linker struct {
	source kernels.Module
	module nvidia.Module
	log    *slog.Logger
	err    error
}

func (d *Device) link(source string, headDim int) *linker {
	return d.linkModule(kernels.Module{Source: source, F16: d.element == backend.F16, HeadDim: headDim})
}

func (d *Device) linkModule(source kernels.Module) *linker {
	l := &linker{source: source, log: d.chooser.log}
	cubin, err := d.compiler.Cubin(l.source)
	if err == nil {
		l.module, err = d.context.LoadModule(cubin)
	}
	l.module, l.err = own(d, l.module, err)
	return l
}

// anyKernel is a pointer to an nvidia.Kernel.
type anyKernel interface {
	Find(m nvidia.Module, name string, threads, shared int) error
}

func (l *linker) find(kernel anyKernel, name string, threads, shared int) {
	if l.err == nil {
		l.err = kernel.Find(l.module, l.source.Symbol(name), threads, shared)
	}
}

// findVariant reports whether the card takes the kernel at an index of a list of kernels for the
// same work. Only the first is required.
func (l *linker) findVariant(index int, kernel anyKernel, name string, threads, shared int) bool {
	if l.err != nil {
		return false
	}
	l.find(kernel, name, threads, shared)
	found := l.err == nil
	if !found && index > 0 {
		l.log.Warn("leaving out an optional kernel that the card refuses", "kernel", name, "error", l.err)
		l.err = nil
	}
	return found
}

func (d *Device) loadRowKernels() error {
	p, rows, sample := &d.programs, d.link(kernels.Rows, 0), d.link(kernels.Sample, 0)
	rows.find(&p.embed, "embed", kernels.RowThreads, 0)
	rows.find(&p.addNorm, "add_norm", kernels.RowThreads, kernels.ReduceSharedMemory)
	rows.find(&p.addBias, "add_bias", kernels.RowThreads, 0)
	rows.find(&p.gate, "gate", kernels.RowThreads, 0)
	rows.find(&p.mapElements, "map_elements", kernels.RowThreads, 0)
	rows.find(&p.selectRows, "select_rows", kernels.RowThreads, 0)
	rows.find(&p.gatherPages, "gather_pages", kernels.RowThreads, 0)
	rows.find(&p.scatterPages, "scatter_pages", kernels.RowThreads, 0)
	rows.find(&p.fillProbe, "fill_probe", kernels.RowThreads, 0)
	rows.find(&p.compareProbe, "compare_probe", kernels.RowThreads, 0)
	sample.find(&p.sample, "sample", kernels.SampleThreads, kernels.ReduceSharedMemory)
	p.attention = map[attentionKind]*attentionPrograms{}
	return cmp.Or(rows.err, sample.err)
}
