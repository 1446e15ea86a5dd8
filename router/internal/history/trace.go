package history

import (
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/pagehash"
	"github.com/baton-serving/baton/internal/observe/adminapi"
)

const (
	keepSequences = 20_000
	// keepBlocks shortens a trace of very long prompts.
	keepBlocks = 1 << 20
)

// Sequence is the shape of one finished choice.
type Sequence struct {
	Arrived       time.Time
	Input, Output int
	// Blocks is the prompt's result of Blocks.
	Blocks []uint64
}

// Blocks names the blocks of a prompt for a trace, the last one even if it is short.
func Blocks(salt string, prompt []int32) []uint64 {
	var blocks []uint64
	hash := pagehash.Root(salt)
	for block := range slices.Chunk(prompt, adminapi.TraceBlockTokens) {
		hash = pagehash.Next(hash, block)
		blocks = append(blocks, hash)
	}
	return blocks
}

// AddSequence adds to the trace.
func (h *History) AddSequence(sequence Sequence) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.load, h.loadBlocks = append(h.load, sequence), h.loadBlocks+len(sequence.Blocks)
	for len(h.load) > keepSequences || h.loadBlocks > keepBlocks {
		h.loadBlocks -= len(h.load[0].Blocks)
		h.load[0] = Sequence{}
		h.load = h.load[1:]
	}
}

// Trace returns the recent load in order of arrival. Blocks are numbered as they first
// appear, because a hash would let a reader test guesses at a prompt.
func (h *History) Trace() []adminapi.TraceLine {
	h.mu.Lock()
	sequences := slices.Clone(h.load)
	h.mu.Unlock()
	slices.SortFunc(sequences, func(a, b Sequence) int { return a.Arrived.Compare(b.Arrived) })

	numbers := map[uint64]int{}
	lines := make([]adminapi.TraceLine, len(sequences))
	for i, sequence := range sequences {
		lines[i] = adminapi.TraceLine{
			Timestamp:   sequence.Arrived.Sub(sequences[0].Arrived).Milliseconds(),
			InputLength: sequence.Input, OutputLength: sequence.Output,
		}
		for _, block := range sequence.Blocks {
			if _, ok := numbers[block]; !ok {
				numbers[block] = len(numbers)
			}
			lines[i].HashIDs = append(lines[i].HashIDs, numbers[block])
		}
	}
	return lines
}
