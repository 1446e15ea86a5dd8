package placement

// Between attached workers, a first token waits for the KV to cross and for the decode engine's
// next step. Engines do not time that alike, so it is learnt as all of TTFT that is outside the
// prefill engine's queue and steps.

// The terms of a handoffModel.
const (
	handoffFixedTerm = iota
	handoffTokenTerm
	handoffStepTerm
)

// handoffModel learns the time from the end of a prefill to the first token. It is 0 until measured.
type handoffModel struct{ fit }

func newHandoffModel() handoffModel {
	return handoffModel{fit{mainTerm: handoffStepTerm, longMemory: 256, shortMemory: 32}}
}

// handoffSize has the tokens whose KV is still to cross when a prefill ends, and the decode worker's step.
func handoffSize(tokens int, step float64) vector {
	return vector{handoffFixedTerm: 1, handoffTokenTerm: float64(tokens), handoffStepTerm: step}
}

// handoffSizeOf is that of r on a decode worker, after a prefill of all but some cached tokens.
func (w *worker) handoffSizeOf(r *request, from *worker, cached int) vector {
	tokens := r.Tokens - w.cachedTokens(r)
	if computed := r.Tokens - cached; !w.Engine.GetSerialHandoff() && computed > from.chunkTokens() {
		// All but the last chunk has crossed while later ones were computed.
		tokens = min(tokens, (computed-1)%from.chunkTokens()+1)
	}
	return handoffSize(tokens, w.stepTime())
}

// handoffTime predicts the time from the end of r's prefill on one worker to its first token on w.
func (w *worker) handoffTime(r *request, from *worker, cached int) float64 {
	if !w.attached() || from == w {
		return 0
	}
	return w.stats.handoff.current.dot(w.handoffSizeOf(r, from, cached))
}

// usualHandoffTime is handoffTime before the decode worker is chosen.
func (s *fleetStats) usualHandoffTime(r *request) float64 {
	if !s.handoff.measured() || r.Unsplit {
		return 0
	}
	recent := s.handoff.recentSizes
	return s.handoff.current.dot(handoffSize(r.Tokens, recent[handoffStepTerm]/recent[handoffFixedTerm]))
}

// freedBeforeHandoff is how many tokens of a decode worker's pool come free before r needs any.
// With a serial handoff, that is only after its prefill.
func (w *worker) freedBeforeHandoff(r *request) int {
	if !w.Engine.GetSerialHandoff() || !r.splittable {
		return 0
	}
	ending := r.work / (w.stepTime() * w.stats.answers.mean)
	return min(r.Tokens, int(ending*float64(w.reported.runningTokens)))
}

// timeToFirstToken predicts the time from dispatching r on a route to its first token.
func (to route) timeToFirstToken(now float64, r *request) float64 {
	prefill := to.prefiller.timeToFirstToken(now, r, to.cached)
	if !to.decode.attached() || to.local() {
		return prefill
	}
	// The decode engine's own prompts go first.
	return max(prefill, to.decode.backlog.remaining(now)) + to.decode.handoffTime(r, to.prefiller, to.cached)
}

// learnHandoff takes in the seconds of r's TTFT that were outside its prefill engine.
func (r *request) learnHandoff(seconds float64) {
	w := r.decode
	// A wait behind a prompt is predicted apart.
	if w.lastPrompt < r.dispatchedAt && w.stats.decode.measured() && seconds > 0 {
		w.stats.handoff.add(r.firstToken, r.handoff, seconds)
	}
}
