package kernel

import "golang.org/x/sys/cpu"

// Best returns the fastest kernels that this processor can run.
func Best() *Set {
	// The kernels also use F16C, which is older than both and part of the same x86-64-v3 level.
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		return assembly("avx2")
	}
	return Portable()
}
