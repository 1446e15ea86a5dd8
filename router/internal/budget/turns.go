package budget

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Turns lets so many pieces of work run at once. Owners that wait take turns.
type Turns struct {
	slots *semaphore.Weighted

	mu    sync.Mutex
	lines map[string]*line
}

// line is the waiters of one owner. Only the one at its head waits for a slot.
type line struct {
	head    *semaphore.Weighted
	waiters int
}

// NewTurns returns turns that nobody has taken.
func NewTurns(slots int) *Turns {
	return &Turns{slots: semaphore.NewWeighted(int64(slots)), lines: map[string]*line{}}
}

// Do runs work in its turn. The error is that of work, or the cause of ctx.
func (t *Turns) Do(ctx context.Context, owner string, work func() error) error {
	if !t.slots.TryAcquire(1) && !t.await(ctx, owner) {
		return context.Cause(ctx)
	}
	defer t.slots.Release(1)
	return work()
}

func (t *Turns) await(ctx context.Context, owner string) bool {
	own := t.join(owner)
	defer t.leave(owner)
	if own.head.Acquire(ctx, 1) != nil {
		return false
	}
	defer own.head.Release(1)
	return t.slots.Acquire(ctx, 1) == nil
}

func (t *Turns) join(owner string) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines[owner] == nil {
		t.lines[owner] = &line{head: semaphore.NewWeighted(1)}
	}
	t.lines[owner].waiters++
	return t.lines[owner]
}

func (t *Turns) leave(owner string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines[owner].waiters--; t.lines[owner].waiters == 0 {
		delete(t.lines, owner)
	}
}
