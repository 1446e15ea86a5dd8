package placement

import (
	"math"
	"slices"
)

// terms are the sizes that a step's time is linear in, or the seconds that each costs.
// The first is the step itself.
type terms [3]float64

func (a terms) dot(b terms) float64 { return a[0]*b[0] + a[1]*b[1] + a[2]*b[2] }

// fit learns the cost of each term online. The proportions between the terms change
// rarely and need many steps to tell apart, while a worker's speed can change at once. So
// a least-squares fit with a long memory gives the shape, and the last few steps scale it.
type fit struct {
	// main is the term that takes the blame while the steps are too alike to tell.
	main int
	// longMemory and shortMemory are counted in steps.
	longMemory, shortMemory float64

	// gram and moment are the normal equations.
	gram   [3]terms
	moment terms
	shape  terms

	recentSizes   terms
	recentSeconds float64
	current       terms

	// noise is the typical error of a step's prediction, as the logarithm of a ratio.
	noise   float64
	samples int
	updated float64
}

// speedMemory is the time, in seconds, in which an idle worker's last speed fades.
const speedMemory = 2

func (f *fit) measured() bool { return f.samples > 0 }

// settled reports that the speed rests on more than a first step, which is often slow.
func (f *fit) settled() bool { return f.samples >= 3 }

func (f *fit) add(now float64, sizes terms, seconds float64) {
	// One stalled step must not bend the shape for long. The scale still sees all of it.
	clipped, expected := seconds, f.current.dot(sizes)
	if f.measured() {
		f.noise += (min(math.Abs(math.Log(seconds/expected)), 1) - f.noise) / float64(min(f.samples, 32))
	}
	if f.samples > 8 {
		clipped = min(seconds, 2*expected)
	}
	// This weight lies between absolute and relative error, so small steps count too.
	keep, weight := 1-1/f.longMemory, 1/max(clipped, 1e-6)
	for i := range sizes {
		for j := range sizes {
			f.gram[i][j] = keep*f.gram[i][j] + weight*sizes[i]*sizes[j]
		}
		f.moment[i] = keep*f.moment[i] + weight*sizes[i]*clipped
	}
	if f.samples++; f.samples < 64 || f.samples%16 == 0 {
		f.solve()
	}

	keep = 1 - 1/f.shortMemory
	if idle := now - f.updated - seconds; idle > speedMemory/10.0 {
		keep *= math.Exp(-idle / speedMemory)
	}
	f.updated, f.recentSeconds = now, keep*f.recentSeconds+seconds
	for i := range sizes {
		f.recentSizes[i] = keep*f.recentSizes[i] + sizes[i]
	}
	scale := f.recentSeconds / max(f.shape.dot(f.recentSizes), 1e-12)
	for i := range sizes {
		f.current[i] = f.shape[i] * scale
	}
}

// solve finds the best costs that are not negative, by trying every subset of the terms.
func (f *fit) solve() {
	best := 0.0
	for subset := 1; subset < 1<<len(f.shape); subset++ {
		costs := f.solveFor(subset)
		// At a least-squares solution, this is how much of the squared error it explains.
		if explained := costs.dot(f.moment); slices.Min(costs[:]) >= 0 && explained > best {
			best, f.shape = explained, costs
		}
	}
}

// solveFor uses Gauss-Jordan elimination, with the terms outside subset held at zero.
func (f *fit) solveFor(subset int) terms {
	const ridge = 1e-3
	a, b := f.gram, f.moment
	for i := range a {
		if subset&(1<<i) == 0 || a[i][i] == 0 {
			a[i], b[i] = terms{}, 0
			a[i][i] = 1
		} else if i != f.main {
			a[i][i] *= 1 + ridge
		}
	}
	for i := range a {
		for row := range a {
			if row == i {
				continue
			}
			factor := a[row][i] / a[i][i]
			for column := range a {
				a[row][column] -= factor * a[i][column]
			}
			b[row] -= factor * b[i]
		}
	}
	return terms{b[0] / a[0][0], b[1] / a[1][1], b[2] / a[2][2]}
}

// median follows the last few samples of a quantity that has outliers.
type median struct {
	samples [9]float64
	count   int
	// floor is the least of the last few, and 0 until there are some. Unlike value, it stays
	// low through a busy moment.
	value, floor float64
}

func (m *median) add(sample float64) {
	m.samples[m.count%len(m.samples)] = sample
	m.count++
	sorted, n := m.samples, min(m.count, len(m.samples))
	slices.Sort(sorted[:n])
	m.value = sorted[(n-1)/2]
	if n > len(m.samples)/2 {
		m.floor = sorted[0]
	}
}
