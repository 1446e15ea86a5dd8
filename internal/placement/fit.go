package placement

import (
	"math"
	"slices"
)

const (
	// A speed is settled after settledSamples steps, since a first step is often slow.
	settledSamples = 3
	// noiseMemory is counted in steps.
	noiseMemory = 32
	// After clipAfterSamples steps, a step counts for at most clipFactor times its prediction.
	clipAfterSamples = 8
	clipFactor       = 2
	// The equations are solved after each of the first warmUpSamples steps, then every solveInterval.
	warmUpSamples = 64
	solveInterval = 16
	// speedMemory is the time, in seconds, in which an idle worker's last speed fades. A gap
	// of up to minIdle between steps is not idleness.
	speedMemory = 2
	minIdle     = speedMemory / 10.0
	// ridge slightly penalizes every term but the main one.
	ridge = 1e-3
	// minSeconds stands in for a time of 0 in a divisor.
	minSeconds = 1e-6
)

// vector has one number for each term of a linear model: its size in a step, or its cost.
type vector [3]float64

func (a vector) dot(b vector) float64 { return a[0]*b[0] + a[1]*b[1] + a[2]*b[2] }

// fit learns online the costs for which a step takes costs·sizes seconds. The proportions
// between the costs change rarely and need many steps to tell apart, while a worker's speed
// can change at once. So least squares with a long memory gives the proportions, and the
// last few steps scale them.
type fit struct {
	// mainTerm takes the blame while the steps are too alike to tell the terms apart.
	mainTerm int
	// longMemory and shortMemory are counted in steps.
	longMemory, shortMemory float64

	// gram and moment are the normal equations: gram × costs = moment.
	gram   [3]vector
	moment vector
	// longRun solves them with no cost below 0. It is all 0 until a step is measured.
	longRun vector

	// recentSizes and recentSeconds are sums over the short memory.
	recentSizes   vector
	recentSeconds float64
	// current is longRun, scaled so that current·recentSizes = recentSeconds. It is a guess
	// until a step is measured.
	current vector

	// noise is the typical error of a step's prediction, as the logarithm of a ratio: 0 <= noise <= 1.
	noise   float64
	samples int
	// updated is the time of the last sample.
	updated float64
}

func (f *fit) measured() bool { return f.samples > 0 }

func (f *fit) settled() bool { return f.samples >= settledSamples }

// add takes in one step.
func (f *fit) add(now float64, sizes vector, seconds float64) {
	expected := f.current.dot(sizes)
	if f.measured() {
		deviation := min(math.Abs(math.Log(seconds/expected)), 1)
		f.noise += (deviation - f.noise) / float64(min(f.samples, noiseMemory))
	}
	// One stalled step must not bend the proportions for long. The speed still sees all of it.
	clipped := seconds
	if f.samples > clipAfterSamples {
		clipped = min(seconds, clipFactor*expected)
	}
	f.addToEquations(sizes, clipped)
	f.samples++
	if f.samples < warmUpSamples || f.samples%solveInterval == 0 {
		f.solve()
	}
	f.followSpeed(now, sizes, seconds)
}

func (f *fit) addToEquations(sizes vector, seconds float64) {
	keep := 1 - 1/f.longMemory
	// This weight lies between absolute and relative error, so small steps count too.
	weight := 1 / max(seconds, minSeconds)
	for i := range sizes {
		for j := range sizes {
			f.gram[i][j] = keep*f.gram[i][j] + weight*sizes[i]*sizes[j]
		}
		f.moment[i] = keep*f.moment[i] + weight*sizes[i]*seconds
	}
}

func (f *fit) followSpeed(now float64, sizes vector, seconds float64) {
	keep := 1 - 1/f.shortMemory
	if idle := now - f.updated - seconds; idle > minIdle {
		keep *= math.Exp(-idle / speedMemory)
	}
	f.updated = now
	f.recentSeconds = keep*f.recentSeconds + seconds
	for i := range sizes {
		f.recentSizes[i] = keep*f.recentSizes[i] + sizes[i]
	}
	const nonZero = 1e-12
	scale := f.recentSeconds / max(f.longRun.dot(f.recentSizes), nonZero)
	for i := range sizes {
		f.current[i] = f.longRun[i] * scale
	}
}

// solve finds the best costs that are not negative, by trying every subset of the terms.
func (f *fit) solve() {
	mostExplained := 0.0
	for subset := 1; subset < 1<<len(f.longRun); subset++ {
		costs := f.solveFor(subset)
		// At a least-squares solution, this is how much of the squared error it explains.
		explained := costs.dot(f.moment)
		if slices.Min(costs[:]) >= 0 && explained > mostExplained {
			mostExplained = explained
			f.longRun = costs
		}
	}
}

// solveFor uses Gauss-Jordan elimination. Subset has a bit for each term, and those without are held at 0.
func (f *fit) solveFor(subset int) vector {
	a, b := f.gram, f.moment
	for i := range a {
		if subset&(1<<i) == 0 || a[i][i] == 0 {
			a[i] = vector{}
			a[i][i] = 1
			b[i] = 0
		} else if i != f.mainTerm {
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
	for i := range b {
		b[i] /= a[i][i]
	}
	return b
}
