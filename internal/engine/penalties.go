package engine

import (
	"maps"
	"math"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// expectedDistinct is how many penalized tokens there is room for before the lists grow.
const expectedDistinct = 1024

// penalties turns a sequence's tokens and its logit_bias into adjustments. The repetition
// penalty covers the prompt too; presence and frequency count generated tokens only.
type penalties struct {
	repetition, presence, frequency float32

	// The tokens that have an adjustment, and where each is in the two lists.
	adjustments []backend.Adjustment
	usage       []usage
	index       map[int32]int
}

type usage struct {
	bias      float32
	generated int
}

func newPenalties(attempt *batonv1.Attempt) penalties {
	options, prompt := attempt.GetSampling(), attempt.GetPromptLength()
	p := penalties{
		repetition: options.GetRepetitionPenalty(),
		presence:   options.GetPresencePenalty(),
		frequency:  options.GetFrequencyPenalty(),
	}
	room := 0
	if p.active() {
		room = min(int(attempt.GetMaxTokens()), expectedDistinct)
	}
	p.adjustments, p.usage, p.index = make([]backend.Adjustment, 0, room), make([]usage, 0, room), make(map[int32]int, room)
	for _, token := range slices.Sorted(maps.Keys(options.GetLogitBias())) {
		i := p.find(token)
		p.usage[i].bias = options.GetLogitBias()[token]
		p.adjustments[i].Add = p.usage[i].bias
	}
	if p.repetition != 1 {
		for _, token := range attempt.GetTokens()[:prompt] {
			i := p.find(token)
			p.adjustments[i].Repetition = p.repetition
		}
	}
	for _, token := range attempt.GetTokens()[prompt:] {
		p.observe(token)
	}
	return p
}

func (p *penalties) active() bool { return p.repetition != 1 || p.presence != 0 || p.frequency != 0 }

func (p *penalties) find(token int32) int {
	i, ok := p.index[token]
	if !ok {
		i = len(p.adjustments)
		p.index[token] = i
		p.adjustments = append(p.adjustments, backend.Adjustment{Token: token, Repetition: 1})
		p.usage = append(p.usage, usage{})
	}
	return i
}

// observe counts a generated token.
func (p *penalties) observe(token int32) {
	if p.active() {
		i := p.find(token)
		p.usage[i].generated++
		p.adjustments[i] = p.adjustment(token, p.usage[i])
	}
}

// adjustment is for a token that has been generated at least once.
func (p *penalties) adjustment(token int32, u usage) backend.Adjustment {
	// The conversion keeps arm64 from fusing the product, which would change its bits.
	penalty := float32(p.frequency*float32(u.generated)) + p.presence
	return backend.Adjustment{Token: token, Repetition: p.repetition, Add: u.bias - penalty}
}

// append adds to list the adjustments that hold once the guesses have been generated too,
// with the banned tokens, which are distinct, ruled out.
func (p *penalties) append(list []backend.Adjustment, guesses, banned []int32) []backend.Adjustment {
	if !p.active() {
		guesses = nil
	}
	start := len(list)
	list = append(list, p.adjustments...)
	extra := len(list)
	// locate finds a token's adjustment in list, adding one if need be. Only a guess can
	// have been added before, so a long list of banned tokens is not searched.
	locate := func(token int32) (*backend.Adjustment, usage) {
		if i, ok := p.index[token]; ok {
			return &list[start+i], p.usage[i]
		}
		for i := extra; i < min(len(list), extra+len(guesses)); i++ {
			if list[i].Token == token {
				return &list[i], usage{}
			}
		}
		list = append(list, backend.Adjustment{Token: token, Repetition: 1})
		return &list[len(list)-1], usage{}
	}
	for _, token := range guesses {
		adjustment, u := locate(token)
		for _, other := range guesses {
			if other == token {
				u.generated++
			}
		}
		*adjustment = p.adjustment(token, u)
	}
	for _, token := range banned {
		adjustment, _ := locate(token)
		adjustment.Add = float32(math.Inf(-1))
	}
	return list
}
