package model

// phi3 is also Phi-4 and Phi-4-mini.
func phi3() family {
	return family{
		modelType: "phi3", classes: []string{"Phi3ForCausalLM", "Phi3Model"},
		defaults: map[string]any{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
		parse:    parsePhi3,
	}
}

func parsePhi3(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	r := c.parsePartialRope(editRope(k, nameLongRope), h.dim)
	for i, g := range c.parseOneWindow(k, r, k.countOr("sliding_window", 0)) {
		prefix := layerPrefix(i)
		a := c.attention(prefix+"self_attn.", h, g)
		a.qkv = stacked(project(prefix+"self_attn.qkv_proj", a.qkv.outputs(), c.hidden))
		m := c.mlp(prefix+"mlp.", intermediate, activation)
		m.up = stacked(project(prefix+"mlp.gate_up_proj", m.up.outputs(), c.hidden))
		c.layers[i] = c.preNormLayer(prefix, a, m)
	}
}

// nameLongRope replaces the names that the first Phi-3 checkpoints had for LongRoPE.
func nameLongRope(parameters map[string]any) {
	for _, key := range []string{"rope_type", "type"} {
		if parameters[key] == "su" || parameters[key] == "yarn" {
			parameters[key] = "longrope"
		}
	}
}
