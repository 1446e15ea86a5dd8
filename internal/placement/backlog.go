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
	// tokens and seconds are all that is left, from the start of the current step.
	tokens  int
	seconds float64
	// foreign says that some of it belongs to another router, or to a retraction.
	foreign                bool
	stepStart, stepSeconds float64
}

// remaining is the time until the worker has no prompt left to compute. A step that
// overruns is expected to go on for as long again, so a stalled worker looks ever busier.
func (b *backlog) remaining(now float64) float64 {
	if b.tokens == 0 {
		return 0
	}
	return math.Abs(b.stepStart+b.stepSeconds-now) + max(0, b.seconds-b.stepSeconds)
}

func (b *backlog) add(now float64, r *request, w *worker) {
	idle := b.tokens == 0
	b.requests = append(b.requests, r)
	b.tokens += r.Tokens - r.cached
	b.seconds += w.prefillTime(r.cached, r.Tokens)
	if idle {
		b.beginStep(now+w.overhead.value, b.tokens, b.seconds, w)
	}
}

func (b *backlog) remove(r *request) {
	if !slices.Contains(b.requests, r) {
		return
	}
	if b.requests = without(b.requests, r); len(b.requests) == 0 && !b.foreign {
		b.tokens, b.seconds = 0, 0
	}
}

func (b *backlog) beginStep(start float64, tokens int, seconds float64, w *worker) {
	b.stepStart, b.stepSeconds = start, seconds*min(1, float64(w.chunkTokens())/float64(max(tokens, 1)))
}

// reconcile takes the tokens that a report says are pending to be the last ones of this
// router's requests, and any beyond those to be like the average prompt's.
func (b *backlog) reconcile(now float64, report *batonv1.LoadReport, w *worker) {
	idle, pending := b.tokens == 0, int(report.GetPendingPrefillTokens())
	var seenSeconds, unseenSeconds float64
	left, unseenTokens := pending, 0
	for _, r := range slices.Backward(b.requests) {
		if slices.Contains(w.unseen, r) {
			unseenTokens += r.Tokens - r.cached
			unseenSeconds += w.prefillTime(r.cached, r.Tokens)
		} else if own := min(left, r.Tokens-r.cached); own > 0 {
			seenSeconds += w.prefillTime(r.Tokens-own, r.Tokens)
			left -= own
		}
	}
	if b.foreign = left > 0; b.foreign {
		costs, prompt := w.prefillCosts(), w.fleet.prompt
		sizes := prefillSizes(0, left, w.chunkTokens())
		sizes[2] = sizes[1] * prompt[2] / max(prompt[1], 1)
		seenSeconds += costs.dot(sizes)
	}
	b.tokens, b.seconds = pending+unseenTokens, seenSeconds+unseenSeconds

	ended := b.stepStart
	for _, step := range report.GetSteps() {
		ended += float64(step.GetDurationNanos()) / 1e9
	}
	switch {
	case idle:
		b.beginStep(now, pending, seenSeconds, w)
	case len(report.GetSteps()) == 0:
		b.stepSeconds = min(b.stepSeconds, b.seconds)
	case pending == 0:
		b.beginStep(now, unseenTokens, unseenSeconds, w)
	default:
		b.beginStep(min(max(ended, now-maxReportLag), now), pending, seenSeconds, w)
	}
}
