package model

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model/quant"
)

const (
	maxLayers  = 1024
	maxHeads   = 1024
	maxHeadDim = 1024
	maxExperts = 1024
)

// config is a decoder-only language model, however its config.json spelt it.
type config struct {
	family       string
	maxPositions int
	decoder
	// epsilon and normOffset go into each norm that is named after they are set.
	epsilon, normOffset float32

	// skipped are the prefixes of stored tensors that are no part of the language model.
	skipped []string
	// respell, unless nil, turns other names of stored tensors into those that the layers have.
	respell *strings.Replacer
	// headOptional makes a copy of the embedding the output head if none is stored.
	headOptional bool

	plan plan
	// architecture is the fingerprint's, and keys are what it was read from.
	architecture string
	keys         []keyValue
	// overrides are those that it was read with.
	overrides Overrides
	kvType    backend.KVType
	// quant is nil unless config.json itself describes a quantization.
	quant *quant.Config
}

// decoder is everything but the weights that changes logits. It is hashed like a [part].
type decoder struct {
	vocab, hidden int
	embedScale    float32
	layers        []layer
	finalNorm     norm
	// tied uses the embedding as the output head.
	tied bool
	// logitCap, unless 0, is the bound that logits approach.
	logitCap float32
}

func readConfig(path string, overrides Overrides) (*config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if overrides != "" {
		path += " with --hf-overrides"
	}
	if text, err = overrides.Apply(text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.overrides = overrides
	return c, nil
}

func parseConfig(text []byte) (*config, error) {
	outer, err := parseKeys(text)
	if err != nil {
		return nil, err
	}
	f, ok := findFamily(outer)
	if !ok {
		return nil, outer.err
	}
	k := f.languageKeys(outer)
	c := f.read(k)
	refuseUnread(outer)
	refuseUnread(k)
	if k.err != nil {
		return nil, k.err
	}
	if _, c.plan = c.build(noWeights{}); len(c.plan.groups) == 0 {
		return nil, fmt.Errorf("none of the %d layers has attention; want at least one", len(c.layers))
	}
	if c.architecture, err = f.identify(k, c); err != nil {
		return nil, err
	}
	c.keys = k.log
	c.quant, err = parseQuantization(text, f.language != nil && outer.has(textKey))
	return c, err
}

// read takes the keys that all families have, and leaves the rest to f.
func (f family) read(k keys) *config {
	c := &config{
		family: f.modelType, skipped: slices.Clone(f.skipped),
		maxPositions: k.count("max_position_embeddings"),
		epsilon:      float32(k.positive("rms_norm_eps")),
		decoder: decoder{
			vocab:      k.count("vocab_size"),
			hidden:     k.between("hidden_size", 1, 1<<16),
			layers:     make([]layer, k.between("num_hidden_layers", 1, maxLayers)),
			tied:       k.flag(tieKey),
			embedScale: 1,
		},
	}
	c.headOptional = !c.tied && k.flag(optionalHeadKey)
	f.parse(k, c)
	if c.finalNorm.size == 0 {
		c.finalNorm = c.norm("norm", c.hidden)
	}
	return c
}

// skipDraftLayers skips the layers for multi-token prediction, which are stored after the model's own.
func (c *config) skipDraftLayers(k keys, countKey string) {
	for i := range k.between(countKey, 0, maxLayers) {
		c.skipped = append(c.skipped, layerPrefix(len(c.layers)+i))
	}
}

// refuseUnread refuses the keys that would change logits, unless the family has read them.
func refuseUnread(k keys) {
	if k.has("quantization") {
		k.refuse("quantization", "Baton cannot run MLX's quantization; use the model's 16-bit, FP8, GPTQ or AWQ checkpoint")
	}
	for _, setting := range []struct {
		key     string
		allowed any
		feature string
	}{
		{"partial_rotary_factor", 1.0, "partial RoPE"},
		{"rope_interleaved", false, "interleaved RoPE"},
		{"attn_logit_softcapping", nil, "soft-capping"},
		{"final_logit_softcapping", nil, "soft-capping"},
		{"use_bidirectional_attention", false, "bidirectional attention"},
		{"is_causal", true, "bidirectional attention"},
		{"per_layer_config", map[string]any{}, "configuration by layer"},
	} {
		if !k.wasRead(setting.key) {
			k.only(setting.key, setting.allowed, setting.feature)
		}
	}
}
