package cpu

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton-serving/baton/internal/backend"
)

func TestADecodeStepAllocatesNothing(t *testing.T) {
	for i, s := range shapes() {
		// AllocsPerRun rounds down, which forgives a helper the scratch for its first item.
		g, batch := newRig(t, s, 1+i%2, 16), &backend.Batch{}
		for sequence := range rigSequences {
			must(g.run(g.extend(&backend.Batch{}, sequence, 0, 20)))
			g.extend(batch, sequence, 20, 21)
		}
		rows := slices.Repeat([]backend.SampleRow{{Temperature: 1, TopK: 9, TopP: 0.9, Logprobs: true, TopLogprobs: 5}}, rigSequences)
		allocations := testing.AllocsPerRun(50, func() {
			step := g.device.Launch(batch)
			step.Sample(rows)
			must(step.Wait())
		})
		if allocations != 0 {
			t.Errorf("%+v: %v allocations a step", s, allocations)
		}
	}
}

func TestANarrowedPassComputesOnlyFromItsFirstLogitRowToItsLast(t *testing.T) {
	const tokens = 20
	whole := newRig(t, shapes()[0], 2, 16)
	must(whole.run(whole.extend(&backend.Batch{}, 0, 0, tokens)))
	for _, c := range []struct{ logitRows, computed []int32 }{
		{nil, nil},
		{[]int32{19}, []int32{19}},
		{[]int32{7, 4}, []int32{4, 5, 6, 7}},
	} {
		g := newRig(t, shapes()[0], 2, 16)
		batch := g.extend(&backend.Batch{}, 0, 0, tokens)
		batch.LogitRows = c.logitRows
		must(g.run(batch))
		for i, row := range c.logitRows {
			if !slices.Equal(g.logits.(*buffer).row(i), whole.logits.(*buffer).row(int(row))) {
				t.Errorf("logit rows %v: row %d differs from that of the whole batch", c.logitRows, row)
			}
		}
		for row := range int32(tokens) {
			if computed := g.delta.(*buffer).row(int(row))[0] != 0; computed != slices.Contains(c.computed, row) {
				t.Errorf("logit rows %v: row %d computed: %v", c.logitRows, row, computed)
			}
		}
	}
}

func TestAPendingTokenIsWhatTheStepBeforeSampled(t *testing.T) {
	g := newRig(t, shapes()[0], 2, 16)
	next := g.extend(&backend.Batch{}, 0, 5, 6)
	next.Tokens[0] = backend.Pending(1)
	first := g.device.Launch(g.extend(&backend.Batch{}, 0, 0, 5))
	first.Sample([]backend.SampleRow{{}, {Forced: true, Token: 33}, {}, {}, {}})
	second := g.device.Launch(next)
	second.Sample(make([]backend.SampleRow, 1))
	must(first.Wait())
	must(second.Wait())
	got := slices.Clone(g.logits.(*buffer).row(0))

	next.Tokens[0] = 33
	must(g.run(next))
	if !slices.Equal(got, g.logits.(*buffer).row(0)) {
		t.Fatal("the logits differ from those of the token itself")
	}
}

type observerFunc func(group, layer int) bool

func (f observerFunc) LayerWritten(group, layer int) bool { return f(group, layer) }

func TestAnObserverCanAbandonAStep(t *testing.T) {
	g := newRig(t, shapes()[0], 2, 16)
	batch, written := g.extend(&backend.Batch{}, 0, 0, 5), -1
	batch.Observer = observerFunc(func(_, layer int) bool { written = layer; return false })
	if _, err := g.run(batch); !errors.Is(err, backend.ErrAbandoned) || written != 1 {
		t.Fatalf("got %v after layer %d", err, written)
	}
	batch.Observer = nil
	if _, err := g.run(batch); err != nil {
		t.Fatalf("the next step: %v", err)
	}
}

func TestABadBatchIsAnErrorAndNotACrash(t *testing.T) {
	g := newRig(t, shapes()[0], 2, 16)
	for want, spoil := range map[string]func(*backend.Batch){
		"outside a vocabulary":  func(b *backend.Batch) { b.Tokens[2] = rigVocab },
		"waits for logit row":   func(b *backend.Batch) { b.Tokens[2] = backend.Pending(rigTokens + 99) },
		"its sequences have":    func(b *backend.Batch) { b.Sequences[0].Len++ },
		"outside a batch":       func(b *backend.Batch) { b.LogitRows[0] = 5 },
		"outside a pool":        func(b *backend.Batch) { b.Sequences[0].Pages = [][]int32{{1 << 20}} },
		"shorter than":          func(b *backend.Batch) { b.Sequences[0].Pages = [][]int32{{}} },
		"beyond the RoPE table": func(b *backend.Batch) { b.Sequences[0].Start = rigContext },
		"does not fit a buffer": func(b *backend.Batch) { g.extend(g.extend(b, 1, 0, 400), 2, 0, 400) },
	} {
		batch := g.extend(&backend.Batch{}, 0, 0, 5)
		spoil(batch)
		if _, err := g.run(batch); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAClosedDeviceRefusesWork(t *testing.T) {
	g := newRig(t, shapes()[0], 2, 16)
	unsampled := g.device.Launch(g.extend(&backend.Batch{}, 0, 0, 5))
	if err := g.device.Close(); err != nil {
		t.Fatal(err)
	}
	_, waitErr := unsampled.Wait()
	_, launchErr := g.run(&backend.Batch{})
	_, loadErr := g.device.LoadVector([]float32{1})
	exportErr := g.pool.Export(0, []int32{0}, func([][]byte) error { return nil })
	for i, err := range []error{waitErr, launchErr, loadErr, exportErr} {
		if !errors.Is(err, errClosed) {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

type countingJob []atomic.Int32

func (j countingJob) run(_ *scratch, from, to int) {
	for i := from; i < to; i++ {
		j[i].Add(1)
	}
}

func TestATeamDoesEachItemOnceAndThenParks(t *testing.T) {
	team := newTeam(arrange(1, 5, nil), func(_ *seat, turn int) bool { return turn < 3 })
	defer team.close()
	for round := range 3000 {
		counts := make(countingJob, round%70)
		team.run(counts, len(counts))
		for i := range counts {
			if n := counts[i].Load(); n != 1 {
				t.Fatalf("round %d: item %d ran %d times", round, i, n)
			}
		}
		if round%500 != 0 {
			continue
		}
		for deadline := time.Now().Add(time.Minute); slices.ContainsFunc(team.members[1:], func(m *member) bool { return !m.parked.Load() }); {
			if time.Sleep(time.Millisecond); time.Now().After(deadline) {
				t.Fatal("an idle helper is still spinning")
			}
		}
	}
}
