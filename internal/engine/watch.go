package engine

import (
	"slices"

	"github.com/baton-serving/baton/internal/engine/kvcache"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Watcher follows an engine's state for one reader.
type Watcher struct {
	engine  *Engine
	changed chan struct{}
	feed    *kvcache.Feed
	updates uint64
}

// Watch starts following the engine's state. The caller must close the watcher.
func (e *Engine) Watch() *Watcher {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := &Watcher{engine: e, changed: make(chan struct{}, 1), feed: e.scheduler.Subscribe()}
	e.watchers = append(e.watchers, w)
	return w
}

func (e *Engine) notifyWatchers() {
	for _, w := range e.watchers {
		signal(w.changed)
	}
}

// Changed receives a value when Stats or the prefix cache may have changed.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// CacheUpdate returns the changes to the prefix cache since the last call, or nil if
// there are none. The first is a snapshot, as is one after the reader fell far behind.
func (w *Watcher) CacheUpdate() *batonv1.CacheUpdate {
	w.engine.mu.Lock()
	defer w.engine.mu.Unlock()
	update, ok := w.feed.Drain()
	if !ok {
		return nil
	}
	w.updates++
	return &batonv1.CacheUpdate{Sequence: w.updates, Snapshot: update.Snapshot, Stored: update.Stored, Removed: update.Removed}
}

// Close ends the watch.
func (w *Watcher) Close() {
	e := w.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	w.feed.Close()
	e.watchers = slices.DeleteFunc(e.watchers, func(other *Watcher) bool { return other == w })
}
