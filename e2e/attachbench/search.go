// Package attachbench measures Baton's router and sidecars against the routers of vLLM and SGLang,
// in real time, in front of the same paced stand-ins. The measurements have the build tag peers.
// This file is their search for a goodput, which must make do with very few runs.
package attachbench

import (
	"math"

	"github.com/baton-serving/baton/internal/cli/sim"
)

const (
	// resolution is the widest ratio of a failing rate to a passing one that is interpolated.
	resolution = 1.08
	// hopeless is the attainment at which a run of a search is stopped, and that any stopped run counts as.
	hopeless = 0.75
	// maxTrials ends a search that finds no failing rate.
	maxTrials = 7
	// A search gives up below lowestShare of its guess, where runs grow very long.
	lowestShare = 0.5
)

// trial is one run. Its rate is in requests a second of the devices' own time.
type trial struct {
	Rate float64 `json:"rate"`
	// Met is the share of all requests that met both limits.
	Met float64 `json:"met"`
}

func (t trial) passed() bool { return t.Met >= sim.Attainment }

// trials are the runs of one setup, in any order.
type trials []trial

// bracket returns the fastest run that passed, and the slowest one beyond it. A missing one has the rate 0.
func (ts trials) bracket() (pass, fail trial) {
	for _, t := range ts {
		if t.passed() && t.Rate > pass.Rate {
			pass = t
		}
	}
	for _, t := range ts {
		if t.Rate > pass.Rate && (fail.Rate == 0 || t.Rate < fail.Rate) {
			fail = t
		}
	}
	return pass, fail
}

// next is the rate to try, or 0 when the search is over. Strides grow until both ends are known.
func (ts trials) next(guess float64) float64 {
	pass, fail := ts.bracket()
	stride := math.Pow(resolution, float64(len(ts)))
	switch {
	case len(ts) == 0:
		return guess
	case pass.Rate > 0 && fail.Rate > 0:
		if fail.Rate > pass.Rate*resolution*1.001 {
			return math.Sqrt(pass.Rate * fail.Rate)
		}
		return 0
	case len(ts) >= maxTrials || pass.Rate == 0 && fail.Rate < lowestShare*guess:
		return 0
	case pass.Rate == 0:
		return fail.Rate / stride
	}
	return pass.Rate * stride
}

// goodput is where the line between the bracket's ends crosses the required attainment.
func (ts trials) goodput() float64 {
	pass, fail := ts.bracket()
	if pass.Rate == 0 || fail.Rate == 0 {
		return pass.Rate
	}
	return pass.Rate + (fail.Rate-pass.Rate)*(pass.Met-sim.Attainment)/(pass.Met-fail.Met)
}

// reaches says whether the setup passes at a rate, if the runs so far tell.
func (ts trials) reaches(rate float64) (does, known bool) {
	pass, fail := ts.bracket()
	if len(ts) > 0 && ts.next(0) == 0 {
		return ts.goodput() >= rate, true
	}
	return pass.Rate >= rate, pass.Rate >= rate || fail.Rate > 0 && fail.Rate <= rate
}
