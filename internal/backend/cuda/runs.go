package cuda

import (
	"fmt"
	"unsafe"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

const (
	// shortRunPlaces is the most blocks that the few tokens of a graph's sequence can touch. No run takes
	// fewer places, so a batch of such sequences always lies as its graph expects.
	shortRunPlaces = 2
	// These bound a round. The fewest keep it from being mostly blocks that the round before has done, and the most fit a grid.
	fewestPlaces, mostPlaces = 8, 1 << 15
)

// runInputs is the part of [inputs] for recurrent layers; see Run and Place in recurrence.cuh.
//
// The work memory has places for a bounded number of blocks, so a batch goes through it in rounds.
// A sequence that does not fit a round is cut into runs, as if the engine had chunked it.
type runInputs struct {
	pool     *statePool // nil without recurrent layers
	capacity int        // places in a round; a multiple of shortRunPlaces

	runs, places       int // offsets
	maxRuns, maxPlaces int // their lengths
}

// round is a range of runs and of places. Its entries count from its own first ones.
type round struct{ runs, places backend.Span }

// addStates makes room for the runs, before the page tables. The work memory may take up to workBytes.
func (in *inputs) addStates(pool *statePool, workBytes int64) {
	sequences := min(in.limits.Sequences, in.limits.Tokens)
	needed := roundUp(in.limits.Tokens/backend.ScanBlock+shortRunPlaces*sequences, shortRunPlaces)
	convolved, coefficients := placeBytes(pool.layout)
	affordable := int(workBytes) / (convolved + coefficients) / shortRunPlaces * shortRunPlaces
	s := runInputs{pool: pool, capacity: min(needed, max(fewestPlaces, affordable), mostPlaces)}

	rounds := ceilDiv(needed, max(1, s.capacity-2)) // each may repeat a block, and leave a place unused
	s.maxRuns, s.maxPlaces = sequences+rounds, needed+rounds
	s.runs = in.pages
	s.places = s.runs + s.maxRuns*sizeOf[kernels.Run]()/4
	in.pages = s.places + s.maxPlaces*sizeOf[kernels.Place]()/4
	in.words += in.pages - s.runs
	in.states = s
}

// placeBytes is the work memory of one place.
func placeBytes(l backend.StateLayout) (convolved, coefficients int) {
	return 2 * backend.ScanBlock * l.KeyHeads * l.Channels(), l.ValueHeads * kernels.CoefficientBytes
}

// recordedRounds are those of a graph for up to so many sequences.
func (in *runInputs) recordedRounds(sequences int) (rounds []round) {
	for first, most := 0, in.capacity/shortRunPlaces; first < sequences; first += most {
		count := min(most, sequences-first)
		rounds = append(rounds, round{
			runs:   backend.Span{First: first, Count: count},
			places: backend.Span{First: shortRunPlaces * first, Count: shortRunPlaces * count},
		})
	}
	return rounds
}

// runEncoder writes one batch's runs.
type runEncoder struct {
	capacity int
	runs     []kernels.Run
	places   []kernels.Place
	rounds   []round // never empty
}

func (in *runInputs) encode(words []int32, sequences []backend.Sequence) ([]round, error) {
	if in.pool == nil {
		return nil, nil
	}
	e := runEncoder{
		capacity: in.capacity,
		runs:     unsafe.Slice((*kernels.Run)(unsafe.Pointer(&words[in.runs])), in.maxRuns),
		places:   unsafe.Slice((*kernels.Place)(unsafe.Pointer(&words[in.places])), in.maxPlaces),
		rounds:   []round{{}},
	}
	clear(e.runs)
	for i := range e.places {
		e.places[i] = kernels.Place{Run: -1, Snapshot: -1}
	}
	row := 0
	for _, seq := range sequences {
		if seq.Start == 0 {
			seq.State.From, seq.State.Base = seq.State.Slot, 0
		}
		if err := in.check(seq); err != nil {
			return nil, err
		}
		e.add(seq, row)
		row += seq.Len
	}
	return e.rounds, nil
}

func (in *runInputs) check(seq backend.Sequence) error {
	const block = backend.ScanBlock
	state, kept := seq.State, seq.Start-seq.State.Base
	if state.Base%block != 0 || state.Base < 0 || kept < 0 || kept > block || kept > 0 && state.From != state.Slot {
		return fmt.Errorf("a sequence in state slot %d cannot go on at position %d from slot %d, whose base is %d", state.Slot, seq.Start, state.From, state.Base)
	}
	earliest := max(state.Base, block)
	for _, s := range state.Snapshots {
		if s.Position%block != 0 || s.Position < earliest || s.Position >= seq.Start+seq.Len || s.Slot == state.Slot || s.Slot == state.From {
			return fmt.Errorf("%d tokens at position %d cannot leave a snapshot of position %d in state slot %d", seq.Len, seq.Start, s.Position, s.Slot)
		}
		if err := in.pool.checkSlots(s.Slot); err != nil {
			return err
		}
		earliest = s.Position + block
	}
	return in.pool.checkSlots(state.Slot, state.From)
}

// add cuts a sequence whose first token is in the given row into runs.
func (e *runEncoder) add(seq backend.Sequence, row int) {
	const block = backend.ScanBlock
	state, start, end := seq.State, seq.Start, seq.Start+seq.Len
	for start < end {
		r := e.roundWithRoom()
		stop := min(end, state.Base+block*(e.capacity-r.places.Count))
		e.runs[r.runs.End()] = kernels.Run{
			Row: int32(row + start - seq.Start), Start: int32(start), End: int32(stop), Base: int32(state.Base),
			From: state.From, Slot: state.Slot, FirstPlace: int32(r.places.Count),
		}
		places := e.places[r.places.End():][:ceilDiv(stop-state.Base, block)]
		for i := range places {
			places[i].Run = int32(r.runs.Count)
		}
		for ; len(state.Snapshots) > 0 && state.Snapshots[0].Position < stop; state.Snapshots = state.Snapshots[1:] {
			places[(state.Snapshots[0].Position-state.Base)/block].Snapshot = state.Snapshots[0].Slot
		}
		r.runs.Count++
		r.places.Count += max(len(places), shortRunPlaces)
		start, state.From, state.Base = stop, state.Slot, backend.BlockStart(stop-1)
	}
}

func (e *runEncoder) roundWithRoom() *round {
	if last := e.rounds[len(e.rounds)-1]; e.capacity-last.places.Count < shortRunPlaces {
		e.rounds = append(e.rounds, round{runs: backend.Span{First: last.runs.End()}, places: backend.Span{First: last.places.End()}})
	}
	return &e.rounds[len(e.rounds)-1]
}
