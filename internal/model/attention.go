package model

import (
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// The usual entries of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// attention is the mixer that keeps K and V in pages.
type attention struct {
	heads
	group
	// qkv has no K and V if the layer borrows them.
	qkv, output linear
	// outputGate, if it exists, multiplies what the heads find by its sigmoid.
	outputGate linear
	// The norms span a head. Those of Q and K may both span all heads instead.
	qNorm, kNorm, vNorm norm
	// sinks, unless empty, names the tensor with each head's sink.
	sinks string
	// borrows reads the pages of the last layer of the group that has its own.
	borrows bool
}

// heads is the shape of an attention layer.
type heads struct {
	queries, kv, dim int
	// scale multiplies each query-key product.
	scale float32
}

// group is what, beside the shape of their heads, layers must have in common to share a KV pool.
type group struct {
	// window is 0 for full attention.
	window int
	// rope is the zero value for none.
	rope rope
}

func parseHeads(k keys, hidden int) heads {
	h := heads{queries: k.between("num_attention_heads", 1, maxHeads)}
	h.kv = k.countOr("num_key_value_heads", h.queries)
	h.dim = k.countOr("head_dim", hidden/h.queries)
	h.check(k, "num_key_value_heads", "head_dim")
	h.scale = float32(1 / math.Sqrt(float64(h.dim)))
	return h
}

func (h heads) check(k keys, kvKey, dimKey string) {
	if h.queries%h.kv != 0 {
		k.refuse(kvKey, "it must divide num_attention_heads, which is %d", h.queries)
	}
	if h.dim == 0 || h.dim%2 != 0 || h.dim > maxHeadDim {
		k.refuse(dimKey, "heads of size %d are not supported; want an even size up to %d", h.dim, maxHeadDim)
	}
}

// attention has the four projections of Llama, under a prefix such as "layers.0.self_attn.".
func (c *config) attention(prefix string, h heads, g group) attention {
	return attention{
		heads: h, group: g,
		qkv: stacked(
			project(prefix+"q_proj", h.queries*h.dim, c.hidden),
			project(prefix+"k_proj", h.kv*h.dim, c.hidden),
			project(prefix+"v_proj", h.kv*h.dim, c.hidden)),
		output: stacked(project(prefix+"o_proj", c.hidden, h.queries*h.dim)),
	}
}

// normedAttention adds a norm on each head of Q and K.
func (c *config) normedAttention(prefix string, h heads, g group) attention {
	a := c.attention(prefix, h, g)
	a.qNorm, a.kNorm = c.norm(prefix+"q_norm", h.dim), c.norm(prefix+"k_norm", h.dim)
	return a
}

// withBias sets whether all four projections have a bias.
func (a attention) withBias(biased bool) attention {
	a.qkv.biased, a.output.biased = biased, biased
	return a
}

func (a attention) load(b *builder) step {
	split, role := backend.ByHeads(a.queries, a.kv), "qkv"
	if a.borrows {
		split, role = backend.ByHeads(a.queries, 0), "queries"
	}
	project, output := a.qkv.loadSplit(b, split), a.output.load(b)
	layer := &backend.Attention{
		Heads: a.queries, Scale: a.scale, Borrows: a.borrows,
		QNorm: a.qNorm.load(b), KNorm: a.kNorm.load(b), VNorm: a.vNorm.load(b),
		WideNorms: a.qNorm.size > a.dim,
	}
	if a.rope.dim != a.dim {
		layer.RopeDim = a.rope.dim
	}
	if a.sinks != "" {
		layer.Sinks = b.vector(tensor(a.sinks, a.queries))
	}
	b.addAttention(a, layer)

	qkv, attended := b.buffer(role, a.qkv.outputs()), b.buffer("attended", a.queries*a.dim)
	var gate step
	var opening backend.Buffer
	if a.outputGate.exists() {
		gate, opening = a.outputGate.load(b), b.buffer("output gate", a.queries*a.dim)
	}
	return func(ops backend.Ops, dst, src backend.Buffer) {
		project(ops, qkv, src)
		ops.RopeStore(qkv, layer)
		ops.Attend(attended, qkv, layer)
		if gate != nil {
			gate(ops, opening, src)
			ops.Modulate(attended, opening, backend.Sigmoid)
		}
		output(ops, dst, attended)
	}
}

func everyLayer(int) bool { return true }

// parseGroups gives each layer's group: as layer_types lists them, or else by the family's rule.
// sliding has no window if the model has none in use.
func (c *config) parseGroups(k keys, full, sliding group, slides func(layer int) bool) []group {
	groups := make([]group, len(c.layers))
	types := parseLayerTypes(k, len(groups))
	// The engine is spared a window that hides no position from any layer.
	idle := sliding.window >= c.maxPositions && sliding.rope.equal(full.rope)
	for i := range groups {
		windowed := false
		switch {
		case types == nil:
			windowed = sliding.window > 0 && slides(i)
		case types[i] == slidingAttention && sliding.window > 0:
			windowed = true
		case types[i] == slidingAttention:
			k.refuse("layer_types", "layer %d slides, but this model has no sliding_window in use", i)
		case types[i] != fullAttention:
			k.refuse("layer_types", "want full_attention or sliding_attention for layer %d", i)
		}
		groups[i] = full
		if windowed && !idle {
			groups[i] = sliding
		}
	}
	return groups
}

// parseWindows is parseGroups for layers that all have the same RoPE.
func (c *config) parseWindows(k keys, r rope, window int, slides func(layer int) bool) []group {
	return c.parseGroups(k, group{rope: r}, group{window: window, rope: r}, slides)
}

// parseOneWindow is parseWindows for a family whose layers all have the window, which may be 0.
func (c *config) parseOneWindow(k keys, r rope, window int) []group {
	refuseMixedLayers(k, window)
	return c.parseWindows(k, r, window, everyLayer)
}

func refuseMixedLayers(k keys, window int) {
	if window > 0 && slices.Contains(k.list("layer_types"), fullAttention) {
		k.refuse("layer_types", "with a sliding window in use, every layer of this model slides")
	}
}

// parseLayerTypes returns nil if the layers are not listed.
func parseLayerTypes(k keys, layers int) []any {
	types := k.list("layer_types")
	if k.has("layer_types") && len(types) != layers {
		k.refuse("layer_types", "want one entry for each of the %d layers", layers)
		return nil
	}
	return types
}
