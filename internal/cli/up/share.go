package up

// Machine is what the workers have to share.
type Machine struct {
	Cores int
	GPUs  int
}

// Share is one worker's part of a Machine.
type Share struct {
	Threads int
	// Memory is a fraction of the host's.
	Memory float64
	// GPU is the worker's card, and GPUFraction its part of it. Both are 0 without GPUs.
	GPU         int
	GPUFraction float64
}

// Share divides the machine. Spare cores go to the first workers; with too few, workers
// share them. GPUs are dealt out in turn.
func (m Machine) Share(workers int) []Share {
	shares := make([]Share, workers)
	for i := range shares {
		shares[i] = Share{Threads: max(1, portion(m.Cores, workers, i)), Memory: 1 / float64(workers)}
		if m.GPUs > 0 {
			shares[i].GPU = i % m.GPUs
			shares[i].GPUFraction = 1 / float64(portion(workers, m.GPUs, i%m.GPUs))
		}
	}
	return shares
}

// portion is how many of total things the i-th of n takers gets when they are dealt in turn.
func portion(total, n, i int) int { return (total + n - 1 - i) / n }
