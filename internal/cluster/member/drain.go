package member

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// holdWindow is how long a draining worker gives its routers to ask for a hold.
const holdWindow = 250 * time.Millisecond

// drain lets the attempts of a worker that reports a drain finish, and hands those that take too
// long back to their routers. A hold puts both off, up to the drain limit. Unless ctx ends
// first, the membership is drained afterwards.
func (n *Node) drain(ctx context.Context) error {
	s, began := n.state, time.Now()
	var window time.Duration
	if n.watchers.any() {
		window = min(holdWindow, n.cfg.DrainLimit)
	}
	for _, deadline := range []time.Duration{window, n.cfg.DrainTimeout, n.cfg.DrainLimit} {
		defer time.AfterFunc(deadline, func() { s.update(func() {}) }).Stop()
	}
	var unfinished int
	err := s.await(ctx, func() bool {
		m, elapsed := s.member, time.Since(began)
		held := m.holds > 0 || elapsed < window
		finishing := len(s.attempts) > 0 && elapsed < n.cfg.DrainTimeout
		if m.phase != drained && (held || finishing) && elapsed < n.cfg.DrainLimit {
			return false
		}
		m.phase, unfinished = drained, s.endAttempts(errDraining)
		s.wake()
		return true
	})
	if unfinished > 0 {
		n.Log.Info("handing over", "attempts", unfinished, "after", time.Since(began).Round(time.Millisecond))
	}
	return err
}

// hold keeps a membership from draining until ctx ends. It returns nil if that drains all the same.
func (s *state) hold(ctx context.Context, id string) error {
	m := s.current()
	if m == nil || m.ID != id {
		return status.Errorf(codes.FailedPrecondition, "the worker %q is no longer at this address", id)
	}
	s.update(func() { m.holds++ })
	defer s.update(func() { m.holds-- })
	if s.await(ctx, func() bool { return m.phase == drained }) != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return nil
}

// DrainForUpdate drains the membership for new weights. It goes back to serving if ctx ends.
func (n *Node) DrainForUpdate(ctx context.Context) error {
	m := n.state.current()
	n.state.update(func() { m.phase = updating })
	err := n.drain(ctx)
	if err != nil {
		n.state.update(func() { m.phase = serving })
	}
	return err
}
