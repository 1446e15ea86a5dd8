package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxReportLag bounds how long before its report a step is taken to have ended.
const maxReportLag = 0.03

// backlog is the online prefill work at one worker. Reports count it in
// tokens, but a token's cost depends on its position, which only the router's own
// requests tell.
type backlog struct {
	// requests are this router's, in the order that they are computed in, until their first token.
	requests []*request
	// tokens and seconds are all that is left, from the start of the current step. While tokens
	// is 0, the worker is idle and the times mean nothing.
	tokens  int
	seconds float64
	// othersSeconds of it belong to another router or to a retraction, whose prompts are taken to have othersRank.
	othersSeconds float64
	othersRank    rank
	// stepping is the request that the current step begins with, or nil if that is not this router's.
	stepping *request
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
	r.setPending(r.Tokens-r.cached, w)
	r.mostPending = r.pending
	newcomer := w.rankOf(r, r.pending)
	at := len(b.requests)
	for ; at > 0; at-- {
		passed := b.requests[at-1]
		if newcomer.compare(w.rankOf(passed, passed.pending)) >= 0 {
			break
		}
		// Or else the next report's tokens would be put down to it, and not to the newcomer.
		passed.mostPending = passed.pending
	}
	b.requests = slices.Insert(b.requests, at, r)
	b.tokens += r.pending
	b.seconds += r.pendingSeconds
	if wasIdle {
		b.beginStep(now+w.overhead.value, b.tokens, b.seconds, r, w)
	}
}

func (r *request) setPending(tokens int, w *worker) {
	r.pending = tokens
	r.pendingSeconds = w.prefillTime(r.Tokens-tokens, r.Tokens)
}

func (b *backlog) remove(r *request) {
	if !slices.Contains(b.requests, r) {
		return
	}
	b.requests = without(b.requests, r)
	if len(b.requests) == 0 && b.othersSeconds == 0 {
		b.tokens = 0
		b.seconds = 0
	}
}

// beginStep starts a step on the first chunk of some tokens that take seconds in all, and that
// begin with a request's, unless that is nil.
func (b *backlog) beginStep(start float64, tokens int, seconds float64, first *request, w *worker) {
	b.stepStart = start
	b.stepping = first
	b.stepSeconds = seconds * min(1, float64(w.chunkTokens())/float64(max(tokens, 1)))
	if w.attached() {
		b.stepSeconds = w.untilPromptEnds(tokens, seconds, first)
	}
	if first == nil || w.attached() {
		return
	}
	position := first.Tokens - first.pending
	chunk := w.chunkAt(position, first.yields)
	b.stepSeconds = seconds * min(1, float64(chunk)/float64(max(tokens, 1)))
	if first.pending > chunk {
		// The chunks of a long prompt differ too much for their mean.
		b.stepSeconds = min(seconds, w.prefillTime(position, position+chunk))
	}
}

// reconcile takes the tokens that a report says are pending to be the last ones of this
// router's requests, and any beyond those to be like the average prompt's.
func (b *backlog) reconcile(now float64, steps []*batonv1.StepReport, w *worker) {
	wasIdle, tokensBefore := b.idle(), b.tokens
	seenTokens := w.reported.pendingTokens
	unexplained := seenTokens
	var unseenTokens, seenRequests int
	var seenSeconds, unseenSeconds float64
	var firstSeen, firstUnseen *request
	for _, r := range slices.Backward(b.requests) {
		if slices.Contains(w.unseen, r) {
			r.setPending(r.Tokens-r.cached, w)
			unseenTokens += r.pending
			unseenSeconds += r.pendingSeconds
			firstUnseen = r
			continue
		}
		r.setPending(min(unexplained, r.mostPending), w)
		if r.pending > 0 {
			seenSeconds += r.pendingSeconds
			seenRequests++
			unexplained -= r.pending
			firstSeen = r
		}
	}
	b.othersSeconds = 0
	if unexplained > 0 {
		b.othersSeconds = w.averageTokensTime(unexplained)
		b.othersRank = w.plainRank(0, unexplained/max(1, w.reportedPrompts()-seenRequests))
		seenSeconds += b.othersSeconds
		if firstSeen != nil && b.othersRank.compare(w.rankOf(firstSeen, firstSeen.pending)) <= 0 {
			firstSeen = nil
		}
	}
	b.tokens = seenTokens + unseenTokens
	b.seconds = seenSeconds + unseenSeconds

	stepped := len(steps) > 0
	if w.attached() {
		// Its steps are reported late, but the end of a prompt shows at once.
		stepped = cmp.Or(firstSeen, firstUnseen) != b.stepping || b.stepping == nil && (b.tokens < tokensBefore || slices.ContainsFunc(steps, hasPrompt))
	}
	switch {
	case wasIdle:
		b.beginStep(now, seenTokens, seenSeconds, firstSeen, w)
	case !stepped:
		// The same step is still under way.
		b.stepSeconds = min(b.stepSeconds, b.seconds)
	case seenTokens == 0:
		b.beginStep(now, unseenTokens, unseenSeconds, firstUnseen, w)
	case w.attached():
		b.beginStep(now, seenTokens, seenSeconds, firstSeen, w)
	default:
		b.beginStep(b.endOfSteps(now, steps), seenTokens, seenSeconds, firstSeen, w)
	}
}

func hasPrompt(step *batonv1.StepReport) bool { return step.GetPrefillTokens() > 0 }

// reportedPrompts is about how many prompts the last report's pending tokens belong to. On a
// decode worker, the running requests are nearly all past their prompts.
func (w *worker) reportedPrompts() int {
	if w.Role == stage.Decode {
		return w.reported.queued + 1
	}
	return w.reported.queued + w.reported.running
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
