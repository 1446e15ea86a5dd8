package engine

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/baton-serving/baton/internal/backend"
	"github.com/baton-serving/baton/internal/engine/scheduler"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

var errNothingAllowed = errors.New("no token is allowed")

// rowBuffer holds a step's sample rows and what they point to.
type rowBuffer struct {
	rows        []backend.SampleRow
	adjustments []backend.Adjustment
	masks       []uint32
}

func (b *rowBuffer) reset() {
	b.rows, b.adjustments, b.masks = b.rows[:0], b.adjustments[:0], b.masks[:0]
}

// pad adds rows whose result nobody reads, up to count in all.
func (b *rowBuffer) pad(count int) {
	for len(b.rows) < count {
		b.rows = append(b.rows, backend.SampleRow{TopP: 1})
	}
}

// sampler describes a request's sample rows. Each is a function of the attempt's
// options and the tokens before it, so any worker can take a request up at any position.
type sampler struct {
	base      backend.SampleRow
	stream    uint64
	stopSet   []int32 // sorted
	minLength int     // no stop token comes before this position
	penalties penalties
	vocab     int
}

func newSampler(attempt *batonv1.Attempt, vocab int) sampler {
	options, prompt := attempt.GetSampling(), int(attempt.GetPromptLength())
	return sampler{
		base: backend.SampleRow{
			Temperature: options.GetTemperature(),
			TopK:        min(int(options.GetTopK()), vocab),
			TopP:        options.GetTopP(),
			MinP:        options.GetMinP(),
			Logprobs:    options.GetLogprobs(),
			TopLogprobs: min(int(options.GetTopLogprobs()), vocab),
		},
		stream:    scramble(scramble(options.GetSeed()) + uint64(options.GetChoice())),
		stopSet:   slices.Compact(slices.Sorted(slices.Values(attempt.GetStopTokens()))),
		minLength: prompt + int(attempt.GetMinTokens()),
		penalties: newPenalties(attempt),
		vocab:     vocab,
	}
}

// scramble is the output function of SplitMix64, applied to x plus its increment.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// draw is the random number, in [0, 1), for the token at a position.
func (s *sampler) draw(position int) float64 {
	return float64(scramble(s.stream^scramble(uint64(position)))>>11) / (1 << 53)
}

func (s *sampler) observe(token int32) { s.penalties.observe(token) }

func (s *sampler) stops(token int32) bool {
	_, found := slices.BinarySearch(s.stopSet, token)
	return found
}

// describeScored appends the rows of an entry that score tokens of the prompt.
func (s *sampler) describeScored(b *rowBuffer, tokens []int32, entry *scheduler.Entry) {
	end := entry.Start + entry.Len + 1
	for position := end - entry.Rows; position < min(end, len(tokens)); position++ {
		b.rows = append(b.rows, backend.SampleRow{
			TopP: 1, Forced: true, Token: tokens[position], Logprobs: true, TopLogprobs: s.base.TopLogprobs,
		})
	}
}

// describeDraws appends a row for the token at position and one after each guess, just as it
// would be had the guesses been sampled. It leaves out the rows that cannot be reached.
// sets is nil, or has the allowed tokens for each row.
func (s *sampler) describeDraws(b *rowBuffer, position int, guesses []int32, sets [][]uint32) (err error) {
	for assumed := 0; ; assumed++ {
		row := s.base
		row.Draw = s.draw(position + assumed)
		if sets != nil {
			if row.Allowed, err = s.copyMask(b, sets[assumed]); err != nil {
				return err
			}
		}
		var banned []int32
		if position+assumed < s.minLength && s.canGoOn(row.Allowed) {
			banned = s.stopSet
		}
		start := len(b.adjustments)
		b.adjustments = s.penalties.append(b.adjustments, guesses[:assumed], banned)
		row.Adjust = slices.Clip(b.adjustments[start:])
		b.rows = append(b.rows, row)

		if assumed == len(guesses) || s.stops(guesses[assumed]) || !allows(row.Allowed, guesses[assumed]) {
			return nil
		}
	}
}

// copyMask returns a set cut or padded to the model's vocabulary, which may be larger than the tokenizer's.
func (s *sampler) copyMask(b *rowBuffer, allowed []uint32) ([]uint32, error) {
	start, words := len(b.masks), (s.vocab+31)/32
	b.masks = slices.Grow(b.masks, words)[:start+words]
	mask := slices.Clip(b.masks[start:])
	clear(mask[copy(mask, allowed):])
	mask[words-1] &= ^uint32(0) >> (32*words - s.vocab)
	if !slices.ContainsFunc(mask, func(word uint32) bool { return word != 0 }) {
		return nil, errNothingAllowed
	}
	return mask, nil
}

func allows(mask []uint32, token int32) bool { return mask == nil || mask[token/32]>>(token%32)&1 == 1 }

// canGoOn reports that some token but a stop token is allowed. If none is, min_tokens yields.
func (s *sampler) canGoOn(mask []uint32) bool {
	count := 0
	if mask == nil {
		count = s.vocab
	}
	for _, word := range mask {
		count += bits.OnesCount32(word)
	}
	for _, token := range s.stopSet {
		if allows(mask, token) {
			count--
		}
	}
	return count > 0
}
