package model

import "slices"

func qwen3() family {
	return family{
		modelType: "qwen3", classes: []string{"Qwen3ForCausalLM", "Qwen3Model"},
		defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
			"head_dim": 128,
		},
		parse: parseQwen3, flatFingerprint: true,
	}
}

func qwen3MoE() family {
	return family{
		modelType: "qwen3_moe", classes: []string{"Qwen3MoeForCausalLM", "Qwen3MoeModel"},
		defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096,
			"decoder_sparse_step": 1, "num_experts_per_tok": 8,
		},
		parse: parseQwen3MoE, flatFingerprint: true,
	}
}

func parseQwen3(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseQwenWindows(k, c.parseRope(k, h.dim)) {
		prefix := layerPrefix(i)
		c.layers[i] = c.preNormLayer(prefix,
			c.normedAttention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias")),
			c.mlp(prefix+"mlp.", intermediate, activation))
	}
}

func parseQwen3MoE(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	r, expertIntermediate := parseQwenRouting(k), parseExpertIntermediate(k)
	for i, g := range c.parseOneWindow(k, c.parseRope(k, h.dim), qwenWindow(k)) {
		prefix := layerPrefix(i)
		var feedForward part = c.mlp(prefix+"mlp.", intermediate, activation)
		if isQwenSparse(k, i) {
			feedForward = c.experts(prefix+"mlp.", r, expertIntermediate, activation)
		}
		c.layers[i] = c.preNormLayer(prefix, c.normedAttention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias")), feedForward)
	}
}

func parseQwenRouting(k keys) routing {
	r := parseRouting(k, "num_experts", "num_local_experts")
	r.renormalize = k.flag("norm_topk_prob")
	return r
}

func isQwenSparse(k keys, layer int) bool {
	return (layer+1)%k.count("decoder_sparse_step") == 0 && !slices.Contains(k.list("mlp_only_layers"), any(float64(layer)))
}
