package model

// Qwen's vision models have the language models of their generation.

func qwen2VL() family { return qwen2Vision("qwen2_vl", "Qwen2VLForConditionalGeneration") }

func qwen25VL() family { return qwen2Vision("qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration") }

func qwen2Vision(modelType, class string) family {
	f := family{
		defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
			"sliding_window": 4096, "max_window_layers": 80,
		},
		parse: func(k keys, c *config) { parseQwen2(withoutImageAxes(k), c) },
	}.multimodal(modelType, class, "visual.")
	f.language = findQwen2VLText
	return f
}

// findQwen2VLText also reads the published checkpoints, which have all keys at the top.
func findQwen2VLText(outer keys) keys {
	if !outer.has(textKey) {
		return outer
	}
	k := textKeys(outer)
	k.values[tieKey] = k.flag(tieKey) || outer.object(textKey).flag(tieKey)
	return k
}

func qwen3VL() family {
	return family{
		defaults: map[string]any{"max_position_embeddings": 128000, "num_key_value_heads": 32, "head_dim": 128, "rope_theta": 5e5},
		parse:    func(k keys, c *config) { parseQwen3(qwen3VLText(k), c) },
	}.multimodal("qwen3_vl", "Qwen3VLForConditionalGeneration", "visual.")
}

func qwen3VLMoE() family {
	return family{
		defaults: map[string]any{
			"max_position_embeddings": 128000, "num_key_value_heads": 16, "rope_theta": 5e5,
			"decoder_sparse_step": 1, "num_experts_per_tok": 4, "norm_topk_prob": true,
		},
		parse: func(k keys, c *config) {
			k.only("norm_topk_prob", true, "in this model, a router that does not renormalize")
			parseQwen3MoE(qwen3VLText(k), c)
		},
	}.multimodal("qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", "visual.")
}

func qwen3VLText(k keys) keys {
	k.only("use_sliding_window", false, "a window in this model")
	return withoutImageAxes(k)
}
