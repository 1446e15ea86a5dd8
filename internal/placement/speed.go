package placement

import "math"

const (
	// Workers count as equally fast within equalSpeedRatio, widened by their noise up to
	// maxNoise, or within negligibleSeconds.
	equalSpeedRatio   = 1.25
	maxNoise          = 0.75
	negligibleSeconds = 0.001
	// A measurement is stale after staleSeconds, if staleRequests have gone elsewhere.
	staleSeconds  = 8
	staleRequests = 8
)

// workerPlan is what one pass over the queue knows and plans for a worker.
type workerPlan struct {
	// prefillSlowdown and decodeSlowdown are its times over the fastest worker's.
	prefillSlowdown, decodeSlowdown float64
	// probe says that its prefill is due to be measured. Its prefillSlowdown is then 1.
	probe bool
	// reserved is the time promised to requests that wait for it, and reservedToPass the part that
	// holds even against a prompt that passes others.
	reserved, reservedToPass float64
	// keptFor is a request that waits for this decode worker's pages, or nil.
	keptFor *request
	// growth is the likely growth of its first growthCounted requests.
	growth        float64
	growthCounted int
	// dispatched counts the prompts that the pass has sent it.
	dispatched int
	// harmfulWork is the shortest local prefill that was found to do too much harm, or +Inf.
	harmfulWork float64
}

// startPlans compares the workers' speeds, and gives each a new plan.
func (p *Placer) startPlans(prefillers []*worker) {
	prefill := p.findFastestPrefill(prefillers)
	decode := p.findFastestDecode()
	for _, w := range p.prefills {
		p.startPlan(w, prefill)
	}
	for _, w := range p.decodes {
		p.startPlan(w, prefill)
		if !p.needsProbe(w, &w.decode.fit) {
			w.plan.decodeSlowdown = decode.slowdown(w.typicalStep(), &w.decode.fit)
		}
	}
}

func (p *Placer) startPlan(w *worker, prefill fastest) {
	w.plan = workerPlan{
		prefillSlowdown: 1,
		decodeSlowdown:  1,
		probe:           p.needsProbe(w, &w.prefill.fit),
		harmfulWork:     math.Inf(1),
	}
	if !w.plan.probe {
		w.plan.prefillSlowdown = prefill.slowdown(w.typicalPrefill(), &w.prefill.fit)
	}
}

// findFastestPrefill also records that worker's costs in the fleet's stats.
func (p *Placer) findFastestPrefill(prefillers []*worker) fastest {
	f := newFastest()
	for _, w := range prefillers {
		if !w.ready {
			continue
		}
		seconds := w.typicalPrefill()
		if seconds < f.seconds {
			p.stats.fastestCosts = w.prefillCosts()
			p.stats.chunkTokens = w.chunkTokens()
		}
		f.include(seconds, &w.prefill.fit)
	}
	return f
}

func (p *Placer) findFastestDecode() fastest {
	f := newFastest()
	for _, w := range p.decodes {
		if w.ready {
			f.include(w.typicalStep(), &w.decode.fit)
		}
	}
	return f
}

// fastest is the shortest time of any worker for one piece of work, and the least noise of any.
type fastest struct{ seconds, noise float64 }

func newFastest() fastest { return fastest{seconds: math.Inf(1), noise: maxNoise} }

func (f *fastest) include(seconds float64, model *fit) {
	f.seconds = min(f.seconds, seconds)
	if model.settled() {
		f.noise = min(f.noise, model.noise)
	}
}

// slowdown is a worker's time over the fastest one's, or 1 if the difference may be chance.
// Chasing chance would give one of several equal workers all the traffic.
func (f fastest) slowdown(seconds float64, model *fit) float64 {
	ratio := (seconds + negligibleSeconds) / (f.seconds + negligibleSeconds)
	tolerance := equalSpeedRatio + f.noise
	equal := 1/tolerance < ratio && ratio < tolerance
	if equal || !model.settled() {
		return 1
	}
	return ratio
}

// typicalPrefill is the time to the first token of the average prompt, when w is idle.
func (w *worker) typicalPrefill() float64 {
	return w.prefillCosts().seconds(w.stats.meanPrefill) + w.overhead.least
}

// typicalStep is a step of one average sequence at the speed that w has for its present batch.
func (w *worker) typicalStep() float64 {
	sequences := float64(w.sequences() + 1)
	batch := decodeBatch{sequences: sequences, context: sequences * w.stats.meanPromptTokens}
	fleetCosts := w.stats.decode.costs()
	overFleet := w.decodeCosts().seconds(batch) / fleetCosts.seconds(batch)
	return overFleet * fleetCosts.seconds(singleSequence(w.stats.meanPromptTokens))
}

// needsProbe reports that w is idle, and that one of its models is unknown or stale. It is then
// assumed fast, or else a worker that once looked slow would never be measured again.
func (p *Placer) needsProbe(w *worker, model *fit) bool {
	stale := p.now-model.updated > staleSeconds && p.placed-w.lastPlaced >= staleRequests
	return w.sequences() == 0 && (stale || !model.measured())
}
