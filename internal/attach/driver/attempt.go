package driver

import (
	"slices"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// Remaining returns the most and the fewest tokens that the engine may generate. To it, those of
// earlier attempts are part of the prompt.
func Remaining(attempt *batonv1.Attempt) (most, fewest int) {
	done := len(attempt.GetTokens()) - int(attempt.GetPromptLength())
	most = max(1, int(attempt.GetMaxTokens())-done)
	return most, min(most, max(0, int(attempt.GetMinTokens())-done))
}

// Given reports whether the client set a sampling field itself.
func Given(sampling *batonv1.Sampling, field string) bool {
	return !slices.Contains(sampling.GetDefaulted(), field)
}
