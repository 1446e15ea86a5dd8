//go:build cudatest

package cuda_test

import (
	"reflect"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/cuda/cudatest"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

func options(t *testing.T) cuda.Options {
	emulator := cudatest.New(t)
	return cuda.Options{LibraryPath: emulator.LibraryPath(), CacheDir: emulator.CacheDir()}
}

// open returns an emulated GPU. Closing it fails the test if anything was leaked.
func open(t *testing.T, weights backend.DType) *cuda.Device {
	t.Helper()
	opts := options(t)
	opts.Weights = weights
	device, err := cuda.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

func checkpoint(t *testing.T, name string) *model.Checkpoint {
	t.Helper()
	c, err := model.Open(modeltest.Dir(name), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestErrorIsWithinTwiceThatOfTransformersInBF16(t *testing.T) {
	for _, name := range modeltest.Names() {
		t.Run(name, func(t *testing.T) {
			want := modeltest.Expected(t, name)
			c := checkpoint(t, name)
			worst, mean := want.Error(modeltest.Score(t, open(t, c.DType), c, want.Tokens, len(want.Tokens)))
			t.Logf("worst %.4f (%.2f of transformers'), mean %.4f (%.2f)", worst, worst/want.BF16MaxError, mean, mean/want.BF16MeanError)
			if !(worst <= 2*want.BF16MaxError && mean <= 2*want.BF16MeanError) {
				t.Errorf("the error is too large: transformers in BF16 has worst %.4f and mean %.4f", want.BF16MaxError, want.BF16MeanError)
			}
		})
	}
}

// F16 has three more bits than BF16.
func TestF16IsCloserThanBF16(t *testing.T) {
	want := modeltest.Expected(t, "qwen3")
	_, mean := want.Error(modeltest.Score(t, open(t, backend.F16), checkpoint(t, "qwen3"), want.Tokens, len(want.Tokens)))
	if !(mean <= want.BF16MeanError/4) {
		t.Errorf("the mean error is %.5f, and that of transformers in BF16 %.5f", mean, want.BF16MeanError)
	}
}

// Chunks of 7 run as graphs of attention splits, and the others as tiles, in different buckets.
func TestChunkingChangesNoBit(t *testing.T) {
	for _, name := range []string{"llama", "qwen3-moe", "gemma3"} {
		t.Run(name, func(t *testing.T) {
			tokens := modeltest.Expected(t, name).Tokens[:90]
			whole := modeltest.Score(t, open(t, backend.BF16), checkpoint(t, name), tokens, len(tokens))
			for _, chunk := range []int{7, 33} {
				if got := modeltest.Score(t, open(t, backend.BF16), checkpoint(t, name), tokens, chunk); !reflect.DeepEqual(got, whole) {
					t.Errorf("chunks of %d give other bits", chunk)
				}
			}
		})
	}
}
