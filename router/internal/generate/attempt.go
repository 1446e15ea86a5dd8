package generate

import (
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/feature"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
)

// newAttempt is all that workers are told of a choice that has generated these tokens so
// far. What the client left out comes from the model's defaults, and then from OpenAI's.
func (c *choice) newAttempt(generated []int32) *batonv1.Attempt {
	call, req := c.call, c.call.Request
	given, model := req.Sampling, call.Revision.Text.Generation
	sampling := &batonv1.Sampling{
		Seed:              call.seed,
		Choice:            uint32(c.number),
		Temperature:       float32(firstOf(1, given.Temperature, model.Temperature)),
		TopK:              uint32(max(0, firstOf(0, given.TopK, model.TopK))),
		TopP:              float32(firstOf(1, given.TopP, model.TopP)),
		MinP:              float32(firstOf(0, given.MinP, model.MinP)),
		RepetitionPenalty: float32(firstOf(1, given.RepetitionPenalty, model.RepetitionPenalty)),
		PresencePenalty:   float32(firstOf(0, given.PresencePenalty)),
		FrequencyPenalty:  float32(firstOf(0, given.FrequencyPenalty)),
		LogitBias:         given.LogitBias,
		Logprobs:          req.Logprobs,
		TopLogprobs:       uint32(req.TopLogprobs),
		// They come once for each prompt, with the first token of its first choice.
		PromptLogprobs: req.PromptLogprobs && c.number == 0 && len(generated) == 0,
	}
	if sampling.TopP == 0 { // the smallest nucleus
		sampling.TopP, sampling.TopK = 1, 1
		given.TopK = new(1)
	}
	if call.Revision.Attached() {
		sampling.Defaulted = defaulted(given)
	}
	attempt := call.newAttempt(c.tokens, generated, c.maxTokens)
	attempt.MinTokens, attempt.StopTokens, attempt.IgnoreEos = uint32(req.MinTokens), call.stopTokens, req.IgnoreEOS
	attempt.Sampling, attempt.Grammar = sampling, call.grammar
	attempt.NeededFeatures = feature.Needed(attempt)
	return attempt
}

// newAttempt fills in what every attempt has, forwarded or not.
func (c *Call) newAttempt(prompt, generated []int32, maxTokens int) *batonv1.Attempt {
	return &batonv1.Attempt{
		Id:       rand.Text(),
		RouterId: c.service.RouterID,
		// With nothing generated, this shares the prompt among all of its choices.
		Tokens:       append(slices.Clip(prompt), generated...),
		PromptLength: uint32(len(prompt)),
		// A prompt is only ever computed on the way to a token, so max_tokens 0 throws one away.
		MaxTokens:  uint32(max(1, maxTokens)),
		CacheSalt:  c.terms.salt,
		Priority:   c.terms.priority,
		RequestId:  c.origin.ID,
		TraceId:    c.origin.Trace.ID(),
		RoutingKey: c.terms.routingKey,
		Offline:    c.Request.Offline,
		Adapter:    c.Request.Adapter,
	}
}

// defaulted names the options that the client left out.
func defaulted(given api.Sampling) []string {
	var names []string
	for name, missing := range map[string]bool{
		"seed": given.Seed == nil, "temperature": given.Temperature == nil, "top_k": given.TopK == nil,
		"top_p": given.TopP == nil, "min_p": given.MinP == nil, "repetition_penalty": given.RepetitionPenalty == nil,
		"presence_penalty": given.PresencePenalty == nil, "frequency_penalty": given.FrequencyPenalty == nil,
	} {
		if missing {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Needs foresees the features that a request's attempts will call for. Its revision is chosen
// by them, and no attempt can be built before that.
func Needs(req *api.Request) feature.Set {
	var needs feature.Set
	if needsGrammar(req) {
		needs = append(needs, feature.Grammar)
	}
	if req.PromptLogprobs {
		needs = append(needs, feature.PromptLogprobs)
	}
	if req.Forward != nil {
		needs = append(needs, feature.Forward)
	}
	if req.Adapter != "" {
		needs = append(needs, feature.Adapter(req.Adapter))
	}
	return needs
}

func firstOf[T any](otherwise T, given ...*T) T {
	if first := cmp.Or(given...); first != nil {
		return *first
	}
	return otherwise
}
