//go:build cudatest

package cuda_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/cudatest"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func TestLaterFamiliesAreWithinTwiceTheErrorOfTransformersInBF16(t *testing.T) {
	for _, name := range modeltest.Families() {
		t.Run(name, func(t *testing.T) {
			want := modeltest.Expected(t, name)
			worst, mean := want.Error(modeltest.Score(t, openGPU(t, backend.BF16), checkpoint(t, name), want.Tokens, len(want.Tokens)))
			t.Logf("worst %.4f (%.2f of transformers'), mean %.4f (%.2f)", worst, worst/want.BF16MaxError, mean, mean/want.BF16MeanError)
			if !(worst <= 2*want.BF16MaxError && mean <= 2*want.BF16MeanError) {
				t.Error("the error is too large")
			}
		})
	}
}

// One card takes the prompt at once. Two ranks take it in chunks that run as graphs, and that straddle the scan's blocks.
func TestLaterFamiliesKeepTheirBitsInGraphsOverTwoRanks(t *testing.T) {
	const length, chunk = 41, 7 // past every window
	cudatest.OfferOnly(t, cudatest.LikeTensorCores)
	for _, c := range []struct {
		name         string
		quantization backend.Quantization
	}{
		{"gemma4", backend.QuantizeNone}, {"gemma4-moe", backend.QuantizeNone}, {"minimax-m2", backend.QuantizeNone},
		{"phi3", backend.QuantizeNone}, {"granite", backend.QuantizeNone}, {"gpt-oss-mxfp4", backend.QuantizeNone},
		{"qwen3-next", backend.QuantizeNone}, {"nemotron-h", backend.QuantizeNone},
		{"glm4-moe", backend.QuantizeInt8}, {"qwen3.5-moe", backend.QuantizeInt8}, {"nemotron-h-moe", backend.QuantizeInt8},
	} {
		t.Run(fmt.Sprint(c.name, " ", c.quantization), func(t *testing.T) {
			reference := modeltest.Expected(t, c.name)
			tokens, opts := reference.Tokens[:length], groupOptions(t, 0)
			opts.Quantization = c.quantization
			want := modeltest.Score(t, openCard(t, opts), checkpoint(t, c.name), tokens, length)

			opts.Cards = firstCards(2)
			group := openRanks(t, opts)
			if got := modeltest.Score(t, group, checkpoint(t, c.name), tokens, chunk); !reflect.DeepEqual(got, want) {
				t.Errorf("got %v\nwant %v", got, want)
			}
			if stats := group.GraphStats(); stats.Eager > 0 {
				t.Errorf("got %+v, want only graphs", stats)
			}

			if c.quantization == backend.QuantizeInt8 {
				reference.NextLogprobs = reference.NextLogprobs[:length-1]
				_, mean := reference.Error(want)
				t.Logf("mean %.4f (%.2f of transformers' in BF16)", mean, mean/reference.BF16MeanError)
				if !(mean <= 4*reference.BF16MeanError) {
					t.Error("the error is too large")
				}
			}
		})
	}
}
