package model

import "github.com/baton-serving/baton/internal/backend"

func glm4MoE() family {
	return family{
		modelType: "glm4_moe", classes: []string{"Glm4MoeForCausalLM", "Glm4MoeModel"},
		defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
			"num_experts_per_tok": 8, "n_shared_experts": 1, "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1,
			"first_k_dense_replace": 1, "norm_topk_prob": true,
		},
		parse: parseGLM4MoE,
	}
}

func parseGLM4MoE(k keys, c *config) {
	draftKey := k.synonym("num_nextn_predict_layers", "num_mtp_layers")
	c.skipDraftLayers(k.withDefaults(map[string]any{draftKey: 1}), draftKey)
	h := parseHeads(k, c.hidden)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	denseLayers := k.between("first_k_dense_replace", 0, maxCount)
	for i, g := range c.parseOneWindow(k, c.parsePartialRope(k, h.dim), 0) {
		prefix := layerPrefix(i)
		a := c.attention(prefix+"self_attn.", h, g)
		if k.flag("use_qk_norm") {
			a = c.normedAttention(prefix+"self_attn.", h, g)
		}
		a.qkv.biased = k.flag("attention_bias")
		var feedForward part = c.mlp(prefix+"mlp.", intermediate, activation)
		if i >= denseLayers {
			feedForward = c.parseGLMExperts(k, prefix+"mlp.", activation)
		}
		c.layers[i] = c.preNormLayer(prefix, a, feedForward)
	}
}

func (c *config) parseGLMExperts(k keys, prefix string, activation backend.Activation) part {
	intermediate := parseExpertIntermediate(k)
	routed := c.parseSigmoidExperts(k, prefix, c.mlp("", intermediate, activation))

	shared := k.between("n_shared_experts", 0, maxExperts)
	if shared == 0 {
		c.skipped = append(c.skipped, prefix+"shared_experts.") // saved with no rows
		return routed
	}
	return sum{routed, c.mlp(prefix+"shared_experts.", shared*intermediate, activation)}
}
