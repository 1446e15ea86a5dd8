package placement

import "math"

const (
	// Buckets are spaced by the logarithm of the length, up to 2^20 tokens.
	bucketsPerDoubling = 4
	lengthBuckets      = 20 * bucketsPerDoubling
	// lengthMemory is counted in answers.
	lengthMemory = 1024
)

// answerLengths is the distribution of the recent answers' lengths. No request's own length
// is known before it ends.
type answerLengths struct {
	// atLeast[i] is a fading count of the answers in bucket i and above:
	// atLeast[i] >= atLeast[i+1], the first counts all answers, and the last is 0.
	atLeast [lengthBuckets + 1]float64
	mean    float64
}

// newAnswerLengths starts from a few answers of every size up to a thousand tokens.
func newAnswerLengths() answerLengths {
	var l answerLengths
	for tokens := 2; tokens <= 1024; tokens *= 2 {
		l.add(tokens)
	}
	return l
}

// bucketOf is a length's bucket, with a fraction for its place within it.
func bucketOf(tokens float64) float64 {
	fraction, exponent := math.Frexp(max(tokens, 1))
	// This is log2, with straight lines between the powers of two.
	doublings := float64(exponent) + 2*fraction - 2
	return min(doublings*bucketsPerDoubling, lengthBuckets-1)
}

func (l *answerLengths) add(tokens int) {
	bucket := int(bucketOf(float64(tokens)))
	for i := range l.atLeast {
		l.atLeast[i] *= 1 - 1.0/lengthMemory
		if i <= bucket {
			l.atLeast[i]++
		}
	}
	l.mean += (float64(tokens) - l.mean) / l.atLeast[0]
}

// reaching counts the answers of at least that length.
func (l *answerLengths) reaching(tokens float64) float64 {
	at := bucketOf(tokens)
	i := int(at)
	return l.atLeast[i] + (at-float64(i))*(l.atLeast[i+1]-l.atLeast[i])
}

// endsBefore is the chance that an answer that is sure to reach one length ends before another.
func (l *answerLengths) endsBefore(reached, length float64) float64 {
	if length <= reached {
		return 0
	}
	const nonZero = 1e-9
	return 1 - l.reaching(length)/(l.reaching(reached)+nonZero)
}
