package placement

import (
	"math"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// prefillSize is an amount of prefill work.
type prefillSize struct {
	steps  float64
	tokens float64
	// pairs counts the query-key pairs that attention covers.
	pairs float64
}

// prefillCosts are the seconds for one unit of each field of prefillSize. None is negative.
type prefillCosts struct{ step, token, pair float64 }

func (c prefillCosts) seconds(size prefillSize) float64 {
	return c.step*size.steps + c.token*size.tokens + c.pair*size.pairs
}

// prefillBetween is the work from one position of a prompt to another, in steps of at most chunk tokens.
func prefillBetween(from, to, chunk int) prefillSize {
	tokens := float64(to - from)
	return prefillSize{
		steps:  math.Ceil(tokens / float64(chunk)),
		tokens: tokens,
		pairs:  tokens * float64(from+to+1) / 2,
	}
}

// prefillOf is the prefill work that a step did.
func prefillOf(step *batonv1.StepReport) prefillSize {
	tokens := float64(step.GetPrefillTokens())
	return prefillSize{steps: min(tokens, 1), tokens: tokens, pairs: float64(step.GetPrefillPairs())}
}

// decodeBatch is the work of one decode step.
type decodeBatch struct {
	sequences float64
	// context sums the sequences' lengths.
	context float64
}

func (b decodeBatch) plus(other decodeBatch) decodeBatch {
	return decodeBatch{sequences: b.sequences + other.sequences, context: b.context + other.context}
}

// with is the batch once r has joined it.
func (b decodeBatch) with(r *request) decodeBatch { return b.plus(singleSequence(float64(r.Tokens))) }

// decodeCosts are the seconds for a step as such, for each sequence in it, and for each token
// of context. None is negative.
type decodeCosts struct{ step, sequence, context float64 }

func (c decodeCosts) seconds(batch decodeBatch) float64 {
	return c.step + c.sequence*batch.sequences + c.context*batch.context
}

// addedSeconds is what a batch adds to a step that runs anyway.
func (c decodeCosts) addedSeconds(batch decodeBatch) float64 {
	return c.sequence*batch.sequences + c.context*batch.context
}

func singleSequence(context float64) decodeBatch { return decodeBatch{sequences: 1, context: context} }

// decodeOf is the decode work that a step did.
func decodeOf(step *batonv1.StepReport) decodeBatch {
	return decodeBatch{sequences: float64(step.GetDecodeSequences()), context: float64(step.GetDecodeContextTokens())}
}
