package worker

import (
	"context"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/baton-serving/baton/internal/observe/stage"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestAnEndedAttemptHoldsNothingWhileItsRouterDoesNotRead(t *testing.T) {
	w := start(t, Config{})
	read := make(chan struct{})
	blocked := make(chan struct{}, 8)
	// A job that waits for a transfer keeps its pages until it is released.
	result := background(func() error {
		send := func(*batonv1.AttemptEvent) error { blocked <- struct{}{}; <-read; return nil }
		return w.ServeAttempt(t.Context(), stage.Decode, attempt("unread", 4), send, func(ctx context.Context, a *Attempt) error {
			if _, err := a.Start(w.Engine.Reserve); err != nil {
				return err
			}
			return a.Relay(ctx, nil)
		})
	})
	<-blocked
	w.eventually("it has pages", func() bool { return w.Engine.Stats().Pools[0].Used > 0 })
	w.SetStalled(true)
	w.eventually("its pages are free", func() bool { return w.Engine.Stats().Pools[0].Used == 0 })
	w.want(background(func() error { return w.DrainForUpdate(t.Context()) }), codes.OK)
	close(read)
	w.want(result, codes.Unavailable)
}

func TestOfflineWorkTakesNoRoomInTheBootstrapQueue(t *testing.T) {
	var q queue
	var entered []bool
	for _, offline := range []bool{true, true, true, false, false, false} {
		entered = append(entered, q.enter(&Attempt{Spec: &batonv1.Attempt{Offline: offline, Tokens: []int32{1}}}, 2))
	}
	all, offline := q.counts()
	if want := []bool{true, true, false, true, true, false}; !slices.Equal(entered, want) || all != (queued{4, 4}) || offline != (queued{2, 2}) {
		t.Errorf("entered %v, with the counts %v and %v", entered, all, offline)
	}
}

func TestAnAttemptForOtherWeightsIsDeclined(t *testing.T) {
	w := start(t, Config{})
	for weights, want := range map[string]codes.Code{w.fingerprint().GetWeights(): codes.OK, "other": codes.FailedPrecondition} {
		spec := attempt("a", 1)
		spec.Weights = weights
		w.want(w.generate(spec, discard), want)
	}
}
