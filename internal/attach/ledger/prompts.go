package ledger

import (
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// An engine computes prompts in order, so the time from one prompt's end to the next one's is the
// work of the second. The exception is a prompt that was there in time to share the other's last
// step, for nothing shows how much of it did. Such prompts are timed together, as one stretch.

const (
	// A stretch of longChunks is reported even if a step straddles its ends, as that matters little by then.
	longChunks = 6
	// sendingTime is how much later than another a prompt may be sent, and still start with it.
	sendingTime = 3 * time.Millisecond
	// perTokenMemory is counted in stretches.
	perTokenMemory = 8
)

// prompts is the engine's queue of prompts.
type prompts struct {
	// queue has the entries in state computing, in the order sent.
	queue []*Entry
	// since is when the engine turned to the first of them, at the earliest.
	since time.Duration
	// begun says that a long gap between tokens has shown the engine to be at work on that one.
	begun bool
	// lastEnd is when a prompt last left the queue.
	lastEnd time.Duration
	stretch stretch
	// perToken is the recent time of a prompt token, in seconds, from so many stretches. Before
	// the first it is 0, since routers would hold work back for a guess that is too high.
	perToken  float64
	stretches int
}

// stretch sums the prompts that have ended since the last report of one.
type stretch struct {
	step
	// straddled says that some of its work may have been done before it.
	straddled bool
	// queued says that it waited behind another, and so may have shared a step against all signs.
	queued bool
	// spoilt says that it has work of an unknown size.
	spoilt bool
}

func (l *Ledger) queuePrompt(now time.Duration, e *Entry) {
	e.state = computing
	e.sentAt = now
	p := &l.prompts
	if len(p.queue) == 0 {
		p.since, p.begun = max(now, l.pace.stepEnd()), false
		p.stretch = stretch{}
	}
	p.queue = append(p.queue, e)
}

// hidden reports that nothing shows the end of e's prompt, as an unseen answer follows it.
func (l *Ledger) hidden(e *Entry) bool {
	return e.attempt.Silent && e.attempt.Role != Prefill && l.generates
}

// teaches reports that e's tokens say how much work its prompt is, and that its end is seen.
func (l *Ledger) teaches(e *Entry) bool {
	return !l.hidden(e) && (!e.attempt.Forwarded || l.standInsTeach)
}

// finishPrompt takes in the end of a prompt, and the engine's own times for it, if any.
func (l *Ledger) finishPrompt(now time.Duration, e *Entry, stages map[stage.Stage]time.Duration) {
	p, s := &l.prompts, &l.prompts.stretch
	for p.queue[0] != e && l.hidden(p.queue[0]) {
		l.assumeComputed(p.since, p.queue[0])
	}
	end := now - stages[stage.PrefillTransfer]
	start := max(p.since, e.sentAt)
	if forward := stages[stage.PrefillForward]; forward > 0 {
		start = max(start, end-forward)
	}
	took := max(0, end-start)
	chunks := l.addToStretch(e, took)

	p.queue = without(p.queue, e)
	p.since, p.begun, p.lastEnd = max(p.since, end), false, now
	lastStep := end - took/time.Duration(chunks)
	shared := len(p.queue) > 0 && p.queue[0].sentAt <= lastStep+sendingTime
	long := s.prefillTokens >= longChunks*int(l.capacity.GetMaxStepTokens())
	if shared && !long {
		return
	}
	perToken := s.duration.Seconds() / float64(s.prefillTokens)
	doneEarlier := s.queued && !long && perToken < p.perToken/implausible
	if !s.spoilt && !doneEarlier && s.duration > 0 && (long || !s.straddled) {
		p.stretches++
		p.perToken += (perToken - p.perToken) / float64(min(p.stretches, perTokenMemory))
		l.addStep(s.step)
	}
	*s = stretch{straddled: shared, queued: true}
}

// addToStretch counts a prompt that took some time, and returns the number of its chunks.
func (l *Ledger) addToStretch(e *Entry, took time.Duration) (chunks int) {
	s := &l.prompts.stretch
	tokens := max(1, e.attempt.Tokens-e.cached)
	pairs := tokens*e.cached + tokens*(tokens+1)/2
	chunks = (tokens-1)/int(l.capacity.GetMaxStepTokens()) + 1
	s.duration += took
	s.spoilt = s.spoilt || !l.teaches(e)
	s.prefillTokens += tokens
	s.prefillPairs += pairs
	if e.attempt.Offline {
		s.offlineTokens += tokens
		s.offlinePairs += pairs
	}
	// A prompt that took no time of its own ended with the one before.
	if l.mixes && (took > sendingTime || s.duration == took) {
		sequences, context := l.batch()
		s.sequences += chunks * sequences
		s.context += chunks * context
	}
	return chunks
}

// abandonPrompt takes a prompt off the queue whose end was not seen.
func (l *Ledger) abandonPrompt(now time.Duration, e *Entry) {
	p := &l.prompts
	if p.queue[0] == e {
		p.since, p.begun = now, false
		p.stretch.spoilt = true
	}
	p.queue = without(p.queue, e)
	p.lastEnd = now
}

// settle starts the attempts whose hidden prompts have had the usual time.
func (l *Ledger) settle(now time.Duration) {
	p := &l.prompts
	for len(p.queue) > 0 && l.hidden(p.queue[0]) {
		e := p.queue[0]
		end := max(p.since, e.sentAt) + time.Duration(p.perToken*float64(e.attempt.Tokens-e.cached)*float64(time.Second))
		if now < end {
			return
		}
		l.assumeComputed(end, e)
	}
}

func (l *Ledger) assumeComputed(end time.Duration, e *Entry) {
	l.abandonPrompt(end, e)
	l.startRunning(e)
}
