package failover

import (
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/baton-serving/baton/internal/observe/stage"
	"github.com/baton-serving/baton/internal/placement"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var (
	split = placement.Route{Prefill: "p", Decode: "d"}
	local = placement.Route{Decode: "d"}
)

func tokens(position, count int) *batonv1.AttemptEvent {
	return &batonv1.AttemptEvent{Position: uint32(position), Tokens: make([]int32, count)}
}

func endedBy(role stage.Role, fault Fault) StreamEnd {
	code := [...]codes.Code{Lost: codes.Unavailable, Broken: codes.Aborted, Declined: codes.FailedPrecondition, Rejected: codes.InvalidArgument}[fault]
	return StreamEnd{Role: role, Err: status.Error(code, fault.String())}
}

func TestEachPositionIsTakenOnce(t *testing.T) {
	s := New(promptLength, time.Hour)
	s.plan.Alone = true
	a := s.Begin(split, time.Time{})
	length := &batonv1.AttemptEvent{Result: batonv1.Result_RESULT_LENGTH}
	for i, step := range []struct {
		from  stage.Role
		event *batonv1.AttemptEvent
		want  Uptake
	}{
		{stage.Decode, length, Uptake{}},
		{stage.Prefill, tokens(10, 1), Uptake{Tokens: 1}},
		{stage.Decode, tokens(10, 3), Uptake{Tokens: 2, Cleared: true}},
		{stage.Prefill, tokens(10, 1), Uptake{}},
		{stage.Decode, tokens(13, 1), Uptake{Tokens: 1}},
		{stage.Prefill, length, Uptake{}},
		{stage.Decode, length, Uptake{Last: true}},
	} {
		if got, err := a.Take(step.from, step.event, time.Time{}); err != nil || got != step.want {
			t.Errorf("step %d: got %+v and %v, want %+v", i, got, err, step.want)
		}
	}
	if _, err := a.Take(stage.Decode, tokens(15, 1), time.Time{}); err == nil {
		t.Error("a gap was taken")
	}
	a.StreamEnded(endedBy(stage.Decode, Broken))
	if got, err := a.Take(stage.Decode, tokens(14, 1), time.Time{}); err != nil || got != (Uptake{}) {
		t.Errorf("after a failure: got %+v and %v", got, err)
	}
}

func TestHowAnAttemptEnds(t *testing.T) {
	const prefill, decode = stage.Prefill, stage.Decode
	type step func(*Attempt)
	sends := func(from stage.Role, event *batonv1.AttemptEvent) step {
		return func(a *Attempt) { _, _ = a.Take(from, event, time.Time{}) }
	}
	ends := func(end StreamEnd) step { return func(a *Attempt) { a.StreamEnded(end) } }
	fails := func(role stage.Role, fault Fault) step { return ends(endedBy(role, fault)) }
	closes := func(role stage.Role) step { return ends(StreamEnd{Role: role, Err: io.EOF}) }
	finishes := func(how State) step { return func(a *Attempt) { a.Finish(how) } }
	handsOff := sends(prefill, &batonv1.AttemptEvent{Result: batonv1.Result_RESULT_HANDED_OFF})
	unopened, frozen := endedBy(decode, Lost), endedBy(decode, Broken)
	unopened.NeverOpened = true
	frozen.GivenUp = errors.New("frozen")

	for _, test := range []struct {
		name   string
		route  placement.Route
		script []step
		state  State
		// blame is the loss's worker, fault and message.
		blame string
	}{
		{"a handoff ends only the prefill stream", split, []step{handsOff, closes(prefill)}, Running, ""},
		{"a prefill stream that just ends has failed", split, []step{closes(prefill)}, Failed, "p broken: its stream ended early"},
		{"so has a decode stream", split, []step{handsOff, closes(decode)}, Failed, "d broken: its stream ended early"},
		{"prefill is needed after its own token", split, []step{sends(prefill, tokens(10, 1)), fails(prefill, Lost)}, Failed, "p lost: lost"},
		{"and not after decode's", split, []step{sends(decode, tokens(10, 1)), fails(prefill, Lost)}, Running, ""},
		{"a failed transfer waits for the other stream", split, []step{fails(decode, Broken)}, Doubtful, "d broken: broken"},
		{"which may show a death", split, []step{fails(decode, Broken), fails(prefill, Lost)}, Failed, "p lost: lost"},
		{"or a drain", split, []step{fails(prefill, Broken), fails(decode, Declined)}, Failed, "d declined: declined"},
		{"or agree", split, []step{fails(decode, Broken), fails(prefill, Broken)}, Failed, "d broken: broken"},
		{"a death needs no second opinion", split, []step{fails(prefill, Lost), fails(decode, Broken)}, Failed, "p lost: lost"},
		{"one worker has none to give", local, []step{fails(decode, Broken)}, Failed, "d broken: broken"},
		{"a worker that never saw the request did not die of it", local, []step{ends(unopened)}, Failed, "d declined: lost"},
		{"a freeze outranks the stream's own status", split, []step{ends(frozen)}, Failed, "d lost: frozen"},
		{"nothing spoils a whole answer", split, []step{finishes(Complete), fails(decode, Lost)}, Complete, ""},
		{"nor one that was cut", split, []step{finishes(Cut), fails(prefill, Broken)}, Cut, ""},
	} {
		a := New(promptLength, time.Hour).Begin(test.route, time.Time{})
		for _, step := range test.script {
			step(a)
		}
		blame := ""
		if loss := a.Loss(); loss != nil {
			blame = loss.Worker + " " + loss.Fault.String() + ": " + loss.Message
		}
		if a.State() != test.state || blame != test.blame {
			t.Errorf("%s: got state %d and %q, want %d and %q", test.name, a.State(), blame, test.state, test.blame)
		}
	}
}

func TestAFailoverCountsFromTheLastSignOfLife(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	for _, test := range []struct {
		fault            Fault
		lastReport, want int64
	}{{Lost, 1, 2}, {Lost, 3, 3}, {Declined, 3, 9}} {
		a := New(promptLength, time.Hour).Begin(local, at(0))
		if _, err := a.Take(stage.Decode, tokens(10, 1), at(2)); err != nil {
			t.Fatal(err)
		}
		end := endedBy(stage.Decode, test.fault)
		end.At, end.LastReport = at(9), at(test.lastReport)
		a.StreamEnded(end)
		if got := a.Loss().Since; !got.Equal(at(test.want)) {
			t.Errorf("%+v: got second %d", test, got.Unix())
		}
	}
}
