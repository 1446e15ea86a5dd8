package model

import (
	"math"
	"slices"
)

// family is one model_type: how it departs from the plain decoder in forward.go.
type family struct {
	modelType string
	// classes are the values of "architectures" that are this language model.
	classes []string
	// textKey, in a multimodal model, holds the language model's keys.
	textKey string
	// defaults are what transformers assumes for absent keys. Sizes have none, so that
	// leaving one out is an error, except where published checkpoints rely on them.
	defaults map[string]any
	parse    func(keys, *config)
}

func commonDefaults() map[string]any {
	return map[string]any{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}
}

func families() []family {
	gemma3 := map[string]any{
		"vocab_size": 262208.0, "hidden_size": 2304.0, "intermediate_size": 9216.0, "num_hidden_layers": 26.0,
		"num_attention_heads": 8.0, "num_key_value_heads": 4.0, "head_dim": 256.0, "query_pre_attn_scalar": 256.0,
		"max_position_embeddings": 131072.0, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
		"sliding_window": 4096.0, "sliding_window_pattern": 6.0,
		"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
	}
	return []family{{
		modelType: "llama", classes: []string{"LlamaForCausalLM", "LlamaModel"}, parse: parseLlama,
		defaults: map[string]any{"max_position_embeddings": 2048.0},
	}, {
		modelType: "mistral", classes: []string{"MistralForCausalLM", "MistralModel"}, parse: parseMistral,
		defaults: map[string]any{"max_position_embeddings": 131072.0, "num_key_value_heads": 8.0, "sliding_window": 4096.0},
	}, {
		modelType: "qwen2", classes: []string{"Qwen2ForCausalLM", "Qwen2Model"}, parse: parseQwen2,
		defaults: map[string]any{
			"max_position_embeddings": 32768.0, "num_key_value_heads": 32.0, "sliding_window": 4096.0, "max_window_layers": 28.0,
		},
	}, {
		modelType: "qwen3", classes: []string{"Qwen3ForCausalLM", "Qwen3Model"}, parse: parseQwen3,
		defaults: map[string]any{
			"max_position_embeddings": 32768.0, "num_key_value_heads": 32.0, "sliding_window": 4096.0, "max_window_layers": 28.0,
			"head_dim": 128.0,
		},
	}, {
		modelType: "qwen3_moe", classes: []string{"Qwen3MoeForCausalLM", "Qwen3MoeModel"}, parse: parseQwen3MoE,
		defaults: map[string]any{
			"max_position_embeddings": 32768.0, "num_key_value_heads": 4.0, "sliding_window": 4096.0,
			"decoder_sparse_step": 1.0, "num_experts_per_tok": 8.0,
		},
	}, {
		modelType: "gemma3_text", classes: []string{"Gemma3ForCausalLM", "Gemma3TextModel"}, parse: parseGemma3,
		defaults: gemma3,
	}, {
		modelType: "gemma3", classes: []string{"Gemma3ForConditionalGeneration"}, parse: parseGemma3,
		defaults: gemma3, textKey: "text_config",
	}}
}

func everyLayer(int) bool { return true }

func parseLlama(k keys, c *config) {
	c.parseAttentionBias(k)
	c.MLPBias = k.flag("mlp_bias")
	c.parseWindows(k, 0, everyLayer)
	c.parseSharedRope(k)
}

func parseMistral(k keys, c *config) {
	c.parseWindows(k, k.countOr("sliding_window", 0), everyLayer)
	c.parseSharedRope(k)
}

func parseQwen2(k keys, c *config) {
	c.QKVBias = true
	c.parseQwenWindows(k)
	c.parseSharedRope(k)
}

func parseQwen3(k keys, c *config) {
	c.HeadNorms = true
	c.parseAttentionBias(k)
	c.parseQwenWindows(k)
	c.parseSharedRope(k)
}

func parseQwen3MoE(k keys, c *config) {
	c.HeadNorms = true
	c.parseAttentionBias(k)
	c.parseWindows(k, qwenWindow(k), everyLayer)
	if c.Window > 0 && c.countLayers(false) > 0 {
		k.refuse("layer_types", "with use_sliding_window, every layer of this model slides")
	}
	c.parseSharedRope(k)

	expertsKey := "num_experts"
	if k.has("num_local_experts") { // as transformers 5 saves it
		expertsKey = "num_local_experts"
		k.only("num_experts", k.values[expertsKey], "a value other than that of num_local_experts")
	}
	c.Experts = k.between(expertsKey, 1, maxExperts)
	c.ExpertsPerToken = k.between("num_experts_per_tok", 1, c.Experts)
	c.ExpertIntermediate = k.between("moe_intermediate_size", 1, 1<<16)
	c.Renormalize = k.flag("norm_topk_prob")
	step, dense := k.count("decoder_sparse_step"), k.list("mlp_only_layers")
	for i := range c.Layers {
		c.Layers[i].Sparse = (i+1)%step == 0 && !slices.Contains(dense, any(float64(i)))
	}
}

func parseGemma3(k keys, c *config) {
	c.HeadNorms, c.PostNorms, c.NormOffset = true, true, 1
	c.parseAttentionBias(k)
	c.Activation = parseActivation(k, "hidden_activation")
	c.EmbedScale = float32(math.Sqrt(float64(c.Hidden)))
	c.QueryScale = float32(1 / math.Sqrt(k.positive("query_pre_attn_scalar")))
	c.parseWindows(k, k.count("sliding_window"), func(layer int) bool {
		return (layer+1)%k.count("sliding_window_pattern") != 0
	})
	c.parseRopeByLayerType(k)
}

func (c *config) parseAttentionBias(k keys) {
	c.QKVBias = k.flag("attention_bias")
	c.OutputBias = c.QKVBias
}

func (c *config) parseQwenWindows(k keys) {
	c.parseWindows(k, qwenWindow(k), func(layer int) bool { return layer >= k.between("max_window_layers", 0, maxCount) })
}

func qwenWindow(k keys) int {
	if !k.flag("use_sliding_window") {
		return 0
	}
	return k.countOr("sliding_window", 0)
}
