// Package engine runs requests on one device: it owns the step loop, sampling, and
// each request's events and timeline. What runs in a step is decided by package scheduler.
//
// Every method may be called from any goroutine, and the step loop never waits for a caller.
package engine

import (
	"context"

	"github.com/baton-serving/baton/internal/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Engine serves one model on one device.
type Engine struct{}

// New prepares the device. Jobs may be started at once, and advance while Run runs.
func New(Config) (*Engine, error) { return nil, ErrStopped }

// Run is the step loop. It returns nil once ctx has ended and the device is idle, or
// the device's error. Either way every job then fails with [ErrStopped].
func (e *Engine) Run(context.Context) error { return ErrStopped }

// Capacity gives the limits that requests must keep to.
func (e *Engine) Capacity() *batonv1.Capacity { return nil }

// Check returns an error that wraps [ErrInvalid] if the engine could never run the attempt.
func (e *Engine) Check(*batonv1.Attempt) error { return ErrStopped }

// Generate starts a job that computes the prompt here and decodes to the end.
func (e *Engine) Generate(Request) (*Job, error) { return nil, ErrStopped }

// Prefill starts a job that stops after the first token and holds its pages for
// export: see [Job.AwaitKV]. It ends with [Job.HandedOff], unless the first token
// ends the answer and so comes with a result. It is never retracted.
func (e *Engine) Prefill(Request) (*Job, error) { return nil, ErrStopped }

// Reserve starts a job whose prompt is computed elsewhere: see [Job.AwaitGrant] and [Job.Commit].
func (e *Engine) Reserve(Request) (*Job, error) { return nil, ErrStopped }

// Stats takes constant time.
func (e *Engine) Stats() Stats { return Stats{} }

// FlushCache drops every prefix that no request is using.
func (e *Engine) FlushCache() {}

// Watch starts following the engine's state. The caller must close the watcher.
func (e *Engine) Watch() *Watcher { return nil }

// Job is one attempt in the engine. Its owner must call Release, however it ends.
type Job struct{}

// Next waits for what has happened since the last call: tokens, stages, the result.
// The prompt's logprobs come with the first token. After the event with a result it
// returns io.EOF. One goroutine at a time may call it.
func (j *Job) Next(context.Context) (*batonv1.AttemptEvent, error) { return nil, ErrStopped }

// AwaitKV waits until more of a Prefill job's KV is written than progress says, or all
// of it is, and updates progress. Several goroutines may call it, each with its own.
func (j *Job) AwaitKV(context.Context, *KVProgress) error { return ErrStopped }

// HandedOff frees a Prefill job's pages and ends it with RESULT_HANDED_OFF. Every
// export must have returned.
func (j *Job) HandedOff(*batonv1.Transfer) {}

// AwaitGrant waits until a Reserve job has its pages, which moves it from the prealloc
// queue to the transfer queue. The prefix that the grant leaves out is pinned.
func (j *Job) AwaitGrant(context.Context) (Grant, error) { return Grant{}, ErrStopped }

// Commit reports that every granted page is imported and checked. first is the prefill
// worker's event with the first token, which the job sends again before its own.
func (j *Job) Commit(first *batonv1.AttemptEvent, transfer *batonv1.Transfer) error {
	return ErrStopped
}

// Blame records what the open stage is waiting for, when only the caller can know.
func (j *Job) Blame(stage.Cause) {}

// Release cancels the job if it has not ended, gives up its pages, and returns all of
// its stages. Every export or import of its pages must have returned. It does not wait
// for the device, and may be called again.
func (j *Job) Release() []stage.Span { return nil }

// Watcher follows an engine's state for one reader.
type Watcher struct{}

// Changed receives a value when Stats or the prefix cache may have changed.
func (w *Watcher) Changed() <-chan struct{} { return nil }

// CacheUpdate returns the changes to the prefix cache since the last call, or nil if
// there are none. The first is a snapshot, as is one after the reader fell far behind.
func (w *Watcher) CacheUpdate() *batonv1.CacheUpdate { return nil }

// Close ends the watch.
func (w *Watcher) Close() {}
