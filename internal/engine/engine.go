// Package engine runs requests on one device: it owns the step loop, sampling, and
// each request's events and timeline. What runs in a step is decided by package scheduler.
//
// Every method may be called from any goroutine, and the step loop never waits for a caller.
// What happens to a job is published (publish.go) to its outbox (outbox.go), and delivered from
// there by one of a few goroutines (senders.go).
package engine

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Engine serves one model on one device.
type Engine struct {
	config    Config
	layouts   []backend.KVLayout
	pipelined bool
	maxLength int
	// work wakes an idle step loop.
	work     chan struct{}
	progress atomic.Uint64
	stopping atomic.Bool
	masks    maskWait // the step loop's
	senders  *senders

	// mu is never held while the device or a hook is called, or a mask is asked. It is
	// released with unlock.
	mu        sync.Mutex
	scheduler *scheduler.Scheduler
	jobs      map[*Job]struct{} // those not yet released
	// withNews and filled are for unlock, and empty while mu is free.
	withNews []*Job
	filled   []*outbox
	watchers []*Watcher
	// notified is from when the watchers were last signalled.
	notified outline
	stopped  error
	// lent says that a call of Exclusive has the device, or waits for it.
	lent bool
	// launched counts the unfinished steps, the oldest of which began at stepStart.
	launched   int
	stepStart  time.Time
	steps      uint64
	busy       time.Duration
	scheduling time.Duration
}

// New prepares the device. Jobs may be started at once, and advance while Run runs.
func New(config Config) (*Engine, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	if err := config.Device.Prepare(config.Limits, config.Forward); err != nil {
		return nil, fmt.Errorf("prepare the device: %w", err)
	}
	e := &Engine{
		config:    config,
		pipelined: config.Device.Info().Pipelined,
		work:      make(chan struct{}, 1),
		jobs:      map[*Job]struct{}{},
		masks:     newMaskWait(),
		senders:   newSenders(),
	}
	var groups []kvcache.Group
	for _, pool := range config.Pools {
		e.layouts = append(e.layouts, pool.KV.Layout())
		groups = append(groups, kvcache.Group{Pages: pool.Pages, Window: pool.KV.Layout().Window})
	}
	e.scheduler = scheduler.New(scheduler.Config{
		PageSize:         e.pageSize(),
		Groups:           groups,
		StateSlots:       config.State.Slots,
		SnapshotInterval: config.State.SnapshotInterval,
		LongAfter:        config.LongRope.After,
		StepTokens:       config.Limits.Tokens,
		PrefillTokens:    config.ChunkedPrefill,
		MaxRunning:       config.Limits.Sequences,
		MaxQueued:        config.MaxQueued,
		LogitRows:        config.Limits.LogitRows,
		MaxDraft:         config.SpeculativeNgram,
		Pipelined:        e.pipelined,
		OnChange:         func(q *scheduler.Sequence) { jobOf(q).stateChanged() },
	})
	e.maxLength = min(config.Limits.Context, e.scheduler.MaxLength())
	return e, nil
}

func (e *Engine) pageSize() int { return e.layouts[0].PageSize }

// Capacity gives the limits that requests must keep to.
func (e *Engine) Capacity() *batonv1.Capacity {
	stepTokens := e.config.Limits.Tokens
	if e.config.ChunkedPrefill > 0 {
		stepTokens = min(stepTokens, e.config.ChunkedPrefill)
	}
	return &batonv1.Capacity{
		PageSize:           uint32(e.pageSize()),
		KvTokens:           uint64(e.config.Pools[0].Pages * e.pageSize()),
		MaxSequenceTokens:  uint32(e.maxLength),
		MaxStepTokens:      uint32(stepTokens),
		MaxRunningRequests: uint32(e.scheduler.MaxRunning()),
		MaxQueuedRequests:  uint32(min(int64(e.config.MaxQueued), math.MaxUint32)),
		StateSlots:         uint32(e.config.State.Slots),
		SnapshotInterval:   uint32(e.scheduler.SnapshotInterval()),
		LongRopeAfter:      uint32(e.config.LongRope.After),
	}
}

// Generate starts a job that computes the prompt here and decodes to the end.
func (e *Engine) Generate(request Request) (*Job, error) { return e.start(request, scheduler.Local) }

// Prefill starts a job that stops after the first token and holds its pages for
// export: see [Job.AwaitKV]. It ends with [Job.HandedOff], unless the first token
// ends the answer and so comes with a result. It is never retracted.
func (e *Engine) Prefill(request Request) (*Job, error) { return e.start(request, scheduler.Prefill) }

// Reserve starts a job whose prompt is computed elsewhere: see [Job.AwaitGrant] and [Job.Commit].
func (e *Engine) Reserve(request Request) (*Job, error) { return e.start(request, scheduler.Decode) }

func (e *Engine) start(request Request, role scheduler.Role) (*Job, error) {
	if err := e.Check(request.Attempt); err != nil {
		return nil, err
	}
	if role != scheduler.Prefill {
		if err := e.checkAnswerFits(request.Attempt); err != nil {
			return nil, err
		}
	}
	job := e.newJob(request, role)

	e.mu.Lock()
	defer e.unlock()
	if e.stopped != nil {
		return nil, e.stopped
	}
	if e.lent {
		return nil, errLent
	}
	if err := e.scheduler.Add(&job.sequence); err != nil { // the length has been checked
		return nil, fmt.Errorf("%w: %d requests are waiting", ErrQueueFull, e.config.MaxQueued)
	}
	e.jobs[job] = struct{}{}
	e.changed()
	return job, nil
}

// FlushCache drops every prefix that no request is using.
func (e *Engine) FlushCache() {
	e.mu.Lock()
	defer e.unlock()
	e.scheduler.FlushCache()
	e.changed()
}

// Verify checks the accounting of every page and slot, which stalls the engine for a while.
func (e *Engine) Verify() error {
	e.mu.Lock()
	defer e.unlock()
	return e.scheduler.Verify()
}

// changed follows whatever a caller does to the scheduler.
func (e *Engine) changed() {
	signal(e.work)
	e.notifyWatchers()
}

// signal leaves a value in a channel of capacity one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
