package member

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func (n running) beginDrain() <-chan error {
	n.state.update(func() { n.state.stopping = true })
	return background(func() error { return n.drain(n.t.Context()) })
}

func (n running) hold() (answer <-chan error, release func()) {
	holds := func() (count int) {
		n.state.read(func() { count = n.state.member.holds })
		return count
	}
	before := holds()
	ctx, cancel := context.WithCancel(n.t.Context())
	answer = background(func() error { return n.state.hold(ctx, "worker") })
	n.eventually("the hold is open", func() bool { return holds() > before })
	return answer, func() { cancel(); n.want(answer, codes.Canceled) }
}

func TestDrainFinishesWhatItCanAndHandsOverTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		timeout time.Duration
		want    codes.Code
	}{"finish": {time.Hour, codes.OK}, "hand over": {time.Millisecond, codes.FailedPrecondition}} {
		t.Run(name, func(t *testing.T) {
			// A limit below the timeout is raised to it.
			n := start(t, Config{DrainTimeout: c.timeout, DrainLimit: time.Nanosecond})
			accepted, finish := n.begin(ordinary())
			drained := n.beginDrain()
			n.want(n.run(ordinary()), codes.FailedPrecondition)
			n.want(n.run(lastResort()), codes.FailedPrecondition)
			if c.want == codes.OK {
				finish()
			}
			n.want(accepted, c.want)
			n.want(drained, codes.OK)
		})
	}
}

func TestAHeldDrainOutlastsItsTimeoutAndItsAttempts(t *testing.T) {
	n := start(t, Config{DrainTimeout: time.Nanosecond})
	accepted, finish := n.begin(ordinary())
	_, releaseFirst := n.hold()
	_, releaseSecond := n.hold()
	drained := n.beginDrain()
	releaseFirst()
	finish()
	n.want(accepted, codes.OK)
	n.want(n.run(ordinary()), codes.FailedPrecondition)
	n.want(n.run(lastResort()), codes.OK)

	last, _ := n.begin(lastResort())
	releaseSecond()
	n.want(last, codes.FailedPrecondition)
	n.want(drained, codes.OK)
}

func TestTheDrainLimitEndsAttemptsAndAnswersHolds(t *testing.T) {
	n := start(t, Config{DrainTimeout: time.Millisecond, DrainLimit: 20 * time.Millisecond})
	accepted, _ := n.begin(ordinary())
	answer, _ := n.hold()
	drained := n.beginDrain()
	n.want(accepted, codes.FailedPrecondition)
	n.want(answer, codes.OK)
	n.want(drained, codes.OK)
	n.want(n.run(lastResort()), codes.FailedPrecondition)
	n.want(background(func() error { return n.state.hold(t.Context(), "another") }), codes.FailedPrecondition)
}

func TestAnIdleWorkerWaitsForAHoldWhenItHasARouter(t *testing.T) {
	n := start(t, Config{DrainTimeout: time.Nanosecond})
	n.watchers.add(&batonv1.WatchLoadRequest{RouterId: "router"})
	began := time.Now()
	n.want(n.beginDrain(), codes.OK)
	if took := time.Since(began); took < holdWindow {
		t.Errorf("it left after %v", took)
	}
}
