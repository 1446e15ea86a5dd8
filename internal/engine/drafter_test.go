package engine

import (
	"slices"
	"testing"
)

// speculate replays an answer through a drafter, and counts the steps and the rows wasted.
func speculate(prompt, answer []int32, maxDraft int) (steps, wasted int) {
	all := slices.Concat(prompt, answer)
	d := newDrafter(all[:len(prompt)])
	for length := len(prompt); length < len(all); steps++ {
		var guesses []int32
		if count := min(d.wanted(), maxDraft, len(all)-length-1); count > 0 {
			guesses = d.guess(nil, all[:length], count)
		}
		accepted := 0
		for accepted < len(guesses) && guesses[accepted] == all[length+accepted] {
			accepted++
		}
		for range accepted + 1 {
			length++
			d.observe(all[:length])
		}
		if len(guesses) > 0 {
			d.judge(accepted)
		}
		wasted += len(guesses) - accepted
	}
	return steps, wasted
}

func TestGuessesFollowWhatPays(t *testing.T) {
	source := prompt(1, 1000)
	var teasing []int32 // every match ends just as it would be trusted
	for start := 0; start < len(source); start += 5 {
		teasing = append(append(teasing, source[start:start+gram+1]...), tinyVocab)
	}
	// Seven guesses make eight tokens a step, once a few steps have proved the match.
	for name, c := range map[string]struct {
		answer              []int32
		maxSteps, maxWasted int
	}{
		"a copy":       {source, 1000/8 + 10, 0},
		"a short loop": {slices.Repeat([]int32{1, 2}, 500), 1000/8 + 10, 0},
		"new text":     {prompt(2, 1000), 1000, 0},
		"near misses":  {teasing, 1000, 2},
	} {
		if steps, wasted := speculate(source, c.answer, 7); steps > c.maxSteps || wasted > c.maxWasted {
			t.Errorf("%s of 1,000 tokens took %d steps and wasted %d rows", name, steps, wasted)
		}
	}
}
