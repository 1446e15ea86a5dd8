package modeltest

import (
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/model"
)

const (
	pageSize = 16
	// stateSlot is not the first, so that ignoring it shows.
	stateSlot = 1
)

// Score loads a checkpoint onto a fresh device and runs a prompt through it, chunk
// tokens at a time, with no engine in between.
func Score(t testing.TB, device backend.Device, c *model.Checkpoint, tokens []int32, chunk int) Scores {
	t.Helper()
	return Load(t, device, c, len(tokens), chunk).Score(t, tokens)
}

// Loaded is a model that is ready to score prompts.
type Loaded struct {
	*model.Model
	device backend.Device
	chunk  int
	pages  [][]int32
	// A prompt of more than longAfter tokens finds its RoPE rows at longOffset.
	longAfter, longOffset int
}

// Score runs a prompt through the model.
func (l Loaded) Score(t testing.TB, tokens []int32) Scores {
	t.Helper()
	var scores Scores
	sequence := backend.Sequence{Pages: l.pages, State: backend.State{Slot: stateSlot, From: stateSlot}}
	if len(tokens) > l.longAfter {
		sequence.RopeOffset = l.longOffset
	}
	for start := 0; start < len(tokens)-1; start += l.chunk {
		end := min(start+l.chunk, len(tokens)-1)
		sequence.Start, sequence.Len = start, end-start
		batch := &backend.Batch{Tokens: tokens[start:end], Sequences: []backend.Sequence{sequence}}
		var rows []backend.SampleRow
		for i, next := range tokens[start+1 : end+1] {
			batch.LogitRows = append(batch.LogitRows, int32(i))
			rows = append(rows, backend.SampleRow{TopP: 1, Forced: true, Token: next, Logprobs: true, TopLogprobs: 1})
		}
		step := l.device.Launch(batch)
		step.Sample(rows)
		sampled, err := step.Wait()
		if err != nil {
			t.Fatal(err)
		}
		sequence.State.Base = backend.BlockStart(end - 1)
		for _, s := range sampled {
			scores.NextLogprobs = append(scores.NextLogprobs, s.Logprob)
			scores.BestTokens = append(scores.BestTokens, s.Top[0].Token)
			scores.BestLogprobs = append(scores.BestLogprobs, s.Top[0].Logprob)
		}
	}
	return scores
}

// Load puts a checkpoint on a fresh device, for prompts of up to context tokens. No two groups
// have the same page table, so that mixing them up shows.
func Load(t testing.TB, device backend.Device, c *model.Checkpoint, context, chunk int) Loaded {
	t.Helper()
	limits := backend.Limits{Tokens: chunk, Sequences: 1, LogitRows: chunk, Context: context, Vocab: c.Vocab}
	m, err := c.Load(device, limits)
	if err != nil {
		t.Fatal(err)
	}
	var pools []backend.KVPool
	var tables [][]int32
	for group, layout := range c.KVLayouts(pageSize) {
		table := make([]int32, (limits.Context+pageSize-1)/pageSize)
		for i := range table {
			table[i] = int32((len(table) - i + group) % len(table))
		}
		pool, err := device.NewKVPool(layout, len(table))
		if err != nil {
			t.Fatal(err)
		}
		pools, tables = append(pools, pool), append(tables, table)
	}
	if err := m.Attach(pools...); err != nil {
		t.Fatal(err)
	}
	if layout := c.StateLayout(); layout.Layers > 0 {
		pool, err := device.NewStatePool(layout, stateSlot+1)
		if err != nil {
			t.Fatal(err)
		}
		if err := m.AttachState(pool); err != nil {
			t.Fatal(err)
		}
	}
	if err := device.Prepare(limits, m.Forward); err != nil {
		t.Fatal(err)
	}
	loaded := Loaded{Model: m, device: device, chunk: chunk, pages: tables}
	loaded.longAfter, loaded.longOffset = c.LongRope()
	return loaded
}
