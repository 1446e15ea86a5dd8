package model

import (
	"math"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/hf/pyjson"
)

// mamba2 is a Mamba-2 layer, under a prefix such as "layers.0.mixer.". Its key heads are the groups of B and C.
func (c *config) mamba2(prefix string, l backend.StateLayout, biased bool) recurrence {
	// in_proj has z, x, B, C and dt, and the convolution has x, B and C.
	values, keyValues := l.ValueHeads*l.ValueDim, l.KeyHeads*l.KeyDim
	from := func(first int) offsets { return offsets{v: first, k: first + values, q: first + values + keyValues} }
	firstRate := 2*values + 2*keyValues
	all := project(prefix+"in_proj", firstRate+l.ValueHeads, c.hidden)
	return recurrence{
		rule: backend.Mamba2, layout: l, prefix: prefix, channels: from(0), epsilon: c.epsilon,
		inputs: byKeyHead(l, all, from(values), all).withBias(biased),
		rates:  stacked(all.rows(firstRate, l.ValueHeads)).withBias(biased),
		output: stacked(project(prefix+"out_proj", c.hidden, values)).withBias(biased),
	}
}

// parseStepLimits gives 0 for no limit.
func parseStepLimits(k keys, key string) (minStep, maxStep float32) {
	if !k.has(key) {
		return 0, 0
	}
	low, high := math.NaN(), math.NaN()
	if limits := k.list(key); len(limits) == 2 {
		low, high = pyjson.Float(limits[0]), pyjson.Float(limits[1])
	}
	if ordered := low < math.MaxFloat32 && low <= high && high >= math.SmallestNonzeroFloat32; !ordered {
		k.refuse(key, "want a lower and a positive upper limit, such as [0.0, Infinity]")
		return 0, 0
	}
	if high >= math.MaxFloat32 {
		high = 0
	}
	return float32(max(low, 0)), float32(high)
}
