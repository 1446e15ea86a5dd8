package feature

import (
	"slices"
	"testing"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

func TestAWorkerThatSendsNoListDiffersFromOneWithNoFeatures(t *testing.T) {
	needed := Needed(&batonv1.Attempt{Grammar: &batonv1.Grammar{}, Sampling: &batonv1.Sampling{PromptLogprobs: true}})
	for _, test := range []struct {
		listed  *batonv1.Features
		missing Set
	}{
		{nil, nil},
		{&batonv1.Features{}, Set{"grammar", "prompt_logprobs"}},
		{&batonv1.Features{Names: []string{"of_a_later_release", "grammar"}}, Set{"prompt_logprobs"}},
	} {
		if got := Of(&batonv1.DescribeResponse{Features: test.listed}).Missing(needed); !slices.Equal(got, test.missing) {
			t.Errorf("a worker that lists %v lacks %q, want %q", test.listed, got, test.missing)
		}
	}
}
