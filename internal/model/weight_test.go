package model

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/baton-serving/baton/internal/backend"
)

func TestRowSlicesLandInPlaceHoweverATensorIsCutIntoPieces(t *testing.T) {
	const rows, cols = 40, 32
	random := rand.New(rand.NewPCG(1, 1))
	encoding := backend.Encoding{DType: backend.Uint4, ScaleType: backend.BF16, Rounding: backend.BF16, GroupCols: 16, Zeros: true}
	w, stored := tensor("w", rows, cols), encoding.Random(1, rows, cols)
	for range 200 {
		var parts stack
		var want []byte
		for range 1 + random.IntN(4) {
			s := rowSlice{weight: w, first: random.IntN(rows), step: 1 + random.IntN(3)}
			s.count = 1 + random.IntN((rows-s.first+s.step-1)/s.step)
			parts = append(parts, s)
			for i := range s.count {
				want = append(want, stored.Slice(s.first+i*s.step, 1).Dequantize().Data...)
			}
		}
		got := make([]byte, len(want))
		for first, count := 0, 1+random.IntN(rows); first < rows; first += count {
			for at, piece := range parts.place(w, stored.Slice(first, min(count, rows-first)), first) {
				copy(got[backend.BF16.Bytes(at*cols):], piece.Dequantize().Data)
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("%+v: the rows differ", parts)
		}
	}
}
