package fleet

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// givingWay is how long online requests wait for a drain that is held for offline work or for
// a client that does not read.
const givingWay = 5 * time.Second

// hold is an open HoldDrain call.
type hold struct{ release context.CancelFunc }

// holdDrains keeps a draining decode worker in service for as long as it is the only kind
// that could finish a request. Only a router can know that.
func (p *pool) holdDrains() {
	var stranded []*Ticket
	if p.leavingDecode > 0 {
		blocking := p.blocksOnlineWork()
		for t := range p.tickets {
			if givesWay := t.offline || t.stalled.Load() > 0; t.stranded() && (!blocking || !givesWay) {
				stranded = append(stranded, t)
			}
		}
	}
	for _, w := range p.workers {
		switch needed := w.holdable() && slices.ContainsFunc(stranded, w.serves); {
		// A worker that is stopped during a pause is making room for the next weights.
		case needed && w.hold == nil && !p.fleet.paused(p.name):
			w.beginHold()
		// The answer to a hold, which tells of the drain limit, may come after the worker's load stream has ended.
		case !needed && w.hold != nil && w.placed:
			w.hold.release()
			w.hold = nil
		}
	}
}

// serves reports that a stranded request has a use for the worker. After a pause, it has none
// for weights that are being replaced.
func (w *worker) serves(t *Ticket) bool {
	return w.meets(t.demand()) && (t.binding != loose || w.report.GetStateDetail() != feature.StateUpdating)
}

// blocksOnlineWork reports that new online requests have no worker, and have waited too long for a drain to end.
func (p *pool) blocksOnlineWork() bool {
	f := p.fleet
	if f.paused(p.name) || f.offered(p.name, demand{}) {
		return false
	}
	for _, w := range p.waiting {
		if w.ticket.binding == free && !w.request.Offline && f.now()-w.since > givingWay {
			return true
		}
	}
	return false
}

// held reports that the drain of a worker that meets the demand is being held.
func (p *pool) held(d demand) bool {
	if p.leavingDecode == 0 {
		return false
	}
	for _, w := range p.workers {
		if w.hold != nil && w.placed && w.meets(d) {
			return true
		}
	}
	return false
}

func (w *worker) holdable() bool {
	return w.Role == discovery.Decode && w.placed && w.state() == adminapi.Draining && !w.refusesHolds
}

func (w *worker) beginHold() {
	ctx, release := context.WithCancel(w.ctx)
	h := &hold{release: release}
	w.hold = h
	w.fleet.cfg.Log.Info("holding a drain, since no other worker could finish its requests", "worker", w.ID, "model", w.Model)
	w.fleet.tasks.Go(func() {
		defer release()
		_, err := w.rollouts.HoldDrain(ctx, &batonv1.HoldDrainRequest{WorkerId: w.ID})
		w.holdEnded(h, err)
	})
}

func (w *worker) holdEnded(h *hold, err error) {
	f := w.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if w.hold != h {
		return
	}
	w.hold = nil
	if status.Code(err) == codes.Unavailable {
		return // the next sweep tries again, if the worker is still there
	}
	w.refusesHolds = true
	if err == nil && w.pool.readyDecode == 0 {
		w.pool.ending = outlasted
	}
	f.review(w.pool.name)
}
