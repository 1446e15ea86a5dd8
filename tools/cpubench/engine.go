package main

import (
	"bytes"
	"context"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu"
	"github.com/baton-serving/baton/internal/model"
)

const (
	pageSize = 16
	chunk    = 512
)

// engine runs one sequence straight on a device, as llama-bench does with its own.
type engine struct {
	checkpoint *model.Checkpoint
	device     backend.Device
	pools      []backend.KVPool
	pages      [][]int32 // for each pool
	cached     int

	// What the model loaded: the elements of the matrices that every token meets and of those that only logits need,
	// and the width of its queries over all layers.
	layerWeights, headWeights, queryWidth int
}

func (o *options) engineFor(checkpoint *model.Checkpoint, w workload) (*engine, error) {
	return newEngine(checkpoint, cpu.Options{Threads: o.Threads, Quantization: w.quantization}, w.positions())
}

func newEngine(checkpoint *model.Checkpoint, options cpu.Options, positions int) (*engine, error) {
	device, err := cpu.New(options)
	if err != nil {
		return nil, err
	}
	e := &engine{checkpoint: checkpoint, device: device}
	if err := e.load(positions); err != nil {
		device.Close()
		return nil, err
	}
	return e, nil
}

func (e *engine) load(positions int) error {
	limits := backend.Limits{Tokens: chunk, Sequences: 1, LogitRows: 1, Context: positions, Vocab: e.checkpoint.Vocab}
	m, err := e.checkpoint.Load(e.device, limits)
	if err != nil {
		return err
	}
	table := make([]int32, (positions+pageSize-1)/pageSize)
	for i := range table {
		table[i] = int32(i)
	}
	for _, layout := range e.checkpoint.KVLayouts(pageSize) {
		pool, err := e.device.NewKVPool(layout, len(table))
		if err != nil {
			return err
		}
		e.pools, e.pages = append(e.pools, pool), append(e.pages, table)
	}
	if err := m.Attach(e.pools...); err != nil {
		return err
	}
	if layout := e.checkpoint.StateLayout(); layout.Layers > 0 {
		pool, err := e.device.NewStatePool(layout, 1)
		if err != nil {
			return err
		}
		if err := m.AttachState(pool); err != nil {
			return err
		}
	}
	m.Forward(&census{engine: e})
	if err := e.device.Prepare(limits, m.Forward); err != nil {
		return err
	}
	return e.advance(0, 1)
}

// repeatFirstPage caches a context that would take too long to compute, as copies of one page.
func (e *engine) repeatFirstPage(context int) error {
	if err := e.advance(0, pageSize); err != nil {
		return err
	}
	for i, pool := range e.pools {
		for layer := range pool.Layout().Layers {
			if err := copyFirstPage(pool, layer, e.pages[i]); err != nil {
				return err
			}
		}
	}
	e.cached = context
	return nil
}

func copyFirstPage(pool backend.KVPool, layer int, pages []int32) error {
	var copies []byte
	err := pool.Export(layer, pages[:1], func(regions [][]byte) error {
		copies = bytes.Repeat(bytes.Join(regions, nil), len(pages))
		return nil
	})
	if err != nil {
		return err
	}
	return pool.Import(layer, pages, func(regions [][]byte) error {
		for _, region := range regions {
			copies = copies[copy(region, copies):]
		}
		return nil
	})
}

func (e *engine) String() string { return e.device.Info().Name }

func (e *engine) measure(ctx context.Context, w workload) (float64, error) {
	if err := e.advance(e.cached, w.context); err != nil {
		return 0, err
	}
	e.cached = w.context

	start := time.Now()
	position := w.context + w.prompt
	err := e.advance(w.context, position)
	for i := 0; i < w.generate && err == nil; i++ {
		err = e.advance(position+i, position+i+1)
	}
	if err != nil {
		return 0, err
	}
	return w.tokens() / time.Since(start).Seconds(), ctx.Err()
}

// advance computes the positions [from, to), and samples after the last.
func (e *engine) advance(from, to int) error {
	for ; from < to; from += chunk {
		n := min(chunk, to-from)
		state := backend.State{Base: backend.BlockStart(max(0, from-1))}
		batch := &backend.Batch{
			Tokens:    randomTokens(n, e.checkpoint.Vocab),
			Sequences: []backend.Sequence{{Start: from, Len: n, Pages: e.pages, State: state}},
		}
		if from+n == to {
			batch.LogitRows = []int32{int32(n - 1)}
		}
		step := e.device.Launch(batch)
		step.Sample(make([]backend.SampleRow, len(batch.LogitRows)))
		if _, err := step.Wait(); err != nil {
			return err
		}
	}
	return nil
}
