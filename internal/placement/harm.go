package placement

import (
	"cmp"
	"math"
)

// unlimitedSlowdown stands in for a missing TPOT limit: a stream is harmed if it ends up
// this many times slower than the plain decode step.
const unlimitedSlowdown = 2

// tpotLimit is the limit that a stream with no limit of its own is held to.
func (s *fleetStats) tpotLimit(step float64) float64 {
	return cmp.Or(s.slo.TPOT.Seconds(), unlimitedSlowdown*step)
}

// streamLimits are what a stream's TPOT risk depends on.
type streamLimits struct {
	tpot      float64
	maxTokens int
}

// ownLimits are those that r asked for.
func (s *fleetStats) ownLimits(r *request, step float64) streamLimits {
	return streamLimits{tpot: cmp.Or(r.SLO.TPOT.Seconds(), s.tpotLimit(step)), maxTokens: r.MaxNewTokens}
}

// tpotRisk is the chance that a stream misses its TPOT limit, if it is behind by some seconds
// after the given number of tokens. TPOT is a mean, so each step that is faster than the
// limit catches up a little, and the stream misses only if it ends too soon.
func (s *fleetStats) tpotRisk(limits streamLimits, tokens, behind, step float64) float64 {
	if behind <= 0 || limits.maxTokens <= 1 {
		return 0
	}
	gainPerToken := limits.tpot - step
	if gainPerToken <= 0 {
		return 1
	}
	caughtUpAt := tokens + behind/gainPerToken
	if caughtUpAt > float64(limits.maxTokens) {
		return 1
	}
	return s.answers.endsBefore(tokens+1, caughtUpAt)
}

// harm is the expected number of streams on w that a prefill of stall seconds makes miss
// their TPOT limit. Other routers' streams are taken to be like this one's, or failing
// that, to be at their first token. A limit that is tighter than the router's keeps no prefill away.
func (w *worker) harm(now, stall float64) float64 {
	step := w.stepTime()
	backlog := w.backlog.remaining(now)
	usual := w.stats.tpotLimit(step)
	addedRisk := func(stream streamLimits, tokens, behind float64) float64 {
		return w.stats.tpotRisk(stream, tokens, behind+stall, step) - w.stats.tpotRisk(stream, tokens, behind, step)
	}
	if len(w.requests) == 0 {
		return float64(w.sequences()) * addedRisk(streamLimits{tpot: usual, maxTokens: math.MaxInt}, 1, backlog)
	}
	var sum float64
	for _, stream := range w.requests {
		if stream.state == dispatched && stream.awaitsHandoff() && stream.firstToken > now {
			// Its first token waits behind the prompt, and the later ones do not.
			if !stream.misses(stream.firstToken) && stream.misses(now+backlog+stall+step) {
				sum++
			}
			continue
		}
		if stream.unobserved(now) {
			continue
		}
		// gaps counts the stream's tokens after its first.
		gaps := 0.0
		if stream.state == streaming {
			gaps = float64(max(0, w.decodeSteps-stream.joinedStep-1))
		}
		elapsed := now + backlog - stream.firstToken
		limits := streamLimits{tpot: max(stream.SLO.TPOT.Seconds(), usual), maxTokens: stream.MaxNewTokens}
		sum += addedRisk(limits, gaps+1, elapsed-gaps*limits.tpot)
	}
	allPerOwn := max(1, float64(w.sequences())/float64(len(w.requests)))
	return sum * allPerOwn
}

// riskAfterPassing is the chance that r misses its TPOT limit on a decode worker, because the
// prompts that it has passed there go on beside its answer.
func (w *worker) riskAfterPassing(now float64, r *request, queue queueing) float64 {
	if !queue.passes || r.SLO.TPOT == 0 {
		return 0
	}
	step := w.stepTime()
	return w.stats.tpotRisk(w.stats.ownLimits(r, step), 1, w.backlog.remaining(now)-queue.seconds(), step)
}
