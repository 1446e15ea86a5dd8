package attach

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/attach/driver"
	"github.com/baton-serving/baton/internal/attach/ledger"
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/cluster/member"
	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// attempt is one router stream's work on the engine. Its handler's goroutine owns it.
type attempt struct {
	*session
	spec    *batonv1.Attempt
	stream  func(*batonv1.AttemptEvent) error
	arrived time.Time
	entry   *ledger.Entry
	course  course
	// computing is the length of a prompt that the engine has and has not finished. The session's lock guards it.
	computing int
}

// serve admits an attempt, runs it, and returns its stream's status.
func (s *sidecar) serve(streamCtx context.Context, role stage.Role, spec *batonv1.Attempt,
	stream func(*batonv1.AttemptEvent) error, run func(context.Context, *attempt) error,
) error {
	a := &attempt{session: s.session.Load(), spec: spec, stream: stream, arrived: time.Now()}
	if a.session == nil {
		return member.ErrStarting
	}
	a.course = course{role: role, answer: answerOf(spec.GetForward()), serial: a.info.Engine.GetSerialHandoff()}
	if err := a.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(streamCtx)
	defer cancel(nil)
	dismiss, err := s.Admit(spec, cancel)
	if err != nil {
		return err
	}
	defer dismiss()
	if s.session.Load() != a.session {
		return status.Error(codes.FailedPrecondition, errRestarted.Error())
	}
	if err := a.enter(); err != nil {
		return err
	}
	defer a.leave()
	s.Acknowledge(spec)

	err = run(ctx, a)
	// Offline work waits by design, which would mislead whatever reads the stages' times.
	if !spec.GetOffline() {
		a.metrics.ObserveAttempt(a.course.spans(a.now()), spec.GetTraceId())
	}
	return a.status(ctx, err)
}

// check declines what this engine cannot do.
func (a *attempt) check() error {
	has := features()
	a.read(func(time.Duration) {
		for _, name := range a.adapters {
			has = append(has, feature.Adapter(name))
		}
	})
	// A router of release 3e08e8c lists no features.
	needed := slices.Concat(a.spec.GetNeededFeatures(), feature.Needed(a.spec))
	if err := member.CheckFeatures(has, slices.Compact(slices.Sorted(slices.Values(needed)))); err != nil {
		return err
	}
	tokens, prompt := len(a.spec.GetTokens()), int(a.spec.GetPromptLength())
	switch role := a.course.role; {
	case a.spec.GetId() == "" || a.spec.GetForward() == nil && (prompt == 0 || prompt > tokens):
		return status.Error(codes.InvalidArgument, "the attempt has no id or no prompt")
	case (role == stage.Prefill) != (a.info.Role == stage.Prefill):
		return status.Errorf(codes.FailedPrecondition, "the worker's role is %s", a.info.Role)
	case role == stage.Unified && a.info.Engine.GetNeedsPrefill() && a.course.answer != computed:
		return status.Error(codes.FailedPrecondition, "the engine cannot compute a prompt, and needs a prefill worker")
	}
	return nil
}

// enter makes the gauges count the attempt.
func (a *attempt) enter() (err error) {
	spec, capacity := a.spec, a.description.GetCapacity()
	facts := ledger.Attempt{
		Tokens:     len(spec.GetTokens()),
		PageHashes: pagehash.Extend(nil, pagehash.Salt(spec.GetCacheSalt(), spec.GetAdapter()), spec.GetTokens(), int(capacity.GetPageSize())),
		Offline:    spec.GetOffline(), Forwarded: spec.GetForward() != nil, Silent: a.course.answer != streamed,
		Uncached: spec.GetSampling().GetPromptLogprobs(),
	}
	switch a.course.role {
	case stage.Prefill:
		facts.Role = ledger.Prefill
	case stage.Decode:
		facts.Role = ledger.Decode
	}
	a.read(func(time.Duration) {
		if len(a.attempts) >= int(capacity.GetMaxRunningRequests()+capacity.GetMaxQueuedRequests()) {
			err = status.Error(codes.ResourceExhausted, "the worker's queue is full")
			return
		}
		a.attempts[a] = struct{}{}
		a.entry = a.ledger.Arrive(facts)
	})
	return err
}

func (a *attempt) leave() {
	a.record(func(now time.Duration) {
		delete(a.attempts, a)
		a.ledger.End(now, a.entry)
	})
}

// now is the time since the attempt's arrival.
func (a *attempt) now() time.Duration { return time.Since(a.arrived) }

// calling comes just before the call to the engine.
func (a *attempt) calling() {
	a.course.call(a.now())
	a.record(func(now time.Duration) {
		a.ledger.Send(now, a.entry)
		if a.course.role != stage.Decode {
			a.computing = len(a.spec.GetTokens())
		}
	})
}

// produced notes a piece of the engine's answer.
func (a *attempt) produced(tokens int) {
	a.record(func(now time.Duration) {
		a.ledger.Tokens(now, a.entry, tokens)
		a.computing = 0
		a.outputs++
	})
}

// answered comes just after a call that has succeeded.
func (a *attempt) answered(outcome driver.Outcome) {
	a.course.finish(a.now(), outcome.Stages)
	a.record(func(now time.Duration) {
		a.ledger.Answered(now, a.entry, outcome)
		a.computing = 0
		a.outputs++
	})
	if transfer := outcome.Transfer; transfer != nil {
		a.metrics.ObserveTransfer(transfer.GetBytes(), time.Duration(transfer.GetActiveNanos()))
	}
}

// open is the stage that begins now, as a router is told of it.
func (a *attempt) open(next stage.Stage, cause stage.Cause, at time.Duration) *batonv1.Span {
	return stage.Span{Stage: next, Role: a.course.role, Offset: at, WaitedFor: cause, Derived: next != stage.PrefillBootstrap}.Proto()
}

func (a *attempt) send(event *batonv1.AttemptEvent) error {
	return member.SendInPieces(event, a.stream)
}
