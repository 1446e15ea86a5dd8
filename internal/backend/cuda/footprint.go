package cuda

import (
	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/backend/cuda/internal/kernels"
)

// RankBytes is what loading a model allocates for the first of some ranks. No other takes more.
func RankBytes(model backend.Inventory, q backend.Quantization, ranks int) int64 {
	first := backend.Rank{Count: ranks}
	total := 4*model.VectorValues + model.UnshapedBytes/int64(ranks)
	for _, b := range model.Buffers {
		total += int64((&buffer{kind: b.Kind, rows: b.Rows, cols: b.Cols}).bytes())
	}
	unpacked := 0 // see growScratch
	for _, shape := range model.Matrices {
		m := matrix{out: backend.Total(shape.Split.Rows(first, shape.Out, kernels.Chunk)), in: shape.In}
		if e := encodingOnCard(shape, q); e.Packed() {
			m.packing = &packing{Layout: kernels.NewLayout(e, m.in)}
		}
		switch {
		case shape.Experts > 0:
			total += int64(m.runBytes(first.Experts(shape.Experts).Count))
		case m.packing != nil:
			total += int64(m.runBytes(1))
			unpacked = max(unpacked, m.plainBytes())
		default:
			total += int64(m.plainBytes())
		}
	}
	return total + int64(unpacked)
}

func encodingOnCard(shape backend.MatrixShape, q backend.Quantization) backend.Encoding {
	if q == backend.QuantizeInt8 && !shape.Packed.Packed() && quantizable(shape) {
		return int8Encoding(backend.BF16) // as large as that for F16
	}
	return shape.Packed
}

// UsableBytes is how much the model and the KV pool of each rank may take, if the cards are empty.
// The driver's own memory is not counted.
func UsableBytes(model backend.Inventory, cardBytes int64, fraction float64, cards []int) int64 {
	var largest int64
	for _, shape := range model.Matrices {
		if shape.Split != backend.Whole && len(cards) > 1 {
			largest = max(largest, 2*int64(shape.Out)*int64(shape.In))
		}
	}
	sharers := map[int]int64{}
	for _, card := range cards {
		sharers[card]++
	}
	least := cardBytes
	for card, ranks := range sharers {
		kept := scratchBytes(cardBytes, ranks, 0)
		if card == cards[0] {
			kept = scratchBytes(cardBytes, ranks, largest)
		}
		least = min(least, min(int64(fraction*float64(cardBytes)), cardBytes-kept)/ranks)
	}
	return max(0, least)
}

// scratchBytes is the part of a card that is kept for its ranks' Prepare and transfers, which allocate
// after the KV pool has been sized. The lead of a group probes whole matrices, of up to probed bytes.
func scratchBytes(cardBytes, ranks, probed int64) int64 {
	all := ranks * min(2<<30, cardBytes/16)
	return max(all, all/2+probed)
}

// scanBytes is the part of a rank's scratch that recurrent layers may work in, whatever the size of a batch.
func scanBytes(cardBytes int64) int64 { return scratchBytes(cardBytes, 1, 0) / 16 }
