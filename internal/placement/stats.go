package placement

import "math"

const (
	// promptMemory is counted in requests.
	promptMemory = 256
	// fleetSpeedSteps is the short memory of the fleet's prefill model, which mixes all workers' steps.
	fleetSpeedSteps = 32
)

// fleetStats is what is learnt over all workers and requests.
type fleetStats struct {
	// prefill and decode stand in for a worker that has not been measured.
	prefill prefillModel
	decode  decodeModel
	link    link
	// fastestCosts and chunkTokens are those of the fastest worker at prefill, as of the last pass.
	fastestCosts prefillCosts
	chunkTokens  int

	answers answerLengths
	// meanPrefill is the uncached part of the average recent prompt, and meanPromptTokens its whole length.
	meanPrefill      prefillSize
	meanPromptTokens float64
	// prompts counts the requests in those means: 0 <= prompts <= promptMemory.
	prompts float64
	// tpotLimit is that of the last request that had one, or 0.
	tpotLimit float64
}

func newFleetStats() fleetStats {
	prefill := newPrefillModel(fleetSpeedSteps)
	return fleetStats{
		prefill:      prefill,
		decode:       newDecodeModel(),
		fastestCosts: prefill.costs(),
		chunkTokens:  math.MaxInt32,
		answers:      newAnswerLengths(),
	}
}

func (s *fleetStats) addRequest(r *request) {
	s.prompts = min(s.prompts+1, promptMemory)
	size := s.leastPrefill(r)
	s.meanPrefill.steps += (size.steps - s.meanPrefill.steps) / s.prompts
	s.meanPrefill.tokens += (size.tokens - s.meanPrefill.tokens) / s.prompts
	s.meanPrefill.pairs += (size.pairs - s.meanPrefill.pairs) / s.prompts
	s.meanPromptTokens += (float64(r.Tokens) - s.meanPromptTokens) / s.prompts
	if r.SLO.TPOT > 0 {
		s.tpotLimit = r.SLO.TPOT.Seconds()
	}
}

// leastPrefill is r's prefill on the worker that held the most of its prompt.
func (s *fleetStats) leastPrefill(r *request) prefillSize {
	return prefillBetween(r.bestCached, r.Tokens, s.chunkTokens)
}

// work is the time that r's prefill takes at best.
func (s *fleetStats) work(r *request) float64 { return s.fastestCosts.seconds(s.leastPrefill(r)) }

// meanWork is the work of the average request. It is positive.
func (s *fleetStats) meanWork() float64 {
	return max(s.fastestCosts.seconds(s.meanPrefill), minSeconds)
}

// expectedTokens is the likely length of r's answer.
func (s *fleetStats) expectedTokens(r *request) float64 {
	return min(s.answers.mean, float64(r.MaxNewTokens))
}
