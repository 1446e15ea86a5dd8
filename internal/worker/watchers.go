package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/engine/loadreport"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxReportedSteps bounds the steps kept for a router that is slow to read.
const maxReportedSteps = 64

// watchers is the routers that follow this worker's load.
type watchers struct {
	mu  sync.Mutex
	all map[*watcher]struct{}
}

// watcher holds what one router has not been told yet.
type watcher struct {
	routerID string
	sloTPOT  time.Duration
	canPause bool
	changed  chan struct{}

	// Guarded by watchers.mu.
	seen  []string
	steps []loadreport.Step
}

func (r *watcher) wake() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (ws *watchers) add(req *batonv1.WatchLoadRequest) *watcher {
	r := &watcher{
		routerID: req.GetRouterId(), sloTPOT: time.Duration(req.GetSloTpotNanos()),
		canPause: slices.Contains(req.GetFeatures().GetNames(), feature.Pause), changed: make(chan struct{}, 1),
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.all == nil {
		ws.all = map[*watcher]struct{}{}
	}
	ws.all[r] = struct{}{}
	return r
}

func (ws *watchers) remove(r *watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.all, r)
}

func (ws *watchers) each(do func(*watcher)) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for r := range ws.all {
		do(r)
	}
}

func (ws *watchers) notify() { ws.each((*watcher).wake) }

func (ws *watchers) any() bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return len(ws.all) > 0
}

// routerIDs lists the routers that match, in order.
func (ws *watchers) routerIDs(match func(*watcher) bool) (ids []string) {
	ws.each(func(r *watcher) {
		if match(r) {
			ids = append(ids, r.routerID)
		}
	})
	slices.Sort(ids)
	return slices.Compact(ids)
}

// acknowledge tells a router that the worker's gauges count its attempt from now on.
func (ws *watchers) acknowledge(routerID, attempt string) {
	ws.each(func(r *watcher) {
		if r.routerID == routerID {
			r.seen = append(r.seen, attempt)
			r.wake()
		}
	})
}

func (ws *watchers) addStep(step loadreport.Step) {
	ws.each(func(r *watcher) {
		if len(r.steps) == maxReportedSteps {
			r.steps = r.steps[:copy(r.steps, r.steps[maxReportedSteps/2:])]
		}
		r.steps = append(r.steps, step)
	})
}

// take empties r. It appends the steps to a buffer of the caller's, so that the step loop
// keeps its own and never allocates.
func (ws *watchers) take(r *watcher, buffer []loadreport.Step) (seen []string, steps []loadreport.Step) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	seen, steps = r.seen, append(buffer, r.steps...)
	r.seen, r.steps = nil, r.steps[:0]
	return seen, steps
}

// strictestTPOT is 0 when no router has a limit.
func (ws *watchers) strictestTPOT() (limit time.Duration) {
	ws.each(func(r *watcher) {
		if r.sloTPOT > 0 && (limit == 0 || r.sloTPOT < limit) {
			limit = r.sloTPOT
		}
	})
	return limit
}
