package placement

import "math"

const (
	bucketsPerOctave = 4
	lengthBuckets    = 20 * bucketsPerOctave
	// lengthMemory is counted in answers.
	lengthMemory = 1024
)

// lengths is the distribution of the recent answers' lengths. No request's own length is
// known before it ends.
type lengths struct {
	// atLeast[i] weighs the answers in bucket i and above.
	atLeast [lengthBuckets + 1]float64
	mean    float64
}

// newLengths starts from a few answers of every size up to a thousand tokens.
func newLengths() lengths {
	var l lengths
	for tokens := 2; tokens <= 1024; tokens *= 2 {
		l.add(tokens)
	}
	return l
}

// position is a piecewise linear log2, in buckets.
func position(tokens float64) float64 {
	fraction, exponent := math.Frexp(max(tokens, 1))
	return min((float64(exponent)+2*fraction-2)*bucketsPerOctave, lengthBuckets-1)
}

func (l *lengths) add(tokens int) {
	bucket := int(position(float64(tokens)))
	for i := range l.atLeast {
		l.atLeast[i] *= 1 - 1.0/lengthMemory
		if i <= bucket {
			l.atLeast[i]++
		}
	}
	l.mean += (float64(tokens) - l.mean) / l.atLeast[0]
}

func (l *lengths) weightFrom(tokens float64) float64 {
	at := position(tokens)
	i := int(at)
	return l.atLeast[i] + (at-float64(i))*(l.atLeast[i+1]-l.atLeast[i])
}

// endsBefore is the chance that an answer that is sure to reach one length ends before another.
func (l *lengths) endsBefore(reached, length float64) float64 {
	if length <= reached {
		return 0
	}
	return 1 - l.weightFrom(length)/(l.weightFrom(reached)+1e-9)
}
