package kernel

// Best returns the fastest kernels that this processor can run.
func Best() *Set { return assembly("neon") }
