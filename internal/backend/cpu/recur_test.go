package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
)

func eachScanShape(t *testing.T, test func(*testing.T, scanShape)) {
	for _, rule := range []backend.Rule{backend.GatedDelta, backend.Mamba2} {
		for _, layout := range []backend.StateLayout{
			{Layers: 2, KeyHeads: 2, ValueHeads: 4, KeyDim: 8, ValueDim: 12, ConvWidth: 4},
			{Layers: 1, KeyHeads: 4, ValueHeads: 4, KeyDim: 19, ValueDim: 48, ConvWidth: 1},
			{Layers: 1, KeyHeads: 1, ValueHeads: 3, KeyDim: 32, ValueDim: 37, ConvWidth: 19},
		} {
			s := scanShape{rule, layout}
			t.Run(fmt.Sprint(s), func(t *testing.T) { test(t, s) })
		}
	}
}

func requireRows(t *testing.T, got, want [][]float32, tolerance float64) {
	t.Helper()
	for row := range want {
		for i, value := range want[row] {
			if !(math.Abs(float64(got[row][i]-value)) <= tolerance*(1+math.Abs(float64(value)))) {
				t.Fatalf("row %d, column %d: got %v, want %v", row, i, got[row][i], value)
			}
		}
	}
}

func TestRecurMatchesItsDefinition(t *testing.T) {
	const tokens = roundSegments*scanBlock + 21
	eachScanShape(t, func(t *testing.T, s scanShape) {
		for _, portable := range []bool{false, true} {
			g := newScanRig(t, s, Options{Threads: 2, Portable: portable}, tokens, 1).prepare(t)
			o := g.draw(rand.New(rand.NewPCG(1, 2)), tokens)
			requireRows(t, g.whole(t, o), g.Run(o.inputs, o.rates), 2e-4)
		}
	})
}

// A token that wipes the state out must cost those after it no precision, as a sum of logarithms would.
func TestRecurTakesExtremeDecays(t *testing.T) {
	const tokens = 3 * scanBlock
	eachScanShape(t, func(t *testing.T, s scanShape) {
		g, r := newScanRig(t, s, Options{Threads: 1}, tokens, 1).prepare(t), rand.New(rand.NewPCG(1, 2))
		g.MinStep, g.MaxStep, g.layer.MinStep, g.layer.MaxStep = 0, 0, 0, 0
		o := g.draw(r, tokens)
		for _, rates := range o.rates {
			for i := range rates {
				rates[i] = []float32{rates[i], rates[i], rates[i], 300, 1e7, -95, -1e7}[r.IntN(7)]
			}
		}
		requireRows(t, g.whole(t, o), g.Run(o.inputs, o.rates), 2e-3)
	})
}

// scanUser drives one sequence as an engine may, in the three slots from own on.
type scanUser struct {
	operands
	want       [][]float32
	own        int32
	done, base int
	// snapshots has the position in each of the two slots after own, or 0.
	snapshots [2]int
	finished  bool
}

// next adds a random run to a batch, and returns how many of its tokens are not wrong guesses.
func (u *scanUser) next(g *scanRig, r *rand.Rand, batch *backend.Batch) (right int) {
	state := backend.State{Slot: u.own, From: u.own}
	if i := r.IntN(12); i < len(u.snapshots) && u.snapshots[i] > 0 {
		u.done, u.base, state.From = u.snapshots[i], u.snapshots[i], u.own+1+int32(i)
	} else if i == 2 {
		u.done = u.base + r.IntN(u.done-u.base+1)
	}
	start := u.done
	end := min(len(u.inputs), start+[]int{1, 1, 2, 5, scanBlock, 1 + r.IntN(150)}[r.IntN(6)])
	guesses := r.IntN(2) * r.IntN(1+roundUp(end, scanBlock)-end)
	state.Base = u.base
	for at := max(u.base, scanBlock); at < end && len(state.Snapshots) < len(u.snapshots); at += scanBlock {
		if i := len(state.Snapshots); r.IntN(4) == 0 {
			state.Snapshots, u.snapshots[i] = append(state.Snapshots, backend.Snapshot{Position: at, Slot: u.own + 1 + int32(i)}), at
		}
	}
	g.add(batch, u.upTo(end, g.draw(r, guesses)), start, state)
	u.done, u.base, u.finished = end, backend.BlockStart(end-1), end == len(u.inputs)
	return end - start
}

// moveSlots copies all slots of one rig's layer to another's.
func moveSlots(t *testing.T, to, from *scanRig) {
	var slots []int32
	for slot := range from.layer.Pool.(*statePool).pages {
		slots = append(slots, int32(slot))
	}
	err := from.layer.Pool.Export(from.layer.Layer, slots, func(regions [][]byte) error {
		wire := slices.Concat(regions...)
		if len(wire) != len(slots)*from.Layout.SlotBytes() {
			t.Fatalf("%d slots have %d bytes", len(slots), len(wire))
		}
		return to.layer.Pool.Import(to.layer.Layer, slots, func(regions [][]byte) error {
			for _, region := range regions {
				wire = wire[copy(region, wire):]
			}
			return nil
		})
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecurGivesTheSameBitsHoweverASequenceIsRun(t *testing.T) {
	lengths, trials := []int{200, 97, 33, 1}, 6
	if testing.Short() {
		trials = 1
	}
	const tokens, slots = 512, 12
	eachScanShape(t, func(t *testing.T, s scanShape) {
		var rigs []*scanRig
		for _, options := range []Options{{Threads: 1}, {Threads: 3}, {Threads: 2, Ranks: 2}, {Threads: 3, Ranks: 4}} {
			rigs = append(rigs, newScanRig(t, s, options, tokens, slots).prepare(t))
		}
		for trial := range trials {
			g, r := rigs[trial%len(rigs)], rand.New(rand.NewPCG(7, uint64(trial)))
			var users []*scanUser
			for i, length := range lengths {
				o := g.draw(r, length)
				users = append(users, &scanUser{operands: o, want: rigs[0].whole(t, o), own: int32(3 * i)})
			}
			for len(users) > 0 {
				if other := rigs[r.IntN(len(rigs))]; r.IntN(3) == 0 {
					moveSlots(t, other, g)
					g = other
				}
				r.Shuffle(len(users), func(a, b int) { users[a], users[b] = users[b], users[a] })
				checkScanStep(t, g, r, users[:1+r.IntN(len(users))])
				users = slices.DeleteFunc(users, func(u *scanUser) bool { return u.finished })
			}
		}
	})
}

func checkScanStep(t *testing.T, g *scanRig, r *rand.Rand, users []*scanUser) {
	batch, right := &backend.Batch{}, []int(nil)
	for _, u := range users {
		right = append(right, u.next(g, r, batch))
	}
	got := g.run(t, batch)
	for i, s := range batch.Sequences {
		if !slices.EqualFunc(got[:right[i]], users[i].want[s.Start:][:right[i]], slices.Equal) {
			t.Fatalf("%s: the rows of %+v differ", g.device.Info().Name, s)
		}
		got = got[s.Len:]
	}
}

func TestRecurAllocatesNothing(t *testing.T) {
	eachScanShape(t, func(t *testing.T, s scanShape) {
		g := newScanRig(t, s, Options{Threads: 2, Ranks: 2}, 80, 4).prepare(t)
		o, batch := g.draw(rand.New(rand.NewPCG(1, 2)), 40), &backend.Batch{}
		g.run(t, g.add(&backend.Batch{}, o, 0, backend.State{Snapshots: []backend.Snapshot{{Position: scanBlock, Slot: 1}}}))
		g.add(batch, o, 39, backend.State{Base: 2 * scanBlock})
		g.add(batch, o, scanBlock, backend.State{Slot: 2, From: 1, Base: scanBlock, Snapshots: []backend.Snapshot{{Position: 2 * scanBlock, Slot: 3}}})
		allocations := testing.AllocsPerRun(30, func() {
			if err := g.step(batch); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations a step", allocations)
		}
	})
}

func smallScan() scanShape {
	return scanShape{backend.Mamba2, backend.StateLayout{Layers: 1, KeyHeads: 1, ValueHeads: 2, KeyDim: 8, ValueDim: 8, ConvWidth: 4}}
}

func TestRecurRefusesBadStates(t *testing.T) {
	g := newScanRig(t, smallScan(), Options{Threads: 1}, 40, 4).prepare(t)
	o := g.draw(rand.New(rand.NewPCG(1, 2)), 50)
	at := func(position int, slot int32) backend.Snapshot {
		return backend.Snapshot{Position: position, Slot: slot}
	}
	for _, c := range []struct {
		want  string
		state backend.State
	}{
		{"slot 4 is outside", backend.State{Slot: 4, From: 4, Base: 32}},
		{"slot -1 is outside", backend.State{From: -1, Base: 32}},
		{"slot 9 is outside", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(48, 9)}}},
		{"does not follow", backend.State{}},
		{"does not follow", backend.State{Base: 31}},
		{"does not follow", backend.State{Base: 48}},
		{"from a snapshot at 16", backend.State{From: 1, Base: 16}},
		{"not on the way", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(16, 1)}}},
		{"not on the way", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(40, 1)}}},
		{"not on the way", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(64, 1)}}},
		{"not on the way", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(48, 1), at(32, 2)}}},
		{"slot 0 twice", backend.State{Base: 32, Snapshots: []backend.Snapshot{at(48, 0)}}},
		{"slot 3 twice", backend.State{Slot: 3, From: 3, Base: 32}},
		{"which another writes", backend.State{From: 3, Base: 32}},
	} {
		batch := g.add(&backend.Batch{}, o.upTo(2, operands{}), 0, backend.State{Slot: 3})
		if err := g.step(g.add(batch, o, 32, c.state)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.state, err, c.want)
		}
	}
}

func TestRecurRefusesBadOperands(t *testing.T) {
	for name, spoil := range map[string]func(g *scanRig, short backend.Vector){
		"dst":       func(g *scanRig, _ backend.Vector) { g.dst = g.rates },
		"inputs":    func(g *scanRig, _ backend.Vector) { g.inputs = g.dst },
		"rates":     func(g *scanRig, _ backend.Vector) { g.rates = g.dst },
		"rule":      func(g *scanRig, _ backend.Vector) { g.layer.Rule++ },
		"layer":     func(g *scanRig, _ backend.Vector) { g.layer.Layer++ },
		"no skip":   func(g *scanRig, _ backend.Vector) { g.layer.Skip = nil },
		"conv":      func(g *scanRig, short backend.Vector) { g.layer.Conv = short },
		"conv bias": func(g *scanRig, short backend.Vector) { g.layer.ConvBias = short },
		"decay":     func(g *scanRig, short backend.Vector) { g.layer.LogDecay = short },
		"step bias": func(g *scanRig, short backend.Vector) { g.layer.StepBias = short },
		"norm":      func(g *scanRig, short backend.Vector) { g.layer.Norm.Weight = short },
	} {
		g := newScanRig(t, smallScan(), Options{Threads: 1}, 1, 1)
		spoil(g, must(g.device.LoadVector([]float32{1})))
		if err := g.prepare(t).step(&backend.Batch{Tokens: []int32{0}, Sequences: []backend.Sequence{{Len: 1}}}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestABadStateLayoutIsRefused(t *testing.T) {
	d := must(New(Options{Threads: 1}))
	defer d.Close()
	for name, spoil := range map[string]func(l *backend.StateLayout, slots *int){
		"no slots":       func(_ *backend.StateLayout, slots *int) { *slots = 0 },
		"too many slots": func(_ *backend.StateLayout, slots *int) { *slots = math.MaxInt },
		"no key heads":   func(l *backend.StateLayout, _ *int) { l.KeyHeads = 0 },
		"uneven heads":   func(l *backend.StateLayout, _ *int) { l.KeyHeads, l.ValueHeads = 2, 3 },
		"huge heads":     func(l *backend.StateLayout, _ *int) { l.KeyDim = math.MaxInt },
		"no convolution": func(l *backend.StateLayout, _ *int) { l.ConvWidth = 0 },
	} {
		layout, slots := smallScan().StateLayout, 2
		spoil(&layout, &slots)
		if _, err := d.NewStatePool(layout, slots); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
