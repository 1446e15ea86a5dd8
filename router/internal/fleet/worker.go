package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/cluster/discovery"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

const (
	callTimeout = 5 * time.Second
	retryDelay  = 200 * time.Millisecond
	// probeTimeout is how long a lost worker has to show that it lives.
	probeTimeout = 2 * time.Second
)

var (
	errFrozen    = fmt.Errorf("it sent no load report for %v", frozenAfter*heartbeat)
	errUnhealthy = errors.New("its engine makes no progress")
)

type worker struct {
	discovery.Member
	fleet    *Fleet
	conn     *grpc.ClientConn
	client   batonv1.WorkerServiceClient
	rollouts batonv1.RolloutServiceClient
	// ctx ends when the fleet forgets the worker.
	ctx    context.Context
	forget context.CancelFunc

	// The rest is guarded by the fleet's mutex.

	// description, pool and revision are set together, once.
	description *batonv1.DescribeResponse
	pool        *pool
	revision    *Revision
	// adapters are those of the last report, and features includes theirs.
	adapters []string
	features feature.Set
	listed   bool
	// stale says that the worker has missed an update, and so counts as cordoned.
	stale bool
	// warned is the last pairing problem that was logged.
	warned string
	// placed says that the pool's placer knows the worker.
	placed bool
	// report is the latest on the present load stream; nil while there is none.
	report     *batonv1.LoadReport
	reportedAt time.Time
	problem    string
	silence    int
	stopWatch  context.CancelCauseFunc
	inFlight   int
	// session ends, and with it every attempt on the worker, when the worker is given up.
	session    context.Context
	endSession context.CancelCauseFunc
	// hold is nil unless the worker's drain is being held. It refusesHolds once it has
	// reached its drain limit, or if it is of a release that has none.
	hold         *hold
	refusesHolds bool
}

func (f *Fleet) newWorker(ctx context.Context, member discovery.Member) (*worker, error) {
	if member.Role != discovery.Prefill && member.Role != discovery.Decode {
		return nil, fmt.Errorf("unknown role %q", member.Role)
	}
	conn, err := grpc.NewClient("passthrough:///"+member.Address, f.cfg.DialOptions...)
	if err != nil {
		return nil, err
	}
	w := &worker{
		Member: member, fleet: f, listed: true,
		conn: conn, client: batonv1.NewWorkerServiceClient(conn), rollouts: batonv1.NewRolloutServiceClient(conn),
	}
	w.ctx, w.forget = context.WithCancel(ctx)
	w.session, w.endSession = context.WithCancelCause(w.ctx)
	return w, nil
}

// follow keeps a load stream open for as long as the worker is known.
func (w *worker) follow() {
	defer w.conn.Close()
	for {
		err := w.watch()
		if w.ctx.Err() != nil {
			return
		}
		w.fleet.mu.Lock()
		w.unreachable(err)
		w.fleet.mu.Unlock()
		select {
		case <-w.ctx.Done():
			return
		case <-time.After(retryDelay):
		}
	}
}

func (w *worker) watch() error {
	ctx, stop := context.WithCancelCause(w.ctx)
	defer stop(nil)
	if err := w.introduce(ctx); err != nil {
		return err
	}
	f := w.fleet
	f.mu.Lock()
	w.stopWatch = stop
	if w.inFlight == 0 {
		w.silence = 0
	}
	f.mu.Unlock()
	stream, err := w.client.WatchLoad(ctx, &batonv1.WatchLoadRequest{
		RouterId: f.cfg.RouterID, SloTtftNanos: int64(f.cfg.SLO.TTFT), SloTpotNanos: int64(f.cfg.SLO.TPOT),
		Features: &batonv1.Features{Names: feature.Set{feature.Pause}},
	})
	for err == nil {
		var response *batonv1.WatchLoadResponse
		if response, err = stream.Recv(); response.GetReport() != nil {
			f.mu.Lock()
			if ctx.Err() == nil {
				w.take(response.GetReport())
			}
			f.mu.Unlock()
		}
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return fmt.Errorf("its load stream ended: %s", status.Convert(err).Message())
}

// introduce checks who is at the address, which another process may have taken over, and
// finds the worker its pool.
func (w *worker) introduce(ctx context.Context) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	description, err := w.client.Describe(call, &batonv1.DescribeRequest{})
	switch {
	case err != nil:
		return fmt.Errorf("it does not answer at %s: %s", w.Address, status.Convert(err).Message())
	case description.GetWorkerId() != w.ID:
		return fmt.Errorf("another process, %s, now has its address", description.GetWorkerId())
	case description.GetCapacity().GetPageSize() == 0:
		return errors.New("it does not state its page size")
	case w.pool != nil: // only this goroutine sets it
		return nil
	}
	return w.fleet.join(ctx, w, description)
}

func (w *worker) take(report *batonv1.LoadReport) {
	before, detailBefore := w.state(), w.report.GetStateDetail()
	w.report, w.reportedAt, w.problem, w.silence = report, time.Now(), "", 0
	state, detail := w.state(), report.GetStateDetail()
	changed := state != before || detail != detailBefore
	if changed {
		w.fleet.cfg.Log.Info("worker "+cmp.Or(detail, string(state)), "worker", w.ID, "model", w.Model)
		if state == adminapi.Unhealthy {
			w.cut(errUnhealthy)
		}
		w.refusesHolds = w.refusesHolds && state == adminapi.Draining // an update's drain may be called off
		if detail == feature.StatePaused {                            // which this router may learn from nobody else, if it has lost etcd
			w.pool.loosen()
		}
	}
	if changed = w.takeAdapters(report.GetAdapters()) || changed; changed {
		w.enlist()
	}
	if w.placed {
		w.pool.placer.Report(w.fleet.now(), w.ID, report)
	}
	if changed {
		w.fleet.review(w.pool.name)
	} else {
		w.pool.decide()
	}
}

func (w *worker) takeAdapters(adapters []string) (changed bool) {
	if slices.Equal(adapters, w.adapters) {
		return false
	}
	w.adapters, w.features = adapters, slices.Clone(feature.Of(w.description))
	for _, name := range adapters {
		w.features = append(w.features, feature.Adapter(name))
	}
	return true
}

// unreachable stops new work. Attempts under way go on: their streams tell their own fate.
func (w *worker) unreachable(cause error) {
	if state := w.state(); state != adminapi.Unreachable && state != adminapi.Draining {
		w.fleet.cfg.Log.Warn("worker unreachable", "worker", w.ID, "model", w.Model, "error", cause)
	}
	if w.stopWatch != nil {
		w.stopWatch(cause)
		w.stopWatch = nil
	}
	w.report, w.problem = nil, cause.Error()
	w.settle()
}

func (w *worker) frozen() {
	w.silence = 0
	if w.stopWatch != nil {
		w.unreachable(errFrozen)
	}
	w.cut(errFrozen)
}

// cut ends every attempt on the worker.
func (w *worker) cut(cause error) {
	w.endSession(cause)
	w.session, w.endSession = context.WithCancelCause(w.ctx)
}

// settle follows a change in the worker's state that no load report has brought.
func (w *worker) settle() {
	if w.pool != nil {
		w.enlist()
		w.fleet.review(w.pool.name)
	}
}

// enlist tells the pool and its placer whether the worker can be used.
func (w *worker) enlist() {
	pool := w.pool
	usable := w.listed && w.report != nil
	switch now := w.fleet.now(); {
	case usable && !w.placed:
		pool.placer.AddWorker(now, placement.Worker{
			ID: w.ID, Role: stage.Role(w.Role), Capacity: w.description.GetCapacity(),
			KVBytesPerToken: w.description.GetModel().GetKvBytesPerToken(),
			StateBytes:      w.description.GetModel().GetStateBytes(),
			Arithmetic:      w.description.GetDevice().GetArithmetic(),
			Features:        feature.Of(w.description),
			Engine:          w.description.GetEngine(),
		})
	case !usable && w.placed:
		pool.placer.RemoveWorker(now, w.ID)
	}
	w.placed = usable
	pool.recount()
}

func (w *worker) remove() {
	w.forget()
	if w.pool != nil {
		delete(w.pool.workers, w.ID)
		w.pool.recount()
	}
}

func (w *worker) state() adminapi.WorkerState {
	switch {
	case w.report == nil && w.problem == "":
		return adminapi.Joining
	case w.report == nil:
		return adminapi.Unreachable
	case !w.listed:
		return adminapi.Draining
	}
	switch w.report.GetState() {
	case batonv1.WorkerState_WORKER_STATE_READY:
		if !w.stale {
			return adminapi.Ready
		}
	case batonv1.WorkerState_WORKER_STATE_DRAINING:
		return adminapi.Draining
	case batonv1.WorkerState_WORKER_STATE_UNHEALTHY, batonv1.WorkerState_WORKER_STATE_UNSPECIFIED:
		return adminapi.Unhealthy
	}
	// This is also the safe reading of an unknown state: no new work, and no stream cut.
	return adminapi.Cordoned
}
