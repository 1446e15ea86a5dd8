package model

import (
	"strings"

	"github.com/baton-serving/baton/internal/backend"
)

func mixtral() family {
	return family{
		modelType: "mixtral", classes: []string{"MixtralForCausalLM", "MixtralModel"},
		defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
			"num_experts_per_tok": 2,
		},
		parse: parseMixtral,
	}
}

func parseMixtral(k keys, c *config) {
	c.respell = mixtralSpelling()
	h := parseHeads(k, c.hidden)
	r := parseRouting(k, "num_local_experts", "num_experts")
	r.renormalize = true
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseOneWindow(k, c.parseRope(k, h.dim), k.countOr("sliding_window", 0)) {
		prefix := layerPrefix(i)
		c.layers[i] = c.preNormLayer(prefix, c.attention(prefix+"self_attn.", h, g), c.mixtralExperts(prefix, r, intermediate, activation))
	}
}

// mixtralExperts has the names of the published checkpoints.
func (c *config) mixtralExperts(prefix string, r routing, intermediate int, activation backend.Activation) experts {
	e := c.experts(prefix+"block_sparse_moe.", r, intermediate, activation)
	e.each.up = stacked(project("w1", intermediate, c.hidden), project("w3", intermediate, c.hidden))
	e.each.down = stacked(project("w2", c.hidden, intermediate))
	return e
}

// mixtralSpelling turns the names that transformers 5 uses into those.
func mixtralSpelling() *strings.Replacer {
	return strings.NewReplacer(".mlp.", ".block_sparse_moe.", ".gate_proj.", ".w1.", ".up_proj.", ".w3.", ".down_proj.", ".w2.")
}
