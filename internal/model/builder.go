package model

import (
	"cmp"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// A fetcher turns weights into their form on a device. After a failure it returns nils.
type fetcher interface {
	table(w weight) backend.Matrix
	matrix(split backend.Split, rows stack) backend.Matrix
	experts(count int, rows func(expert int) stack) backend.ExpertMatrices
	vector(derive derivation, parts ...weight) backend.Vector
	// constant is a vector that no tensor has a part in.
	constant(values []float32) backend.Vector
	buffer(kind backend.BufferKind, cols int) backend.Buffer
}

// builder hands a model's parts what they ask for, and notes it. The parts are walked once to make
// the plan, once to check a folder, and once to load it.
type builder struct {
	fetch  fetcher
	hidden int
	plan
	shared map[bufferRole]backend.Buffer
	// prologue runs after the embedding, before the first layer.
	prologue []stage

	attentions  []placedAttention
	recurrences []*backend.Recurrence
}

type placedAttention struct {
	*backend.Attention
	group *layerGroup
}

// build takes the two largest tensors first: a tensor is briefly in memory twice,
// and that costs nothing at the peak while the layers are still to come.
func (c *config) build(fetch fetcher) (*Model, plan) {
	b := &builder{fetch: fetch, hidden: c.hidden, shared: map[bufferRole]backend.Buffer{}}
	m := &Model{config: c}
	m.embedding = b.table(tensor(embeddingName, c.vocab, c.hidden))
	m.head = m.embedding
	if !c.tied {
		m.head = b.matrix(backend.ByRows, stackOf(tensor(headName, c.vocab, c.hidden)))
	}
	afterMixers := 0
	for _, l := range c.layers {
		if l.mixer.part != nil {
			afterMixers = len(m.stages) + 1 // a mixer is its layer's first stage
		}
		m.stages = append(m.stages, l.load(b)...)
	}
	m.stages = slices.Insert(m.stages, afterMixers, narrow)
	m.stages = slices.Concat(b.prologue, m.stages)
	m.norm = c.finalNorm.load(b)

	m.residual, m.normed, m.delta = b.residual(), b.normed(), b.buffer("delta", c.hidden)
	m.selected, m.logits = b.bufferOf(backend.Selected, "selected", c.hidden), b.bufferOf(backend.Scores, "logits", c.vocab)

	slices.SortStableFunc(b.groups, func(a, b *layerGroup) int { return cmp.Compare(a.window, b.window) })
	for _, a := range b.attentions {
		a.Group = slices.Index(b.groups, a.group)
		m.attentions = append(m.attentions, a.Attention)
	}
	m.recurrences = b.recurrences
	return m, b.plan
}

func (b *builder) table(w weight) backend.Matrix {
	w.plain = true
	return b.fetch.table(w)
}

func (b *builder) matrix(split backend.Split, rows stack) backend.Matrix {
	out, _ := rows.size()
	if s := (splitRows{split, out}); !slices.Contains(b.splits, s) {
		b.splits = append(b.splits, s)
	}
	return b.fetch.matrix(split, rows)
}

// vector joins the values of its parts, which may have any shape.
func (b *builder) vector(parts ...weight) backend.Vector { return b.derived(nil, parts...) }

// derived is a vector that is a function of stored ones.
func (b *builder) derived(derive derivation, parts ...weight) backend.Vector {
	parts = slices.Clone(parts)
	for i := range parts {
		parts[i].plain = true
	}
	return b.fetch.vector(derive, parts...)
}

func (b *builder) constant(values []float32) backend.Vector { return b.fetch.constant(values) }

// buffer has a row for each token. All who ask for one role and width get the same buffer.
func (b *builder) buffer(role string, cols int) backend.Buffer {
	return b.bufferOf(backend.Hidden, role, cols)
}

// residual is up to date whenever a part runs.
func (b *builder) residual() backend.Buffer {
	return b.bufferOf(backend.Residual, "residual", b.hidden)
}

// normed is the input of a layer's parts.
func (b *builder) normed() backend.Buffer { return b.buffer("normed", b.hidden) }

func (b *builder) bufferOf(kind backend.BufferKind, role string, cols int) backend.Buffer {
	key := bufferRole{role, kind, cols}
	if _, ok := b.shared[key]; !ok {
		b.shared[key] = b.fetch.buffer(kind, cols)
		b.buffers = append(b.buffers, key)
	}
	return b.shared[key]
}

// addAttention gives a layer its place in a KV pool.
func (b *builder) addAttention(a attention, layer *backend.Attention) {
	i := slices.IndexFunc(b.groups, func(g *layerGroup) bool {
		return g.heads == a.heads && g.window == a.window && g.rope.equal(a.rope)
	})
	if i < 0 {
		i = len(b.groups)
		b.groups = append(b.groups, &layerGroup{heads: a.heads, group: a.group})
	}
	g := b.groups[i]
	if !a.borrows {
		g.layers++
		b.biasedKeys = b.biasedKeys || a.qkv.biased && a.kNorm.size == 0
	}
	layer.Layer = g.layers - 1
	b.attentions = append(b.attentions, placedAttention{layer, g})
}

// addRecurrence gives a layer its place in the state pool. All of a model's have one layout, whose Layers is ignored.
func (b *builder) addRecurrence(layout backend.StateLayout, layer *backend.Recurrence) {
	layer.Layer = len(b.recurrences)
	b.recurrences = append(b.recurrences, layer)
	b.state = layout
	b.state.Layers = len(b.recurrences)
}
