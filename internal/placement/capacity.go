package placement

import "math"

const (
	// localShare is how much of their spare time is expected of decode workers for prefills,
	// beside prefill workers. Stalls come in lumps, so it is not all.
	localShare = 0.5
	// minSpareShare is the least of its time that a decode worker is taken to have spare.
	minSpareShare = 0.1
	minPrefillers = 0.01
)

// capacity is the rate at which the fleet can start requests.
type capacity struct {
	// wait is the time until the first worker is free.
	wait float64
	// prefillers is the prefill throughput, counted in fastest workers: prefillers >= minPrefillers.
	prefillers float64
	// slotInterval is the time from one free place on a decode worker to the next while they
	// are full, and else 0.
	slotInterval float64
}

// seconds is how long r holds up the requests behind it.
func (c capacity) seconds(r *request) float64 { return max(r.work/c.prefillers, c.slotInterval) }

// measureCapacity needs the workers' plans.
func (p *Placer) measureCapacity(prefillers []*worker) capacity {
	c := capacity{wait: math.Inf(1)}
	for _, w := range prefillers {
		if w.ready {
			c.wait = min(c.wait, w.backlog.remaining(p.now))
		}
	}
	for _, w := range p.prefills {
		if w.ready {
			c.prefillers += 1 / w.plan.prefillSlowdown
		}
	}

	var usedShare float64
	switch {
	case c.prefillers == 0:
		usedShare = 1
	case !p.cfg.AlwaysSplit:
		usedShare = localShare
	}
	var answersPerSecond float64
	for _, w := range p.decodes {
		if w.ready {
			step := w.stepTime()
			c.prefillers += usedShare * w.spareShare(step) / w.plan.prefillSlowdown
			answersPerSecond += float64(w.sequences()) / (step * p.stats.answers.mean)
		}
	}
	c.prefillers = max(c.prefillers, minPrefillers)
	if p.pass.decodesFull && answersPerSecond > 0 {
		c.slotInterval = 1 / answersPerSecond
	}
	return c
}

// spareShare is the share of a decode worker's time that its streams can do without, and
// still meet their TPOT limit.
func (w *worker) spareShare(step float64) float64 {
	if w.sequences() == 0 || w.stats.tpotLimit == 0 {
		return 1
	}
	return max(minSpareShare, 1-step/w.stats.tpotLimit)
}
