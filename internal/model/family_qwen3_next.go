package model

import "github.com/baton-serving/baton/internal/backend"

func qwen3Next() family {
	f := qwenHybrid("qwen3_next", "Qwen3NextForCausalLM", "Qwen3NextModel")
	f.defaults["decoder_sparse_step"], f.defaults["num_experts_per_tok"], f.defaults["norm_topk_prob"] = 1, 10, true
	f.parse = parseQwen3Next
	return f
}

// qwenHybrid has what Qwen3-Next and Qwen3.5 share.
func qwenHybrid(modelType string, classes ...string) family {
	return family{
		modelType: modelType, classes: classes, skipped: []string{"mtp."},
		defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 2, "head_dim": 256,
			"partial_rotary_factor": 0.25, "full_attention_interval": 4,
			"linear_num_key_heads": 16, "linear_num_value_heads": 32,
			"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
			"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
		},
	}
}

func parseQwen3Next(k keys, c *config) {
	c.parseQwenHybrid(k, c.fusedDeltaInputs, func(layer int, prefix string) part {
		if k.get("num_experts") == 0.0 || !isQwenSparse(k, layer) {
			return c.mlp(prefix, parseIntermediate(k), backend.SiLU)
		}
		return c.parseQwenSharedExperts(k, prefix, parseQwenRouting(k))
	})
}

// deltaInputs names the inputs and the rates of a gated delta layer.
type deltaInputs func(prefix string, l backend.StateLayout) (inputs, rates linear)

// fusedDeltaInputs has two projections that are stored by key head, with b before a.
func (c *config) fusedDeltaInputs(prefix string, l backend.StateLayout) (inputs, rates linear) {
	ba, shared := project(prefix+"in_proj_ba", 2*l.ValueHeads, c.hidden), l.ValueHeads/l.KeyHeads
	for _, first := range []int{shared, 0} {
		for head := range l.KeyHeads {
			rates.parts = append(rates.parts, ba.rows(2*shared*head+first, shared))
		}
	}
	return stacked(project(prefix+"in_proj_qkvz", l.KeyHeads*(l.Channels()+l.Values()), c.hidden)), rates
}

// parseQwenHybrid fills in layers of gated attention and of the gated delta rule.
func (c *config) parseQwenHybrid(k keys, inputs deltaInputs, feedForward func(layer int, prefix string) part) {
	c.normOffset = 1
	requireSiLU(k, "hidden_act")
	if k.has("output_gate_type") {
		requireSiLU(k, "output_gate_type")
	}
	h := parseHeads(k, c.hidden)
	g := group{rope: c.parsePartialRope(withoutImageAxes(k), h.dim)}
	layout := layoutKeys{
		keyHeads: "linear_num_key_heads", valueHeads: "linear_num_value_heads",
		keyDim: "linear_key_head_dim", valueDim: "linear_value_head_dim", convWidth: "linear_conv_kernel_dim",
	}.parse(k)
	atIntervals := func(layer int) bool { return (layer+1)%k.count("full_attention_interval") == 0 }
	for i, attends := range parseAttending(k, len(c.layers), atIntervals) {
		prefix := layerPrefix(i)
		var mixer part
		if attends {
			mixer = c.gatedAttention(prefix+"self_attn.", h, g, k.flag("attention_bias"))
		} else {
			mixer = c.gatedDelta(prefix+"linear_attn.", layout, inputs)
		}
		c.layers[i] = c.preNormLayer(prefix, mixer, feedForward(i, prefix+"mlp."))
	}
}

// gatedAttention has a q_proj in which each head's query is followed by its output gate.
func (c *config) gatedAttention(prefix string, h heads, g group, biased bool) attention {
	a := c.normedAttention(prefix, h, g)
	both := project(prefix+"q_proj", 2*h.queries*h.dim, c.hidden)
	var queries, gates []projection
	for head := range h.queries {
		queries = append(queries, both.rows(2*head*h.dim, h.dim))
		gates = append(gates, both.rows((2*head+1)*h.dim, h.dim))
	}
	a.qkv = stacked(append(queries, a.qkv.parts[1:]...)...)
	a.outputGate = stacked(gates...).withBias(biased)
	return a.withBias(biased)
}

func (c *config) gatedDelta(prefix string, l backend.StateLayout, inputs deltaInputs) recurrence {
	r := recurrence{
		rule: backend.GatedDelta, layout: l, prefix: prefix, channels: deltaOffsets(l), epsilon: c.epsilon,
		output: stacked(project(prefix+"out_proj", c.hidden, l.ValueHeads*l.ValueDim)),
	}
	r.inputs, r.rates = inputs(prefix, l)
	return r
}

func deltaOffsets(l backend.StateLayout) offsets {
	return offsets{q: 0, k: l.KeyHeads * l.KeyDim, v: 2 * l.KeyHeads * l.KeyDim}
}

// parseQwenSharedExperts adds to the routed experts one that every token goes through, behind a gate.
func (c *config) parseQwenSharedExperts(k keys, prefix string, r routing) part {
	shared := gated{
		part: c.mlp(prefix+"shared_expert.", k.between("shared_expert_intermediate_size", 1, 1<<20), backend.SiLU),
		gate: stacked(project(prefix+"shared_expert_gate", 1, c.hidden)),
	}
	return sum{c.experts(prefix, r, parseExpertIntermediate(k), backend.SiLU), shared}
}
