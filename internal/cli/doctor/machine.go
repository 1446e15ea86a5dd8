package doctor

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/host"
	"github.com/baton-serving/baton/internal/backend/nvml"
	"github.com/baton-serving/baton/internal/cluster/version"
)

func (r report) processor() {
	fmt.Fprintf(r.out, "Baton %s on %s/%s\n", version.String(), runtime.GOOS, runtime.GOARCH)
	r.heading("Processor")
	r.line("usable cores", "%d", host.Cores())
	r.line("features", "%s", cmp.Or(strings.Join(features(), " "), "none that matter"))
	if available, err := host.AvailableMemory(); err != nil {
		r.line("available memory", "%v", err)
	} else {
		r.line("available memory", "%s", host.Size(available))
	}
}

func features() (names []string) {
	for _, feature := range []struct {
		name    string
		present bool
	}{
		{"avx2", cpu.X86.HasAVX2}, {"fma", cpu.X86.HasFMA}, {"avx-vnni", cpu.X86.HasAVXVNNI}, {"avx512f", cpu.X86.HasAVX512F},
		{"avx512-vnni", cpu.X86.HasAVX512VNNI}, {"avx512-bf16", cpu.X86.HasAVX512BF16}, {"amx-bf16", cpu.X86.HasAMXBF16},
		{"neon", cpu.ARM64.HasASIMD}, {"dotprod", cpu.ARM64.HasASIMDDP}, {"i8mm", cpu.ARM64.HasI8MM}, {"sve", cpu.ARM64.HasSVE},
	} {
		if feature.present {
			names = append(names, feature.name)
		}
	}
	return names
}

func (r report) gpus(libraryPath string) {
	r.heading("NVIDIA")
	if system, err := cuda.Discover(libraryPath); err != nil {
		r.line("driver", "%v", err)
	} else {
		r.system(system)
	}
	if release, err := nvml.DriverVersion(); err != nil {
		r.line("NVML", "%v", err)
	} else {
		r.line("NVML", "ok, driver release %s", release)
	}
}

func (r report) system(system *cuda.System) {
	r.line("driver", "CUDA %s, %s", system.Driver.Version, system.Driver.Path)
	if nvrtc, cublasLt, err := system.Toolkit(); err != nil {
		r.line("libraries", "%v", err)
	} else {
		r.line("NVRTC", "%s, %s", nvrtc.Version, nvrtc.Path)
		r.line("cuBLASLt", "%s, %s", cublasLt.Version, cublasLt.Path)
	}
	for i := range system.GPUs {
		label := fmt.Sprint("cuda:", i)
		if card, err := system.GPU(i); err != nil {
			r.line(label, "%v", err)
		} else {
			r.line(label, "%s, compute capability %s, %s, %s", card.Name, card.Capability, host.Size(card.MemoryBytes), card.UUID)
		}
	}
}
