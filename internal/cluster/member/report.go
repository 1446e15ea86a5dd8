package member

import (
	"context"
	"sync"
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	// reportHeartbeat is the longest gap between load reports; routers take a silence for a freeze.
	reportHeartbeat = 500 * time.Millisecond
	// reportSpacing is the shortest, so that fast steps share a report.
	reportSpacing = 10 * time.Millisecond
)

// Reporter makes one router's load reports.
type Reporter interface {
	// Report returns the gauges, and the steps and cache changes since its last call. The node
	// adds the worker's state, and what it knows of the routers.
	Report() *batonv1.LoadReport
	// Changed signals that there is something to report. It may be nil, if Node.Notify is used.
	Changed() <-chan struct{}
	Close()
}

// reportLoad sends a router the worker's state whenever it changes, until the membership ends.
func (n *Node) reportLoad(ctx context.Context, m *membership, req *batonv1.WatchLoadRequest, send func(*batonv1.LoadReport) error) error {
	router := n.watchers.add(req)
	defer n.watchers.remove(router)
	reporter := m.offer.Watch()
	defer reporter.Close()
	heartbeat := time.NewTicker(reportHeartbeat)
	defer heartbeat.Stop()

	reported := sync.OnceFunc(func() {
		n.state.update(func() {
			m.reportedTo[router.routerID] = true
			n.state.watched = n.state.watched || m.phase != drained
			n.noteJoined()
		})
	})

	for last := false; ; time.Sleep(reportSpacing) {
		// Acknowledgements are taken first, so the gauges count at least those attempts.
		seen := n.watchers.take(router)
		condition := n.state.condition(m)
		report := reporter.Report()
		report.SeenAttempts = seen
		report.State, report.StateDetail = condition.state, condition.detail
		report.RoutersWithoutPause = n.watchers.routerIDs(func(r *watcher) bool { return !r.canPause })
		if err := send(report); err != nil || last {
			return err
		}
		reported()
		select {
		case <-reporter.Changed():
		case <-router.changed:
		case <-heartbeat.C:
		case <-m.left:
			last = true // so that the router knows of the drain before the stream ends
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Notify has a report sent to every router.
func (n *Node) Notify() { n.watchers.notify() }
