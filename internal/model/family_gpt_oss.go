package model

import "github.com/baton-serving/baton/internal/backend"

func gptOSS() family {
	return family{
		modelType: "gpt_oss", classes: []string{"GptOssForCausalLM", "GptOssModel"},
		defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64, "attention_bias": true,
			"rms_norm_eps": 1e-5, "rope_theta": 150000, "sliding_window": 128,
			"num_experts_per_tok": 4, "swiglu_limit": 7, "swiglu_alpha": 1.702,
		},
		parse: parseGPTOSS,
	}
}

func parseGPTOSS(k keys, c *config) {
	h := parseHeads(k, c.hidden)
	evenLayers := func(layer int) bool { return layer%2 == 0 }
	for i, g := range c.parseWindows(k, c.parseRope(withDefaultYaRN(k), h.dim), k.countOr("sliding_window", 0), evenLayers) {
		prefix := layerPrefix(i)
		a := c.attention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias"))
		a.sinks = prefix + "self_attn.sinks"
		c.layers[i] = c.preNormLayer(prefix, a, c.parseGPTOSSExperts(k, prefix+"mlp."))
	}
}

func withDefaultYaRN(k keys) keys {
	if k.has("rope_parameters") || len(k.object("rope_scaling").values) > 0 {
		return k
	}
	k = k.withDefaults(nil)
	k.values["rope_parameters"] = map[string]any{
		"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096.0,
	}
	return k
}

func (c *config) parseGPTOSSExperts(k keys, prefix string) experts {
	r := parseRouting(k, "num_local_experts", "num_experts")
	r.renormalize = true // which equals a softmax over the chosen experts alone

	// The rows of the gate and of the up projection alternate.
	intermediate := parseIntermediate(k)
	gate := projection{name: "gate_up_proj", out: 2 * intermediate, in: c.hidden, count: intermediate, step: 2}
	up := gate
	up.first = 1
	return experts{
		routing: r, router: stacked(project(prefix+"router", r.count, c.hidden)).withBias(true),
		prefix: prefix + "experts.", inputsFirst: true,
		each:  mlp{up: stacked(gate, up), down: stacked(project("down_proj", c.hidden, intermediate))}.withBias(true),
		clamp: backend.ClampedGate{Limit: float32(k.positive("swiglu_limit")), Alpha: float32(k.positive("swiglu_alpha"))},
	}
}
