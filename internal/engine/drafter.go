package engine

import "math/bits"

const (
	// gram is how many tokens must repeat before what followed them is predicted.
	gram = 3
	// maxProof bounds the streak that a drafter can be made to wait for.
	maxProof = 64
	// maxDraftIndexBits bounds a drafter's index, at 4 bytes an entry.
	maxDraftIndexBits = 18
)

// drafter guesses that a sequence goes on as it did after the last time that its latest
// tokens occurred. It predicts every token, which costs the device nothing, and asks for
// rows in a step only after a streak of right predictions. A draft that is rejected
// outright lengthens the streak it waits for, so text that does not repeat costs no rows.
type drafter struct {
	// index maps the hash of a gram to the position after its latest occurrence. Entries
	// may be overwritten: a wrong or missed guess changes speed, never a token.
	index []int32
	// source, unless 0, is the position whose token is predicted to come next.
	source int
	// streak counts the right predictions in a row, and proof is how many a draft needs.
	streak, proof int
}

// newDrafter indexes tokens, with room for their capacity.
func newDrafter(tokens []int32) *drafter {
	d := &drafter{index: make([]int32, 1<<min(bits.Len(uint(cap(tokens)))+1, maxDraftIndexBits)), proof: 1}
	for length := range tokens {
		d.observe(tokens[:length+1])
	}
	d.streak = 0 // that the prompt repeats itself says little about the answer
	return d
}

// observe takes the sequence after one more token.
func (d *drafter) observe(tokens []int32) {
	length := len(tokens)
	if length < gram {
		return
	}
	latest := [gram]int32(tokens[length-gram:])
	var hash uint64
	for _, token := range latest {
		hash = scramble(hash ^ uint64(token))
	}
	slot := &d.index[hash&uint64(len(d.index)-1)]
	earlier := int(*slot)
	*slot = int32(length)

	if d.source != 0 && tokens[d.source] == tokens[length-1] {
		d.source++
		d.streak++
		return
	}
	d.source, d.streak = 0, 0
	if earlier != 0 && [gram]int32(tokens[earlier-gram:]) == latest {
		d.source = earlier
	}
}

// wanted is how many guesses the next step should check: more as the streak grows.
func (d *drafter) wanted() int {
	if d.streak < d.proof {
		return 0
	}
	return 2 * d.streak
}

// guess appends count guesses to list. A source that runs into the end of the sequence
// is a loop, and goes round again.
func (d *drafter) guess(list, tokens []int32, count int) []int32 {
	period := tokens[d.source:]
	for i := range count {
		list = append(list, period[i%len(period)])
	}
	return list
}

// judge takes the number of guesses of a draft that proved right.
func (d *drafter) judge(accepted int) {
	if accepted == 0 {
		d.proof = min(2*d.proof+1, maxProof)
	} else {
		d.proof = max(1, d.proof-accepted)
	}
}
