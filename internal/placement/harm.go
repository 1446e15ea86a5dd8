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

// risk is the chance that a stream misses its TPOT limit, if it is behind by debt seconds
// after the given number of tokens. TPOT is a mean, so each step that is faster than the
// limit pays some of the debt off, and the stream misses only if it ends too soon.
func (f *fleet) risk(r *request, tokens, debt, step float64) float64 {
	if debt <= 0 || r.MaxNewTokens <= 1 {
		return 0
	}
	gain := r.tpotLimit(step) - step
	if gain <= 0 || tokens+debt/gain > float64(r.MaxNewTokens) {
		return 1
	}
	return f.lengths.endsBefore(tokens+1, tokens+debt/gain)
}

// harm is the expected number of streams on w that a prefill of stall seconds makes miss
// their TPOT limit. Other routers' streams are taken to be like this one's, or failing
// that, like r at its first token.
func (w *worker) harm(now float64, r *request, stall float64) float64 {
	step, ahead := w.stepTime(nil), w.backlog.remaining(now)
	added := func(stream *request, tokens, debt float64) float64 {
		return w.fleet.risk(stream, tokens, debt+stall, step) - w.fleet.risk(stream, tokens, debt, step)
	}
	if len(w.requests) == 0 {
		return float64(w.sequences()) * added(r, 1, ahead)
	}
	var sum float64
	for _, stream := range w.requests {
		gaps := 0.0
		if stream.streaming {
			gaps = float64(max(0, w.decodeSteps-stream.joinedStep-1))
		}
		sum += added(stream, gaps+1, now+ahead-stream.firstToken-gaps*stream.tpotLimit(step))
	}
	return sum * max(1, float64(w.sequences())/float64(len(w.requests)))
}
