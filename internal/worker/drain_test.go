package worker

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// stuck starts an attempt that makes no progress until open is called.
func (w running) stuck() (result <-chan error, open func()) {
	w.device.gate.Lock()
	open = sync.OnceFunc(w.device.gate.Unlock)
	w.t.Cleanup(open)
	result = w.generate(attempt("accepted", 4), discard)
	w.eventually("the attempt runs", func() bool { return w.Engine.Stats().Running == 1 })
	return result, open
}

func (w running) beginDrain() <-chan error {
	w.state.update(func() { w.state.stopping = true })
	return background(func() error { return w.drain(w.t.Context()) })
}

func (w running) hold() (answer <-chan error, release func()) {
	holds := func() (n int) {
		w.state.read(func() { n = w.state.member.holds })
		return n
	}
	before := holds()
	ctx, cancel := context.WithCancel(w.t.Context())
	answer = background(func() error { return w.state.hold(ctx, "worker") })
	w.eventually("the hold is open", func() bool { return holds() > before })
	return answer, func() { cancel(); w.want(answer, codes.Canceled) }
}

func lastResort(id string) *batonv1.Attempt {
	spec := attempt(id, 4)
	spec.LastResort = true
	return spec
}

func TestDrainFinishesWhatItCanAndHandsOverTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		timeout time.Duration
		want    codes.Code
	}{"finish": {time.Hour, codes.OK}, "hand over": {time.Millisecond, codes.FailedPrecondition}} {
		t.Run(name, func(t *testing.T) {
			// A limit below the timeout is raised to it.
			w := start(t, Config{DrainTimeout: c.timeout, DrainLimit: time.Nanosecond})
			accepted, open := w.stuck()
			drained := w.beginDrain()
			w.want(w.generate(attempt("late", 4), discard), codes.FailedPrecondition)
			w.want(w.generate(lastResort("unheld"), discard), codes.FailedPrecondition)
			if c.want == codes.OK {
				open()
			}
			w.want(accepted, c.want)
			w.want(drained, codes.OK)
		})
	}
}

func TestAHeldDrainOutlastsItsTimeoutAndItsAttempts(t *testing.T) {
	w := start(t, Config{DrainTimeout: time.Nanosecond})
	accepted, open := w.stuck()
	_, releaseFirst := w.hold()
	_, releaseSecond := w.hold()
	drained := w.beginDrain()
	releaseFirst()
	open()
	w.want(accepted, codes.OK)
	w.want(w.generate(attempt("ordinary", 4), discard), codes.FailedPrecondition)
	w.want(w.generate(lastResort("stranded"), discard), codes.OK)

	w.device.gate.Lock()
	defer w.device.gate.Unlock()
	last := w.generate(lastResort("last"), discard)
	w.eventually("the attempt runs", func() bool { return w.Engine.Stats().Running == 1 })
	releaseSecond()
	w.want(last, codes.FailedPrecondition)
	w.want(drained, codes.OK)
}

func TestTheDrainLimitEndsAttemptsAndAnswersHolds(t *testing.T) {
	w := start(t, Config{DrainTimeout: time.Millisecond, DrainLimit: 20 * time.Millisecond})
	accepted, _ := w.stuck()
	answer, _ := w.hold()
	drained := w.beginDrain()
	w.want(accepted, codes.FailedPrecondition)
	w.want(answer, codes.OK)
	w.want(drained, codes.OK)
	w.want(w.generate(lastResort("late"), discard), codes.FailedPrecondition)
	w.want(background(func() error { return w.state.hold(t.Context(), "another") }), codes.FailedPrecondition)
}

func TestAnIdleWorkerWaitsForAHoldWhenItHasARouter(t *testing.T) {
	w := start(t, Config{DrainTimeout: time.Nanosecond})
	w.watchers.add(&batonv1.WatchLoadRequest{RouterId: "router"})
	began := time.Now()
	w.want(w.beginDrain(), codes.OK)
	if took := time.Since(began); took < holdWindow {
		t.Errorf("it left after %v", took)
	}
}
