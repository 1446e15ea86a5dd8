package cpu

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cpu/kernel"
)

// pass implements [backend.Ops] by running each operation as it is called. After a
// failure, or once the step is abandoned, the remaining operations do nothing.
type pass struct {
	kernels   *kernel.Set
	team      *team
	lookahead *lookahead
	limits    backend.Limits
	closing   atomic.Bool

	batch *backend.Batch
	// tokens are the live rows, from firstRow on. They are the whole batch until the pass is narrowed.
	tokens   []token
	firstRow int
	logits   grid
	err      error

	// The jobs are kept from call to call, so that a step allocates nothing.
	embed     embedJob
	norm      normJob
	gate      gateJob
	sum       sumJob
	scale     scaleJob
	cap       capJob
	rope      ropeJob
	matMul    matMulJob
	attention attentionJob
	recur     recurJob
	mix       mixer
	sample    sampleJob
}

// token is one row of the batch.
type token struct {
	id       int32
	position int
	sequence *backend.Sequence
}

// begin takes up a batch, and reports whether it is fit to run.
func (p *pass) begin(batch *backend.Batch, previous []backend.Sampled) bool {
	p.batch, p.tokens, p.firstRow = batch, p.tokens[:0], 0
	p.logits, p.err = grid{}, nil
	if p.err = checkBatch(batch); p.err != nil {
		return false
	}
	for i := range batch.Sequences {
		sequence := &batch.Sequences[i]
		for offset := range sequence.Len {
			id := batch.Tokens[len(p.tokens)]
			if id < 0 {
				row := int(backend.Pending(id))
				if row >= len(previous) {
					return p.failf("a token waits for logit row %d of a step that had %d", row, len(previous))
				}
				id = previous[row].Token
			}
			p.tokens = append(p.tokens, token{id, sequence.Start + offset, sequence})
		}
	}
	return true
}

func checkBatch(batch *backend.Batch) error {
	total := 0
	for _, sequence := range batch.Sequences {
		if sequence.Start < 0 || sequence.Len < 0 {
			return fmt.Errorf("a sequence has %d tokens from position %d", sequence.Len, sequence.Start)
		}
		total += sequence.Len
	}
	if total != len(batch.Tokens) {
		return fmt.Errorf("the batch has %d tokens but its sequences have %d", len(batch.Tokens), total)
	}
	for _, row := range batch.LogitRows {
		if row < 0 || int(row) >= total {
			return fmt.Errorf("logit row %d is outside a batch of %d tokens", row, total)
		}
	}
	return nil
}

// running reports whether the step should go on.
func (p *pass) running() bool {
	if p.err == nil && p.closing.Load() {
		p.err = errClosed
	}
	return p.err == nil
}

// failf ends the step, unless it has ended already. It returns false.
func (p *pass) failf(format string, args ...any) bool {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	return false
}

// fits reports whether the step is still running, and fails it unless the operands
// of op agree. The kernels check no bounds, so every operation asks first.
func (p *pass) fits(op string, agree bool) bool {
	if !agree {
		return p.failf("%s: the shapes of the operands do not agree", op)
	}
	return p.running()
}

// live returns the rows of b that the batch uses.
func (p *pass) live(b backend.Buffer) grid {
	own := b.(*buffer)
	first, rows := p.firstRow, len(p.tokens)
	if own.kind == backend.Selected || own.kind == backend.Scores {
		first, rows = 0, len(p.batch.LogitRows)
	}
	if first+rows > own.rows {
		p.failf("a batch of %d rows does not fit a buffer of %d", first+rows, own.rows)
		first, rows = 0, 0
	}
	return own.slice(first, rows)
}

// Narrow keeps the rows from the first logit row to the last, so that none has to move.
func (p *pass) Narrow() {
	end := 0
	if rows := p.batch.LogitRows; len(rows) > 0 && p.running() {
		p.firstRow, end = int(slices.Min(rows)), int(slices.Max(rows))+1
	}
	p.tokens = slices.Delete(p.tokens[:end], 0, p.firstRow)
}

func (p *pass) Select(dst, src backend.Buffer) {
	to, from := p.live(dst), p.live(src)
	if !p.fits("Select", to.cols == from.cols && to.rows == len(p.batch.LogitRows) && from.rows == len(p.tokens)) {
		return
	}
	for i, row := range p.batch.LogitRows {
		copy(to.row(i), from.row(int(row)-p.firstRow))
	}
}

func (p *pass) Emit(logits backend.Buffer) {
	p.logits = p.live(logits)
	if p.limits.Vocab > 0 {
		p.logits.cols = min(p.logits.cols, p.limits.Vocab)
	}
}

func (p *pass) close() error {
	return errors.Join(p.matMul.quantized.memory.close(), p.attention.memory.close(), p.recur.memory.close(), p.mix.memory.close())
}

// sizedOrNil reports whether v has n values, or does not exist.
func sizedOrNil(v backend.Vector, n int) bool { return v == nil || v.Len() == n }

// floats returns the values of v, or nil if there is no v.
func floats(v backend.Vector) []float32 {
	if v == nil {
		return nil
	}
	return v.(*vector).values
}
