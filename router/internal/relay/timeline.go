package relay

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// maxSpans bounds the timeline of a sequence that is retracted again and again.
const maxSpans = 512

// Timeline merges the router's stages of one sequence with those that its workers report.
// It may be read while the sequence runs.
type Timeline struct {
	router string
	origin time.Time

	mu    sync.Mutex
	spans []stage.Span
	// open holds the stage that each process is in.
	open       []stage.Span
	attempts   int
	dispatched time.Duration
	decision   placement.Decision
	predicted  time.Duration
	transfer   *batonv1.Transfer
	// changed says that attempts differed in their arithmetic.
	changed bool
}

// NewTimeline starts the timeline of a request whose body had been read at arrived, and
// which was ready to be placed at tokenized.
func NewTimeline(router string, arrived, tokenized time.Time) *Timeline {
	t := &Timeline{router: router, origin: arrived}
	t.enter(stage.Tokenize, arrived)
	t.enter(stage.RouterQueue, tokenized)
	return t
}

// enter ends every open stage at a time of the router's clock, and opens one of the router's own.
func (t *Timeline) enter(next stage.Stage, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.move(next, at)
}

func (t *Timeline) move(next stage.Stage, at time.Time) {
	offset := at.Sub(t.origin)
	for _, span := range t.open {
		span.Duration = max(0, offset-span.Offset)
		t.add(span)
	}
	t.open = t.open[:0]
	if next != "" {
		t.open = append(t.open, stage.Span{Stage: next, Role: stage.Router, Worker: t.router, Attempt: t.attempts + 1, Offset: offset})
	}
}

func (t *Timeline) add(span stage.Span) {
	if len(t.spans) < maxSpans {
		t.spans = append(t.spans, span)
	}
}

// dispatch ends the wait for workers.
func (t *Timeline) dispatch(decision placement.Decision, arithmeticChanged bool, at time.Time) {
	t.enter("", at)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attempts++
	t.dispatched, t.decision, t.changed = at.Sub(t.origin), decision, t.changed || arithmeticChanged
	if t.attempts == 1 && decision.PredictedTTFT > 0 {
		t.predicted = t.dispatched + decision.PredictedTTFT
	}
}

// Requeue puts a request that has been planned again back in the router's queue.
func (t *Timeline) Requeue() { t.enter(stage.RouterQueue, time.Now()) }

// blame records what the router's open stage is waiting for. A pause is a stage of its own,
// so that it is not taken for a shortage of workers.
func (t *Timeline) blame(cause stage.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch paused := len(t.open) > 0 && t.open[0].Stage == stage.Paused; {
	case cause == stage.Operator && !paused:
		t.move(stage.Paused, time.Now())
	case cause != stage.Operator && paused:
		t.move(stage.RouterQueue, time.Now())
	}
	for i := range t.open {
		t.open[i].WaitedFor = cause
	}
}

// report takes in a worker's event, and returns the stages that it ends. An attached worker
// derives stages as they end, and may send them again once its engine has told its own times.
// Such an event corrects the timeline, and ends nothing anew.
func (t *Timeline) report(worker string, event *batonv1.AttemptEvent) []stage.Span {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ended []stage.Span
	for _, reported := range event.GetSpans() {
		ended = append(ended, stage.FromProto(reported, worker, t.attempts, t.dispatched))
	}
	before := len(t.spans)
	t.spans = slices.DeleteFunc(t.spans, func(old stage.Span) bool {
		return old.Derived && old.Worker == worker && old.Attempt == t.attempts &&
			slices.ContainsFunc(ended, func(span stage.Span) bool { return span.Stage == old.Stage })
	})
	corrects := len(t.spans) < before
	for _, span := range ended {
		t.add(span)
	}
	t.open = slices.DeleteFunc(t.open, func(open stage.Span) bool {
		isOver := func(span stage.Span) bool {
			return span.Stage == open.Stage && (span.Offset >= open.Offset || open.Derived)
		}
		return open.Worker == worker && (event.GetOpen() != nil || slices.ContainsFunc(ended, isOver))
	})
	if open := event.GetOpen(); open.GetStage() != "" {
		t.open = append(t.open, stage.FromProto(open, worker, t.attempts, t.dispatched))
	}
	t.transfer = cmp.Or(event.GetTransfer(), t.transfer)
	if corrects {
		return nil
	}
	return ended
}

// Spans returns the stages that have ended, in the order of their starts.
func (t *Timeline) Spans() []stage.Span {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(t.spans), func(a, b stage.Span) int { return cmp.Compare(a.Offset, b.Offset) })
}

// Timings returns the timeline as clients see it, without the request's own totals.
func (t *Timeline) Timings(now time.Time) adminapi.Timings {
	t.mu.Lock()
	defer t.mu.Unlock()
	timings := adminapi.Timings{
		PredictedTTFTSeconds: t.predicted.Seconds(), Attempts: t.attempts, ArithmeticChanged: t.changed,
		PrefillWorker: t.decision.Route.Prefill, DecodeWorker: t.decision.Route.Decode, PlacementReason: string(t.decision.Reason),
		TransferBytes: t.transfer.GetBytes(), TransferSeconds: time.Duration(t.transfer.GetActiveNanos()).Seconds(),
	}
	for i, span := range slices.Concat(t.spans, t.open) {
		open := i >= len(t.spans)
		if open {
			span.Duration = max(0, now.Sub(t.origin)-span.Offset)
		}
		timings.Stages = append(timings.Stages, adminapi.Stage{
			Stage: string(span.Stage), Role: string(span.Role), Worker: span.Worker, Attempt: span.Attempt,
			StartSeconds: span.Offset.Seconds(), Seconds: span.Duration.Seconds(), WaitedFor: string(span.WaitedFor),
			Open: open, Derived: span.Derived,
		})
	}
	slices.SortStableFunc(timings.Stages, func(a, b adminapi.Stage) int { return cmp.Compare(a.StartSeconds, b.StartSeconds) })
	return timings
}

// PredictedTPOT is that of the last attempt; zero is no prediction.
func (t *Timeline) PredictedTPOT() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.decision.PredictedTPOT
}

// PredictedTTFT counts from the request's arrival; zero is no prediction.
func (t *Timeline) PredictedTTFT() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.predicted
}
