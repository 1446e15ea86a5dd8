// Package fleet is the router's view of the workers. It keeps a connection and a load
// stream to each, groups those that can pair into pools, and drives each pool's Placer
// with real time and real events.
//
// It also carries requests through a change of model. A request is planned against a
// [Revision] and holds a [Ticket], which says whether it may still move to another pool
// (roll.go). Workers that nobody could replace are kept while they drain (hold.go), and an
// operator's pause and wanted weights are followed (control.go) and set (pause.go, update.go).
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/placement"
)

const (
	// heartbeat is how often silence is counted. Counting ticks, not time, keeps a router
	// that was itself paused from giving up on every worker.
	heartbeat = 250 * time.Millisecond
	// frozenAfter heartbeats without a report, which comes every second, a worker is lost.
	frozenAfter = 16
	// forgetAfter is how long a pool with no workers keeps its tokenizer and its name.
	forgetAfter = time.Hour
)

// Membership is the cluster's state in etcd; *discovery.View is one.
type Membership interface {
	Snapshot() (members []discovery.Member, changed <-chan struct{})
	Connected() bool
	Ignored() map[string]string
	Control(model string) discovery.Control
	Controlled() []string
	ChangeControl(ctx context.Context, model string, change func(*discovery.Control) error) (discovery.Control, error)
}

// Config is what a Fleet needs.
type Config struct {
	RouterID    string
	Membership  Membership
	DialOptions []grpc.DialOption
	Placement   placement.Config
	SLO         placement.SLO
	// QueueTimeout bounds the time that a request is held.
	QueueTimeout time.Duration
	// FailoverTimeout is how long accepted requests wait when no decode worker is left, and
	// ArrivalGrace how long after that loss new ones still wait with them.
	FailoverTimeout, ArrivalGrace time.Duration
	// PauseTimeout is the longest that an operator may pause a model for.
	PauseTimeout time.Duration
	// OnModel is called with the model name of each worker that joins.
	OnModel func(name string)
	// OnRefusal is told of each request that placement refuses.
	OnRefusal func(model string, reason placement.Reason)
	Log       *slog.Logger
}

// Fleet is safe for concurrent use.
type Fleet struct {
	cfg    Config
	origin time.Time
	// holding wakes Run when a request is held.
	holding chan struct{}
	// loading lets one worker's text files be loaded at a time, so that equal ones are loaded once.
	loading sync.Mutex
	// tasks are the calls that stay open to workers. They end with Run's context.
	tasks sync.WaitGroup

	// mu guards everything that changes in the fleet, its pools and its workers. No token
	// but an attempt's first ever takes it.
	mu      sync.Mutex
	workers map[string]*worker
	pools   []*pool
	// texts are by digest, and controls by model name.
	texts    map[string]*textFiles
	controls map[string]discovery.Control
	// adopted has, by model name, the last wanted weights that all workers were seen to have.
	adopted map[string]discovery.Weights
}

// New returns a fleet with no workers, which Run fills.
func New(cfg Config) (*Fleet, error) {
	if _, err := placement.New(cfg.Placement); err != nil {
		return nil, err
	}
	return &Fleet{
		cfg: cfg, origin: time.Now(), holding: make(chan struct{}, 1),
		workers: map[string]*worker{}, texts: map[string]*textFiles{}, controls: map[string]discovery.Control{},
		adopted: map[string]discovery.Weights{},
	}, nil
}

// Run follows the membership and the workers until ctx ends.
func (f *Fleet) Run(ctx context.Context) {
	defer f.tasks.Wait()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	var tick <-chan time.Time
	members, changed := f.cfg.Membership.Snapshot()
	f.reconcile(ctx, members)
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			members, changed = f.cfg.Membership.Snapshot()
			f.reconcile(ctx, members)
		case <-beat.C:
			f.sweep()
		case <-f.holding:
			if tick == nil {
				tick = time.After(placement.TickInterval)
			}
		case <-tick:
			tick = nil
			f.mu.Lock()
			for _, pool := range f.pools {
				pool.decide()
			}
			f.mu.Unlock()
		}
	}
}

// now is the time as the placers count it.
func (f *Fleet) now() time.Duration { return time.Since(f.origin) }

func (f *Fleet) reconcile(ctx context.Context, members []discovery.Member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name := range f.controls {
		f.followControl(name)
	}
	listed := make(map[string]bool, len(members))
	for _, member := range members {
		listed[member.ID] = true
		if f.workers[member.ID] != nil {
			continue
		}
		w, err := f.newWorker(ctx, member)
		if err != nil {
			f.cfg.Log.Warn("worker ignored", "worker", member.ID, "error", err)
			continue
		}
		f.workers[w.ID] = w
		f.tasks.Go(w.follow)
	}
	for id, w := range f.workers {
		switch {
		case w.listed && !listed[id]:
			w.listed = false
			w.settle()
		case !w.listed && listed[id]:
			// The placer has forgotten it, and needs the snapshot that starts a load stream.
			w.listed = true
			w.unreachable(errors.New("it has registered again"))
		}
	}
}

// sweep finds frozen workers, and lets go of what is no longer needed.
func (f *Fleet) sweep() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, w := range f.workers {
		if w.silence++; w.silence >= frozenAfter {
			w.frozen()
		}
		w.warnIfUnpaired()
		// A worker that has left may still be finishing its streams.
		if !w.listed && w.inFlight == 0 {
			f.cfg.Log.Info("worker left", "worker", id)
			delete(f.workers, id)
			w.remove()
		}
	}
	now := f.now()
	var kept []*pool
	for _, p := range f.pools {
		p.review()
		p.expire(now)
		if !p.obsolete(now) {
			kept = append(kept, p)
		}
	}
	f.pools = kept
	f.forgetTexts()
}

// await polls a condition under the mutex, and reports whether it held before ctx ended.
func (f *Fleet) await(ctx context.Context, holds func() bool) bool {
	const longestGap = 50 * time.Millisecond
	for gap := time.Millisecond; ; gap = min(2*gap, longestGap) {
		f.mu.Lock()
		held := holds()
		f.mu.Unlock()
		if held {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(gap):
		}
	}
}
