//go:build cudatest

package cuda_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda"
)

const (
	mixerVocab, mixerHidden = 40, 16
	mixerTokens             = 176 // in a batch, and in a text
	mixerSequences          = 6
	mixerSlots              = 24
	// smallCardMiB leaves work memory for fewer blocks than the text has, and than a graph's sequences can touch.
	smallCardMiB = 18
)

// A key head's last thread block has a warp without columns, and its last half-warp no value head.
func mixerLayout() backend.StateLayout {
	return backend.StateLayout{Layers: 1, KeyHeads: 2, ValueHeads: 6, KeyDim: 16, ValueDim: 16, ConvWidth: 4}
}

// mixer is a model of one recurrent layer, whose slots hold NaN at first.
type mixer struct {
	*loaded
	states backend.StatePool
}

func newMixer(t *testing.T, opts cuda.Options, rule backend.Rule) *mixer {
	t.Helper()
	device := must(cuda.Open(opts))
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	l, random := mixerLayout(), rand.New(rand.NewPCG(3, 4))
	values := func(count int, mean, deviation float64) []float32 {
		all := make([]float32, count)
		for i := range all {
			all[i] = float32(mean + deviation*random.NormFloat64())
		}
		return all
	}
	vector := func(count int, mean float64) backend.Vector { return must(device.LoadVector(values(count, mean, 0.4))) }
	tensor := func(out, in int) backend.Tensor {
		data := must(binary.Append(nil, binary.LittleEndian, values(out*in, 0, 1/math.Sqrt(float64(in)))))
		return backend.Tensor{DType: backend.F32, Rows: out, Cols: in, Data: data}
	}
	buffer := func(kind backend.BufferKind, cols int) backend.Buffer {
		return must(device.NewBuffer(kind, mixerTokens, cols))
	}

	m := &mixer{loaded: &loaded{Device: device, t: t}, states: must(device.NewStatePool(l, mixerSlots))}
	channels, cols := l.KeyHeads*l.Channels(), l.ValueHeads*l.ValueDim
	layer := &backend.Recurrence{
		Rule: rule, Conv: vector(l.ConvWidth*channels, 0), ConvBias: vector(channels, 0), Pool: m.states,
		LogDecay: vector(l.ValueHeads, -3), StepBias: vector(l.ValueHeads, 0), Norm: backend.Norm{Weight: vector(cols, 1), Epsilon: 1e-6},
	}
	rates := buffer(backend.Residual, 2*l.ValueHeads)
	if rule == backend.Mamba2 {
		layer.Skip, rates = vector(l.ValueHeads, 1), buffer(backend.Hidden, l.ValueHeads)
	}
	table, norm := must(device.LoadTable(tensor(mixerVocab, mixerHidden))), backend.Norm{Weight: vector(mixerHidden, 1)}
	toInputs := must(device.LoadMatrix(backend.ByGroups(l.KeyHeads), tensor(channels+cols, mixerHidden)))
	toRates := must(device.LoadMatrix(backend.Whole, tensor(rates.Cols(), mixerHidden)))
	head := must(device.LoadMatrix(backend.ByRows, tensor(mixerVocab, cols)))
	residual, x, inputs := buffer(backend.Residual, mixerHidden), buffer(backend.Hidden, mixerHidden), buffer(backend.Hidden, channels+cols)
	y, selected, logits := buffer(backend.Hidden, cols), buffer(backend.Selected, cols), buffer(backend.Scores, mixerVocab)

	limits := backend.Limits{Tokens: mixerTokens, Sequences: mixerSequences, LogitRows: 2 * mixerSequences, Context: 2 * mixerTokens, Vocab: mixerVocab}
	err := device.Prepare(limits, func(ops backend.Ops) {
		ops.Embed(residual, table, 1)
		ops.AddNorm(x, residual, nil, norm)
		ops.MatMul(inputs, x, toInputs, nil)
		ops.MatMul(rates, x, toRates, nil)
		ops.Recur(y, inputs, rates, layer)
		ops.Select(selected, y)
		ops.MatMul(logits, selected, head, nil)
		ops.Emit(logits)
	})
	for slot := range int32(mixerSlots) {
		err = errors.Join(err, m.write(slot, bytes.Repeat([]byte{0xff}, l.SlotBytes())))
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func (m *mixer) write(slot int32, data []byte) error {
	return m.states.Import(0, []int32{slot}, func(regions [][]byte) error {
		for _, region := range regions {
			data = data[copy(region, data):]
		}
		return nil
	})
}

func (m *mixer) read(slots ...int32) (data []byte) {
	err := m.states.Export(0, slots, func(regions [][]byte) error {
		data = append(data, slices.Concat(regions...)...)
		return nil
	})
	if err != nil {
		m.t.Fatal(err)
	}
	return data
}

// observed are the positions whose logits are compared: as many as one step can give, at the edges of blocks and between.
func observed() []int32 { return []int32{0, 2, 15, 16, 33, 47, 66, 96, 113, 127, 144, mixerTokens - 1} }

func mixerText() []int32 {
	text := make([]int32, mixerTokens)
	for i := range text {
		text[i] = int32((i*i + i/3) % (mixerVocab - 1))
	}
	return text
}

// reader is a sequence on its way through the text.
type reader struct {
	next  int
	state backend.State
}

// schedule has several readers go through one text in random chunks. They guess wrongly, leave snapshots, and jump to those of others.
type schedule struct {
	random    *rand.Rand
	readers   []reader
	snapshots []backend.Snapshot // in the slots after the readers'
}

// nextBatch also returns the positions of the logit rows.
func (s *schedule) nextBatch() (batch *backend.Batch, positions []int32) {
	batch = &backend.Batch{}
	longest, taken := []int{1, 1, 4, 28}[s.random.IntN(4)], s.snapshots
	for i := range s.readers {
		r := &s.readers[i]
		if r.next == mixerTokens || s.random.IntN(8) == 0 {
			continue
		}
		if len(taken) > 0 && s.random.IntN(16) == 0 {
			from := taken[s.random.IntN(len(taken))]
			r.next, r.state.From, r.state.Base = from.Position, from.Slot, from.Position
		}
		end := min(r.next+1+s.random.IntN(longest), mixerTokens)
		for _, position := range observed() {
			if int(position) >= r.next && int(position) < end && len(positions) < 2*mixerSequences {
				batch.LogitRows, positions = append(batch.LogitRows, int32(len(batch.Tokens)-r.next)+position), append(positions, position)
			}
		}
		batch.Tokens = append(batch.Tokens, mixerText()[r.next:end]...)
		guesses := s.random.IntN(2) * min(longest-1, backend.BlockStart(end)+backend.ScanBlock-end, 1)
		batch.Tokens = append(batch.Tokens, slices.Repeat([]int32{mixerVocab - 1}, guesses)...)
		seq := backend.Sequence{Start: r.next, Len: end + guesses - r.next, State: r.state}
		seq.State.Snapshots = s.takeSnapshots(r.state.Base, end)
		batch.Sequences = append(batch.Sequences, seq)
		r.next, r.state.From, r.state.Base = end, r.state.Slot, backend.BlockStart(end+guesses-1)
	}
	return batch, positions
}

func (s *schedule) takeSnapshots(base, end int) []backend.Snapshot {
	before := len(s.snapshots)
	for position := max(base, backend.ScanBlock); position < end; position += backend.ScanBlock {
		if slot := len(s.readers) + len(s.snapshots); slot < mixerSlots-1 && s.random.IntN(12) == 0 {
			s.snapshots = append(s.snapshots, backend.Snapshot{Position: position, Slot: int32(slot)})
		}
	}
	return s.snapshots[before:]
}

// readTogether runs a schedule, with each step queued before the last has ended. Slot 0 is unused, as a graph's padding would name it.
func (m *mixer) readTogether(want []backend.Sampled) {
	s := &schedule{random: rand.New(rand.NewPCG(5, 6)), readers: make([]reader, 1+mixerSequences)}
	for i := range s.readers {
		s.readers[i].state.Slot = int32(i)
	}
	s.readers[0].next = mixerTokens
	finish, compared := func() {}, 0
	for range 50 {
		batch, positions := s.nextBatch()
		if len(batch.Tokens) == 0 {
			continue
		}
		step := m.launch(batch)
		finish()
		finish = func() {
			for i, got := range m.wait(step) {
				if compared++; !reflect.DeepEqual(got, want[slices.Index(observed(), positions[i])]) {
					m.t.Fatalf("position %d differs in the batch of %+v", positions[i], batch.Sequences)
				}
			}
		}
	}
	finish()
	if compared < 4*len(want) || len(s.snapshots) < 4 {
		m.t.Errorf("the schedule compared only %d rows, and took %d snapshots", compared, len(s.snapshots))
	}
	if untouched := m.read(0, mixerSlots-1); bytes.Count(untouched, []byte{0xff}) != len(untouched) {
		m.t.Error("a slot that no sequence named has changed")
	}
}

// readAtOnce runs the text as one chunk, with a snapshot at every block.
func (m *mixer) readAtOnce() (results []backend.Sampled, slots []byte) {
	seq, used := backend.Sequence{Len: mixerTokens, State: backend.State{Slot: 1}}, []int32{1}
	for position := backend.ScanBlock; position < mixerTokens; position += backend.ScanBlock {
		used = append(used, int32(len(used)+1))
		seq.State.Snapshots = append(seq.State.Snapshots, backend.Snapshot{Position: position, Slot: used[len(used)-1]})
	}
	results = m.wait(m.launch(&backend.Batch{Tokens: mixerText(), Sequences: []backend.Sequence{seq}, LogitRows: observed()}))
	return results, m.read(used[1:]...)
}

func TestARecurrentLayersBitsDependOnItsTokensAlone(t *testing.T) {
	for rule, name := range map[backend.Rule]string{backend.GatedDelta: "delta", backend.Mamba2: "mamba"} {
		want, wantSlots := newMixer(t, options(t), rule).readAtOnce()
		if last := want[len(want)-1].Logprob; !(last < 0) {
			t.Fatalf("%s: the last log probability is %v", name, last)
		}
		for _, c := range []struct {
			ranks, memoryMiB int
			eager            bool
		}{{1, smallCardMiB, false}, {1, 256, true}, {2, 256, false}} {
			t.Run(fmt.Sprintf("%s/%+v", name, c), func(t *testing.T) {
				t.Setenv("STANDIN_MEMORY_MIB", fmt.Sprint(c.memoryMiB))
				opts := groupOptions(t, firstCards(c.ranks)...)
				opts.Eager = c.eager
				m := newMixer(t, opts, rule)
				if got, slots := m.readAtOnce(); !reflect.DeepEqual(got, want) || !bytes.Equal(slots, wantSlots) {
					t.Fatal("one chunk gives other logits or snapshots than on one large card")
				}
				m.readTogether(want)
				if stats := m.Device.(backend.Recorder).GraphStats(); c.eager != (stats.Replayed == 0) {
					t.Errorf("got %+v", stats)
				}
			})
		}
	}
}
