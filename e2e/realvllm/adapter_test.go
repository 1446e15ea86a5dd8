//go:build realvllm && linux

package realvllm

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// writeAdapter makes a random LoRA adapter for the model, strong enough to change its answers.
func writeAdapter(t *testing.T) (dir string) {
	const rank = 8
	random := rand.New(rand.NewPCG(1, 2))
	index := harness.JSON{}
	var weights []float32
	add := func(layer int, half string, shape ...int) {
		start := 4 * len(weights)
		for range hidden * rank {
			weights = append(weights, float32(random.NormFloat64()/8))
		}
		name := fmt.Sprintf("base_model.model.model.layers.%d.self_attn.o_proj.lora_%s.weight", layer, half)
		index[name] = harness.JSON{"dtype": "F32", "shape": shape, "data_offsets": []int{start, 4 * len(weights)}}
	}
	for layer := range layers {
		add(layer, "A", rank, hidden)
		add(layer, "B", hidden, rank)
	}
	header, err := json.Marshal(index)
	check(t, err)
	data, err := binary.Append(nil, binary.LittleEndian, weights)
	check(t, err)
	config, err := json.Marshal(harness.JSON{"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": []string{"o_proj"}})
	check(t, err)

	dir = t.TempDir()
	size := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	check(t, os.WriteFile(filepath.Join(dir, "adapter_model.safetensors"), slices.Concat(size, header, data), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "adapter_config.json"), config, 0o600))
	return dir
}
