package model

import "github.com/baton-serving/baton/internal/backend"

func granite() family {
	return family{
		modelType: "granite", classes: []string{"GraniteForCausalLM", "GraniteModel"},
		defaults: map[string]any{
			"max_position_embeddings": 2048,
			"embedding_multiplier":    1, "attention_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
		},
		parse: parseGranite,
	}
}

// parseGranite reads Llama with four constants.
func parseGranite(k keys, c *config) {
	h, factor := c.parseGraniteConstants(k)
	intermediate, activation := parseIntermediate(k), parseActivation(k, "hidden_act")
	for i, g := range c.parseOneWindow(k, c.parseRope(k, h.dim), 0) {
		prefix := layerPrefix(i)
		c.layers[i] = c.preNormLayer(prefix,
			scaled{c.attention(prefix+"self_attn.", h, g).withBias(k.flag("attention_bias")), factor},
			scaled{c.mlp(prefix+"mlp.", intermediate, activation).withBias(k.flag("mlp_bias")), factor})
	}
}

// parseGraniteConstants scales the embedding, the logits and the heads' scores, and gives the factor for each part's output.
func (c *config) parseGraniteConstants(k keys) (h heads, factor float32) {
	c.embedScale = float32(k.positive("embedding_multiplier"))
	// The head has no bias, so dividing its input divides the logits.
	c.finalNorm = c.norm("norm", c.hidden)
	c.finalNorm.factor = float32(1 / k.positive("logits_scaling"))
	h = parseHeads(k, c.hidden)
	h.scale = float32(k.positive("attention_multiplier"))
	return h, float32(k.positive("residual_multiplier"))
}

// scaled multiplies the output of a part.
type scaled struct {
	part   part
	factor float32
}

func (s scaled) load(b *builder) step {
	run, factor := s.part.load(b), b.constant([]float32{s.factor})
	return func(ops backend.Ops, dst, src backend.Buffer) {
		run(ops, dst, src)
		ops.Scale(dst, factor)
	}
}
