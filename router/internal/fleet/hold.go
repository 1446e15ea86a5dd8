package fleet

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// hold is an open HoldDrain call.
type hold struct{ release context.CancelFunc }

// holdDrains keeps a draining decode worker in service for as long as it is the only kind
// that could finish a request. Only a router can know that.
func (p *pool) holdDrains() {
	var stranded []demand
	if p.leavingDecode > 0 {
		for t := range p.tickets {
			if t.stranded() {
				stranded = append(stranded, t.demand())
			}
		}
	}
	for _, w := range p.workers {
		switch needed := w.holdable() && slices.ContainsFunc(stranded, w.meets); {
		case needed && w.hold == nil:
			w.beginHold()
		case !needed && w.hold != nil:
			w.hold.release()
			w.hold = nil
		}
	}
}

// held reports that the drain of a worker that meets the demand is being held.
func (p *pool) held(d demand) bool {
	if p.leavingDecode == 0 {
		return false
	}
	for _, w := range p.workers {
		if w.hold != nil && w.meets(d) {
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
