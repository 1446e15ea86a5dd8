package model

import "github.com/baton-serving/baton/internal/backend"

// Qwen3.5 has the layers of Qwen3-Next, with the projections of the recurrent ones stored apart.

func qwen35() family { return qwen35Text().multimodal("qwen3_5", "Qwen3_5ForConditionalGeneration") }

func qwen35MoE() family {
	return qwen35MoEText().multimodal("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration")
}

func qwen35Text() family {
	f := qwenHybrid("qwen3_5_text", "Qwen3_5ForCausalLM", "Qwen3_5TextModel")
	f.skipped = append(f.skipped, "visual.")
	f.defaults["num_key_value_heads"] = 4
	f.parse = func(k keys, c *config) {
		c.parseQwenHybrid(k, c.separateDeltaInputs, func(_ int, prefix string) part {
			return c.mlp(prefix, parseIntermediate(k), backend.SiLU)
		})
	}
	return f
}

func qwen35MoEText() family {
	f := qwenHybrid("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", "Qwen3_5MoeTextModel")
	f.skipped = append(f.skipped, "visual.")
	f.defaults["num_experts_per_tok"] = 8
	f.parse = func(k keys, c *config) {
		r := parseRouting(k, "num_experts")
		r.renormalize = true // transformers does not read norm_topk_prob
		c.parseQwenHybrid(k, c.separateDeltaInputs, func(_ int, prefix string) part {
			return c.parseQwenSharedExperts(k, prefix, r)
		})
	}
	return f
}

func (c *config) separateDeltaInputs(prefix string, l backend.StateLayout) (inputs, rates linear) {
	qkv := project(prefix+"in_proj_qkv", l.KeyHeads*l.Channels(), c.hidden)
	gates := project(prefix+"in_proj_z", l.ValueHeads*l.ValueDim, c.hidden)
	rates = stacked(project(prefix+"in_proj_a", l.ValueHeads, c.hidden), project(prefix+"in_proj_b", l.ValueHeads, c.hidden))
	return byKeyHead(l, qkv, deltaOffsets(l), gates), rates
}
