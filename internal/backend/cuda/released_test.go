//go:build cudatest

package cuda_test

import (
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/golden"
)

// The arithmetic's name has a digest of the kernels, so any edit to them asks for new lines.
// Those show whether the bits have stayed.
func TestReleasedArithmeticKeepsItsBits(t *testing.T) {
	golden.Logits(t, openGPU(t, backend.BF16), "qwen3-moe")
	golden.Logits(t, openGPU(t, backend.BF16), "gemma3")
	golden.Logits(t, openGPU(t, backend.F16), "llama")
}

func TestReleasedKVFormatKeepsItsBytes(t *testing.T) {
	golden.Page(t, openGPU(t, backend.BF16))
	golden.Page(t, openGPU(t, backend.F16))
}
