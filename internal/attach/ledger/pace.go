package ledger

import "time"

// Every step gives each running stream a token, so the gaps of any one stream are the steps. With
// speculation they are the time per token, which is what placement needs to know.

const (
	// gapMemory is counted in gaps. Averaging undoes jitter, which moves time from one gap to the next.
	gapMemory = 4
	// A gap of over longGapPercent of the usual one has a prompt in it.
	longGapPercent = 130
	// A pacer is replaced once another stream has waited through stalledSteps steps without it.
	stalledSteps = 8
	// Work that seems to take under one part in implausible of its usual time was done earlier, and seen late.
	implausible = 4
)

// pace follows the decode steps.
type pace struct {
	// pacer is the stream whose gaps are timed, or nil.
	pacer *Entry
	// midGap is the middle of the last gap that was counted as a step.
	midGap time.Duration
	// others counts the events of other streams since the pacer's last.
	others int
	// step is the recent time of a step without prompt tokens, and gaps how many it has been told from.
	step time.Duration
	gaps int
	// untimed is what is left of the last gap that was not timed. Tokens that were held up in it
	// come in a burst, whose gaps are no steps.
	untimed time.Duration
}

func (p *pace) leave(e *Entry) {
	if p.pacer == e {
		p.pacer = nil
	}
}

// stepEnd is when the step that is under way should end, or 0 if there is none.
func (p *pace) stepEnd() time.Duration {
	if p.pacer == nil {
		return 0
	}
	return p.pacer.lastToken + p.step
}

// tick takes in more tokens of a running stream.
func (l *Ledger) tick(now time.Duration, e *Entry, count int) {
	p := &l.pace
	// The gap after an imported first token may hold a wait for the batch.
	if count == 0 || e.generated == 0 || e.generated == 1 && e.attempt.Role == Decode {
		return
	}
	if p.pacer != e {
		// The pacer may have been retracted.
		if p.others++; p.pacer != nil && p.others <= stalledSteps*l.running {
			return
		}
		p.pacer, p.others = e, 0
		if e.lastToken < p.midGap {
			return // the last pacer has counted this step
		}
	}
	p.others, p.midGap = 0, (e.lastToken+now)/2

	decode := step{offlineSequences: l.runningOffline}
	decode.sequences, decode.context = l.batch()
	gap := (now - e.lastToken) / time.Duration(count)
	switch {
	case len(l.prompts.queue) > 0:
		l.prompts.noteGap(e.lastToken, p.gaps == 0 || 100*gap > longGapPercent*p.step)
		p.untimed = max(gap, p.untimed-p.step)
	case l.prompts.lastEnd >= e.lastToken:
		p.untimed = max(gap, p.untimed-p.step)
	case p.untimed > p.step && gap < p.step/implausible:
		p.untimed -= p.step
	default:
		p.untimed = 0
		p.gaps++
		p.step += (gap - p.step) / time.Duration(min(p.gaps, gapMemory))
		decode.duration = p.step
	}
	// A step without a duration teaches nothing, and still tells routers how far each stream has come.
	for range min(count, keptSteps) {
		l.addStep(decode)
	}
}

// noteGap takes in a gap between tokens that began at a time. Until one is long, the prompts are still waiting.
func (p *prompts) noteGap(began time.Duration, long bool) {
	if !p.begun {
		p.since = max(p.since, began)
	}
	p.begun = p.begun || long
}

// batch is the sequences that decode, of all the engine's clients, and the sum of their lengths.
func (l *Ledger) batch() (sequences, context int) {
	return l.running + l.polled.others.running, l.runningTokens + l.polled.others.tokens
}
