package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/api"
)

// obeyTimeout is how long workers get to follow a pause or its end. One that has lost etcd
// leaves the membership sooner than that.
const obeyTimeout = 15 * time.Second

// PauseTimeout is the longest limit that a pause may have.
func (f *Fleet) PauseTimeout() time.Duration { return f.cfg.PauseTimeout }

// Pause has every router hold a model's requests, and returns when its workers have stopped.
// A limit of zero is the longest. Pausing again starts a new limit.
func (f *Fleet) Pause(ctx context.Context, model, mode string, limit time.Duration) (discovery.Control, error) {
	name, err := f.controlled(model)
	if err != nil {
		return discovery.Control{}, err
	}
	if err := f.refuseAttached(name, "paused"); err != nil {
		return discovery.Control{}, err
	}
	if older := f.withoutPause(); len(older) > 0 {
		return discovery.Control{}, api.Errorf(http.StatusConflict, "older_release",
			"generation cannot be paused while processes of an older release are in the cluster: upgrade %s", strings.Join(older, ", "))
	}
	pause := &discovery.Pause{ID: rand.Text(), Mode: mode, Limit: cmp.Or(limit, f.cfg.PauseTimeout)}
	if err := f.changeControl(ctx, name, func(control *discovery.Control) { control.Pause = pause }); err != nil {
		return discovery.Control{}, err
	}
	working := f.awaitWorkers(ctx, name, func(w *worker) bool { return f.paused(name) && !w.stopped() && !w.attached() })
	if len(working) > 0 {
		return discovery.Control{}, api.Errorf(http.StatusGatewayTimeout, "worker_error",
			"the pause is in force, but these workers have not stopped within %v: %s", obeyTimeout, strings.Join(working, ", "))
	}
	return discovery.Control{Model: name, Pause: pause}, nil
}

// Continue ends a model's pause, if it has one.
func (f *Fleet) Continue(ctx context.Context, model string) error {
	name, err := f.controlled(model)
	if err != nil {
		return err
	}
	if err := f.changeControl(ctx, name, func(control *discovery.Control) { control.Pause = nil }); err != nil {
		return err
	}
	// A worker that is slow to follow costs capacity only, so it is not the caller's concern.
	f.awaitWorkers(ctx, name, func(w *worker) bool { return !f.paused(name) && w.report.GetStateDetail() == feature.StatePaused })
	return nil
}

// withoutPause lists the processes that would not follow a pause. Routers of release 3e08e8c
// do not register, so only the workers know of them.
func (f *Fleet) withoutPause() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ids []string
	for _, w := range f.workers {
		if w.report != nil && !w.has(feature.Pause) && !w.attached() {
			ids = append(ids, w.ID)
		}
		ids = append(ids, w.report.GetRoutersWithoutPause()...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// refuseAttached is the error of a command that a model's attached engines could not follow.
func (f *Fleet) refuseAttached(name, done string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.reachable(name) {
		if w.attached() {
			return api.Errorf(http.StatusConflict, "attached_engine", "the model %q cannot be %s through Baton, because %s stands in front of a %s engine: "+
				"use the engine's own routes, or replace the engines one by one", name, done, w.ID, w.description.GetEngine().GetKind())
		}
	}
	return nil
}

func (w *worker) attached() bool { return w.description.GetEngine() != nil }

func (w *worker) has(name string) bool { return slices.Contains(w.features, name) }

// stopped reports that the worker computes nothing, and would take no attempt.
func (w *worker) stopped() bool {
	following := w.report.GetStateDetail() == feature.StatePaused || w.state() == adminapi.Draining || w.state() == adminapi.Unhealthy
	return following && w.report.GetRunningRequests() == 0
}

// awaitWorkers waits until no reachable worker of the model is pending, and else lists those that still are.
func (f *Fleet) awaitWorkers(ctx context.Context, name string, pending func(*worker) bool) (ids []string) {
	ctx, cancel := context.WithTimeout(ctx, obeyTimeout)
	defer cancel()
	f.await(ctx, func() bool {
		ids = ids[:0]
		for _, w := range f.reachable(name) {
			if pending(w) {
				ids = append(ids, w.ID)
			}
		}
		return len(ids) == 0
	})
	return ids
}

// reachable returns a model's registered workers that send load reports, in order of id.
func (f *Fleet) reachable(name string) []*worker {
	var workers []*worker
	for _, id := range slices.Sorted(maps.Keys(f.workers)) {
		if w := f.workers[id]; w.Model == name && w.placed {
			workers = append(workers, w)
		}
	}
	return workers
}
