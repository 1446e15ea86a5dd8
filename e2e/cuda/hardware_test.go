//go:build gpucheck && !cudatest

package cuda

import (
	"os"
	"testing"

	"github.com/baton-serving/baton/internal/backend/cuda"
)

func deviceOptions(testing.TB) cuda.Options {
	return cuda.Options{LibraryPath: os.Getenv("BATON_CUDA_LIBRARY_PATH"), CacheDir: os.Getenv("BATON_KERNEL_CACHE_DIR")}
}

func BenchmarkTargets(b *testing.B) {
	measure(b, workload{
		square: 8192, context: 8192, prompt: 4096, streams: 128, streamPrompt: 512, answer: 256, diskLayers: 8,
		dense: shape{Name: "Llama-8B", Vocab: 128256, Layers: 32, Hidden: 4096, Inner: 14336, Heads: 32, KVHeads: 8, HeadDim: 128},
		mixture: shape{
			Name: "Qwen3-30B-A3B", Vocab: 151936, Layers: 48, Hidden: 2048, Inner: 768, Heads: 32, KVHeads: 4, HeadDim: 128, Experts: 128, TopK: 8,
		},
	})
}
