package model

import (
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// experts is the feed-forward part that sends each token through a few of many MLPs.
type experts struct {
	routing
	router linear
	// choiceBias and scales, unless empty, name the tensors of [backend.Mixture.ChoiceBias] and ExpertScales.
	choiceBias, scales string

	// prefix is like "layers.0.mlp.experts.". The names in each follow it and an expert's number.
	prefix string
	each   mlp
	clamp  backend.ClampedGate
	// inputsFirst reads a tensor that holds every expert as [experts, in, out] even if its shape would fit either way.
	inputsFirst bool
}

// routing is how tokens are sent to experts.
type routing struct {
	count, perToken int
	scoring         backend.Scoring
	renormalize     bool
	// factor, unless 0, multiplies every expert's weight.
	factor float32
}

// parseRouting reads how many experts there are, from any of the keys that transformers takes as one.
func parseRouting(k keys, countKeys ...string) routing {
	count := k.between(k.synonym(countKeys...), 1, maxExperts)
	return routing{count: count, perToken: k.between("num_experts_per_tok", 1, count)}
}

func parseExpertIntermediate(k keys) int { return k.between("moe_intermediate_size", 1, 1<<16) }

// experts has the router "gate" and Llama's MLPs, under a prefix such as "layers.0.mlp.".
func (c *config) experts(prefix string, r routing, intermediate int, activation backend.Activation) experts {
	return experts{
		routing: r, router: stacked(project(prefix+"gate", r.count, c.hidden)),
		prefix: prefix + "experts.", each: c.mlp("", intermediate, activation),
	}
}

// parseSigmoidExperts reads the router that GLM and Nemotron have from DeepSeek.
func (c *config) parseSigmoidExperts(k keys, prefix string, each mlp) experts {
	r := parseRouting(k, "n_routed_experts", "num_local_experts")
	r.scoring, r.renormalize = backend.SigmoidScoring, k.flag("norm_topk_prob")
	r.factor = float32(k.positive("routed_scaling_factor"))
	if k.count("topk_group") != k.count("n_group") {
		k.refuse("topk_group", "routing to only some groups of experts is not supported; want n_group, which is %d", k.count("n_group"))
	}
	return experts{
		routing: r, router: stacked(project(prefix+"gate", r.count, c.hidden)), choiceBias: prefix + "gate.e_score_correction_bias",
		prefix: prefix + "experts.", each: each,
	}
}

// of returns l as one expert has it.
func (e experts) of(expert int, l linear) linear {
	l.parts = slices.Clone(l.parts)
	for i := range l.parts {
		l.parts[i].name = fmt.Sprintf("%s%d.%s", e.prefix, expert, l.parts[i].name)
	}
	return l
}

func (e experts) load(b *builder) step {
	mixture := e.loadMixture(b)
	return func(ops backend.Ops, dst, src backend.Buffer) { ops.Mix(dst, src, mixture) }
}

func (e experts) loadMixture(b *builder) *backend.Mixture {
	b.mixtures = append(b.mixtures, e)
	m := &backend.Mixture{
		Scoring: e.scoring, TopK: e.perToken, Renormalize: e.renormalize,
		Activation: e.each.activation, Clamp: e.clamp,
	}
	m.Router, m.RouterBias = e.router.loadWeights(b, backend.Whole)
	m.GateUp, m.GateUpBias = e.loadMatrices(b, e.each.up)
	m.Down, m.DownBias = e.loadMatrices(b, e.each.down)
	if e.choiceBias != "" {
		m.ChoiceBias = b.vector(tensor(e.choiceBias, e.count))
	}
	switch {
	case e.scales != "":
		m.ExpertScales = b.vector(gains(e.scales, e.count))
	case e.factor != 0 && e.factor != 1:
		m.ExpertScales = b.constant(slices.Repeat([]float32{e.factor}, e.count))
	}
	return m
}

func (e experts) loadMatrices(b *builder, l linear) (backend.ExpertMatrices, backend.Vector) {
	matrices := b.fetch.experts(e.count, func(expert int) stack { return e.of(expert, l).stack() })
	if !l.biased {
		return matrices, nil
	}
	var biases []weight
	for expert := range e.count {
		biases = append(biases, e.of(expert, l).biases()...)
	}
	return matrices, b.derived(func(values []float32) (picked []float32) {
		for own := range slices.Chunk(values, len(values)/e.count) {
			picked = append(picked, l.stack().pick(own)...)
		}
		return picked
	}, biases...)
}
