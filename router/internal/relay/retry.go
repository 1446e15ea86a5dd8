package relay

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/failover"
	"github.com/baton-serving/baton/router/internal/fleet"
)

// failOver returns the plan that follows a failed attempt, once it is time to carry it out.
func (s *Sequence) failOver(ctx context.Context, failed *attempt) (failover.Plan, error) {
	loss := failed.core.Loss()
	s.Timeline.enter(stage.Failover, loss.Since)
	s.Timeline.blame(stage.Worker)
	plan, err := s.core.Retry(failed.core, s.survivors(ctx, failed)...)
	if err != nil {
		return plan, finalError(loss, err)
	}
	s.Metrics.ObserveFailover(loss.Fault.String())
	s.Log.Info("failing over", "request", failed.message.GetRequestId(), "worker", loss.Worker,
		"reason", loss.Fault.String(), "error", loss.Message, "alone", plan.Alone)
	select {
	case <-time.After(plan.Backoff):
		return plan, nil
	case <-ctx.Done():
		return plan, context.Cause(ctx)
	}
}

// survivors lists the workers that the sequence is suspected of having killed, and that live.
func (s *Sequence) survivors(ctx context.Context, failed *attempt) []string {
	if loss := failed.core.Loss(); loss.Fault == failover.Lost {
		if s.lost == nil {
			s.lost = map[string]*fleet.Endpoint{}
		}
		s.lost[loss.Worker] = failed.lease.Decode
		if loss.Role == stage.Prefill {
			s.lost[loss.Worker] = failed.lease.Prefill
		}
	}
	return slices.DeleteFunc(s.core.Suspects(failed.core), func(id string) bool { return !s.lost[id].Survived(ctx) })
}

// finalError is the client's error when no attempt follows a loss.
func finalError(loss *failover.Loss, why error) error {
	switch {
	case errors.Is(why, failover.ErrRejected):
		return api.Errorf(http.StatusBadRequest, "invalid_value", "%s", loss.Message)
	case errors.Is(why, failover.ErrPoison):
		err := api.Errorf(http.StatusInternalServerError, "request_kills_workers", "%v; the last was %s: %s", why, loss.Worker, loss.Message)
		err.Final = true
		return err
	}
	return api.Errorf(http.StatusServiceUnavailable, "failover_exhausted", "the request failed and %v; the last error was from %s: %s", why, loss.Worker, loss.Message)
}
