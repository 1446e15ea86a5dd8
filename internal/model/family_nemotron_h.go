package model

import (
	"strings"

	"github.com/baton-serving/baton/internal/backend"
)

// Each layer of Nemotron-H is one part: Mamba-2, attention without RoPE, an MLP or experts.
const (
	mlpLayer     = "mlp"
	expertsLayer = "moe"
)

func nemotronH() family {
	return family{
		modelType: "nemotron_h", classes: []string{"NemotronHForCausalLM", "NemotronHModel"}, skipped: []string{"mtp."},
		defaults: map[string]any{
			"max_position_embeddings": 4096, "num_key_value_heads": 8, "head_dim": 128, "layer_norm_epsilon": 1e-5,
			"num_hidden_layers": 1, // the list of layers decides
			"mamba_num_heads":   128, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4,
			"use_conv_bias": true, "mamba_hidden_act": "silu", "mlp_hidden_act": "relu2",
			"num_experts_per_tok": 2, "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
		},
		parse: parseNemotronH,
	}
}

func parseNemotronH(k keys, c *config) {
	c.respell = strings.NewReplacer("embeddings.", "embed_tokens.", "embedding.", "embed_tokens.")
	c.epsilon = float32(k.positive("layer_norm_epsilon"))
	c.finalNorm = c.norm("norm_f", c.hidden)
	c.tied, c.headOptional = false, c.tied // transformers never ties this family's head
	k.get("partial_rotary_factor")         // published, and without effect

	types := parseNemotronLayers(k)
	c.layers = make([]layer, len(types))
	for i, layerType := range types {
		prefix := layerPrefix(i) + "mixer."
		only := branch{norm: c.norm(layerPrefix(i)+"norm", c.hidden)}
		switch layerType {
		case linearAttention:
			only.part = c.parseNemotronMamba(k, prefix)
		case fullAttention:
			only.part = c.attention(prefix, parseHeads(k, c.hidden), group{})
		case mlpLayer:
			only.part = parseUngatedMLP(k, prefix, c.hidden, parseIntermediate(k)).withBias(k.flag("mlp_bias"))
		case expertsLayer:
			only.part = c.parseNemotronExperts(k, prefix)
		}
		c.layers[i].mixer = only
	}
}

// parseNemotronLayers reads the list of layers, or else the pattern with a character for each.
func parseNemotronLayers(k keys) []any {
	key := k.synonym("layers_block_type", "layer_types")
	entries := k.list(key)
	if !k.has(key) {
		key = "hybrid_override_pattern"
		for _, character := range k.text(key) {
			entries = append(entries, map[rune]string{'M': linearAttention, '*': fullAttention, '-': mlpLayer, 'E': expertsLayer}[character])
		}
	}
	if len(entries) == 0 || len(entries) > maxLayers {
		k.refuse(key, "want 1 to %d layers", maxLayers)
		return nil
	}
	var types []any
	for i, entry := range entries {
		switch layerType := modernLayerType(entry); layerType {
		case linearAttention, fullAttention, mlpLayer, expertsLayer:
			types = append(types, layerType)
		default:
			k.refuse(key, "want mamba (M), attention (*), mlp (-) or moe (E) for layer %d", i)
		}
	}
	return types
}

// olderKey picks the older spelling of a key if it is there, as transformers does.
func olderKey(k keys, key, older string) string {
	if k.has(older) {
		return older
	}
	return key
}

func (c *config) parseNemotronMamba(k keys, prefix string) recurrence {
	requireSiLU(k, "mamba_hidden_act")
	l := layoutKeys{
		keyHeads: olderKey(k, "n_groups", "mamba_n_groups"), valueHeads: "mamba_num_heads",
		keyDim: "ssm_state_size", valueDim: "mamba_head_dim", convWidth: olderKey(k, "conv_kernel", "mamba_d_conv"),
	}.parse(k)
	r := c.mamba2(prefix, l, k.flag("use_bias"))
	r.convBiased = k.flag(olderKey(k, "use_conv_bias", "mamba_conv_bias"))
	r.minStep, r.maxStep = parseStepLimits(k, olderKey(k, "time_step_limit", "mamba_dt_limit"))
	return r
}

func parseUngatedMLP(k keys, prefix string, width, intermediate int) mlp {
	return mlp{
		up:         stacked(project(prefix+"up_proj", intermediate, width)),
		down:       stacked(project(prefix+"down_proj", width, intermediate)),
		activation: parseActivation(k, "mlp_hidden_act"),
	}
}

func (c *config) parseNemotronExperts(k keys, prefix string) part {
	biased, width := k.flag("mlp_bias"), k.countOr("moe_latent_size", c.hidden)
	routed := c.parseSigmoidExperts(k, prefix, parseUngatedMLP(k, "", width, parseExpertIntermediate(k)))
	sharedSize := k.between("moe_shared_expert_intermediate_size", 1, 1<<20)
	shared := parseUngatedMLP(k, prefix+"shared_experts.", c.hidden, sharedSize).withBias(biased)
	if !k.has("moe_latent_size") {
		return sum{routed, shared}
	}
	return sum{latentExperts{
		experts: routed,
		narrow:  stacked(project(prefix+"fc1_latent_proj", width, c.hidden)).withBias(biased),
		widen:   stacked(project(prefix+"fc2_latent_proj", c.hidden, width)).withBias(biased),
	}, shared}
}

// latentExperts work on a narrower projection of their input. The router reads the input itself.
type latentExperts struct {
	experts       experts
	narrow, widen linear
}

func (l latentExperts) load(b *builder) step {
	narrow, mixture, widen := l.narrow.load(b), l.experts.loadMixture(b), l.widen.load(b)
	latent, mixed := b.buffer("latent", l.narrow.outputs()), b.buffer("mixed latent", l.narrow.outputs())
	mixture.RouterInput = b.normed()
	return func(ops backend.Ops, dst, src backend.Buffer) {
		narrow(ops, latent, src)
		ops.Mix(mixed, latent, mixture)
		widen(ops, dst, mixed)
	}
}
