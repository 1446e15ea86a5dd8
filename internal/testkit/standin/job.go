package standin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
)

// Role is the part of a request that an engine runs.
type Role = scheduler.Role

// The roles.
const (
	Local Role = scheduler.Local
	// Export computes the prompt and one token, and holds the pages until Close.
	Export Role = scheduler.Prefill
	// Import reserves pages for the prompt, and decodes after Commit.
	Import Role = scheduler.Decode
)

// Request is one sequence to generate.
type Request struct {
	Role   Role
	Prompt []int32
	// Adapter changes the KV, and so the tokens. A face adds what else does, such as images.
	Adapter string
	// Salt only keeps prefixes apart.
	Salt string
	// Priority orders the queue, lowest first.
	Priority  int64
	MaxTokens int
	// Score asks for the prompt's logprobs, which rules out the prefix cache.
	Score bool
	// Recompute makes an Import compute the prompt's last token again, and sample its own first one.
	Recompute bool
	Sampling  Sampling
}

// Finish is why a job ended.
type Finish string

// The reasons.
const (
	Length Finish = "length"
	Stop   Finish = "stop"
	Abort  Finish = "abort"
)

// Progress is what a job has done so far. A time is zero until its event.
type Progress struct {
	// Tokens is the whole output, with the token that stopped it. Do not change it.
	Tokens []int32
	Finish Finish
	// KV is that of the prompt.
	KV KV
	// Cached is how much of the prompt the prefix cache had, and Lacking how much an Import must be sent.
	Cached, Lacking int
	// Pages are those that an Export holds.
	Pages []int32
	// Only an Import is Reserved and Committed.
	Queued, Reserved, Committed, Scheduled, FirstToken, LastToken time.Time
}

// Job is a submitted request. One goroutine at a time may wait for it.
type Job struct {
	engine  *Engine
	request Request
	changed chan struct{}
	closed  sync.Once

	// The engine's lock guards the rest.
	sequence scheduler.Sequence
	progress Progress
	// tokens is the prompt and the output, and kv theirs.
	tokens []int32
	kv     KV
}

// Submit queues a request. The scheduler sees it when the step under way has ended.
func (e *Engine) Submit(request Request) (*Job, error) {
	prompt := len(request.Prompt)
	if request.Role == Export {
		request.MaxTokens = 1
	}
	if prompt == 0 || request.MaxTokens < 1 || prompt+request.MaxTokens > e.Limits.Context {
		return nil, fmt.Errorf("a context of %d cannot have %d prompt tokens and %d more", e.Limits.Context, prompt, request.MaxTokens)
	}
	j := &Job{engine: e, request: request, changed: make(chan struct{}, 1), tokens: slices.Clip(request.Prompt)}
	j.sequence = scheduler.Sequence{
		Role: request.Role, Length: prompt, MaxLength: prompt + request.MaxTokens,
		Priority: request.Priority, Score: request.Score && request.Role != Import, Owner: j,
	}
	if !e.Limits.NoPrefixCache {
		j.sequence.Key = kvcache.Key{Salt: request.Adapter + "\x00" + request.Salt, Tokens: j.tokens}
	}
	if request.Role != Import {
		j.setKV(e.Model.Start(request.Adapter).After(request.Prompt...))
	}
	e.post(func() {
		j.progress.Queued = time.Now()
		e.arrivals = append(e.arrivals, j)
	})
	return j, nil
}

// Progress returns what the job has done so far.
func (j *Job) Progress() Progress {
	j.engine.mu.Lock()
	defer j.engine.mu.Unlock()
	return j.progress
}

// Changed receives a value after the progress has changed. Changes that nobody waited for are merged.
func (j *Job) Changed() <-chan struct{} { return j.changed }

// Await returns once the progress is as wanted, or the job has finished.
func (j *Job) Await(ctx context.Context, wanted func(Progress) bool) (Progress, error) {
	for {
		progress := j.Progress()
		if progress.Finish != "" || wanted(progress) {
			return progress, nil
		}
		select {
		case <-j.changed:
		case <-ctx.Done():
			return progress, ctx.Err()
		}
	}
}

// Commit gives an Import that is Reserved its prompt's KV, and its first token unless it recomputes that.
func (j *Job) Commit(kv KV, first int32) {
	e := j.engine
	e.post(func() {
		if j.progress.Finish != "" {
			return
		}
		j.setKV(kv)
		j.progress.Committed = time.Now()
		if !j.request.Recompute {
			e.emit(j, first, j.progress.Committed)
		}
		if j.importsNothing() {
			j.sequence.Role = Local
			e.add(j)
			return
		}
		e.scheduler.Commit(&j.sequence)
		e.settle(j)
	})
}

// Close frees the job's pages, and aborts it unless it has finished. It does not wait for that.
func (j *Job) Close() {
	e := j.engine
	j.closed.Do(func() {
		e.post(func() {
			e.arrivals = slices.DeleteFunc(e.arrivals, func(other *Job) bool { return other == j })
			delete(e.paused, j)
			e.scheduler.Remove(&j.sequence)
			if j.progress.Finish == "" {
				j.progress.Finish = Abort
				e.totals.Aborted++
				j.notify()
			}
		})
	})
}

// importsNothing reports that the prompt is only the token which is computed again. The scheduler
// has no empty imports, so such a job waits outside it until Commit.
func (j *Job) importsNothing() bool {
	return j.request.Role == Import && j.request.Recompute && len(j.request.Prompt) == 1
}

func (j *Job) setKV(kv KV) { j.kv, j.progress.KV = kv, kv }

func (j *Job) notify() {
	select {
	case j.changed <- struct{}{}:
	default:
	}
}
