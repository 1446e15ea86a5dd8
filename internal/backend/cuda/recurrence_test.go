//go:build cudatest

package cuda_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
	"github.com/baton-serving/baton/internal/backend/kernelcheck"
)

func TestScansAgreeWithTheDefinition(t *testing.T) {
	heads := func(keyHeads, valueHeads, keyDim, valueDim, convWidth int) backend.StateLayout {
		return backend.StateLayout{KeyHeads: keyHeads, ValueHeads: valueHeads, KeyDim: keyDim, ValueDim: valueDim, ConvWidth: convWidth}
	}
	for _, c := range []struct {
		rule    backend.Rule
		layout  backend.StateLayout
		element backend.DType
		ranks   int
	}{
		{backend.GatedDelta, heads(2, 6, 128, 128, 4), backend.BF16, 1},
		{backend.GatedDelta, heads(1, 1, 16, 16, 1), backend.BF16, 1},
		{backend.GatedDelta, heads(4, 4, 16, 48, 3), backend.F16, 2},
		{backend.Mamba2, heads(2, 18, 128, 80, 4), backend.BF16, 2},
		{backend.Mamba2, heads(1, 9, 256, 64, 4), backend.BF16, 1}, // a slot of more than one piece
		{backend.Mamba2, heads(2, 2, 16, 16, 2), backend.F16, 1},
	} {
		check := kernelcheck.RecurrentShape(c.rule, c.layout)
		t.Run(fmt.Sprintf("%s on %d", check.Name, c.ranks), func(t *testing.T) {
			opts := groupOptions(t, firstCards(c.ranks)...)
			opts.Weights = c.element
			result, err := check.Run(func() (backend.Device, error) { return cuda.Open(opts) }, nil)
			t.Logf("the error is %.4f", result.Error)
			if err != nil || result.Varies || c.element == backend.F16 && result.Error > 0.004 {
				t.Errorf("got %+v, %v", result, err)
			}
		})
	}
}

func TestUnservedRecurrentHeadsAreRefusedByName(t *testing.T) {
	device := openGPU(t, backend.BF16)
	for want, change := range map[string]func(*backend.StateLayout){
		"keys of size 24":        func(l *backend.StateLayout) { l.KeyDim = 24 },
		"keys of size 272":       func(l *backend.StateLayout) { l.KeyDim = 272 },
		"values of size 8":       func(l *backend.StateLayout) { l.ValueDim = 8 },
		"convolution of width 5": func(l *backend.StateLayout) { l.ConvWidth = 5 },
	} {
		layout := mixerLayout()
		change(&layout)
		if _, err := device.NewStatePool(layout, 1); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--device cpu") {
			t.Errorf("got %v, want it to name %s", err, want)
		}
	}
	if _, err := openRanks(t, groupOptions(t, 0, 1, 2)).NewStatePool(mixerLayout(), 1); err == nil || !strings.Contains(err.Error(), "among 3 ranks") {
		t.Errorf("two key heads on three ranks: got %v", err)
	}
}

func TestABadStateIsAnErrorAndNoFault(t *testing.T) {
	snapshots := func(positions ...int) (all []backend.Snapshot) {
		for _, position := range positions {
			all = append(all, backend.Snapshot{Position: position, Slot: 1})
		}
		return all
	}
	for name, c := range map[string]struct {
		state backend.State
		want  string
	}{
		"a slot outside the pool":      {backend.State{Slot: mixerSlots, From: mixerSlots, Base: 32}, "outside a pool"},
		"a base two blocks back":       {backend.State{Base: 16}, "cannot go on"},
		"tokens kept in another slot":  {backend.State{From: 1, Base: 32}, "cannot go on"},
		"a snapshot after the tokens":  {backend.State{Base: 32, Snapshots: snapshots(48)}, "cannot leave a snapshot"},
		"two snapshots of one block":   {backend.State{Base: 32, Snapshots: snapshots(32, 32)}, "cannot leave a snapshot"},
		"a snapshot outside the pool":  {backend.State{Base: 32, Snapshots: []backend.Snapshot{{Position: 32, Slot: -1}}}, "outside a pool"},
		"a snapshot into its own slot": {backend.State{Base: 32, Snapshots: []backend.Snapshot{{Position: 32}}}, "cannot leave a snapshot"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMixer(t, options(t), backend.Mamba2)
			batch := &backend.Batch{Tokens: []int32{1}, Sequences: []backend.Sequence{{Start: 40, Len: 1, State: c.state}}}
			if _, err := m.launch(batch).Wait(); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
