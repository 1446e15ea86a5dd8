package placement

import "math"

const (
	// Workers count as equally fast within the ratio alike, widened by their noise up to
	// maxNoise, or within negligible seconds.
	alike      = 1.25
	maxNoise   = 0.75
	negligible = 0.001
	// A measurement is stale after this long, if as many requests have gone elsewhere.
	staleSeconds  = 8
	staleRequests = 8
	// localShare is how much of the time that their TPOT limit leaves is expected of decode
	// workers for prefills, beside prefill workers. Stalls come in lumps, so it is not all.
	localShare = 0.5
)

// outlook is what one pass over the queue knows and plans for a worker.
type outlook struct {
	// prefillPace and decodePace are its times over the fastest worker's.
	prefillPace, decodePace float64
	// probe says that it is due to be measured, and is assumed fast.
	probe bool
	// reserved is the time promised to requests that wait for it.
	reserved float64
	// taken counts the prompts that the pass has sent it.
	taken int
	// harmful is the shortest local prefill that was found to do too much harm.
	harmful float64
}

// supply is the rate at which the fleet can start requests.
type supply struct {
	// wait is the time until the first worker is free, and lanes the prefill capacity in fast workers.
	wait, lanes float64
	// turnover is the time from one free place on a decode worker to the next, while they are full.
	turnover float64
}

func (s supply) takes(r *request) float64 { return max(r.work/s.lanes, s.turnover) }

// survey starts every worker's outlook.
func (p *Placer) survey() supply {
	computers := p.prefills
	if !anyReady(computers) {
		computers = p.decodes
	}
	prefill, decode := newYardstick(), newYardstick()
	for _, w := range computers {
		if w.ready && prefill.include(w.typicalPrefill(), &w.prefill) {
			p.fleet.fastest, p.fleet.chunkTokens = w.prefillCosts(), w.chunkTokens()
		}
	}
	for _, w := range p.decodes {
		if w.ready {
			decode.include(w.typicalStep(), &w.decode)
		}
	}
	for _, workers := range [...][]*worker{p.prefills, p.decodes} {
		for _, w := range workers {
			w.plan = outlook{prefillPace: 1, decodePace: 1, probe: p.needsProbe(w, &w.prefill), harmful: math.Inf(1)}
			if !w.plan.probe {
				w.plan.prefillPace = prefill.pace(w.typicalPrefill(), &w.prefill)
			}
		}
	}
	for _, w := range p.decodes {
		if !p.needsProbe(w, &w.decode) {
			w.plan.decodePace = decode.pace(w.typicalStep(), &w.decode)
		}
	}
	return p.measureSupply(computers)
}

// yardstick is the shortest time of any worker for one piece of work, and the least noise.
type yardstick struct{ seconds, noise float64 }

func newYardstick() yardstick { return yardstick{seconds: math.Inf(1), noise: maxNoise} }

func (y *yardstick) include(seconds float64, f *fit) (fastest bool) {
	if f.settled() {
		y.noise = min(y.noise, f.noise)
	}
	fastest, y.seconds = seconds < y.seconds, min(y.seconds, seconds)
	return fastest
}

// pace is a worker's time over the fastest one's, or 1 if the difference may be chance.
// Chasing chance would give one of several equal workers all the traffic.
func (y yardstick) pace(seconds float64, f *fit) float64 {
	ratio, band := (seconds+negligible)/(y.seconds+negligible), alike+y.noise
	if !f.settled() || ratio < band && ratio > 1/band {
		return 1
	}
	return ratio
}

func (w *worker) typicalPrefill() float64 {
	return w.prefillCosts().dot(w.fleet.prompt) + w.overhead.floor
}

// typicalStep is a step of one average sequence at the speed that w has for its present batch.
func (w *worker) typicalStep() float64 {
	sequences, all := float64(w.sequences()+1), w.fleet.decode.current
	batch := terms{1, sequences, sequences * w.fleet.promptTokens}
	return w.decodeCosts().dot(batch) / all.dot(batch) * all.dot(terms{1, 1, w.fleet.promptTokens})
}

func (p *Placer) needsProbe(w *worker, f *fit) bool {
	stale := p.now-f.updated > staleSeconds && p.placed-w.lastPlaced >= staleRequests
	return w.sequences() == 0 && (stale || !f.measured())
}

func (p *Placer) measureSupply(computers []*worker) supply {
	s := supply{wait: math.Inf(1)}
	var completions float64
	ready := 0
	for _, w := range computers {
		if w.ready {
			s.wait = min(s.wait, w.backlog.remaining(p.now))
			ready++
		}
	}
	p.pass.quota = max(minQuota, len(p.held)/ready+1)
	for _, w := range p.prefills {
		if w.ready {
			s.lanes += 1 / w.plan.prefillPace
		}
	}
	share := 1.0
	if s.lanes > 0 && p.cfg.AlwaysSplit {
		share = 0
	} else if s.lanes > 0 {
		share = localShare
	}
	for _, w := range p.decodes {
		if w.ready {
			step := w.stepTime(nil)
			s.lanes += share * w.spareShare(step) / w.plan.prefillPace
			completions += float64(w.sequences()) / (step * p.fleet.lengths.mean)
		}
	}
	if p.pass.decodesFull && completions > 0 {
		s.turnover = 1 / completions
	}
	s.lanes = max(s.lanes, 0.01)
	return s
}

// spareShare is the share of a decode worker's time that its streams can do without.
func (w *worker) spareShare(step float64) float64 {
	if w.sequences() == 0 || w.fleet.tpot == 0 {
		return 1
	}
	return max(0.1, 1-step/w.fleet.tpot)
}

func anyReady(workers []*worker) bool {
	for _, w := range workers {
		if w.ready {
			return true
		}
	}
	return false
}
