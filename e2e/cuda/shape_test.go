//go:build cudatest || gpucheck

package cuda

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

// shape is a Llama, or with Experts a Qwen3 mixture, whose Inner is then that of one expert.
type shape struct {
	Name                         string
	Vocab, Layers, Hidden, Inner int
	Heads, KVHeads, HeadDim      int
	Experts, TopK                int
}

// folder has the shape's config and a tokenizer, but no weights.
func (s shape) folder(t testing.TB, context int) string {
	dir := modeltest.Copy(t, map[bool]string{false: "llama", true: "qwen3-moe"}[s.Experts > 0])
	weights, _ := filepath.Glob(filepath.Join(dir, "*.safetensors*"))
	for _, path := range weights {
		check(t, os.Remove(path))
	}
	harness.EditJSON(t, filepath.Join(dir, "config.json"), func(config harness.JSON) {
		config["vocab_size"], config["num_hidden_layers"], config["max_position_embeddings"] = s.Vocab, s.Layers, context
		config["hidden_size"], config["intermediate_size"], config["tie_word_embeddings"] = s.Hidden, s.Inner, false
		config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"] = s.Heads, s.KVHeads, s.HeadDim
		if s.Experts > 0 {
			config["num_experts"], config["num_experts_per_tok"], config["moe_intermediate_size"] = s.Experts, s.TopK, s.Inner
			config["mlp_only_layers"] = []int{}
		}
	})
	return dir
}

// layerWeights is how many weights of all layers a step reads when it uses the given number of MLPs in each.
func (s shape) layerWeights(mlps float64) float64 {
	attention := 2 * (s.Heads + s.KVHeads) * s.HeadDim * s.Hidden
	return float64(s.Layers) * (float64(attention+s.Experts*s.Hidden) + mlps*float64(3*s.Hidden*s.Inner))
}

// tokenFLOPs is the work of one token that sees the given number of positions, without its logits.
func (s shape) tokenFLOPs(context float64) float64 {
	return 2*s.layerWeights(float64(max(1, s.TopK))) + 4*context*float64(s.Layers*s.Heads*s.HeadDim)
}

// decodeStep is the least that a step of the given streams must move and compute. It takes
// routing to be uniform.
func (s shape) decodeStep(streams, context float64) (bytes, flops float64) {
	mlps, head := 1.0, float64(s.Vocab*s.Hidden)
	if s.Experts > 0 {
		mlps = float64(s.Experts) * (1 - math.Pow(1-float64(s.TopK)/float64(s.Experts), streams))
	}
	return 2*(s.layerWeights(mlps)+head) + streams*context*s.kvBytes(), streams * (s.tokenFLOPs(context) + 2*head)
}

func (s shape) kvBytes() float64 { return float64(4 * s.Layers * s.KVHeads * s.HeadDim) }

// writeWeights stores noise as a Llama's tensors, and returns the file.
func (s shape) writeWeights(t testing.TB, dir string) string {
	header, size := harness.JSON{}, 0
	add := func(name string, dims ...int) {
		bytes := 2
		for _, dim := range dims {
			bytes *= dim
		}
		header[name+".weight"] = harness.JSON{"dtype": "BF16", "shape": dims, "data_offsets": []int{size, size + bytes}}
		size += bytes
	}
	add("model.embed_tokens", s.Vocab, s.Hidden)
	for layer := range s.Layers {
		name := func(part string) string { return fmt.Sprintf("model.layers.%d.%s", layer, part) }
		add(name("input_layernorm"), s.Hidden)
		add(name("self_attn.q_proj"), s.Heads*s.HeadDim, s.Hidden)
		add(name("self_attn.k_proj"), s.KVHeads*s.HeadDim, s.Hidden)
		add(name("self_attn.v_proj"), s.KVHeads*s.HeadDim, s.Hidden)
		add(name("self_attn.o_proj"), s.Hidden, s.Heads*s.HeadDim)
		add(name("post_attention_layernorm"), s.Hidden)
		add(name("mlp.gate_proj"), s.Inner, s.Hidden)
		add(name("mlp.up_proj"), s.Inner, s.Hidden)
		add(name("mlp.down_proj"), s.Hidden, s.Inner)
	}
	add("model.norm", s.Hidden)
	add("lm_head", s.Vocab, s.Hidden)
	text, err := json.Marshal(header)
	check(t, err)

	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	check(t, err)
	defer file.Close()
	_, err = file.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	check(t, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), int64(size))
	check(t, err)
	check(t, file.Sync())
	return file.Name()
}
