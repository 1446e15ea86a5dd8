package model

import (
	"slices"

	"github.com/baton-serving/baton/internal/backend"
)

// plan is what a model needs apart from its weights.
type plan struct {
	// groups has the full-attention layers, if there are any, first.
	groups   []*layerGroup
	state    backend.StateLayout
	buffers  []bufferRole
	splits   []splitRows
	mixtures []experts
	// biasedKeys reports a layer that adds a bias to its keys, and does not normalize them afterwards.
	biasedKeys bool
}

// layerGroup is the attention layers that share a KV pool.
type layerGroup struct {
	heads
	group
	layers int
}

type bufferRole struct {
	role string
	kind backend.BufferKind
	cols int
}

type splitRows struct {
	split backend.Split
	rows  int
}

func (p plan) kvLayouts(pageSize int, kv backend.KVType) []backend.KVLayout {
	var layouts []backend.KVLayout
	for _, g := range p.groups {
		layouts = append(layouts, backend.KVLayout{
			Layers: g.layers, KVHeads: g.kv, HeadDim: g.dim, PageSize: pageSize, Window: g.window, Type: kv,
		})
	}
	return layouts
}

func (p plan) bufferShapes(limits backend.Limits) []backend.BufferShape {
	var shapes []backend.BufferShape
	for _, b := range p.buffers {
		shapes = append(shapes, backend.BufferShape{Kind: b.kind, Rows: bufferRows(b.kind, limits), Cols: b.cols})
	}
	return shapes
}

func bufferRows(kind backend.BufferKind, limits backend.Limits) int {
	if kind == backend.Selected || kind == backend.Scores {
		return limits.LogitRows
	}
	return limits.Tokens
}

// ropes lists the encodings that need a table. Groups with the same one share it.
func (p plan) ropes() (ropes []rope) {
	for _, g := range p.groups {
		if g.rope.dim > 0 && !slices.ContainsFunc(ropes, g.rope.equal) {
			ropes = append(ropes, g.rope)
		}
	}
	return ropes
}

// ropeValues is the size of the RoPE tables.
func (p plan) ropeValues(context int) (values int64) {
	for _, r := range p.ropes() {
		values += int64(r.tableRows(context) * r.dim)
	}
	return values
}

// noWeights is the fetcher that a plan is made with.
type noWeights struct{}

func (noWeights) table(weight) backend.Matrix                         { return nil }
func (noWeights) matrix(backend.Split, stack) backend.Matrix          { return nil }
func (noWeights) experts(int, func(int) stack) backend.ExpertMatrices { return nil }
func (noWeights) vector(derivation, ...weight) backend.Vector         { return nil }
func (noWeights) constant([]float32) backend.Vector                   { return nil }
func (noWeights) buffer(backend.BufferKind, int) backend.Buffer       { return nil }
