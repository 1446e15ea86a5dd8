package model

func qwen2() family {
	return family{
		modelType: "qwen2", classes: []string{"Qwen2ForCausalLM", "Qwen2Model"},
		defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
		},
		parse: parseQwen2, flatFingerprint: true,
	}
}

func parseQwen2(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseQwenWindows(k, c.parseRope(k, h.dim)) {
		prefix := layerPrefix(i)
		a := c.attention(prefix+"self_attn.", h, g)
		a.qkv.biased = true
		c.layers[i] = c.preNormLayer(prefix, a, c.mlp(prefix+"mlp.", intermediate, activation))
	}
}

func (c *config) parseQwenWindows(k keys, r rope) []group {
	return c.parseWindows(k, r, qwenWindow(k), func(layer int) bool { return layer >= k.between("max_window_layers", 0, maxCount) })
}

func qwenWindow(k keys) int {
	if !k.flag("use_sliding_window") {
		return 0
	}
	return k.countOr("sliding_window", 0)
}
