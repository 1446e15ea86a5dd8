package ledger

import (
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
)

// An engine computes prompts in order, so the time from one prompt's end to the next one's is the
// work of the second. That stretch is reported as one step, however many chunks it had.

const (
	// Prompts that shared a step are answered within burstShare of its time, bounded by minBurst and maxBurst.
	burstShare = 4
	minBurst   = 3 * time.Millisecond
	maxBurst   = 250 * time.Millisecond
	// guessedPerToken stands in for the time of a prompt token, in seconds, until one has been timed.
	guessedPerToken = 1e-4
	// perTokenMemory is counted in stretches.
	perTokenMemory = 8
)

// prompts is the engine's queue of prompts.
type prompts struct {
	// queue has the entries in state computing, in the order sent.
	queue []*Entry
	// since is when the engine turned to the first of them, at the earliest.
	since time.Duration
	// begun says that a long gap between tokens has shown the engine to be at work on them.
	begun bool
	// spoilt says that the time from since on has work of an unknown size.
	spoilt bool
	// lastEnd is when a prompt last left the queue.
	lastEnd time.Duration
	// last is the latest stretch. While it is open, other prompts may turn out to have ended with it.
	last stretch
	// perToken is the recent time of a prompt token, in seconds.
	perToken float64
}

// stretch is a time in which the engine computed prompts.
type stretch struct {
	step
	open, spoilt bool
	start, end   time.Duration
	// closesAt is the latest that a prompt of its last step is answered.
	closesAt time.Duration
	// latestStart is the greatest startsAt of its prompts.
	latestStart time.Duration
}

// add counts the tokens of a prompt between two positions.
func (s *stretch) add(e *Entry, from, to int) {
	tokens := max(0, to-from)
	pairs := tokens*from + tokens*(tokens+1)/2
	s.prefillTokens += tokens
	s.prefillPairs += pairs
	if e.attempt.Offline {
		s.offlineTokens += tokens
		s.offlinePairs += pairs
	}
}

func (l *Ledger) queuePrompt(now time.Duration, e *Entry) {
	e.state = computing
	e.startsAt = now
	p := &l.prompts
	if len(p.queue) == 0 {
		p.turnToNext(max(now, l.pace.stepEnd()))
	}
	p.queue = append(p.queue, e)
}

func (p *prompts) turnToNext(now time.Duration) {
	p.since = now
	p.begun, p.spoilt = false, false
}

// teaches reports that e's tokens say how much work its prompt is.
func (l *Ledger) teaches(e *Entry) bool {
	seenToEnd := !e.attempt.Silent || e.attempt.Role == Prefill
	return seenToEnd && (!e.attempt.Forwarded || l.standInsTeach)
}

// finishPrompt takes in the end of a prompt, and the engine's own times for it, if any.
func (l *Ledger) finishPrompt(now time.Duration, e *Entry, stages map[stage.Stage]time.Duration) {
	l.settle(now)
	p, s := &l.prompts, &l.prompts.last
	at := slices.Index(p.queue, e)
	if at < 0 {
		return
	}
	end := max(now-stages[stage.PrefillTransfer], e.startsAt)
	if s.open && e.startsAt >= s.end {
		l.closeStretch()
	}
	if !s.open {
		start := max(p.since, e.startsAt)
		if forward := stages[stage.PrefillForward]; forward > 0 {
			start = max(start, end-forward)
		}
		*s = stretch{open: true, start: start, closesAt: now + min(max((end-start)/burstShare, minBurst), maxBurst)}
		if l.mixes {
			s.sequences, s.context = l.batch()
		}
	}
	s.end = max(s.end, end)
	s.latestStart = max(s.latestStart, e.startsAt)
	s.spoilt = s.spoilt || p.spoilt || !l.teaches(e)
	s.add(e, e.cached+e.credited, e.attempt.Tokens)

	p.queue = slices.Delete(p.queue, at, at+1)
	p.lastEnd = now
	p.turnToNext(s.end)
	if len(p.queue) == 0 || !l.mayHaveShared(p.queue[0]) {
		l.closeStretch()
	}
}

// mayHaveShared reports that e was there when the last step of the open stretch began.
func (l *Ledger) mayHaveShared(e *Entry) bool {
	s := &l.prompts.last
	steps := time.Duration(l.chunksOf(s.prefillTokens))
	return e.startsAt <= s.end-(s.end-s.start)/steps+minBurst
}

func (l *Ledger) chunksOf(tokens int) int {
	return max(tokens-1, 0)/int(l.capacity.GetMaxStepTokens()) + 1
}

func (l *Ledger) closeStretch() {
	p, s := &l.prompts, &l.prompts.last
	s.open = false
	if len(p.queue) > 0 {
		l.creditNext(p.queue[0])
	}
	if s.spoilt || s.end <= s.start || s.prefillTokens == 0 {
		return
	}
	s.duration = s.end - s.start
	s.sequences *= l.chunksOf(s.prefillTokens)
	s.context *= l.chunksOf(s.prefillTokens)
	p.perToken += (s.duration.Seconds()/float64(s.prefillTokens) - p.perToken) / perTokenMemory
	l.addStep(s.step)
}

// creditNext gives the open stretch the tokens of the next prompt that filled its last chunk.
func (l *Ledger) creditNext(next *Entry) {
	s := &l.prompts.last
	if !l.mayHaveShared(next) && next.startsAt >= s.latestStart {
		return
	}
	if next.startsAt < s.latestStart || !l.teaches(next) {
		// It was passed or its size is unknown, so there is no telling how much of it is done.
		s.spoilt, l.prompts.spoilt = true, true
		return
	}
	room := l.chunksOf(s.prefillTokens)*int(l.capacity.GetMaxStepTokens()) - s.prefillTokens
	// Had all of it fitted, it would have ended too. So it came too late after all.
	if from := next.cached + next.credited; from+room < next.attempt.Tokens {
		s.add(next, from, from+room)
		next.credited += room
	}
}

// abandonPrompt takes a prompt off the queue whose end was not seen.
func (l *Ledger) abandonPrompt(now time.Duration, e *Entry) {
	p := &l.prompts
	if p.queue[0] == e {
		p.turnToNext(now)
		p.spoilt = true
	}
	p.queue = without(p.queue, e)
	p.lastEnd = now
}

// settle draws the conclusions that need only time to pass.
func (l *Ledger) settle(now time.Duration) {
	p := &l.prompts
	if p.last.open && now > p.last.closesAt {
		l.closeStretch()
	}
	for len(p.queue) > 0 {
		// Nothing shows the end of a silent prompt, so it is given the usual time.
		e := p.queue[0]
		usual := time.Duration(p.perToken * float64(e.attempt.Tokens-e.cached) * float64(time.Second))
		if !e.attempt.Silent || e.attempt.Role == Prefill || now < p.since+usual {
			return
		}
		l.abandonPrompt(p.since+usual, e)
		l.startRunning(e)
	}
}
