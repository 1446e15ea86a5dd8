package worker

import (
	"runtime"
	"syscall"
)

// peakMemory is the most that the worker has held of the memory that its model lives in.
func (w *Worker) peakMemory() uint64 {
	if w.loaded.plan.gpu {
		// A GPU's memory is all allocated at start-up.
		return uint64(w.loaded.checkpoint.WeightBytes + w.loaded.kvBytes + w.loaded.stateBytes())
	}
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	if runtime.GOOS == "darwin" {
		return uint64(usage.Maxrss)
	}
	return uint64(usage.Maxrss) << 10
}
