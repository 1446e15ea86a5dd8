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
	// waits are the times until the first worker can start a prompt of each size class. The
	// last is for one that passes no other by its size.
	waits [8]float64
	// prefillers is the prefill throughput, counted in fastest workers: prefillers >= minPrefillers.
	prefillers float64
	// slotInterval is the time from one free place on a decode worker to the next while they
	// are full.
	slotInterval float64
}

// seconds is how long r holds up the requests behind it. It reads its team's plan as the last pass left it.
func (c *capacity) seconds(r *request) float64 {
	switch {
	case r.aside:
		return 0
	case r.team.plan.decodesFull:
		return max(r.work/c.prefillers, c.slotInterval)
	}
	return r.work / c.prefillers
}

// wait is the time until a worker can start r.
func (c *capacity) wait(r *request, chunk int) float64 {
	if whole := c.waits[len(c.waits)-1]; !r.isShortBeside(whole) {
		return whole
	}
	return c.waits[min(sizeClass(r.Tokens-r.bestCached, chunk), len(c.waits)-1)]
}

// measureCapacity needs the workers' plans.
func (p *Placer) measureCapacity(prefillers []*worker) *capacity {
	c := &p.pass.capacity
	*c = capacity{}
	c.measureWaits(p.now, prefillers, p.online.bestPriority())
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
			step := w.decodeCosts().seconds(w.load.batch())
			if !w.Engine.GetNeedsPrefill() {
				c.prefillers += usedShare * w.spareShare(step) / w.plan.prefillSlowdown
			}
			answersPerSecond += float64(w.sequences()) / (step * p.stats.answers.mean)
		}
	}
	c.prefillers = max(c.prefillers, minPrefillers)
	if answersPerSecond > 0 {
		c.slotInterval = 1 / answersPerSecond
	}
	return c
}

func (c *capacity) measureWaits(now float64, prefillers []*worker, priority int64) {
	for class := range c.waits {
		c.waits[class] = math.Inf(1)
	}
	for _, w := range prefillers {
		if !w.ready {
			continue
		}
		queue := queueing{passes: true}
		for class := range c.waits {
			// What passes nothing at one size passes nothing at a larger one.
			if queue.passes {
				newcomer := w.plainRank(priority, w.chunkTokens()<<class)
				if w.reorders && class == len(c.waits)-1 {
					newcomer.sizeClass = math.MaxInt
				}
				queue = w.queueingAt(now, newcomer, nil)
			}
			c.waits[class] = min(c.waits[class], queue.seconds())
		}
	}
}

// spareShare is the share of a decode worker's time that its streams can do without, and
// still meet their TPOT limit.
func (w *worker) spareShare(step float64) float64 {
	if w.sequences() == 0 || w.stats.slo.TPOT == 0 {
		return 1
	}
	return max(minSpareShare, 1-step/w.stats.slo.TPOT.Seconds())
}
