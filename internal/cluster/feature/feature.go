// Package feature names what a worker can do beyond plain generation.
//
// A worker ignores the fields of an attempt that it does not know, and would then give a
// wrong answer with no error. So a worker lists its features, an attempt lists those that
// it needs, and placement matches the two. A field that changes an answer comes with a new
// name here, a case in Needed and in the router's generate.Needs, and a place in the list
// of each kind of worker that has it.
package feature

import (
	"slices"

	"github.com/baton-serving/baton/internal/grammar"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The names travel between releases, so they never change.
const (
	Grammar        = "grammar"
	PromptLogprobs = "prompt_logprobs"
	// GrammarRules is for a grammar that is made of rules, or has keywords that Grammar lacks.
	GrammarRules = "grammar_rules"
	// Pause is a feature of routers too. No attempt needs it or UpdateWeights: operators do.
	Pause         = "pause"
	UpdateWeights = "update_weights"
	// Forward is the feature of attached engines: they take a client's request as it came.
	Forward = "forward"
)

// Adapter is the feature of a worker whose load report lists a LoRA adapter.
func Adapter(name string) string { return "adapter:" + name }

// The values of a load report's state_detail.
const (
	// StatePaused goes with WORKER_STATE_CORDONED.
	StatePaused = "paused"
	// StateUpdating goes with WORKER_STATE_DRAINING. The worker returns under a new id.
	StateUpdating = "updating_weights"
)

// Set is a list of names. It may hold names of a later release.
type Set []string

// Native is what Baton's own workers can do in this release.
func Native() Set { return Set{Grammar, GrammarRules, PromptLogprobs, Pause, UpdateWeights} }

// Of returns a worker's features.
func Of(worker *batonv1.DescribeResponse) Set {
	if worker.GetFeatures() == nil {
		// Release 3e08e8c sends no list. What it can do is fixed, while Native grows.
		return Set{Grammar, PromptLogprobs}
	}
	return worker.GetFeatures().GetNames()
}

// Needed returns the features that an attempt's fields call for.
func Needed(attempt *batonv1.Attempt) Set {
	var needed Set
	if attempt.GetGrammar() != nil {
		needed = append(needed, Grammar)
	}
	if grammar.NeedsRules(attempt.GetGrammar().GetSpec()) {
		needed = append(needed, GrammarRules)
	}
	if attempt.GetSampling().GetPromptLogprobs() {
		needed = append(needed, PromptLogprobs)
	}
	if attempt.GetForward() != nil {
		needed = append(needed, Forward)
	}
	if name := attempt.GetAdapter(); name != "" {
		needed = append(needed, Adapter(name))
	}
	return needed
}

// Covers reports whether s has all of the needed features.
func (s Set) Covers(needed Set) bool { return len(s.Missing(needed)) == 0 }

// Missing returns the needed features that s lacks.
func (s Set) Missing(needed Set) Set {
	var missing Set
	for _, name := range needed {
		if !slices.Contains(s, name) {
			missing = append(missing, name)
		}
	}
	return missing
}
