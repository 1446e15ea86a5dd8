package model

func llama() family {
	return family{
		modelType: "llama", classes: []string{"LlamaForCausalLM", "LlamaModel"},
		defaults: map[string]any{"max_position_embeddings": 2048},
		parse:    parseLlama, flatFingerprint: true,
	}
}

func parseLlama(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseOneWindow(k, c.parseRope(k, h.dim), 0) {
		prefix := layerPrefix(i)
		c.layers[i] = c.preNormLayer(prefix,
			c.attention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias")),
			c.mlp(prefix+"mlp.", intermediate, activation).withBias(k.flag("mlp_bias")))
	}
}
