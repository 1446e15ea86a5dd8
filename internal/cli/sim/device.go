package sim

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/placement/profile"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// Each step's time is off by stepNoise, and a worker's speed wanders by driftNoise over driftTime.
	stepNoise  = 0.08
	driftNoise = 0.04
	driftTime  = 5 * time.Second
	// layers is the number of pieces in which a step's KV becomes ready to send.
	layers = 32
)

// device gives the true time of a step.
type device struct {
	costs     profile.Costs
	slowdowns []Slowdown
	random    *rand.Rand
	drift     float64
	drifted   time.Duration
}

func (d *device) stepTime(now time.Duration, size scheduler.Size) time.Duration {
	return max(seconds(roofline(&d.costs, size)*d.slowness(now)), time.Microsecond)
}

// roofline is a step's time without noise. The matrix products take as long as reading the
// weights or as their arithmetic, whichever is more, and attention comes on top.
func roofline(c *profile.Costs, size scheduler.Size) float64 {
	fixed := c.DecodeStep
	if size.PrefillTokens > 0 {
		fixed = c.PrefillStep
	}
	products := max(c.WeightRead, c.PrefillToken*float64(size.PrefillTokens)+c.DecodeSequence*float64(size.DecodeSequences))
	attention := c.PrefillPair*float64(size.PrefillPairs) + c.ContextToken*float64(size.DecodeContextTokens)
	return fixed + products + attention
}

func (d *device) slowness(now time.Duration) float64 {
	if now-d.drifted > driftTime {
		d.drift, d.drifted = driftNoise*d.random.NormFloat64(), now
	}
	const meanOfOne = (stepNoise*stepNoise + driftNoise*driftNoise) / 2
	factor := math.Exp(stepNoise*d.random.NormFloat64() + d.drift - meanOfOne)
	for _, slow := range d.slowdowns {
		if now >= slow.From && (slow.Until == 0 || now < slow.Until) {
			factor *= slow.Factor
		}
	}
	return factor
}

// transfer is the progress of one request's KV.
type transfer struct {
	granted bool
	// sent is the position up to which the decode worker has the KV, or will at done.
	sent         int
	done, active time.Duration
	bytes        uint64
}

// sendKV queues what the step that just ended has written. The bytes started to flow with
// its first layer, behind whatever else either worker's link was moving.
func (w *worker) sendKV(r *request, entry scheduler.Entry) {
	s, t := w.sim, &r.transfer
	end := entry.Start + entry.Len
	bytes := uint64(max(0, end-t.sent)) * s.cfg.Profile.KVBytesPerToken
	t.sent, t.bytes = max(t.sent, end), t.bytes+bytes
	if speed := s.cfg.Profile.LinkBytesPerSecond; speed > 0 && bytes > 0 {
		moving := seconds(float64(bytes) / speed)
		free := max(s.Now()-w.stepTime+w.stepTime/layers, w.linkFree, r.decode.linkFree) + moving
		w.linkFree, r.decode.linkFree = free, free
		t.done, t.active = max(free, s.Now()+moving/layers), t.active+moving
	}
	if entry.Samples {
		s.At(max(t.done, s.Now())+r.hop(), func() { w.handOff(r) })
	}
}

func (w *worker) handOff(r *request) {
	w.scheduler.Remove(&r.onPrefill)
	w.wake()
	r.decode.scheduler.Commit(&r.onDecode)
	r.decode.endIfComplete(r)
	r.decode.wake()
	r.router.placer.Transferred(w.sim.Now(), r.id, &batonv1.Transfer{Bytes: r.transfer.bytes, ActiveNanos: int64(r.transfer.active)})
	r.router.placer.PrefillEnded(w.sim.Now(), r.id)
}
