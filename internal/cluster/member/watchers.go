package member

import (
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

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
	seen []string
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

// Acknowledge tells a router that the worker's gauges count its attempt from now on.
func (n *Node) Acknowledge(attempt *batonv1.Attempt) {
	n.watchers.each(func(r *watcher) {
		if r.routerID == attempt.GetRouterId() {
			r.seen = append(r.seen, attempt.GetId())
			r.wake()
		}
	})
}

// take returns the acknowledgements that r has not been sent.
func (ws *watchers) take(r *watcher) (seen []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	seen, r.seen = r.seen, nil
	return seen
}

// StrictestTPOT is the least of the routers' limits, or 0 when none has one.
func (n *Node) StrictestTPOT() (limit time.Duration) {
	n.watchers.each(func(r *watcher) {
		if r.sloTPOT > 0 && (limit == 0 || r.sloTPOT < limit) {
			limit = r.sloTPOT
		}
	})
	return limit
}
