package placement

import (
	"slices"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// An attached worker stands in front of another engine, and differs from Baton's own in four ways.
//
//   - Its steps are inferred. One with prompt tokens stands for all the chunks up to the end of a prompt.
//   - It computes prompts in order, and offline work is like any other to it.
//   - The first token of a split request comes from the decode worker (handoff.go).
//   - As a decode worker it may be unable to compute a prompt.

func (w *worker) attached() bool { return w.Engine != nil }

// computes reports that a decode worker can run r without a prefill worker.
func (w *worker) computes(r *request) bool { return r.Unsplit || !w.Engine.GetNeedsPrefill() }

// setAdapters gives the worker the features of its LoRA adapters.
func (w *worker) setAdapters(names []string) {
	if slices.Equal(names, w.adapters) {
		return
	}
	w.Features = slices.Clone(w.Features[:len(w.Features)-len(w.adapters)])
	w.adapters = slices.Clone(names)
	for _, name := range names {
		w.Features = append(w.Features, feature.Adapter(name))
	}
}

// prefillIn is the prefill work of a reported step.
func (w *worker) prefillIn(step *batonv1.StepReport) prefillSize {
	size := prefillOf(step)
	if w.attached() {
		size.steps = prefillBetween(0, int(step.GetPrefillTokens()), w.chunkTokens()).steps
	}
	return size
}

// tokensIn is how many tokens of answers a reported step brought, online and offline. An
// attached worker has reported those of a step with prompt tokens already.
func (w *worker) tokensIn(step *batonv1.StepReport) (all, offline int) {
	if w.attached() && step.GetPrefillTokens() > 0 {
		return 0, 0
	}
	return int(step.GetDecodeSequences()), int(step.GetOfflineDecodeSequences())
}

// untilPromptEnds is the time until an attached worker next shows progress, given a backlog of some
// tokens that take seconds in all. That is the end of the first prompt, whose last chunk the others fill.
func (w *worker) untilPromptEnds(tokens int, seconds float64, first *request) float64 {
	if first == nil || tokens <= first.pending {
		return seconds
	}
	room := (w.chunkTokens() - first.pending%w.chunkTokens()) % w.chunkTokens()
	return first.pendingSeconds + (seconds-first.pendingSeconds)*min(1, float64(room)/float64(tokens-first.pending))
}

// joinSteps is how many decode steps early an attached engine is sent its next prompt. The end of
// the last one is known only to about a step, and a prompt that just misses it leaves a step unfilled.
const joinSteps = 1.5

// joinTime is that in seconds, and 0 for any other worker.
func (w *worker) joinTime() float64 {
	if !w.attached() || w.Role != stage.Decode {
		return 0
	}
	return joinSteps * w.stepTime()
}

// firmOffline is the offline work that does not give up its slots and pages.
func (w *worker) firmOffline() (sequences, kvTokens int) {
	if !w.attached() {
		return 0, 0
	}
	return w.offline.sequences(), w.offline.kvTokens()
}

// unobserved reports that a placed request should have tokens by now, and shows none because its
// reply is forwarded whole.
func (r *request) unobserved(now float64) bool {
	return r.state == dispatched && r.firstToken < now && slices.Contains(r.Needs, feature.Forward)
}

// waitsForPrefillWorker reports that r, which has no candidates, lacks only a prefill worker.
func (p *Placer) waitsForPrefillWorker(r *request) bool {
	return !r.splittable && slices.ContainsFunc(p.decodes, func(w *worker) bool { return w.ready && w.fits(r) && !w.computes(r) })
}
