package model

import (
	"maps"
	"strings"
)

// graniteHybrid is Granite 4.0. Despite its model_type, a model may have neither Mamba-2 layers nor experts.
func graniteHybrid() family {
	f := granite()
	f.modelType, f.classes = "granitemoehybrid", []string{"GraniteMoeHybridForCausalLM", "GraniteMoeHybridModel"}
	maps.Copy(f.defaults, map[string]any{
		"num_experts_per_tok": 2, "shared_intermediate_size": 1024, "mamba_expand": 2, "mamba_conv_bias": true,
		"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_head": "auto", "mamba_d_conv": 4,
	})
	f.parse = parseGraniteHybrid
	return f
}

func parseGraniteHybrid(k keys, c *config) {
	c.respell = strings.NewReplacer(
		"moe.input_linear.weight", "moe.experts.gate_up_proj", "moe.output_linear.weight", "moe.experts.down_proj",
		"moe.router.weight", "moe.router.layer.weight")
	h, factor := c.parseGraniteConstants(k)
	var g group
	if k.text("position_embedding_type") == "rope" {
		g.rope = c.parseRope(k, h.dim)
	} else {
		k.only("position_embedding_type", "nope", "any but rope or nope")
	}
	for i, attends := range parseAttending(k, len(c.layers), func(int) bool { return false }) {
		prefix := layerPrefix(i)
		var mixer part
		if attends {
			mixer = c.attention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias"))
		} else {
			mixer = c.parseGraniteMamba(k, prefix+"mamba.")
		}
		c.layers[i] = c.preNormLayer(prefix, scaled{mixer, factor}, scaled{c.parseGraniteFeedForward(k, prefix), factor})
	}
}

func (c *config) parseGraniteMamba(k keys, prefix string) recurrence {
	requireSiLU(k, "hidden_act")
	if k.values["mamba_d_head"] == "auto" {
		k = k.withDefaults(nil)
		k.values["mamba_d_head"] = float64(k.count("mamba_expand")*c.hidden) / float64(k.count("mamba_n_heads"))
	}
	l := layoutKeys{
		keyHeads: "mamba_n_groups", valueHeads: "mamba_n_heads",
		keyDim: "mamba_d_state", valueDim: "mamba_d_head", convWidth: "mamba_d_conv",
	}.parse(k)
	r := c.mamba2(prefix, l, k.flag("mamba_proj_bias"))
	r.convBiased = k.flag("mamba_conv_bias")
	r.minStep, r.maxStep = parseStepLimits(k, "time_step_limit")
	return r
}

func (c *config) parseGraniteFeedForward(k keys, prefix string) part {
	size, activation := k.between("shared_intermediate_size", 1, 1<<20), parseActivation(k, "hidden_act")
	shared := mlp{
		up:         stacked(project(prefix+"shared_mlp.input_linear", 2*size, c.hidden)),
		down:       stacked(project(prefix+"shared_mlp.output_linear", c.hidden, size)),
		activation: activation,
	}
	if k.get("num_local_experts") == 0.0 {
		return shared
	}
	r := parseRouting(k, "num_local_experts")
	r.renormalize = true // which equals a softmax over the chosen experts alone
	routed := c.experts(prefix+"block_sparse_moe.", r, parseIntermediate(k), activation)
	routed.router = stacked(project(prefix+"block_sparse_moe.router.layer", r.count, c.hidden))
	return sum{routed, shared}
}
