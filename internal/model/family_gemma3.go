package model

import "math"

func gemma3Text() family {
	return family{
		modelType: "gemma3_text", classes: []string{"Gemma3ForCausalLM", "Gemma3TextModel"},
		defaults: map[string]any{
			"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
			"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
			"max_position_embeddings": 131072, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
			"sliding_window": 4096, "sliding_window_pattern": 6,
			"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
		},
		parse: parseGemma3, flatFingerprint: true,
	}
}

func gemma3() family {
	return gemma3Text().multimodal("gemma3", "Gemma3ForConditionalGeneration", "vision_tower.", "multi_modal_projector.")
}

func parseGemma3(k keys, c *config) {
	c.normOffset, c.embedScale = 1, float32(math.Sqrt(float64(c.hidden)))
	h := parseHeads(k, c.hidden)
	h.scale = float32(1 / math.Sqrt(k.positive("query_pre_attn_scalar")))
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_activation")
	full, sliding := c.parseGemma3Rope(k, h.dim)
	slides := func(layer int) bool { return (layer+1)%k.count("sliding_window_pattern") != 0 }
	for i, g := range c.parseGroups(k, group{rope: full}, group{window: k.count("sliding_window"), rope: sliding}, slides) {
		prefix := layerPrefix(i)
		c.layers[i] = c.gemmaLayer(prefix,
			c.normedAttention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias")),
			c.mlp(prefix+"mlp.", intermediate, activation))
	}
}

// gemmaLayer also normalizes what each part adds to the residual.
func (c *config) gemmaLayer(prefix string, mixer, feedForward part) layer {
	named := func(module string) norm { return c.norm(prefix+module, c.hidden) }
	return layer{
		mixer:       branch{named("input_layernorm"), mixer, named("post_attention_layernorm")},
		feedForward: branch{named("pre_feedforward_layernorm"), feedForward, named("post_feedforward_layernorm")},
	}
}

// parseGemma3Rope reads two encodings, of which rope_scaling changes only the full layers'.
func (c *config) parseGemma3Rope(k keys, headDim int) (full, sliding rope) {
	read := func(parameters keys, theta float64) rope {
		parameters.only("partial_rotary_factor", 1.0, "partial RoPE")
		return parseRopeParameters(parameters, theta, headDim, c.maxPositions)
	}
	byType := k.object("rope_parameters")
	refuseOthers(byType, fullAttention, slidingAttention)
	full = read(byType.object(fullAttention), k.positive("rope_theta"))
	sliding = read(byType.object(slidingAttention), k.positive("rope_local_base_freq"))
	if scaling := k.object("rope_scaling"); len(scaling.values) > 0 {
		if !scaling.has("rope_type") {
			scaling.refuse("rope_type", "versions of transformers differ on what this model does without it")
		}
		scaled := read(scaling, full.theta)
		if full.kind != "default" && !scaled.equal(full) {
			k.refuse("rope_scaling", "it disagrees with rope_parameters; move its keys there")
		}
		full = scaled
	}
	if full.kind == "longrope" || sliding.kind == "longrope" {
		k.refuse("rope_parameters", "this model cannot have LongRoPE")
	}
	c.maxPositions = max(c.maxPositions, full.reach())
	return full, sliding
}
