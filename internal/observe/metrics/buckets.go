package metrics

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxBuckets = 200

// Buckets are the upper bounds of a histogram, ascending. Nil stands for the default ones.
type Buckets []float64

// UnmarshalText reads a rule as ParseBuckets does, so that Buckets can be a flag.
func (b *Buckets) UnmarshalText(rule []byte) (err error) {
	*b, err = ParseBuckets(string(rule))
	return err
}

// ParseBuckets reads one of SGLang's rules: "default", "custom v1 v2 ...", or
// "tse middle base count", which spreads powers of base to both sides of middle.
func ParseBuckets(rule string) (Buckets, error) {
	words := strings.FieldsFunc(rule, func(r rune) bool { return unicode.IsSpace(r) || r == ',' })
	if len(words) == 0 || len(words) == 1 && words[0] == "default" {
		return nil, nil
	}
	values := make([]float64, len(words)-1)
	for i, word := range words[1:] {
		v, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(v) || math.IsInf(v, 0) || v < 0 {
			return nil, fmt.Errorf("bucket rule %q: %q is not a number of 0 or more", rule, word)
		}
		values[i] = math.Abs(v) // not -0
	}
	var err error
	switch {
	case words[0] == "tse" && len(values) == 3:
		values, err = twoSided(values[0], values[1], values[2])
	case words[0] != "custom" || len(values) == 0:
		err = errors.New(`want "default", "custom v1 v2 ..." or "tse middle base count"`)
	case len(values) > maxBuckets:
		err = fmt.Errorf("%d bounds are more than the limit of %d", len(values), maxBuckets)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket rule %q: %w", rule, err)
	}
	slices.Sort(values)
	return slices.Compact(values), nil
}

func twoSided(middle, base, count float64) ([]float64, error) {
	if base <= 1 {
		return nil, errors.New("base must be above 1")
	}
	if count != math.Trunc(count) || count < 1 || count > maxBuckets {
		return nil, fmt.Errorf("count must be a whole number from 1 to %d", maxBuckets)
	}
	bounds := []float64{middle}
	distance := 1.0
	for range int(math.Ceil(count / 2)) {
		distance *= base
		if math.IsInf(middle+distance, 0) {
			return nil, errors.New("the bounds overflow")
		}
		bounds = append(bounds, max(0, middle-distance), middle+distance)
	}
	return bounds, nil
}

// stageBounds returns 0.001 × 1.62^i for i = first…29. Queries select buckets by their
// spelling, so the power is rounded once, as Python's is; math.Pow differs in the last digit.
func stageBounds(first int) []float64 {
	const precision = 2048
	base := big.NewFloat(1.62).SetPrec(precision)
	power := big.NewFloat(1).SetPrec(precision)
	for range -first {
		power.Quo(power, base)
	}
	var bounds []float64
	for i := first; i <= 29; i++ {
		rounded, _ := power.Float64()
		bounds = append(bounds, 0.001*rounded)
		power.Mul(power, base)
	}
	return bounds
}

// decades returns the given digits times each power of ten from 10^first to 10^last.
func decades(first, last int, digits ...float64) []float64 {
	var bounds []float64
	for exponent := first; exponent <= last; exponent++ {
		for _, digit := range digits {
			if exponent < 0 {
				bounds = append(bounds, digit/math.Pow10(-exponent))
			} else {
				bounds = append(bounds, digit*math.Pow10(exponent))
			}
		}
	}
	return bounds
}

func latencyBounds() []float64  { return decades(-3, 2, 1, 1.5, 2, 3, 5, 7.5) }
func perTokenBounds() []float64 { return decades(-3, 0, 1, 1.5, 2, 3, 4, 5, 7.5) }
func briefBounds() []float64    { return decades(-6, 0, 1, 2.5, 5) }
func tokenBounds() []float64    { return decades(0, 5, 1, 2, 5) }
