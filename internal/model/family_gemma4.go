package model

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/baton-serving/baton/internal/backend"
)

func gemma4Text() family {
	return family{
		modelType: "gemma4_text", classes: []string{"Gemma4ForCausalLM", "Gemma4TextModel"},
		defaults: map[string]any{
			"vocab_size": 262144, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
			"max_position_embeddings": 131072, "sliding_window": 512, "num_kv_shared_layers": 0,
			"vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
			"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
		},
		parse: parseGemma4,
	}
}

func gemma4() family {
	return gemma4Text().multimodal("gemma4", "Gemma4ForConditionalGeneration", "vision_tower.", "embed_vision.", "audio_tower.", "embed_audio.")
}

// gemma4UnifiedText is the same language model without experts or inputs for each layer.
func gemma4UnifiedText() family {
	f := gemma4Text()
	f.modelType, f.classes = "gemma4_unified_text", []string{"Gemma4UnifiedForCausalLM", "Gemma4UnifiedTextModel"}
	maps.Copy(f.defaults, map[string]any{"max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0})
	return f
}

func gemma4Unified() family {
	return gemma4UnifiedText().multimodal("gemma4_unified", "Gemma4UnifiedForConditionalGeneration", "vision_embedder.", "embed_vision.", "embed_audio.")
}

func parseGemma4(k keys, c *config) {
	if k.text("use_bidirectional_attention") != "vision" { // which leaves text causal
		k.only("use_bidirectional_attention", nil, "bidirectional attention")
	}
	c.embedScale = float32(math.Sqrt(float64(c.hidden)))
	c.logitCap = float32(k.positiveOr("final_logit_softcapping", 0))
	activation := parseActivation(k, "hidden_activation")
	types := parseGemma4Types(k, len(c.layers))
	headsOf := parseGemma4Heads(k, c.hidden, types)
	groupOf := c.parseGemma4Groups(k, headsOf)
	ownKV := len(types) - k.between("num_kv_shared_layers", 0, len(types)-1)
	for i, kind := range types {
		prefix, intermediate := layerPrefix(i), parseIntermediate(k)
		a := c.normedAttention(prefix+"self_attn.", headsOf[kind], groupOf[kind])
		a.vNorm = norm{size: a.dim, epsilon: c.epsilon}
		if kind == fullAttention && k.flag("attention_k_eq_v") {
			a.qkv.parts[2] = a.qkv.parts[1] // before the norms and RoPE, which make them differ
		}
		if i >= ownKV {
			if !slices.Contains(types[:ownKV], kind) {
				k.refuse("num_kv_shared_layers", "layer %d has no earlier layer of its kind to share with", i)
			}
			a = c.borrowKV(prefix+"self_attn.", a)
			if k.flag("use_double_wide_mlp") {
				intermediate *= 2
			}
		}
		var feedForward part = c.mlp(prefix+"mlp.", intermediate, activation)
		if k.flag("enable_moe_block") {
			feedForward = c.parseGemma4Experts(k, prefix, feedForward, activation)
		}
		c.layers[i] = c.gemmaLayer(prefix, a.withBias(k.flag("attention_bias")), feedForward)
		c.layers[i].finish = gemma4Finish{input: c.parseLayerInput(k, i, activation), scalar: prefix + "layer_scalar"}
	}
}

// parseGemma4Types makes the last layer a full one whatever the keys say, as transformers does.
func parseGemma4Types(k keys, layers int) []string {
	const period = 6
	listed, types := parseLayerTypes(k, layers), make([]string, layers)
	for i := range types {
		types[i] = slidingAttention
		switch {
		case listed != nil && listed[i] != fullAttention && listed[i] != slidingAttention:
			k.refuse("layer_types", "want full_attention or sliding_attention for layer %d", i)
		case i == layers-1, listed == nil && (i+1)%period == 0, listed != nil && listed[i] == fullAttention:
			types[i] = fullAttention
		}
	}
	return types
}

// parseGemma4Heads gives the heads of each type of layer. The published checkpoints have keys
// for the full layers, which transformers saves as per_layer_config.
func parseGemma4Heads(k keys, hidden int, types []string) map[string]heads {
	sliding := parseHeads(k, hidden)
	sliding.scale = 1
	if _, byLayer := k.values["per_layer_config"]; byLayer {
		return parseHeadsByLayer(k.object("per_layer_config"), sliding, types)
	}
	full := sliding
	full.dim = k.count("global_head_dim")
	if k.flag("attention_k_eq_v") {
		full.kv = k.countOr("num_global_key_value_heads", full.kv)
	}
	full.check(k, "num_global_key_value_heads", "global_head_dim")
	return map[string]heads{slidingAttention: sliding, fullAttention: full}
}

func parseHeadsByLayer(byLayer keys, usual heads, types []string) map[string]heads {
	all := slices.Repeat([]heads{usual}, len(types))
	for _, number := range slices.Sorted(maps.Keys(byLayer.values)) {
		i, err := strconv.Atoi(number)
		if err != nil || i < 0 || i >= len(types) {
			byLayer.refuse(number, "want the number of a layer as the key")
			continue
		}
		own := byLayer.object(number)
		own.allowOnly("this setting cannot differ by layer", "head_dim", "num_key_value_heads")
		all[i].dim, all[i].kv = own.countOr("head_dim", usual.dim), own.countOr("num_key_value_heads", usual.kv)
		all[i].check(own, "num_key_value_heads", "head_dim")
	}
	headsOf := map[string]heads{}
	for i, kind := range types {
		if earlier, ok := headsOf[kind]; ok && earlier != all[i] {
			byLayer.refuse(strconv.Itoa(i), "all %s layers must have the same heads", kind)
		}
		headsOf[kind] = all[i]
	}
	return headsOf
}

func (c *config) parseGemma4Groups(k keys, headsOf map[string]heads) map[string]group {
	k.only("rope_scaling", map[string]any{}, "for this model, scaling outside rope_parameters")
	byType := k.object("rope_parameters")
	if !k.has("rope_parameters") {
		byType.values = map[string]any{
			slidingAttention: map[string]any{"rope_theta": 1e4},
			fullAttention:    map[string]any{"rope_theta": 1e6, "rope_type": "proportional", "partial_rotary_factor": 0.25},
		}
	}
	refuseOthers(byType, fullAttention, slidingAttention)
	groups := map[string]group{}
	for _, kind := range slices.Sorted(maps.Keys(headsOf)) {
		if !byType.has(kind) {
			byType.refuse(kind, "want the RoPE of these layers")
		}
		parameters := byType.object(kind)
		g := group{rope: parseRopeParameters(parameters, k.positive("rope_theta"), headsOf[kind].dim, c.maxPositions)}
		if g.rope.kind != "proportional" {
			parameters.only("partial_rotary_factor", 1.0, "for this model, partial RoPE that is not proportional")
		}
		if g.rope.kind == "longrope" {
			byType.refuse(kind, "this model cannot have LongRoPE")
		}
		if kind == slidingAttention {
			g.window = k.count("sliding_window")
		}
		groups[kind] = g
	}
	c.maxPositions = max(c.maxPositions, groups[fullAttention].rope.reach())
	return groups
}

// borrowKV leaves a layer only its Q. The published checkpoints still have the other tensors.
func (c *config) borrowKV(prefix string, a attention) attention {
	a.borrows, a.qkv.parts, a.kNorm, a.vNorm = true, a.qkv.parts[:1], norm{}, norm{}
	c.skipped = append(c.skipped, prefix+"k_proj.", prefix+"v_proj.", prefix+"k_norm.", prefix+"v_norm.")
	return a
}

// gemma4Experts is a dense MLP beside experts. The router and the experts each have their own norm of the residual.
type gemma4Experts struct {
	dense                  part
	afterDense, afterMixed norm
	mixture                experts
	routerNorm, inputNorm  norm
}

func (c *config) parseGemma4Experts(k keys, prefix string, dense part, activation backend.Activation) part {
	r := routing{count: k.between("num_experts", 1, maxExperts), renormalize: true}
	r.perToken = k.between("top_k_experts", 1, r.count)
	e := c.experts(prefix, r, parseExpertIntermediate(k), activation)
	e.router, e.scales = stacked(project(prefix+"router.proj", r.count, c.hidden)), prefix+"router.per_expert_scale"
	return gemma4Experts{
		dense: dense, mixture: e,
		afterDense: c.norm(prefix+"post_feedforward_layernorm_1", c.hidden),
		afterMixed: c.norm(prefix+"post_feedforward_layernorm_2", c.hidden),
		inputNorm:  c.norm(prefix+"pre_feedforward_layernorm_2", c.hidden),
		routerNorm: norm{name: prefix + "router.scale", size: c.hidden, epsilon: c.epsilon, factor: float32(1 / math.Sqrt(float64(c.hidden)))},
	}
}

func (g gemma4Experts) load(b *builder) step {
	dense, mixture := g.dense.load(b), g.mixture.loadMixture(b)
	afterDense, afterMixed := g.afterDense.load(b), g.afterMixed.load(b)
	routerNorm, inputNorm := g.routerNorm.load(b), g.inputNorm.load(b)
	residual, input, mixed := b.residual(), b.buffer("experts' input", b.hidden), b.buffer("addend", b.hidden)
	mixture.RouterInput = b.buffer("router's input", b.hidden)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		dense(ops, dst, src)
		ops.Normalize(dst, afterDense)
		ops.AddNorm(mixture.RouterInput, residual, nil, routerNorm)
		ops.AddNorm(input, residual, nil, inputNorm)
		ops.Mix(mixed, input, mixture)
		ops.Normalize(mixed, afterMixed)
		ops.Sum(dst, dst, mixed)
	}
}

// gemma4Finish adds a layer's own input, if it has one, and then multiplies the residual by a stored number.
type gemma4Finish struct {
	input  layerInput
	scalar string
}

func (f gemma4Finish) load(b *builder) stage {
	var input step
	if f.input.size > 0 {
		input = f.input.load(b)
	}
	scalar := b.vector(gains(f.scalar, 1))
	return func(p pass) backend.Buffer {
		p.ops.Sum(p.residual, p.residual, p.pending)
		if input != nil {
			p.ops.Sum(p.normed, p.residual, nil)
			input(p.ops, p.delta, p.normed)
			p.ops.Sum(p.residual, p.residual, p.delta)
		}
		p.ops.Scale(p.residual, scalar)
		return nil
	}
}

// layerInput is what the small models tell each layer about the token: a row of a second table plus
// a projection of the first embedding, through a gate that the residual opens.
type layerInput struct {
	index, size int
	table       weight
	project     linear
	projected   norm
	gate, back  linear
	activation  backend.Activation
	after       norm
}

// parseLayerInput gives a layer its own part of the tensors that hold those of all.
func (c *config) parseLayerInput(k keys, index int, activation backend.Activation) layerInput {
	if !k.has("hidden_size_per_layer_input") {
		return layerInput{}
	}
	size := k.between("hidden_size_per_layer_input", 0, 1<<16)
	if size == 0 {
		return layerInput{}
	}
	prefix, all := layerPrefix(index), len(c.layers)*size
	in := layerInput{
		index: index, size: size, activation: activation,
		table:     tensor("embed_tokens_per_layer.weight", k.between("vocab_size_per_layer_input", c.vocab, maxCount), all),
		project:   stacked(project("per_layer_model_projection", all, c.hidden).rows(index*size, size)),
		projected: c.norm("per_layer_projection_norm", size),
		gate:      stacked(project(prefix+"per_layer_input_gate", size, c.hidden)),
		back:      stacked(project(prefix+"per_layer_projection", c.hidden, size)),
		after:     c.norm(prefix+"post_per_layer_input_norm", c.hidden),
	}
	in.table.columns = backend.Span{First: index * size, Count: size}
	// The projection is divided by √hidden before its norm, which only epsilon notices. Both terms are divided by √2.
	in.projected.epsilon *= float32(c.hidden)
	in.projected.factor = 1 / math.Sqrt2
	return in
}

func (in layerInput) load(b *builder) step {
	embedded := b.buffer("embedded", b.hidden)
	if in.index == 0 {
		b.prologue = append(b.prologue, func(p pass) backend.Buffer {
			p.ops.Sum(embedded, p.residual, nil)
			return nil
		})
	}
	table, project, projected := b.table(in.table), in.project.load(b), in.projected.load(b)
	gate, back, after := in.gate.load(b), in.back.load(b), in.after.load(b)
	row := b.bufferOf(backend.Residual, "layer's row", in.size)
	input, opening := b.buffer("layer's input", in.size), b.buffer("layer's gate", in.size)
	return func(ops backend.Ops, dst, src backend.Buffer) {
		ops.Embed(row, table, float32(math.Sqrt(float64(in.size)/2)))
		project(ops, input, embedded)
		ops.Normalize(input, projected)
		ops.Sum(input, input, row)
		gate(ops, opening, src)
		ops.Modulate(input, opening, in.activation)
		back(ops, dst, input)
		ops.Normalize(dst, after)
	}
}
