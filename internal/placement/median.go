package placement

import "slices"

// movingMedian follows the last few samples of a quantity that has outliers.
type movingMedian struct {
	// samples is a ring, and count is how many were ever added.
	samples [9]float64
	count   int
	value   float64
	// least is the smallest sample, or 0 until the ring is half full. Unlike value, it stays
	// low through a busy moment.
	least float64
}

func (m *movingMedian) add(sample float64) {
	m.samples[m.count%len(m.samples)] = sample
	m.count++
	filled := min(m.count, len(m.samples))
	sorted := m.samples
	slices.Sort(sorted[:filled])
	m.value = sorted[(filled-1)/2]
	if filled > len(m.samples)/2 {
		m.least = sorted[0]
	}
}
