package worker

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// state decides whether the worker takes attempts, and knows those it has.
type state struct {
	changed func()
	// drainAsked is closed when a drain begins, and drained when it has no attempt left.
	drainAsked, drained chan struct{}

	mu                                   sync.Mutex
	started, cordoned, draining, stalled bool
	attempts                             map[*Attempt]struct{}
}

func newState(changed func()) *state {
	return &state{changed: changed, drainAsked: make(chan struct{}), drained: make(chan struct{}), attempts: map[*Attempt]struct{}{}}
}

func (s *state) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.changed()
}

func (s *state) current() batonv1.WorkerState {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.started:
		return batonv1.WorkerState_WORKER_STATE_UNSPECIFIED
	case s.stalled:
		return batonv1.WorkerState_WORKER_STATE_UNHEALTHY
	case s.draining:
		return batonv1.WorkerState_WORKER_STATE_DRAINING
	case s.cordoned:
		return batonv1.WorkerState_WORKER_STATE_CORDONED
	}
	return batonv1.WorkerState_WORKER_STATE_READY
}

func (s *state) admit(a *Attempt) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stalled:
		return stalledError()
	case s.draining:
		return drainingError()
	case s.cordoned:
		return status.Error(codes.FailedPrecondition, "the worker is cordoned")
	}
	s.attempts[a] = struct{}{}
	return nil
}

func (s *state) dismiss(a *Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.attempts, a)
	if s.draining && len(s.attempts) == 0 {
		close(s.drained)
	}
}

func (s *state) beginDrain() {
	s.update(func() {
		if s.draining {
			return
		}
		s.draining = true
		close(s.drainAsked)
		if len(s.attempts) == 0 {
			close(s.drained)
		}
	})
}

// endAll ends every attempt with the given status, and returns their number.
func (s *state) endAll(why error) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for a := range s.attempts {
		a.cancel(why)
	}
	return len(s.attempts)
}

func drainingError() error { return status.Error(codes.FailedPrecondition, "the worker is draining") }

func stalledError() error {
	return status.Error(codes.Unavailable, "the worker's engine makes no progress")
}

// drain lets attempts finish, and hands those that take too long back to their routers.
func (w *Worker) drain(ctx context.Context) {
	w.state.beginDrain()
	w.cfg.Log.Info("draining")
	select {
	case <-w.state.drained:
	case <-ctx.Done():
	case <-time.After(w.cfg.DrainTimeout):
		w.cfg.Log.Info("handing over", "attempts", w.state.endAll(drainingError()))
	}
}
