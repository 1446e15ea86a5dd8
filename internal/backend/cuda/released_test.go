//go:build cudatest

package cuda_test

import (
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/golden"
)

// underName is a device that gives another name for its arithmetic.
type underName struct {
	backend.Device
	arithmetic string
}

func (d underName) Info() backend.Info {
	info := d.Device.Info()
	info.Arithmetic = d.arithmetic
	return info
}

// The arithmetic's name has a digest of the kernels, which any edit changes. The bits must not
// change, so they are compared with the lines of the released names.
func TestReleasedArithmeticKeepsItsBits(t *testing.T) {
	for _, c := range []struct {
		checkpoint string
		element    backend.DType
		released   string
	}{
		{"qwen3-moe", backend.BF16, "cuda/sm9.0/bf16/kernels-69edb958a6bb25db/nvrtc-13.2/products-627a1291249e1ed6"},
		{"gemma3", backend.BF16, "cuda/sm9.0/bf16/kernels-69edb958a6bb25db/nvrtc-13.2/products-a6ed53aa7641fa11"},
		{"llama", backend.F16, "cuda/sm9.0/f16/kernels-69edb958a6bb25db/nvrtc-13.2/products-44cfe1ebb23f3463"},
	} {
		t.Run(c.checkpoint, func(t *testing.T) {
			golden.Logits(t, underName{openGPU(t, c.element), c.released}, c.checkpoint)
		})
	}
}

func TestReleasedKVFormatKeepsItsBytes(t *testing.T) {
	for _, kv := range []backend.KVType{backend.KV16, backend.KVFP8} {
		golden.Page(t, openGPU(t, backend.BF16), kv)
		golden.Page(t, openGPU(t, backend.F16), kv)
	}
}

func TestFP8KVKeepsItsBits(t *testing.T) {
	golden.LogitsWithKV(t, underName{openGPU(t, backend.BF16), "cuda/sm9.0/bf16"}, "gemma3", backend.KVFP8)
}

// Between them, these use every operation that release 3e08e8c lacks.
func TestLaterFamiliesKeepTheirBits(t *testing.T) {
	for checkpoint, check := range map[string]func(*testing.T, backend.Device, string){
		"gemma4": golden.Logits, "gpt-oss": golden.Logits, "minimax-m2": golden.Logits,
		"qwen3-next": golden.LogitsAndState, "nemotron-h-moe": golden.LogitsAndState,
	} {
		t.Run(checkpoint, func(t *testing.T) { check(t, underName{openGPU(t, backend.BF16), "cuda/sm9.0/bf16"}, checkpoint) })
	}
}
