package model

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/baton-serving/baton/internal/backend"
)

// Fingerprint identifies what a model computes. It does not depend on how the
// checkpoint was spelt or sharded, nor on the context length.
type Fingerprint struct {
	Weights          string
	PositionEncoding string
	// Architecture covers the rest of the configuration that changes logits.
	Architecture string
}

func (c *config) fingerprint(weights string) Fingerprint {
	return Fingerprint{Weights: weights, PositionEncoding: c.positionEncoding(), Architecture: c.architecture}
}

func (c *config) positionEncoding() string {
	var encodings []string
	for _, g := range c.plan.groups {
		encodings = append(encodings, g.rope.String())
	}
	return strings.Join(encodings, "; ")
}

// identify gives the architecture's part of the fingerprint.
func (f family) identify(k keys, c *config) (string, error) {
	hash := xxh3.New()
	if f.flatFingerprint {
		text, err := json.Marshal(flatten(k, c))
		if err != nil {
			return "", err
		}
		_, _ = hash.Write(text)
	} else {
		describe(hash, reflect.ValueOf(c.decoder))
	}
	return fmt.Sprintf("xxh3:%016x", hash.Sum64()), nil
}

// describe writes out a description, but for its zeros and for RoPE, which has its own part of the fingerprint.
func describe(w io.Writer, v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface:
		fmt.Fprint(w, v.Elem().Type().Name())
		describe(w, v.Elem())
	case reflect.Struct:
		fmt.Fprint(w, "{")
		for field, value := range v.Fields() {
			if !value.IsZero() && field.Type != reflect.TypeFor[rope]() {
				fmt.Fprint(w, field.Name, ":")
				describe(w, value)
			}
		}
		fmt.Fprint(w, "}")
	case reflect.Slice:
		fmt.Fprint(w, "[")
		for i := range v.Len() {
			describe(w, v.Index(i))
		}
		fmt.Fprint(w, "]")
	default:
		fmt.Fprint(w, v, ",")
	}
}

// flatShape is how the first families were hashed. Their workers pair with those of
// earlier releases only while it stays as it is.
type flatShape struct {
	Vocab        int                `json:"vocab"`
	Hidden       int                `json:"hidden"`
	Intermediate int                `json:"intermediate"`
	Heads        int                `json:"heads"`
	KVHeads      int                `json:"kv_heads"`
	HeadDim      int                `json:"head_dim"`
	Layers       []flatLayer        `json:"layers"`
	Window       int                `json:"window,omitzero"`
	Epsilon      float32            `json:"epsilon"`
	Activation   backend.Activation `json:"activation,omitzero"`
	EmbedScale   float32            `json:"embed_scale"`
	QueryScale   float32            `json:"query_scale"`
	Tied         bool               `json:"tied,omitzero"`
	QKVBias      bool               `json:"qkv_bias,omitzero"`
	OutputBias   bool               `json:"output_bias,omitzero"`
	MLPBias      bool               `json:"mlp_bias,omitzero"`
	HeadNorms    bool               `json:"head_norms,omitzero"`
	PostNorms    bool               `json:"post_norms,omitzero"`
	NormOffset   float32            `json:"norm_offset,omitzero"`

	Experts            int  `json:"experts,omitzero"`
	ExpertsPerToken    int  `json:"experts_per_token,omitzero"`
	ExpertIntermediate int  `json:"expert_intermediate,omitzero"`
	Renormalize        bool `json:"renormalize,omitzero"`
}

type flatLayer struct {
	Windowed bool `json:"windowed,omitzero"`
	Sparse   bool `json:"sparse,omitzero"`
}

// flatten also reads keys, since the shape has sizes that no layer may use.
func flatten(k keys, c *config) flatShape {
	s := flatShape{
		Vocab: c.vocab, Hidden: c.hidden, Intermediate: parseIntermediate(k), Epsilon: c.epsilon,
		EmbedScale: c.embedScale, Tied: c.tied, NormOffset: c.normOffset,
	}
	for _, l := range c.layers {
		a, _ := l.mixer.part.(attention)
		s.Heads, s.KVHeads, s.HeadDim, s.QueryScale, s.Window = a.queries, a.kv, a.dim, a.scale, max(s.Window, a.window)
		s.QKVBias, s.OutputBias, s.HeadNorms, s.PostNorms = a.qkv.biased, a.output.biased, a.qNorm.size > 0, l.mixer.after.size > 0
		dense, _ := l.feedForward.part.(mlp)
		mixture, sparse := l.feedForward.part.(experts)
		if sparse {
			dense = mixture.each
		}
		s.Activation, s.MLPBias = dense.activation, dense.up.biased
		s.Layers = append(s.Layers, flatLayer{Windowed: a.window > 0, Sparse: sparse})
	}
	if c.family == qwen3MoE().modelType {
		r := parseQwenRouting(k)
		s.Experts, s.ExpertsPerToken, s.Renormalize, s.ExpertIntermediate = r.count, r.perToken, r.renormalize, parseExpertIntermediate(k)
	}
	return s
}
