package model

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

func miniMaxM2() family {
	return family{
		modelType: "minimax_m2", classes: []string{"MiniMaxM2ForCausalLM", "MiniMaxM2Model"},
		skipped: []string{"mtp."},
		defaults: map[string]any{
			"max_position_embeddings": 196608, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 5e6,
			"num_experts_per_tok": 8, "num_mtp_modules": 0,
		},
		parse: parseMiniMaxM2,
	}
}

func parseMiniMaxM2(k keys, c *config) {
	refuseOtherMiniMaxM2(k)
	c.respell = mixtralSpelling()
	c.skipDraftLayers(k, "num_mtp_modules")
	h := parseHeads(k, c.hidden)
	if k.has("rotary_dim") {
		k = k.withDefaults(map[string]any{"partial_rotary_factor": float64(k.between("rotary_dim", 1, h.dim)) / float64(h.dim)})
	}
	r := parseRouting(k, "num_local_experts", "num_experts")
	r.scoring, r.renormalize = backend.SigmoidScoring, true
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseOneWindow(k, c.parsePartialRope(k, h.dim), 0) {
		prefix := layerPrefix(i)
		a := c.attention(prefix+"self_attn.", h, g)
		a.qNorm, a.kNorm = c.norm(prefix+"self_attn.q_norm", h.queries*h.dim), c.norm(prefix+"self_attn.k_norm", h.kv*h.dim)
		e := c.mixtralExperts(prefix, r, intermediate, activation)
		e.choiceBias = prefix + "block_sparse_moe.e_score_correction_bias"
		c.layers[i] = c.preNormLayer(prefix, a, e)
	}
}

// refuseOtherMiniMaxM2 checks the keys that describe the published model. Transformers takes them for granted.
func refuseOtherMiniMaxM2(k keys) {
	k.only("use_qk_norm", true, "this model without norms on Q and K")
	k.only("qk_norm_type", "per_layer", "any but per_layer")
	k.only("scoring_func", "sigmoid", "any but sigmoid")
	k.only("use_routing_bias", true, "this model without a routing bias")
	k.only("shared_intermediate_size", 0.0, "a shared expert in this model")
	k.only("sliding_window", nil, "a window in this model")
	if slices.ContainsFunc(k.list("attn_type_list"), func(kind any) bool { return kind != 1.0 }) {
		k.refuse("attn_type_list", "want 1, which is full attention, for every layer")
	}
}
