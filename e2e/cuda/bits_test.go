//go:build cudatest || gpucheck

package cuda

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/open"
)

// bitsDeployment has two layers, the fewest with which any row's attention and MLP reach another row.
func (z sizes) bitsDeployment(t testing.TB, m shape) deployment {
	return z.deploy(t, m.withLayers(2), load{streams: z.streams, cached: z.context, tokens: 1}, load{streams: 2, tokens: max(z.chunk, z.bitsPrompt)})
}

// The tiny checkpoints never reach the algorithms that cuBLASLt has for wide matrices.
func TestRealWidthsGiveEqualBitsInAnyBatch(t *testing.T) {
	z := currentSizes()
	for _, m := range []shape{z.dense, z.mixture, z.oss, z.hybrid} {
		t.Run(m.Name, func(t *testing.T) {
			// This is how a worker opens its device, so the warning is the worker's.
			d, opts := z.bitsDeployment(t, m), openOptions(t)
			opts.Encodings, opts.State, opts.Uses = d.checkpoint.Encodings, d.checkpoint.StateLayout(), d.checkpoint.Uses()
			device, err := open.Device(opts)
			check(t, err)
			defer func() { check(t, device.Close()) }()
			r := newRig(t, device, d)
			r.requireBits(z, m.Name, r.scoreAlone(z))
		})
	}
}

// requireBits says in the summary whether every batching gives the bits of a sequence from scoreAlone.
func (r *rig) requireBits(z sizes, name string, want *sequence) {
	if warning := r.device.Info().Warning; warning != "" {
		result("%s: device_warning: %s", name, warning)
		r.t.Fail()
	}
	if differing := r.compareBatchings(z, want); len(differing) > 0 {
		result("%s: other bits than alone: %s", name, strings.Join(differing, "; "))
		r.t.Fail()
	} else {
		result("%s: equal bits alone, in chunks, and among up to %d streams", name, z.streams)
	}
}

// A batching is one way to compute a sequence.
type batching struct {
	name    string
	compute func(*sequence)
}

func (r *rig) score(tokens []int32, compute func(*sequence)) *sequence {
	r.used = 0
	r.pages = slices.Concat(r.pages[1:], r.pages[:1]) // or the pages would already hold the right KV
	s := r.sequence(tokens)
	s.scores = map[int][]backend.TokenLogprob{}
	compute(s)
	return s
}

// scoreAlone computes a prompt one token at a time, so it has the logits of every position.
func (r *rig) scoreAlone(z sizes) *sequence {
	return r.score(randomTokens(r.random, z.bitsPrompt, r.limits.Vocab), r.inChunks(1))
}

// compareBatchings names the batchings that give other bits than a sequence from scoreAlone has.
func (r *rig) compareBatchings(z sizes, want *sequence) (differing []string) {
	tokens, alone := want.tokens, want.scores
	for _, b := range []batching{
		{"in one step", r.inChunks(len(tokens))},
		{"in chunks of 7", r.inChunks(7)},
		{"in chunks of 33", r.inChunks(33)},
		{"in chunks of 300", r.inChunks(300)},
		{"among other streams", func(s *sequence) { r.amongStreams(s, z.context) }},
		{"in full steps", r.inFullSteps},
	} {
		got := r.score(tokens, b.compute).scores
		for _, position := range slices.Sorted(maps.Keys(got)) {
			// A NaN is unequal to itself, so it fails too.
			if len(got[position]) == 0 || !slices.Equal(got[position], alone[position]) {
				r.t.Logf("%s, position %d has\n%v\nand alone\n%v", b.name, position, got[position], alone[position])
				differing = append(differing, b.name)
				break
			}
		}
	}
	return differing
}

// scoredRows is how many of a chunk's last rows are compared.
const scoredRows = 16

func (r *rig) inChunks(size int) func(*sequence) {
	return func(s *sequence) {
		for from := 0; from < len(s.tokens); from += size {
			to := min(len(s.tokens), from+size)
			r.step(part{s, from, to, min(scoredRows, to-from)})
		}
	}
}

// amongStreams decodes the last tokens beside one other stream, then two, and so on through every bucket.
func (r *rig) amongStreams(s *sequence, context int) {
	position := len(s.tokens) - (r.limits.Sequences - 1)
	r.advance(s, 0, position)
	var others []part
	for ; position < len(s.tokens); position++ {
		cached := r.random.IntN(context)
		other := r.randomSequence(cached + 1)
		r.advance(other, 0, cached)
		others = append(others, part{other, cached, cached + 1, 1})
		r.step(slices.Insert(slices.Clone(others), r.random.IntN(len(others)+1), part{s, position, position + 1, 1})...)
	}
}

// inFullSteps computes a prompt, and then one more token, each after as much of another prompt as a step takes.
func (r *rig) inFullSteps(s *sequence) {
	other, last := r.randomSequence(r.chunk), len(s.tokens)-1
	r.step(part{other, 0, r.chunk - last, 1}, part{s, 0, last, scoredRows})
	r.step(part{other, 0, r.chunk, 1}, part{s, last, last + 1, 1})
}
