package placement

import "math"

const (
	// alike is the ratio within which workers count as equally fast. Measurements differ
	// by chance, and chasing that would give one of several equal workers all the traffic.
	alike = 1.3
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
	fastest := p.findFastest(computers)
	fastestStep := math.Inf(1)
	for _, w := range p.decodes {
		if w.ready {
			fastestStep = min(fastestStep, w.typicalStep())
		}
	}
	for _, workers := range [...][]*worker{p.prefills, p.decodes} {
		for _, w := range workers {
			w.plan = outlook{harmful: math.Inf(1)}
			w.plan.prefillPace, w.plan.probe = p.pace(w, &w.prefill, w.typicalPrefill()/fastest)
		}
	}
	for _, w := range p.decodes {
		w.plan.decodePace, _ = p.pace(w, &w.decode, w.typicalStep()/fastestStep)
	}
	return p.measureSupply(computers)
}

func (p *Placer) findFastest(computers []*worker) float64 {
	fastest := math.Inf(1)
	for _, w := range computers {
		if w.ready && w.typicalPrefill() < fastest {
			fastest, p.fleet.fastest, p.fleet.chunkTokens = w.typicalPrefill(), w.prefillCosts(), w.chunkTokens()
		}
	}
	return fastest
}

func (w *worker) typicalPrefill() float64 {
	return max(w.prefillCosts().dot(w.fleet.prompt)+w.overhead.value, 1e-9)
}

func (w *worker) typicalStep() float64 {
	sequences := float64(w.sequences() + 1)
	own, all := w.decodeCosts(), w.fleet.decode.current
	sizes := terms{1, sequences, sequences * w.fleet.promptTokens}
	return own.dot(sizes) / all.dot(sizes)
}

func (p *Placer) pace(w *worker, f *fit, ratio float64) (pace float64, probe bool) {
	probe = w.sequences() == 0 &&
		(!f.measured() || p.now-f.updated > staleSeconds && p.placed-w.lastPlaced >= staleRequests)
	if probe || ratio < alike && ratio > 1/alike {
		return 1, probe
	}
	return ratio, false
}

func (p *Placer) measureSupply(computers []*worker) supply {
	s := supply{wait: math.Inf(1)}
	var completions float64
	for _, w := range computers {
		if w.ready {
			s.wait = min(s.wait, w.backlog.remaining(p.now))
		}
	}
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
