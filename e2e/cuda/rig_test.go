//go:build cudatest || gpucheck

package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
	"github.com/baton-serving/baton/internal/backend"
)

// rig runs steps straight on a device, so a test decides exactly what shares each of them.
type rig struct {
	t      testing.TB
	device backend.Device
	limits backend.Limits
	chunk  int
	random *rand.Rand
	// pages is the whole pool, in the random order of a worker that has served for a while. The first used are taken.
	pages []int32
	used  int
	// groups is how many pools of KV there are. All have the same pages.
	groups int
	// Sequences take the slots of recurrent state in turn. There are none without recurrent layers.
	slots, nextSlot int
}

// newRig loads a model with the limits that its worker would have, so both make the same choices of kernels.
func newRig(t testing.TB, device backend.Device, d deployment) *rig {
	plan := d.plan()
	r := &rig{t: t, device: device, limits: plan.Limits, chunk: plan.Chunk, random: rand.New(rand.NewPCG(1, 2))}
	for _, page := range r.random.Perm(d.config.MaxTotalTokens / d.poolFactor() / harness.PageSize) {
		r.pages = append(r.pages, int32(page))
	}
	m, err := d.checkpoint.Load(device, plan.Limits)
	check(t, err)
	var pools []backend.KVPool
	for _, layout := range plan.Layouts {
		pool, err := device.NewKVPool(layout, len(r.pages))
		check(t, err)
		pools = append(pools, pool)
	}
	check(t, m.Attach(pools...))
	if r.groups, r.slots = len(pools), d.config.MaxMambaCacheSize; r.slots > 0 {
		pool, err := device.NewStatePool(plan.State, r.slots)
		check(t, err)
		check(t, m.AttachState(pool))
	}
	check(t, device.Prepare(plan.Limits, m.Forward))
	return r
}

// randomTokens draws from the whole vocabulary.
func randomTokens(random *rand.Rand, n, vocab int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(vocab))
	}
	return tokens
}

type sequence struct {
	tokens, pages []int32
	state         backend.State
	// scores has the likeliest tokens after each position that had logits. If it is nil, steps only pick a token.
	scores map[int][]backend.TokenLogprob
}

// sequence gives tokens their pages and their slot.
func (r *rig) sequence(tokens []int32) *sequence {
	first := r.used
	r.used += (len(tokens) + harness.PageSize - 1) / harness.PageSize
	if r.used > len(r.pages) {
		r.t.Fatalf("the pool has only %d pages", len(r.pages))
	}
	slot := int32(r.nextSlot % max(1, r.slots))
	r.nextSlot++
	return &sequence{tokens: tokens, pages: r.pages[first:r.used], state: backend.State{Slot: slot, From: slot}}
}

func (r *rig) randomSequence(length int) *sequence {
	return r.sequence(randomTokens(r.random, length, r.limits.Vocab))
}

// part is the positions [from, to) of a sequence, of which the last scored have logits.
type part struct {
	*sequence
	from, to, scored int
}

func (r *rig) step(parts ...part) {
	batch := &backend.Batch{}
	var rows []backend.SampleRow
	for _, p := range parts {
		if p.from == 0 {
			p.state.Base = 0
		}
		batch.Tokens = append(batch.Tokens, p.tokens[p.from:p.to]...)
		batch.Sequences = append(batch.Sequences, backend.Sequence{
			Start: p.from, Len: p.to - p.from, Pages: slices.Repeat([][]int32{p.pages}, r.groups), State: p.state,
		})
		p.state.Base = backend.BlockStart(p.to - 1)
		row := backend.SampleRow{TopP: 1}
		if p.scores != nil {
			row.Logprobs, row.TopLogprobs = true, backend.MaxTopLogprobs
		}
		for back := p.scored; back > 0; back-- {
			batch.LogitRows, rows = append(batch.LogitRows, int32(len(batch.Tokens)-back)), append(rows, row)
		}
	}
	step := r.device.Launch(batch)
	step.Sample(rows)
	sampled, err := step.Wait()
	check(r.t, err)
	for _, p := range parts {
		for position := p.to - p.scored; position < p.to; position, sampled = position+1, sampled[1:] {
			if p.scores != nil {
				p.scores[position] = slices.Clone(sampled[0].Top)
			}
		}
	}
}

// advance computes the positions [from, to) of a sequence alone, in chunks.
func (r *rig) advance(s *sequence, from, to int) {
	for ; from < to; from += r.chunk {
		r.step(part{s, from, min(to, from+r.chunk), 1})
	}
}

// prepare empties the pool, computes a load's cached tokens, and returns what computes the new
// ones. That may be called again and again. Pages are really filled, since zeros would draw less power.
func (r *rig) prepare(l load) (run func()) {
	r.used = 0
	var parts []part
	for range l.streams {
		s := r.randomSequence(l.cached + l.tokens)
		r.advance(s, 0, l.cached)
		parts = append(parts, part{s, l.cached, l.cached + l.tokens, 1})
	}
	if l.decodes() {
		return func() { r.step(parts...) }
	}
	return func() {
		for _, p := range parts {
			r.advance(p.sequence, p.from, p.to)
		}
	}
}

func timed(run func()) func() time.Duration {
	return func() time.Duration {
		began := time.Now()
		run()
		return time.Since(began)
	}
}
