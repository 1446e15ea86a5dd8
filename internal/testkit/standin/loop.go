package standin

import (
	"context"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/engine/scheduler"
)

// maxCatchUp bounds the lateness that later steps make up for. An engine that was stopped for
// longer goes on at its own pace.
const maxCatchUp = 100 * time.Millisecond

// run is the step loop. A step starts when the one before it was due to end, and not when the
// timer fired, so that lateness does not add up.
func (e *Engine) run(ctx context.Context) {
	started := time.Now()
	due := started
	for e.Pass(ctx, everything) == nil {
		batch, length := e.startStep(time.Since(started))
		if batch == nil {
			select {
			case <-e.wake:
			case <-ctx.Done():
			}
			due = time.Now()
			continue
		}
		due = later(due, time.Now().Add(-maxCatchUp)).Add(length)
		if SleepUntil(ctx, due) == nil && e.Pass(ctx, everything) == nil {
			e.finishStep(batch)
		}
	}
}

// startStep takes in what has happened since the last step, and returns the next, if there is one.
func (e *Engine) startStep(age time.Duration) (*scheduler.Batch, time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range e.inbox {
		event()
	}
	clear(e.inbox)
	e.inbox = e.inbox[:0]
	if !e.faults.held[Queue] {
		for _, j := range e.arrivals {
			e.enqueue(j)
		}
		e.arrivals = nil
	}
	batch := e.scheduler.Schedule()
	if batch == nil {
		e.published = e.stats()
		return nil, 0
	}
	return batch, e.device.StepTime(age, batch.Size, e.faults.slowdown)
}

func (e *Engine) enqueue(j *Job) {
	if j.importsNothing() {
		j.reserved(0)
		return
	}
	if j.request.Role == Import && j.request.Recompute {
		j.sequence.Length-- // Commit adds the last token, which the first step then computes
	}
	e.add(j)
}

func (e *Engine) add(j *Job) {
	if err := e.scheduler.Add(&j.sequence); err != nil {
		panic(err) // the queue has no bound, and Submit has checked the length
	}
}

func (e *Engine) changed(q *scheduler.Sequence) {
	j := q.Owner.(*Job)
	if q.Role == Import && q.State() == scheduler.Waiting {
		e.imported[j] = true
	} else {
		delete(e.imported, j)
	}
	switch {
	case q.State() == scheduler.Transfer && j.progress.Reserved.IsZero():
		firstPage, _ := q.Lacking(0)
		j.reserved(firstPage * e.Limits.PageSize)
	case q.State() == scheduler.Running && j.progress.Scheduled.IsZero():
		j.progress.Scheduled = time.Now()
		if j.request.Role != Import {
			j.progress.Cached = q.Cached()
		}
		j.notify()
	}
}

func (j *Job) reserved(cached int) {
	j.progress.Reserved = time.Now()
	j.progress.Cached, j.progress.Lacking = cached, len(j.request.Prompt)-cached
	j.notify()
}

func (e *Engine) finishStep(batch *scheduler.Batch) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	unwritten := 0
	for i := range batch.Entries {
		entry := &batch.Entries[i]
		j := entry.Sequence.Owner.(*Job)
		if !entry.Samples {
			unwritten += e.Limits.pagesFor(j.sequence.Length) - e.Limits.pagesFor(entry.Start+entry.Len)
		} else if stage, held := e.faults.holds(j); held {
			e.scheduler.Pause(entry)
			e.paused[j] = stage
		} else {
			e.emit(j, e.Model.sample(j.kv, len(j.progress.Tokens), &j.request.Sampling), now)
		}
	}
	e.scheduler.Finish(batch)
	for _, entry := range batch.Entries {
		e.settle(entry.Sequence.Owner.(*Job))
	}
	e.totals.Steps++
	e.published = e.stats()
	e.published.UnwrittenPages = unwritten
}

// emit adds a token to a job. The scheduler must be told of it next, and then settle called.
func (e *Engine) emit(j *Job, token int32, now time.Time) {
	j.tokens, j.kv = append(j.tokens, token), j.kv.After(token)
	if !e.Limits.NoPrefixCache {
		j.sequence.Key.Tokens = j.tokens
	}
	p := &j.progress
	p.Tokens, p.LastToken = slices.Clip(j.tokens[len(j.request.Prompt):]), now
	if len(p.Tokens) == 1 {
		p.FirstToken = now
		e.totals.CachedTokens += p.Cached
		e.totals.ImportedTokens += p.Lacking
		e.totals.ComputedTokens += len(j.request.Prompt) - p.Cached - p.Lacking
	}
	e.totals.GeneratedTokens++
	if e.Model.stops(token, &j.request.Sampling) {
		p.Finish = Stop
	} else if len(p.Tokens) == j.request.MaxTokens {
		p.Finish = Length
	}
	j.notify()
}

// settle frees the pages of a job that its last token has finished, unless they are for export.
func (e *Engine) settle(j *Job) {
	if j.progress.Finish == "" {
		return
	}
	e.totals.Finished++
	if j.request.Role == Export {
		j.progress.Pages = slices.Clone(j.sequence.Pages(0))
	} else {
		e.scheduler.Remove(&j.sequence)
	}
}
