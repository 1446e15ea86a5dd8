package stage

import (
	"time"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Span is one finished stage.
type Span struct {
	Stage   Stage
	Role    Role
	Worker  string
	Attempt int
	// Offset is the start, counted from the origin of the timeline that holds the span.
	Offset    time.Duration
	Duration  time.Duration
	WaitedFor Cause
	// Derived marks a stage that an attached engine did not report, and that was worked out from the outside.
	Derived bool
}

// Timeline records the stages of one request in one process. It reads no clock and
// takes no lock: its owner passes monotonic times in.
type Timeline struct {
	role   Role
	origin time.Time
	open   Span
	spans  []Span
}

// NewTimeline starts a timeline for a request that arrived at origin.
func NewTimeline(role Role, origin time.Time) *Timeline {
	return &Timeline{role: role, origin: origin}
}

// Enter ends the open stage, if any, and opens next. Entering the open stage does nothing.
func (t *Timeline) Enter(next Stage, now time.Time) {
	if t.open.Stage == next {
		return
	}
	start := t.Offset(now)
	if t.open.Stage != "" {
		start = max(start, t.open.Offset)
		t.open.Duration = start - t.open.Offset
		t.spans = append(t.spans, t.open)
	}
	t.open = Span{Stage: next, Role: t.role, Offset: start}
}

// Leave ends the open stage, if any.
func (t *Timeline) Leave(now time.Time) { t.Enter("", now) }

// Blame records what the open stage is waiting for.
func (t *Timeline) Blame(cause Cause) { t.open.WaitedFor = cause }

// Open returns the stage that has not ended yet; its Stage is empty if there is none.
func (t *Timeline) Open() Span { return t.open }

// Spans returns the finished stages in the order they were recorded. Entries never change.
func (t *Timeline) Spans() []Span { return t.spans[:len(t.spans):len(t.spans)] }

// Offset is the time from the origin to now.
func (t *Timeline) Offset(now time.Time) time.Duration { return max(0, now.Sub(t.origin)) }

// Proto is the span as a worker sends it.
func (s Span) Proto() *batonv1.Span {
	return &batonv1.Span{
		Stage:         string(s.Stage),
		Role:          string(s.Role),
		OffsetNanos:   int64(s.Offset),
		DurationNanos: int64(s.Duration),
		WaitedFor:     string(s.WaitedFor),
		Derived:       s.Derived,
	}
}

// FromProto places a worker's span on the router's timeline. The worker counts from the
// attempt's arrival, which is taken to be its dispatch, so no two clocks are compared.
func FromProto(span *batonv1.Span, worker string, attempt int, dispatched time.Duration) Span {
	return Span{
		Stage:     Stage(span.GetStage()),
		Role:      Role(span.GetRole()),
		Worker:    worker,
		Attempt:   attempt,
		Offset:    dispatched + max(0, time.Duration(span.GetOffsetNanos())),
		Duration:  max(0, time.Duration(span.GetDurationNanos())),
		WaitedFor: Cause(span.GetWaitedFor()),
		Derived:   span.GetDerived(),
	}
}
