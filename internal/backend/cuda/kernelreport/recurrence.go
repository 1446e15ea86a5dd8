package main

import "github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"

// recurrenceKernels are for the key sizes of published models.
func recurrenceKernels() (all []kernel) {
	for _, keyDim := range []int{128, 256} {
		for _, name := range []string{"scan_delta", "scan_mamba"} {
			all = append(all, kernel{kernels.Module{Source: kernels.Recurrence, KeyDim: keyDim}, name, kernels.RecurThreads, kernels.ScanSharedMemory(keyDim)})
		}
	}
	return all
}
