package worker

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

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
		return w.Serve(t.Context(), stage.Decode, attempt("unread", 4), send, func(ctx context.Context, a *Attempt) error {
			if _, err := a.Start(w.Engine.Reserve); err != nil {
				return err
			}
			return a.Relay(ctx, nil)
		})
	})
	<-blocked
	w.eventually("it has pages", func() bool { return w.Engine.Stats().Pools[0].Used > 0 })
	w.state.update(func() { w.state.endAttempts(errPaused) })
	w.eventually("its pages are free", func() bool { return w.Engine.Stats().Pools[0].Used == 0 })
	w.want(w.beginDrain(), codes.OK)
	close(read)
	w.want(result, codes.FailedPrecondition)
}

func TestThePiecesOfALargeEventAddUpToIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	scores := func(n int) (all []*batonv1.Logprobs) {
		for range n {
			all = append(all, &batonv1.Logprobs{Logprob: random.Float32()})
		}
		return all
	}
	sizes := []int{0, 1, logprobsPerMessage, logprobsPerMessage + 1, 3 * logprobsPerMessage}
	for _, prompt := range sizes {
		for _, generated := range sizes[1:] {
			event := &batonv1.AttemptEvent{
				Position: 9, PromptLogprobs: scores(prompt), Logprobs: scores(generated), CachedTokens: 3, Result: batonv1.Result_RESULT_LENGTH,
			}
			for range generated {
				event.Tokens = append(event.Tokens, random.Int32())
			}
			want, got := proto.CloneOf(event), &batonv1.AttemptEvent{Position: 9}
			_ = sendInPieces(event, func(piece *batonv1.AttemptEvent) error {
				switch sent := len(got.Tokens); {
				case len(piece.PromptLogprobs) > logprobsPerMessage, len(piece.Logprobs) > logprobsPerMessage:
					t.Error("a piece is too large")
				case int(piece.Position) != 9+sent, len(piece.Logprobs) != len(piece.Tokens), got.Result != 0:
					t.Errorf("the piece at %d is out of place", piece.Position)
				case sent > 0 && len(piece.PromptLogprobs) > 0, sent == 0 && len(piece.Tokens) > 0 && piece.CachedTokens != 3:
					t.Error("the first token came before what belongs to it")
				}
				proto.Merge(got, piece)
				got.Position = 9
				return nil
			})
			if !proto.Equal(got, want) {
				t.Errorf("%d prompt logprobs and %d tokens do not add up", prompt, generated)
			}
		}
	}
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
