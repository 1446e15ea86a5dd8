package placement

import (
	"math"
	"time"
)

const (
	// promptMemory is counted in requests.
	promptMemory = 256
	// A prompt counts in the means for at most outlierFactor times the mean length, or minOutlierTokens.
	outlierFactor    = 8
	minOutlierTokens = 4096
	// fleetSpeedSteps is the short memory of the fleet's prefill model, which mixes all workers' steps.
	fleetSpeedSteps = 32
)

// fleetStats is what is learnt over all workers and requests.
type fleetStats struct {
	// prefill and decode stand in for a worker that has not been measured.
	prefill prefillModel
	decode  decodeModel
	link    link
	handoff handoffModel
	// fastestCosts and chunkTokens are those of the fastest worker at prefill, as of the last pass.
	fastestCosts prefillCosts
	chunkTokens  int

	answers answerLengths
	// meanPrefill is the uncached part of the average recent prompt, and meanPromptTokens its whole length.
	meanPrefill      prefillSize
	meanPromptTokens float64
	// prompts counts the requests in those means: 0 <= prompts <= promptMemory.
	prompts float64
	// slo is the router's.
	slo SLO
}

func newFleetStats(slo SLO) fleetStats {
	prefill := newPrefillModel(fleetSpeedSteps)
	return fleetStats{
		prefill:      prefill,
		decode:       newDecodeModel(),
		handoff:      newHandoffModel(),
		fastestCosts: prefill.costs(),
		chunkTokens:  math.MaxInt32,
		slo:          slo,
		answers:      newAnswerLengths(),
	}
}

// addPrompt takes in an online prompt that is computed, or refused for want of workers. Any
// other costs its client nothing, and so must teach nothing.
func (s *fleetStats) addPrompt(r *request) {
	if r.Offline {
		return
	}
	size, tokens := s.clippedPrefill(r)
	s.prompts = min(s.prompts+1, promptMemory)
	s.meanPrefill.steps += (size.steps - s.meanPrefill.steps) / s.prompts
	s.meanPrefill.tokens += (size.tokens - s.meanPrefill.tokens) / s.prompts
	s.meanPrefill.pairs += (size.pairs - s.meanPrefill.pairs) / s.prompts
	s.meanPromptTokens += (float64(tokens) - s.meanPromptTokens) / s.prompts
}

// hasTighterTPOT reports that r's own limit asks for more than the router's.
func (s *fleetStats) hasTighterTPOT(r *request) bool { return tighter(r.SLO.TPOT, s.slo.TPOT) }

// tighter compares two limits, of which 0 is none.
func tighter(a, b time.Duration) bool { return a > 0 && (b == 0 || a < b) }

// leastPrefill is r's prefill on the worker that held the most of its prompt.
func (s *fleetStats) leastPrefill(r *request) prefillSize {
	return prefillBetween(r.bestCached, r.Tokens, s.chunkTokens)
}

// clippedPrefill is leastPrefill and the prompt's length, with an outlier cut down.
func (s *fleetStats) clippedPrefill(r *request) (size prefillSize, tokens int) {
	tokens = min(r.Tokens, max(minOutlierTokens, int(outlierFactor*s.meanPromptTokens)))
	uncached := min(tokens, r.Tokens-r.bestCached)
	return prefillBetween(tokens-uncached, tokens, s.chunkTokens), tokens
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
