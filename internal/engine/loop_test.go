package engine

import (
	"math"
	"runtime"
	"testing"
)

func TestADecodeStepAllocatesNothing(t *testing.T) {
	const window, windows = 20, 19 // a window has so many steps that it takes a new page
	for _, s := range []setup{{}, {pipelined: true}, {model: "gemma3"}, {speculate: 2}, {model: "qwen3.5", pipelined: true}} {
		// Buffers double now and then as the sequences grow, so the quietest window counts.
		var memory runtime.MemStats
		steps, fewest, measured := 0, uint64(math.MaxUint64), make(chan uint64, 1)
		s.onStep = func(Step) {
			if steps++; steps%window == 0 {
				before := memory.Mallocs
				runtime.ReadMemStats(&memory)
				fewest = min(fewest, memory.Mallocs-before)
			}
			if steps == windows*window {
				measured <- fewest
			}
		}
		e := s.build(t)
		sampled, looping := greedy(prompt(1, 20), 400), greedy(prompt(2, 20), 400)
		sampled.Sampling.Temperature, sampled.Sampling.TopP, sampled.Sampling.RepetitionPenalty = 1, 0.9, 1.1
		sampled.StopTokens, sampled.MinTokens = []int32{2}, 400
		looping.Sampling.LogitBias = map[int32]float32{7: 100}
		first, second := must(e.Generate(Request{Attempt: sampled})), must(e.Generate(Request{Attempt: looping}))
		run(t, e)
		if count := <-measured; count != 0 {
			t.Errorf("%+v: %d allocations in %d steps", s, count, window)
		}
		first.Release()
		second.Release()
		awaitClean(t, e)
	}
}
