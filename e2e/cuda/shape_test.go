//go:build cudatest || gpucheck

package cuda

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/model"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// shape is a Llama, or with Experts a Qwen3 mixture, whose Inner is then that of one expert. With a Window
// as well it is a gpt-oss, and with Delta a Qwen3.5.
type shape struct {
	Name                         string
	Vocab, Layers, Hidden, Inner int
	Heads, KVHeads, HeadDim      int
	Experts, TopK                int
	Window                       int // of every second layer, from the first on
	Delta                        delta
	Format                       format
}

// delta is the heads of the gated delta rule, which three of every four layers have in place of attention.
type delta struct{ KeyHeads, ValueHeads, Dim int }

// format is how the layers' matrices are quantized. The zero value is BF16, which the head always has.
type format struct {
	config string  // the checkpoint's quantization_config
	saving float64 // in bytes for each weight, counting its share of the scales
	// onlyMLPs leaves the other matrices in BF16.
	onlyMLPs bool
}

func compressed(layout, weights string) string {
	return fmt.Sprintf(`{"quant_method": "compressed-tensors", "format": %q, "ignore": ["lm_head"],
		"config_groups": {"all": {"targets": ["Linear"], "weights": {"symmetric": true, %s}}}}`, layout, weights)
}

var (
	fp8Channels = format{config: compressed("float-quantized", `"type": "float", "num_bits": 8, "strategy": "channel"`), saving: 1}
	fp8Blocks   = format{config: `{"quant_method": "fp8", "weight_block_size": [128, 128]}`, saving: 1 - 4.0/128}
	int4Groups  = format{config: compressed("pack-quantized", `"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128`), saving: 1.5 - 2.0/128}
	mxfp4       = format{
		config: `{"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]}`,
		saving: 1.5 - 1.0/32, onlyMLPs: true,
	}
)

// spreadingEpsilon makes a mixture with random weights use all of its experts. With the usual
// epsilon, attention amplifies what a prompt's tokens have in common, until all of them go to the
// same few experts, whose weights then stay in the cache. This one shrinks every layer's input, so
// that each token's own embedding decides its route. The kernels do the same work.
const spreadingEpsilon = 100

// spreadingGain does the same for gpt-oss, whose biases would outweigh such small inputs. It scales
// queries and keys, so that each head attends to one position and no longer takes the mean of all.
const spreadingGain = 4

func (s shape) withLayers(layers int) shape {
	s.Layers = layers
	return s
}

func (s shape) in(name string, f format) shape {
	s.Name, s.Format = s.Name+" in "+name, f
	return s
}

func (s shape) recurs() bool { return s.Delta != delta{} }

// family is the tiny checkpoint whose config the shape starts from, and the keys that only that family has.
func (s shape) family() (checkpoint string, keys harness.JSON) {
	switch {
	case s.recurs():
		return "qwen3.5", harness.JSON{
			"full_attention_interval": s.attentionInterval(), "linear_num_key_heads": s.Delta.KeyHeads, "linear_num_value_heads": s.Delta.ValueHeads,
			"linear_key_head_dim": s.Delta.Dim, "linear_value_head_dim": s.Delta.Dim,
		}
	case s.Window > 0:
		return "gpt-oss", harness.JSON{
			"num_local_experts": s.Experts, "num_experts_per_tok": s.TopK, "experts_per_token": s.TopK, "sliding_window": s.Window,
			"rope_scaling": harness.JSON{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "attention_factor": spreadingGain},
		}
	case s.Experts > 0:
		return "qwen3-moe", harness.JSON{
			"num_experts": s.Experts, "num_experts_per_tok": s.TopK, "moe_intermediate_size": s.Inner,
			"mlp_only_layers": []int{}, "rms_norm_eps": spreadingEpsilon,
		}
	}
	return "llama", nil
}

// folder has the shape's config and a tokenizer, but no weights.
func (s shape) folder(t testing.TB, context int) string {
	checkpoint, keys := s.family()
	dir := modeltest.Copy(t, checkpoint)
	weights, _ := filepath.Glob(filepath.Join(dir, "*.safetensors*"))
	for _, path := range weights {
		check(t, os.Remove(path))
	}
	harness.EditJSON(t, filepath.Join(dir, "config.json"), func(config harness.JSON) {
		config["tie_word_embeddings"] = false
		if s.Format.config != "" {
			config["quantization_config"] = json.RawMessage(s.Format.config)
		}
		if text, nested := config["text_config"].(map[string]any); nested {
			config = text
		}
		delete(config, "layer_types")
		config["vocab_size"], config["num_hidden_layers"], config["max_position_embeddings"] = s.Vocab, s.Layers, context
		config["hidden_size"], config["intermediate_size"] = s.Hidden, s.Inner
		config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"] = s.Heads, s.KVHeads, s.HeadDim
		maps.Copy(config, keys)
	})
	return dir
}

// openRandom gives the model in a folder random weights.
func openRandom(t testing.TB, dir string) *model.Checkpoint {
	checkpoint, err := model.Open(dir, model.Options{LoadFormat: model.Dummy})
	check(t, err)
	return checkpoint
}
