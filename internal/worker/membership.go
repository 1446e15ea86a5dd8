package worker

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/version"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// membership is the worker's time in the cluster under one id. Routers rely on what Describe
// says of an id never changing, so a worker that takes new weights begins another membership.
type membership struct {
	discovery.Member
	model *batonv1.Model
	// left is closed by leave, which withdraws the registration and ends the load streams.
	left  <-chan struct{}
	leave context.CancelFunc

	// The rest is guarded by the state's lock.

	phase phase
	// holds counts the open HoldDrain calls.
	holds int
	// reportedTo has the ids of the routers that have been sent a load report.
	reportedTo map[string]bool
}

type phase int

const (
	serving phase = iota
	// updating is a drain for new weights. It goes back to serving if they are no longer wanted.
	updating
	// drained is final: the membership takes no attempt and no hold.
	drained
)

// join registers the worker with its present weights, in the place of any earlier membership.
func (w *Worker) join() *membership {
	if w.state.current() != nil {
		w.id.Store(new(discovery.NewID(discovery.Role(w.role))))
	}
	m := &membership{Member: w.member(), model: w.loaded.describe(), reportedTo: map[string]bool{}}
	ctx, leave := context.WithCancel(w.alive)
	m.left, m.leave = ctx.Done(), leave

	var earlier *membership
	w.state.update(func() {
		earlier, w.state.member = w.state.member, m
		w.followPause()
	})
	w.parts.Go(func() error { return w.registry.Register(ctx, m.Member) })
	if earlier != nil {
		earlier.leave()
		w.cfg.Log.Info("joining again", "earlier_id", earlier.ID, "weight_version", m.model.GetWeightVersion())
	}
	return m
}

func (w *Worker) member() discovery.Member {
	host, _ := os.Hostname() // only shown to operators
	member := discovery.Member{
		ID: *w.id.Load(), Role: discovery.Role(w.role), Model: w.cfg.ServedModelName,
		Address:    advertised(w.sockets.grpc, w.cfg.AdvertiseHost),
		MetricsURL: "http://" + advertised(w.sockets.metrics, w.cfg.AdvertiseHost) + "/metrics",
		Host:       host, PID: os.Getpid(), Version: version.String(),
	}
	if w.sockets.kv != nil {
		member.KVAddress = advertised(w.sockets.kv, cmp.Or(w.cfg.KVAdvertiseHost, w.cfg.AdvertiseHost))
	}
	return member
}

// routersReturn is how long a worker that has joined again waits for the routers to find it.
const routersReturn = 5 * time.Second

// rejoin is join, and returns when the routers that watched the worker do so again.
func (w *Worker) rejoin(ctx context.Context) {
	routers := w.watchers.routerIDs(func(*watcher) bool { return true })
	m := w.join()
	// A router may have stopped meanwhile, so running out of time is no error.
	ctx, cancel := context.WithTimeout(ctx, routersReturn)
	defer cancel()
	_, _ = w.View.Await(ctx, m.ID)
	for _, id := range routers {
		_ = w.state.await(ctx, func() bool { return m.reportedTo[id] })
	}
}
