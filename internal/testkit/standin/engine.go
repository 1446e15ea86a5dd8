package standin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/devicemodel"
	"github.com/baton-serving/baton/internal/engine/kvcache"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	"github.com/baton-serving/baton/internal/placement/profile"
)

// Engine is one device with its scheduler. As in the real engines, arrivals, aborts and imported
// KV take effect only between steps.
type Engine struct {
	Model *Model
	// Limits has no zeros left.
	Limits  Limits
	Profile profile.Profile

	wake   chan struct{}
	cancel context.CancelFunc
	loop   sync.WaitGroup
	record record

	mu        sync.Mutex
	scheduler *scheduler.Scheduler
	device    devicemodel.Device
	// inbox waits for the end of the step, and arrivals for the scheduler while Queue is held.
	inbox    []func()
	arrivals []*Job
	faults   faults
	// paused has the jobs that a hold keeps out of the batch.
	paused map[*Job]Stage
	// imported has the jobs that were committed, and wait for a place in the batch.
	imported map[*Job]bool
	// linkFree is when the link has moved all that is queued on it.
	linkFree  time.Time
	totals    Totals
	published Stats
}

// New starts an engine, which runs until Close.
func New(config Config, limits Limits) (*Engine, error) {
	if config.Slowdown < 0 {
		return nil, fmt.Errorf("the slowdown is %g, and must be positive", config.Slowdown)
	}
	model, err := LoadModel(config.Model)
	if err != nil {
		return nil, err
	}
	fleet, err := config.profile()
	if err != nil {
		return nil, err
	}
	worker := fleet.Decode[0]
	if limits, err = limits.orDefaults(worker, model); err != nil {
		return nil, err
	}
	e := &Engine{
		Model: model, Limits: limits, Profile: fleet,
		wake:     make(chan struct{}, 1),
		device:   devicemodel.Device{Costs: worker.Seconds, Random: rand.New(rand.NewPCG(config.NoiseSeed, 0))},
		faults:   newFaults(cmp.Or(config.Slowdown, 1)),
		paused:   map[*Job]Stage{},
		imported: map[*Job]bool{},
	}
	e.scheduler = scheduler.New(scheduler.Config{
		PageSize: limits.PageSize, Groups: []kvcache.Group{{Pages: limits.Pages}},
		StepTokens: limits.StepTokens, PrefillTokens: limits.PrefillTokens,
		MaxRunning: limits.MaxRunning, MaxQueued: math.MaxInt,
		InOrder: true, Unmixed: limits.Unmixed, OnChange: e.changed,
	})
	e.published = e.stats()
	var ctx context.Context
	ctx, e.cancel = context.WithCancel(context.Background())
	e.loop.Go(func() { e.run(ctx) })
	return e, nil
}

// Close stops the steps. Jobs make no more progress.
func (e *Engine) Close() {
	e.cancel()
	e.loop.Wait()
}

// FlushCache empties the prefix cache between two steps. It does nothing, and reports false, while
// a request has pages.
func (e *Engine) FlushCache(ctx context.Context) bool {
	flushed := make(chan bool, 1)
	e.post(func() {
		unused := e.scheduler.Usage(0).Used == 0
		if unused {
			e.scheduler.FlushCache()
		}
		flushed <- unused
	})
	select {
	case done := <-flushed:
		return done
	case <-ctx.Done():
		return false
	}
}

// post has the step loop run an event, with the lock held.
func (e *Engine) post(event func()) {
	e.mu.Lock()
	e.inbox = append(e.inbox, event)
	e.mu.Unlock()
	e.rouse()
}

func (e *Engine) rouse() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// LinkTime is how long the KV of so many tokens takes over an idle link.
func (e *Engine) LinkTime(tokens int) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	return devicemodel.Duration(devicemodel.LinkTime(&e.Profile, tokens).Seconds() * e.faults.slowdown)
}

// ReserveLink queues the KV of so many tokens on the engine's link, and returns when it will have moved.
func (e *Engine) ReserveLink(tokens int) time.Time {
	moving := e.LinkTime(tokens)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.linkFree = later(e.linkFree, time.Now()).Add(moving)
	return e.linkFree
}

// SleepUntil returns at a time, or with the context's error.
func SleepUntil(ctx context.Context, end time.Time) error {
	wait := time.Until(end)
	if wait <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
