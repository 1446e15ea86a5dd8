package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/scheduler"
)

// flight is one launched step. Its slices are reused, so a decode step allocates nothing.
type flight struct {
	engine *Engine
	plan   *scheduler.Batch
	parts  []part
	batch  backend.Batch
	tables [][]int32 // backs the sequences' Pages
	rows   rowBuffer
	step   backend.Step
	// speculates says that some sequence has guesses, or wants some in the next step.
	// Guesses follow a known token, so the next step is not launched early.
	speculates bool
	// evicting is the time that planning took, if it evicted pages.
	evicting time.Duration
}

// part is one job's share of a flight.
type part struct {
	job   *Job
	entry *scheduler.Entry
	// Its logit rows are those from row to rowEnd, and it writes KV up to the position end.
	row, rowEnd, end int
	guesses          []int32
	// sets and err are the answer of the job's mask.
	sets [][]uint32
	err  error
}

// build lays a plan out for the device.
func (f *flight) build(plan *scheduler.Batch) {
	e, b := f.engine, &f.batch
	f.plan, f.parts, f.tables, f.speculates = plan, f.parts[:0], f.tables[:0], false
	*b = backend.Batch{Tokens: b.Tokens[:0], Sequences: b.Sequences[:0], LogitRows: b.LogitRows[:0]}
	if plan.PrefillTokens > 0 || !e.pipelined {
		b.Observer = f // a GPU's decode step is too short to be worth following
	}
	for i := range plan.Entries {
		entry := &plan.Entries[i]
		job := jobOf(entry.Sequence)
		row := len(b.LogitRows)
		guesses := f.addTokens(job, entry)
		for index := len(b.Tokens) - entry.Rows; index < len(b.Tokens); index++ {
			b.LogitRows = append(b.LogitRows, int32(index))
		}
		for g := range e.layouts {
			f.tables = append(f.tables, entry.Sequence.Pages(g))
		}
		pages := slices.Clip(f.tables[len(f.tables)-len(e.layouts):])
		sequence := backend.Sequence{Start: entry.Start, Len: entry.Len, Pages: pages, State: entry.State}
		if entry.Sequence.Long() {
			sequence.RopeOffset = e.config.LongRope.Offset
		}
		b.Sequences = append(b.Sequences, sequence)
		f.parts = append(f.parts, part{
			job: job, entry: entry, row: row, rowEnd: len(b.LogitRows), end: entry.Start + entry.Len, guesses: guesses,
		})
		job.lastRow = len(b.LogitRows) - 1
		f.speculates = f.speculates || entry.Sequence.Draft > 0
		if job.export != nil {
			job.export.launch(e.scheduler, entry.Sequence)
		}
	}
}

// addTokens appends an entry's tokens to the batch, and returns those that are guesses.
func (f *flight) addTokens(job *Job, entry *scheduler.Entry) (guesses []int32) {
	b, known := &f.batch, job.tokens()
	if entry.Start == len(known) {
		b.Tokens = append(b.Tokens, backend.Pending(int32(job.lastRow)))
		return nil
	}
	b.Tokens = append(b.Tokens, known[entry.Start:entry.Start+entry.Len-entry.Draft]...)
	if entry.Draft > 0 {
		b.Tokens = job.drafter.guess(b.Tokens, known, entry.Draft)
	}
	return b.Tokens[len(b.Tokens)-entry.Draft:]
}

// LayerWritten implements [backend.Observer].
func (f *flight) LayerWritten(group, layer int) (proceed bool) {
	if f.engine.stopping.Load() {
		return false
	}
	f.engine.progress.Add(1)
	for i := range f.parts {
		p := &f.parts[i]
		if p.job.removed.Load() {
			continue
		}
		proceed = true
		if p.job.export != nil {
			p.job.export.written(group, layer, p.end)
		}
	}
	return proceed
}

// sample tells the device how to sample each logit row. The step before has ended.
func (f *flight) sample() {
	f.collectMasks()
	f.rows.reset()
	for i := range f.parts {
		p := &f.parts[i]
		if f.wanted(p) {
			p.describe(&f.rows)
		}
		f.rows.pad(p.rowEnd)
	}
	f.step.Sample(f.rows.rows)
}

// wanted reports that someone will read a part's results. Once false, it stays so.
func (f *flight) wanted(p *part) bool { return !p.job.removed.Load() && !f.engine.stopping.Load() }

func (p *part) describe(b *rowBuffer) {
	sampler, tokens := &p.job.sampler, p.job.tokens()
	sampler.describeScored(b, tokens, p.entry)
	if p.entry.Samples && p.err == nil {
		p.err = sampler.describeDraws(b, len(tokens), p.guesses, p.sets)
	}
}

// deliver gives the job its results.
func (p *part) deliver(rows []backend.Sampled) {
	job := p.job
	if p.err != nil {
		job.abort(fmt.Errorf("apply the token mask: %w", p.err))
	}
	if job.export != nil {
		job.export.allWritten(p.end)
		if p.entry.Samples {
			job.export.stateWritten(p.entry.State.Slot)
		}
	}
	job.accept(p.entry, rows, p.guesses)
	if job.drafter != nil && p.entry.Samples {
		job.sequence.Draft = job.drafter.wanted()
	}
}
