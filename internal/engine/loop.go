package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	"github.com/baton-serving/baton/internal/engine/scheduler"
)

var errLeak = errors.New("KV pages or recurrent state are held although no request is left")

// Run is the step loop. It returns nil once ctx has ended and the device is idle, or
// the device's error. Either way every job then fails with [ErrStopped].
func (e *Engine) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		e.stopping.Store(true)
		signal(e.work)
	})()
	defer e.senders.keep()()
	err := e.loop(ctx)

	e.mu.Lock()
	defer e.unlock()
	e.stopped, e.launched = ErrStopped, 0
	if err != nil {
		e.stopped = fmt.Errorf("%w: %w", ErrStopped, err)
	}
	for job := range e.jobs {
		job.abort(e.stopped)
	}
	e.notifyWatchers()
	return err
}

// loop keeps a pipelined device one step ahead. A step is launched before the one in
// front of it has ended, but sampled only afterwards, when its tokens are all known.
func (e *Engine) loop(ctx context.Context) error {
	flights := [2]flight{{engine: e}, {engine: e}}
	var ahead *flight
	for turn := 0; ctx.Err() == nil; turn++ {
		next := &flights[turn%len(flights)]
		launched, err := e.launch(next)
		if err != nil {
			return err
		}
		if ahead != nil {
			err = e.finish(ahead)
		} else if !launched {
			select {
			case <-e.work:
			case <-ctx.Done():
			}
		}
		ahead = nil
		if launched {
			next.sample()
			if ahead = next; err != nil || !e.pipelined || next.speculates {
				err, ahead = errors.Join(err, e.finish(next)), nil
			}
		}
		if err != nil {
			return err
		}
	}
	if ahead != nil {
		return e.finish(ahead)
	}
	return nil
}

// launch starts the next step as f, if there is anything to run.
func (e *Engine) launch(f *flight) (bool, error) {
	e.mu.Lock()
	e.resumeMasked()
	began, evicted := e.config.Now(), e.scheduler.Usage(0).Evicted
	plan := e.scheduler.Schedule()
	if plan == nil {
		defer e.unlock()
		if e.scheduler.Leaks() {
			return false, errLeak
		}
		if e.launched == 0 {
			e.notifyWatchers() // no later step will tell of the last ones
		}
		return false, nil
	}
	f.build(plan)
	planned := e.config.Now()
	if f.evicting = 0; e.scheduler.Usage(0).Evicted != evicted {
		f.evicting = planned.Sub(began)
	}
	if e.launched++; e.launched == 1 {
		e.stepStart = planned
		e.scheduling += planned.Sub(began)
	}
	if e.worthASignal() {
		e.notifyWatchers()
	}
	e.unlock()

	f.step = e.config.Device.Launch(&f.batch)
	return true, nil
}

// finish waits for a step and hands out its tokens.
func (e *Engine) finish(f *flight) error {
	sampled, err := f.step.Wait()
	abandoned := errors.Is(err, backend.ErrAbandoned)
	if err != nil && !abandoned {
		e.stopping.Store(true)
		return fmt.Errorf("run a step: %w", err)
	}
	if e.stopping.Load() {
		return nil // the step, or the one that it builds on, may have been cut short
	}
	e.progress.Add(1)
	size := f.plan.Size
	f.plan.Abandoned = abandoned
	duration, worthASignal := e.apply(f, sampled)
	if size.PrefillTokens == 0 {
		e.masks.decodeStep = duration
	}
	if e.config.OnStep != nil && !abandoned {
		e.config.OnStep(Step{Step: loadreport.Step{Size: size, Duration: duration}, Evicting: f.evicting})
	}
	// A router takes a report without the step to mean that the step is still under way.
	if worthASignal {
		e.mu.Lock()
		defer e.unlock()
		e.notifyWatchers()
	}
	return nil
}

// apply gives a step's results to its jobs and the scheduler.
func (e *Engine) apply(f *flight, sampled []backend.Sampled) (duration time.Duration, worthASignal bool) {
	e.mu.Lock()
	defer e.unlock()
	for i := range f.parts {
		if p := &f.parts[i]; !p.job.removed.Load() { // an abandoned step has no results
			p.deliver(sampled[p.row : p.row+p.entry.Rows])
		}
	}
	e.scheduler.Finish(f.plan)
	for _, p := range f.parts {
		// A Prefill job's pages may still be read, so they wait for its owner.
		if p.job.over() && p.job.sequence.Role != scheduler.Prefill {
			p.job.remove()
		}
	}
	clear(f.parts)

	now := e.config.Now()
	duration = now.Sub(e.stepStart)
	e.busy += duration
	e.stepStart = now
	e.steps++
	e.launched--
	return duration, e.worthASignal()
}
