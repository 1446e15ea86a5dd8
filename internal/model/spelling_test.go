package model_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/hf/safetensors"
	"github.com/baton-serving/baton/internal/model/modeltest"
)

const (
	embedding = "model.embed_tokens.weight"
	head      = "lm_head.weight"
	finalNorm = "model.norm.weight"
)

// stackExperts moves the parts of 4 experts into one tensor.
func stackExperts(f *folder, prefix, fused string, parts ...string) {
	const experts = 4
	var all safetensors.Tensor
	for expert := range experts {
		for _, part := range parts {
			name := fmt.Sprintf("%s%d.%s.weight", prefix, expert, part)
			t := f.tensors[name]
			all.DType, all.Shape, all.Data = t.DType, []int{experts, len(parts) * t.Shape[0], t.Shape[1]}, append(all.Data, t.Data...)
			delete(f.tensors, name)
		}
	}
	f.tensors[prefix+fused] = all
}

func fuseExperts(f *folder) {
	for _, layer := range []int{0, 2} {
		prefix := fmt.Sprintf("model.layers.%d.mlp.experts.", layer)
		stackExperts(f, prefix, "gate_up_proj", "gate_proj", "up_proj")
		stackExperts(f, prefix, "down_proj", "down_proj")
	}
}

func multimodal(prefix string) edit {
	return func(f *folder) {
		delete(f.config, "architectures")
		f.config = map[string]any{"model_type": "gemma3", "architectures": []string{"Gemma3ForConditionalGeneration"}, "text_config": f.config}
		rename(func(name string) string { return prefix + strings.TrimPrefix(name, "model.") })(f)
		duplicate(prefix+"norm.weight", "vision_tower.vision_model.post_layernorm.weight")(f)
		duplicate(prefix+"norm.weight", "model.multi_modal_projector.mm_soft_emb_norm.weight")(f)
	}
}

func TestSpellingsOfOneModelAreOneModel(t *testing.T) {
	for _, c := range []struct {
		about, name string
		edits       []edit
	}{
		{"sharded", "llama", []edit{func(f *folder) { f.shards = 4 }}},
		{"unsharded", "llama3-rope", nil},
		{"tied head stored too", "qwen3", []edit{duplicate(embedding, head)}},
		{"tied head stored alone", "qwen3", []edit{duplicate(embedding, head), drop(embedding)}},
		{"saved without its head", "qwen3", []edit{
			set(`{"architectures": ["Qwen3Model"]}`), rename(func(name string) string { return strings.TrimPrefix(name, "model.") }),
		}},
		{"old RoPE buffer", "llama", []edit{duplicate(finalNorm, "model.layers.0.self_attn.rotary_emb.inv_freq")}},
		{"defaults left out", "llama", []edit{unset("rope_theta", "tie_word_embeddings", "architectures")}},
		{"defaults spelt out", "llama", []edit{set(`{"rope_scaling": null, "hidden_act": "swish", "attention_bias": false,
			"partial_rotary_factor": 1.0, "quantization_config": null, "pretraining_tp": 2, "architectures": ["LLaMAForCausalLM"]}`)}},
		{"dynamic scaling", "llama", []edit{set(`{"rope_scaling": {"type": "dynamic", "factor": 2}}`)}},
		{"rope_parameters", "qwen2", []edit{unset("rope_theta"), set(`{"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}`)}},
		{"rope_scaling", "llama-yarn", []edit{unset("rope_parameters"), set(`{"rope_theta": 20000, "rope_scaling":
			{"type": "yarn", "factor": 16, "original_max_position_embeddings": 256, "beta_fast": 32, "finetuned": true}}`)}},
		{"both RoPE keys", "llama-linear-bias", []edit{set(`{"rope_parameters": {"rope_type": "linear", "factor": 4}}`)}},
		{"original context outside", "llama-yarn", []edit{set(`{"original_max_position_embeddings": 256,
			"rope_parameters": {"rope_type": "yarn", "rope_theta": 20000, "factor": null}}`)}},
		{"layer_types", "qwen2-window", []edit{unset("max_window_layers"), set(`{"layer_types": ["full_attention", "sliding_attention"]}`)}},
		{"fused experts", "qwen3-moe", []edit{fuseExperts, unset("num_experts"), set(`{"num_local_experts": 4}`)}},
		{"RoPE by layer type", "gemma3", []edit{
			unset("rope_theta", "rope_scaling", "rope_local_base_freq", "sliding_window_pattern", "tie_word_embeddings"),
			set(`{"layer_types": ["sliding_attention", "full_attention", "sliding_attention"], "rope_parameters": {
				"full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e5},
				"sliding_attention": {"rope_type": "default", "rope_theta": 1e3}}}`),
		}},
		{"multimodal", "gemma3", []edit{multimodal("language_model.model.")}},
		{"multimodal, newer", "gemma3", []edit{multimodal("model.language_model.")}},
	} {
		t.Run(c.about, func(t *testing.T) {
			dir := edited(t, c.name, c.edits...)
			if got, want := fingerprint(t, dir), fingerprint(t, modeltest.Dir(c.name)); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			checkAgainstTransformers(t, c.name, dir)
		})
	}
}

func checkRefused(t *testing.T, dir, file, want string) {
	t.Helper()
	if _, err := load(t, dir); err == nil || !strings.Contains(err.Error(), file+": "+want) {
		t.Errorf("got %v, want %s: %s", err, file, want)
	}
}

func TestConfigsThatCannotBeRunAreRefusedByKey(t *testing.T) {
	for _, c := range []struct{ name, keys, want string }{
		{"llama", `{"model_type": "gpt2"}`, "model_type"},
		{"llama", `{"architectures": ["LlamaForSequenceClassification"]}`, "architectures"},
		{"llama", `{"quantization_config": {"quant_method": "bitsandbytes"}}`, "quantization_config.quant_method"},
		{"llama", `{"hidden_act": "gelu"}`, "hidden_act"},
		{"llama", `{"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{"llama", `{"rope_interleaved": true}`, "rope_interleaved"},
		{"llama", `{"hidden_size": null}`, "hidden_size"},
		{"llama", `{"hidden_size": "64"}`, "hidden_size"},
		{"llama", `{"num_hidden_layers": 1e12}`, "num_hidden_layers"},
		{"llama", `{"num_attention_heads": 0}`, "num_attention_heads"},
		{"llama", `{"num_key_value_heads": 3}`, "num_key_value_heads"},
		{"llama", `{"head_dim": 63}`, "head_dim"},
		{"llama", `{"rms_norm_eps": -1}`, "rms_norm_eps"},
		{"llama", `{"tie_word_embeddings": "false"}`, "tie_word_embeddings"},
		{"llama", `{"rope_scaling": "yarn"}`, "rope_scaling"},
		{"llama", `{"rope_scaling": {"type": "spiral"}}`, "rope_scaling.type"},
		{"llama", `{"rope_scaling": {"factor": 2}}`, "rope_scaling.rope_type"},
		{"llama", `{"rope_scaling": {"rope_type": "llama3", "factor": 8}}`, "rope_scaling.low_freq_factor"},
		{"llama", `{"rope_parameters": {"mrope_section": [1]}}`, "rope_parameters.mrope_section"},
		{"llama", `{"rope_parameters": {"partial_rotary_factor": 0.5}}`, "rope_parameters.partial_rotary_factor"},
		{"llama-yarn", `{"rope_scaling": {"type": "linear", "factor": 2}}`, "rope_scaling"},
		{"qwen2", `{"layer_types": ["full_attention"]}`, "layer_types"},
		{"qwen2", `{"layer_types": ["full_attention", "sliding_attention"]}`, "layer_types"},
		{"qwen3", `{"layer_types": ["full_attention", "linear_attention"]}`, "layer_types"},
		{"qwen3-moe", `{"num_experts_per_tok": 5}`, "num_experts_per_tok"},
		{"qwen3-moe", `{"num_local_experts": 8}`, "num_experts"},
		{"qwen3-moe", `{"decoder_sparse_step": 0}`, "decoder_sparse_step"},
		{"gemma3", `{"final_logit_softcapping": 30}`, "final_logit_softcapping"},
		{"gemma3", `{"use_bidirectional_attention": true}`, "use_bidirectional_attention"},
		{"gemma3", `{"rope_parameters": {"rope_theta": 10}}`, "rope_parameters.rope_theta"},
		{"gemma3", `{"rope_scaling": {"type": "linear", "factor": 8}}`, "rope_scaling.rope_type"},
		{"gemma3", `{"model_type": "gemma3", "architectures": null}`, "text_config"},
	} {
		checkRefused(t, edited(t, c.name, set(c.keys)), "config.json", c.want+" is ")
	}
}

func TestWeightsThatDoNotFitAreRefusedByTensor(t *testing.T) {
	for _, c := range []struct {
		name, want string
		edits      []edit
	}{
		{"llama", `"model.norm.weight" is missing`, []edit{drop(finalNorm)}},
		{"llama", `"lm_head.weight" is missing, and config.json does not set tie_word_embeddings`, []edit{drop(head)}},
		{"llama", `"model.layers.1.input_layernorm.weight" has no place`, []edit{set(`{"num_hidden_layers": 1}`)}},
		{"llama", `"model.layers.0.self_attn.k_proj.weight" has the shape [128 64]`, []edit{unset("num_key_value_heads")}},
		{"llama", `"model.norm.weight" is I16`, []edit{change(finalNorm, func(t *safetensors.Tensor) { t.DType = "I16" })}},
		{"llama-linear-bias", `"model.layers.0.mlp.down_proj.bias" has no place`, []edit{unset("mlp_bias")}},
		{"qwen3", `"lm_head.weight" differs from`, []edit{duplicate(embedding, head), flipBit(head)}},
		{"qwen3-moe", `"model.layers.0.mlp.experts.down_proj" has the shape`, []edit{fuseExperts, set(`{"num_experts": 2}`)}},
	} {
		checkRefused(t, edited(t, c.name, c.edits...), "model.safetensors", "tensor "+c.want)
	}
	checkRefused(t, edited(t, "llama", duplicate(finalNorm, "norm.weight")), "model.safetensors", `tensors "model.norm.weight" and "norm.weight"`)
}
