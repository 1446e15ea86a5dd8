//go:build cudatest || gpucheck

package cuda

import (
	"os"
	"reflect"
	"testing"

	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// checkpoints has the one that tools/checkpoints/large.py writes, if it is there.
func checkpoints() []string {
	if _, err := os.Stat(modeltest.Dir("large")); err == nil {
		return append(modeltest.Names(), "large")
	}
	return modeltest.Names()
}

func score(t *testing.T, name string, tokens []int32, chunk int) (scores modeltest.Scores) {
	c, err := model.Open(modeltest.Dir(name), model.Options{})
	check(t, err)
	withDevice(t, c.DType, func(device *cuda.Device) {
		scores = modeltest.Score(t, device, c, tokens, chunk)
		if warning := device.Info().Warning; warning != "" {
			t.Error(warning)
		}
	})
	return scores
}

func TestErrorIsWithinTwiceThatOfTransformersInBF16(t *testing.T) {
	for _, name := range checkpoints() {
		t.Run(name, func(t *testing.T) {
			want := modeltest.Expected(t, name)
			got := score(t, name, want.Tokens, len(want.Tokens))
			worst, mean := want.Error(got)
			t.Logf("worst %.4f (%.2f of transformers'), mean %.4f (%.2f)", worst, worst/want.BF16MaxError, mean, mean/want.BF16MeanError)
			if !(worst <= 2*want.BF16MaxError && mean <= 2*want.BF16MeanError) {
				t.Error("the error is too large")
			}
			// Chunks of 7 run as graphs, with attention by splits. The whole prompt runs as tiles.
			if !reflect.DeepEqual(score(t, name, want.Tokens, 7), got) {
				t.Error("chunks of 7 tokens give other bits")
			}
		})
	}
}
