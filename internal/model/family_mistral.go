package model

func mistral() family {
	return family{
		modelType: "mistral", classes: []string{"MistralForCausalLM", "MistralModel"},
		defaults: map[string]any{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
		parse:    parseMistral, flatFingerprint: true,
	}
}

func parseMistral(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseWindows(k, c.parseRope(k, h.dim), k.countOr("sliding_window", 0), everyLayer) {
		prefix := layerPrefix(i)
		c.layers[i] = c.preNormLayer(prefix, c.attention(prefix+"self_attn.", h, g), c.mlp(prefix+"mlp.", intermediate, activation))
	}
}
