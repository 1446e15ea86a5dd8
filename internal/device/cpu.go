package device

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
)

func openCPU(options Options) (backend.Device, error) {
	return cpu.New(cpu.Options{Threads: options.Threads, Quantization: options.Quantization})
}
