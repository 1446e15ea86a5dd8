package attach

import (
	"time"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var stagesUntilOutput = map[stage.Role][]stage.Stage{
	stage.Prefill: {stage.PrefillBootstrap, stage.PrefillWaiting, stage.PrefillForward, stage.PrefillTransfer},
	stage.Decode:  {stage.DecodePrealloc, stage.DecodeTransfer, stage.DecodeWaiting},
	stage.Unified: {stage.PrefillWaiting, stage.PrefillForward},
}

// course is what is known of an attempt's stages. The sidecar sees three moments: its call to the
// engine, the first output and the end. The engine may report how long stages took, but not when
// they began, so those are laid out in order between the moments. Times count from the arrival.
type course struct {
	role   stage.Role
	answer answer
	// serial says that the decode engine is called only after the prefill.
	serial bool

	called, begun, finished       bool
	calledAt, begunAt, finishedAt time.Duration
	reported                      map[stage.Stage]time.Duration
}

func (c *course) call(now time.Duration)  { c.called, c.calledAt = true, now }
func (c *course) begin(now time.Duration) { c.begun, c.begunAt = true, now }

func (c *course) finish(now time.Duration, reported map[stage.Stage]time.Duration) {
	c.finished, c.finishedAt, c.reported = true, now, reported
}

// main is the stage before the first output that gets the time which no other accounts for.
func (c *course) main() (stage.Stage, stage.Cause) {
	switch {
	case c.role != stage.Decode:
		return stage.PrefillForward, ""
	case c.serial && c.called:
		return stage.DecodeTransfer, ""
	}
	return stage.DecodeTransfer, stage.PrefillCompute
}

// spans returns all the stages of an attempt that ends now.
func (c *course) spans(now time.Duration) []stage.Span {
	spans := c.untilOutput(now)
	if last, ok := c.afterOutput(spans, now); ok {
		spans = append(spans, last)
	}
	return spans
}

// untilOutput returns the stages before the first output.
func (c *course) untilOutput(now time.Duration) (spans []stage.Span) {
	main, cause := c.main()
	if !c.called {
		if c.role == stage.Prefill {
			main, cause = stage.PrefillBootstrap, stage.Handshake
		}
		return []stage.Span{{Stage: main, Role: c.role, Duration: now, WaitedFor: cause, Derived: c.role != stage.Prefill}}
	}
	order := stagesUntilOutput[c.role]
	var reported time.Duration
	for _, s := range order {
		reported += max(0, c.reported[s])
	}
	at, end := c.calledAt, c.outputAt(now, reported)
	rest := max(0, end-at-reported)
	for _, s := range order {
		span := stage.Span{Stage: s, Role: c.role, Offset: at}
		took, isReported := c.reported[s]
		switch {
		case isReported:
		case s == main && (rest > 0 || c.role != stage.Unified):
			took, span.Derived = rest, true
		case s != stage.PrefillBootstrap:
			continue
		}
		span.Duration = min(max(0, took), end-at)
		at += span.Duration
		switch s {
		case stage.PrefillBootstrap: // the sidecars meet before the engines do
			span.Offset, span.Duration, span.WaitedFor = 0, at, stage.Handshake
		case main:
			span.WaitedFor = cause
		}
		spans = append(spans, span)
	}
	return spans
}

// outputAt is when the first output was ready, given the time that is reported to have come before.
func (c *course) outputAt(now, reported time.Duration) time.Duration {
	if c.finished {
		now = c.finishedAt
	}
	switch {
	case c.role == stage.Prefill || c.answer == computed:
		return now
	case c.answer == whole:
		// It cannot be seen, so what the engine does not report counts as generation.
		if generating, ok := c.reported[stage.DecodeForward]; ok {
			return max(c.calledAt, now-max(0, generating))
		}
		return min(c.calledAt+reported, now)
	case c.begun:
		return c.begunAt
	}
	return now
}

// afterOutput returns the stage that follows those before the first output, if there is one.
func (c *course) afterOutput(before []stage.Span, now time.Duration) (stage.Span, bool) {
	if c.role == stage.Prefill {
		// The engine holds the KV until the decode engine has fetched it.
		_, isReported := c.reported[stage.PrefillTransfer]
		span := stage.Span{Stage: stage.PrefillTransfer, Role: c.role, Offset: c.finishedAt, Duration: now - c.finishedAt, Derived: true}
		return span, c.serial && c.finished && !isReported
	}
	if c.finished {
		now = c.finishedAt
	}
	from := c.calledAt
	if c.answer == streamed && c.begun {
		from = c.begunAt
	} else if len(before) > 0 {
		last := before[len(before)-1]
		from = last.Offset + last.Duration
	}
	span := stage.Span{Stage: stage.DecodeForward, Role: c.role, Offset: from, Duration: now - from, Derived: true}
	if took, ok := c.reported[stage.DecodeForward]; ok {
		span.Duration, span.Derived = min(max(0, took), span.Duration), false
	}
	return span, c.answer != computed && (c.begun || c.finished || c.called && c.answer == whole)
}

func protos(spans ...stage.Span) (all []*batonv1.Span) {
	for _, span := range spans {
		all = append(all, span.Proto())
	}
	return all
}
