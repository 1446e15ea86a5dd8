package placement

import (
	"math"
	"slices"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxReportLag bounds how long before its report a step is taken to have ended.
const maxReportLag = 0.03

// backlog is the prefill work ahead of a newcomer at one worker. Reports count it in
// tokens, but a token's cost depends on its position, which only the router's own
// requests tell.
type backlog struct {
	// requests are this router's, in order, until their first token.
	requests []*request
	// tokens and seconds are all that is left, from the start of the current step. While tokens
	// is 0, the worker is idle and the times mean nothing.
	tokens  int
	seconds float64
	// hasOthers says that some of it belongs to another router, or to a retraction.
	hasOthers bool
	// stepStart and stepSeconds are the estimated start and length of the current step.
	stepStart, stepSeconds float64
}

func (b *backlog) idle() bool { return b.tokens == 0 }

// remaining is the time until the worker has no prompt left to compute. A step that
// overruns is expected to go on for as long again, so a stalled worker looks ever busier.
func (b *backlog) remaining(now float64) float64 {
	if b.idle() {
		return 0
	}
	thisStep := math.Abs(b.stepStart + b.stepSeconds - now)
	laterSteps := max(0, b.seconds-b.stepSeconds)
	return thisStep + laterSteps
}

func (b *backlog) add(now float64, r *request, w *worker) {
	wasIdle := b.idle()
	b.requests = append(b.requests, r)
	b.tokens += r.Tokens - r.cached
	b.seconds += w.prefillTime(r.cached, r.Tokens)
	if wasIdle {
		b.beginStep(now+w.overhead.value, b.tokens, b.seconds, w)
	}
}

func (b *backlog) remove(r *request) {
	if !slices.Contains(b.requests, r) {
		return
	}
	b.requests = without(b.requests, r)
	if len(b.requests) == 0 && !b.hasOthers {
		b.tokens = 0
		b.seconds = 0
	}
}

// beginStep starts a step on the first chunk of some tokens that take seconds in all.
func (b *backlog) beginStep(start float64, tokens int, seconds float64, w *worker) {
	chunkShare := min(1, float64(w.chunkTokens())/float64(max(tokens, 1)))
	b.stepStart = start
	b.stepSeconds = seconds * chunkShare
}

// reconcile takes the tokens that a report says are pending to be the last ones of this
// router's requests, and any beyond those to be like the average prompt's.
func (b *backlog) reconcile(now float64, report *batonv1.LoadReport, w *worker) {
	wasIdle := b.idle()
	seenTokens := int(report.GetPendingPrefillTokens())
	unexplained := seenTokens
	var unseenTokens int
	var seenSeconds, unseenSeconds float64
	for _, r := range slices.Backward(b.requests) {
		uncached := r.Tokens - r.cached
		if slices.Contains(w.unseen, r) {
			unseenTokens += uncached
			unseenSeconds += w.prefillTime(r.cached, r.Tokens)
		} else if pending := min(unexplained, uncached); pending > 0 {
			seenSeconds += w.prefillTime(r.Tokens-pending, r.Tokens)
			unexplained -= pending
		}
	}
	b.hasOthers = unexplained > 0
	if b.hasOthers {
		seenSeconds += w.averageTokensTime(unexplained)
	}
	b.tokens = seenTokens + unseenTokens
	b.seconds = seenSeconds + unseenSeconds

	switch {
	case wasIdle:
		b.beginStep(now, seenTokens, seenSeconds, w)
	case len(report.GetSteps()) == 0:
		// The same step is still under way.
		b.stepSeconds = min(b.stepSeconds, b.seconds)
	case seenTokens == 0:
		b.beginStep(now, unseenTokens, unseenSeconds, w)
	default:
		b.beginStep(b.endOfSteps(now, report.GetSteps()), seenTokens, seenSeconds, w)
	}
}

// endOfSteps estimates when the last of a report's steps ended.
func (b *backlog) endOfSteps(now float64, steps []*batonv1.StepReport) float64 {
	ended := b.stepStart
	for _, step := range steps {
		ended += stepSeconds(step)
	}
	return min(max(ended, now-maxReportLag), now)
}

// averageTokensTime is the time to prefill tokens whose positions are unknown.
func (w *worker) averageTokensTime(tokens int) float64 {
	mean := w.stats.meanPrefill
	size := prefillBetween(0, tokens, w.chunkTokens())
	size.pairs = size.tokens * mean.pairs / max(mean.tokens, 1)
	return w.prefillCosts().seconds(size)
}
