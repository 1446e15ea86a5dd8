// Package devicemodel gives the time of a step and of a KV transfer on a device that a profile
// describes. It paces the simulator's workers and the stand-in engines, and has no clock of its own.
package devicemodel

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/placement/profile"
)

const (
	// Each step's time is off by stepNoise, and a device's speed wanders by driftNoise over driftTime.
	stepNoise  = 0.08
	driftNoise = 0.04
	driftTime  = 5 * time.Second
)

// Device is one worker's. It is not safe for concurrent use.
type Device struct {
	Costs  profile.Costs
	Random *rand.Rand

	drift   float64
	drifted time.Duration
}

// StepTime is the time of a step that starts now, with noise, on a device that is slowdown
// times slower than its costs say.
func (d *Device) StepTime(now time.Duration, size scheduler.Size, slowdown float64) time.Duration {
	if now-d.drifted > driftTime {
		d.drift, d.drifted = driftNoise*d.Random.NormFloat64(), now
	}
	const meanOfOne = (stepNoise*stepNoise + driftNoise*driftNoise) / 2
	noise := math.Exp(stepNoise*d.Random.NormFloat64() + d.drift - meanOfOne)
	return max(Duration(Roofline(&d.Costs, size)*(noise*slowdown)), time.Microsecond)
}

// Roofline is a step's time in seconds, without noise. The matrix products take as long as
// reading the weights or as their arithmetic, whichever is more, and attention comes on top.
func Roofline(c *profile.Costs, size scheduler.Size) float64 {
	fixed := c.DecodeStep
	if size.PrefillTokens > 0 {
		fixed = c.PrefillStep
	}
	products := max(c.WeightRead, c.PrefillToken*float64(size.PrefillTokens)+c.DecodeSequence*float64(size.DecodeSequences))
	attention := c.PrefillPair*float64(size.PrefillPairs) + c.ContextToken*float64(size.DecodeContextTokens)
	return fixed + products + attention
}

// LinkTime is how long the KV of some tokens takes over a link that has nothing else to move.
func LinkTime(p *profile.Profile, tokens int) time.Duration {
	if p.LinkBytesPerSecond == 0 {
		return Duration(float64(tokens) * p.LinkSecondsPerToken)
	}
	return Duration(float64(uint64(tokens)*p.KVBytesPerToken) / p.LinkBytesPerSecond)
}

// StateTime is the same for one sequence's recurrent state.
func StateTime(p *profile.Profile) time.Duration {
	if p.LinkBytesPerSecond == 0 {
		return 0
	}
	return Duration(float64(p.StateBytes) / p.LinkBytesPerSecond)
}

// Duration converts seconds, and cuts them to what sums of durations can hold.
func Duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e8) * float64(time.Second))
}
