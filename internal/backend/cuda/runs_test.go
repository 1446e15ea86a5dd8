package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// nemotronH56B has the largest published state.
func nemotronH56B() *statePool {
	return &statePool{slots: 1, layout: backend.StateLayout{Layers: 54, KeyHeads: 8, ValueHeads: 256, KeyDim: 256, ValueDim: 64, ConvWidth: 4}}
}

func TestRoundsCoverEachTokenOnceInBoundedMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	limits := backend.Limits{Tokens: 8192, Sequences: 256, Context: 1 << 20}
	for trial := range 200 {
		in, workBytes := newInputs(limits, 1, nil), scanBytes(int64(4+trial%77)<<30)
		in.addStates(nemotronH56B(), workBytes)
		if convolved, coefficients := placeBytes(in.states.pool.layout); int64(in.states.capacity*(convolved+coefficients)) > workBytes {
			t.Fatalf("%d places take more than %d bytes", in.states.capacity, workBytes)
		}
		sequences, tokens := randomSequences(random, limits, []int{maxSplitTokens, 34, 3000}[trial%3])
		words := make([]int32, in.words)
		rounds, err := in.states.encode(words, sequences)
		if err != nil {
			t.Fatal(err)
		}
		if trial%3 == 0 && !slices.Equal(rounds, in.states.recordedRounds(len(sequences))) {
			t.Fatalf("%d short sequences lie otherwise than their graph expects: %v", len(sequences), rounds)
		}
		runs, row := unsafe.Slice((*kernels.Run)(unsafe.Pointer(&words[in.states.runs])), in.states.maxRuns), 0
		for _, r := range rounds {
			for _, run := range runs[r.runs.First:r.runs.End()] {
				if end := int(run.FirstPlace) + ceilDiv(int(run.End-run.Base), backend.ScanBlock); int(run.Row) != row || end > min(r.places.Count, in.states.capacity) {
					t.Fatalf("after %d rows comes %+v, in the round %+v", row, run, r)
				}
				row += int(run.End - run.Start)
			}
		}
		if row != tokens {
			t.Fatalf("the runs have %d of %d tokens", row, tokens)
		}
	}
}

// randomSequences fill a batch. Half of them start where that takes the most places: at the end of their slot's block.
func randomSequences(random *rand.Rand, limits backend.Limits, longest int) (sequences []backend.Sequence, tokens int) {
	for tokens < limits.Tokens && len(sequences) < limits.Sequences {
		base, kept := backend.ScanBlock*random.IntN(100), min(random.IntN(2*backend.ScanBlock), backend.ScanBlock)
		seq := backend.Sequence{Start: base + kept, Len: min(1+random.IntN(longest), limits.Tokens-tokens), State: backend.State{Base: base}}
		sequences, tokens = append(sequences, seq), tokens+seq.Len
	}
	return sequences, tokens
}
