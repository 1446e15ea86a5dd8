package worker

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/baton-serving/baton/internal/cluster/feature"
)

func TestAnAttemptThatNeedsAnUnknownFeatureIsDeclined(t *testing.T) {
	w := start(t, Config{})
	spec := attempt("a", 1)
	spec.NeededFeatures = feature.Native()
	w.want(w.generate(spec, discard), codes.OK)

	spec = attempt("b", 1)
	spec.NeededFeatures = append(feature.Native(), "of_a_later_release")
	w.want(w.generate(spec, discard), codes.FailedPrecondition)
}
