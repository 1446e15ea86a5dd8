package placement

// unlimitedSlowdown stands in for a missing TPOT limit: a stream is harmed if it ends up
// this many times slower than the plain decode step.
const unlimitedSlowdown = 2

func (r *request) tpotLimit(step float64) float64 {
	if r.SLO.TPOT > 0 {
		return r.SLO.TPOT.Seconds()
	}
	return unlimitedSlowdown * step
}

// tpotRisk is the chance that a stream misses its TPOT limit, if it is behind by some seconds
// after the given number of tokens. TPOT is a mean, so each step that is faster than the
// limit catches up a little, and the stream misses only if it ends too soon.
func (s *fleetStats) tpotRisk(r *request, tokens, behind, step float64) float64 {
	if behind <= 0 || r.MaxNewTokens <= 1 {
		return 0
	}
	gainPerToken := r.tpotLimit(step) - step
	if gainPerToken <= 0 {
		return 1
	}
	caughtUpAt := tokens + behind/gainPerToken
	if caughtUpAt > float64(r.MaxNewTokens) {
		return 1
	}
	return s.answers.endsBefore(tokens+1, caughtUpAt)
}

// harm is the expected number of streams on w that a prefill of stall seconds makes miss
// their TPOT limit. Other routers' streams are taken to be like this one's, or failing
// that, like r at its first token.
func (w *worker) harm(now float64, r *request, stall float64) float64 {
	step := w.stepTime()
	backlog := w.backlog.remaining(now)
	addedRisk := func(stream *request, tokens, behind float64) float64 {
		return w.stats.tpotRisk(stream, tokens, behind+stall, step) - w.stats.tpotRisk(stream, tokens, behind, step)
	}
	if len(w.requests) == 0 {
		return float64(w.sequences()) * addedRisk(r, 1, backlog)
	}
	var sum float64
	for _, stream := range w.requests {
		// gaps counts the stream's tokens after its first.
		gaps := 0.0
		if stream.state == streaming {
			gaps = float64(max(0, w.decodeSteps-stream.joinedStep-1))
		}
		elapsed := now + backlog - stream.firstToken
		allowed := gaps * stream.tpotLimit(step)
		sum += addedRisk(stream, gaps+1, elapsed-allowed)
	}
	allPerOwn := max(1, float64(w.sequences())/float64(len(w.requests)))
	return sum * allPerOwn
}
