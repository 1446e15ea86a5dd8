package member

import (
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestThePiecesOfALargeEventAddUpToIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	scores := func(n int) (all []*batonv1.Logprobs) {
		for range n {
			all = append(all, &batonv1.Logprobs{Logprob: random.Float32()})
		}
		return all
	}
	sizes := []int{0, 1, LogprobsPerMessage, LogprobsPerMessage + 1, 3 * LogprobsPerMessage}
	for _, prompt := range sizes {
		for _, generated := range sizes[1:] {
			event := &batonv1.AttemptEvent{
				Position: 9, PromptLogprobs: scores(prompt), Logprobs: scores(generated), CachedTokens: 3, Result: batonv1.Result_RESULT_LENGTH,
			}
			for range generated {
				event.Tokens = append(event.Tokens, random.Int32())
			}
			want, got := proto.CloneOf(event), &batonv1.AttemptEvent{Position: 9}
			_ = SendInPieces(event, func(piece *batonv1.AttemptEvent) error {
				switch sent := len(got.Tokens); {
				case len(piece.PromptLogprobs) > LogprobsPerMessage, len(piece.Logprobs) > LogprobsPerMessage:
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
