package attach

import (
	"context"
	"errors"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/observe/metrics"
)

// status counts a failure, and puts it in the terms of AttemptEvent's contract.
func (a *attempt) status(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && !neverConnected(err) && a.endIfDead(ctx, err) {
		// The worker must have left before a router hears of this, or it would seem to have survived.
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		a.metrics.ObserveFailure(metrics.Aborted)
		return member.EndStatus(ctx)
	}
	if refusal := refusalOf(err); refusal != nil {
		return status.Error(codes.InvalidArgument, strings.ToValidUTF8(refusal.Message, "\uFFFD"))
	}
	code := codes.Internal
	switch {
	case errors.Is(err, driver.ErrBusy):
		return status.Error(codes.ResourceExhausted, member.Printable(err))
	case errors.Is(err, driver.ErrTransfer):
		phase := metrics.TransferFailed
		if !a.course.called {
			phase = metrics.BootstrapFailed
		}
		a.metrics.ObserveFailure(phase)
		code = codes.Aborted
	case neverConnected(err):
		// The engine has not seen the request, which therefore did not kill it.
		code = codes.FailedPrecondition
	case errors.Is(err, driver.ErrUnreachable):
		code = codes.Unavailable
	}
	a.raiseDoubt()
	a.node.Log.Warn("attempt failed", "request", a.spec.GetRequestId(), "attempt", a.spec.GetId(), "error", err)
	return status.Error(code, member.Printable(err))
}

func neverConnected(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}
