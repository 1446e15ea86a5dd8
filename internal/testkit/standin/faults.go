package standin

import (
	"context"
	"maps"
)

// Stage is a point at which a test can hold requests. A held request can still be aborted, and
// those in other stages go on. A face may name stages of its own, and call Pass at them.
type Stage string

// The stages that every face has.
const (
	// Queue is before the scheduler, where a request has no pages.
	Queue Stage = "queue"
	// Prefill is before the first token of a prompt that is computed here.
	Prefill Stage = "prefill"
	// Transfer is while KV moves, on either side. The faces call Pass for it.
	Transfer Stage = "transfer"
	// Decode is after the number of tokens that was given to HoldAfter.
	Decode Stage = "decode"

	// everything is the step loop itself.
	everything Stage = "everything"
)

// faults is what the controls have set.
type faults struct {
	slowdown float64
	held     map[Stage]bool
	// after is how many tokens a request has when Decode holds it.
	after int
	// passing counts the calls of Pass that wait, and changed is closed to wake them.
	passing map[Stage]int
	changed chan struct{}
}

func newFaults(slowdown float64) faults {
	return faults{slowdown: slowdown, held: map[Stage]bool{}, passing: map[Stage]int{}, changed: make(chan struct{})}
}

// holds reports whether a job's next token is held back, and by which stage.
func (f *faults) holds(j *Job) (Stage, bool) {
	generated := len(j.progress.Tokens)
	if f.held[Prefill] && generated == 0 && j.request.Role != Import {
		return Prefill, true
	}
	return Decode, f.held[Decode] && generated >= f.after
}

// Pass waits while a stage is held. It returns the context's error, if that has one.
func (e *Engine) Pass(ctx context.Context, stage Stage) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.faults.held[stage] && ctx.Err() == nil {
		changed := e.faults.changed
		e.faults.passing[stage]++
		e.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		e.mu.Lock()
		e.faults.passing[stage]--
	}
	return ctx.Err()
}

// setHold changes a hold, and lets go of every request. Those that are still held stop again.
func (e *Engine) setHold(stage Stage, held bool, after int) {
	e.mu.Lock()
	e.faults.held[stage] = held
	if stage == Decode {
		e.faults.after = after
	}
	close(e.faults.changed)
	e.faults.changed = make(chan struct{})
	e.mu.Unlock()
	e.post(func() {
		for j := range e.paused {
			e.scheduler.Resume(&j.sequence)
		}
		clear(e.paused)
	})
}

func (e *Engine) setSlowdown(factor float64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.faults.slowdown = factor
}

// State is an engine as it is now, which its own gauges may not show yet.
type State struct {
	Stats
	// Held counts the requests that wait at each held stage.
	Held map[Stage]int
}

func (e *Engine) state() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	held := maps.Clone(e.faults.passing)
	delete(held, everything)
	held[Queue] += len(e.arrivals)
	for _, stage := range e.paused {
		held[stage]++
	}
	return State{Stats: e.stats(), Held: held}
}
