// Package generate carries out a client's request: it checks it against the model, turns
// it into sequences of token ids, runs them, and accounts for the result.
package generate

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/hf/chat"
	"github.com/baton-serving/baton/internal/hf/tokenizer"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/output"
)

// Plan is a request that is ready to be placed.
type Plan struct {
	Request  *api.Request
	Revision *fleet.Revision

	prompts []prompt
	// promptTokens sums the lengths of the prompts, and longestPrompt is the greatest.
	promptTokens, longestPrompt int
	needs                       feature.Set
	// forwarded is the reason, if the request is forwarded. Its one prompt is then made of stand-ins,
	// and promptTokens is a guess until the call puts the engine's count in its place.
	forwarded string
	// unenforced has the fields that ask for more than the old workers, which alone are ready, can do.
	unenforced []string
	// The rest is what all sequences share.
	seed       uint64
	stopTokens []int32
	// grammar is nil for an answer that is not constrained.
	grammar *batonv1.Grammar
	output  output.Options
}

type prompt struct {
	tokens []int32
	// echo is the client's text, when the reply starts with it.
	echo      string
	maxTokens int
}

// NewPlan tokenizes a request and checks it against the revision's model. If it succeeds, it
// takes the request over, and cuts its ties to the body. Errors are of type *api.Error or *MustForward.
func NewPlan(req *api.Request, revision *fleet.Revision) (*Plan, error) {
	if err := checkAttached(req, revision); err != nil {
		return nil, err
	}
	p := &Plan{Request: req, Revision: revision, needs: Needs(req)}
	if err := CheckTokens(revision, req.StopTokensField, req.StopTokens); err != nil {
		return nil, err
	}
	if err := CheckTokens(revision, req.Sampling.LogitBiasField, slices.Collect(maps.Keys(req.Sampling.LogitBias))); err != nil {
		return nil, err
	}
	prompts, err := render(revision, req.Input)
	if err != nil {
		return nil, orForward(revision, "Baton cannot render this chat with the model's template", err)
	}
	limits := revision.Limits()
	for i, given := range prompts {
		name := req.Field
		if req.Batch {
			name = fmt.Sprintf("%s[%d]", name, i)
		}
		if err := p.addPrompt(name, given, limits); err != nil {
			return nil, err
		}
	}
	p.seed = firstOf(rand.Uint64(), req.Sampling.Seed)
	switch eos := revision.Text.Generation.EOS; {
	case req.IgnoreEOS:
		p.stopTokens = req.StopTokens
	case len(req.StopTokens) == 0:
		p.stopTokens = eos // one list for all streams stays in the processor's cache
	default:
		p.stopTokens = slices.Concat(req.StopTokens, eos)
	}
	p.output = output.Options{
		Tokenizer: revision.Text.Tokenizer, MinTokens: req.MinTokens, StopTokens: p.stopTokens,
		Stops: output.NewStops(req.Stop), KeepStop: req.KeepStop, SkipSpecial: req.SkipSpecial, Echo: req.Echo, TopLogprobs: req.TopLogprobs,
		Continues: req.Conversation == nil || req.Conversation.ContinueFinalMessage, HideReasoning: req.HideReasoning,
	}
	if err := p.shapeAnswer(prompts[0].Text); err != nil {
		return nil, err
	}
	if err := checkBegun(req, p.output.Syntax); err != nil {
		return nil, err
	}
	req.Conversation, req.Prompts, req.Schema, req.Tools = nil, nil, nil, api.ToolUse{}
	return p, nil
}

// Tokenize returns the ids of one prompt or conversation.
func Tokenize(revision *fleet.Revision, input api.Input) ([]int32, error) {
	if err := CheckText(revision, input); err != nil {
		return nil, err
	}
	prompts, err := render(revision, input)
	if err != nil {
		return nil, err
	}
	tokens, err := revision.Text.Tokenizer.EncodeAtMost(prompts[0].Text, input.AddSpecial, maxPromptTokens)
	if err != nil {
		return nil, api.Invalid(input.Field, "%s cannot be tokenized: %v", input.Field, err)
	}
	return tokens, nil
}

// render returns the prompts, or the one that the chat template makes of a conversation.
func render(revision *fleet.Revision, input api.Input) ([]api.Prompt, error) {
	c, template := input.Conversation, revision.Text.Template
	switch {
	case c == nil:
		return input.Prompts, nil
	case template == nil:
		return nil, api.Invalid(input.Field, "the model %q has no chat template: send a prompt to /v1/completions", revision.Model.GetName())
	}
	request := chat.Request{
		Messages: c.Messages, Tools: c.Tools, Kwargs: c.Kwargs, Spent: new(time.Duration),
		AddGenerationPrompt: c.AddGenerationPrompt, ContinueFinalMessage: c.ContinueFinalMessage, Now: time.Now(),
	}
	rendered, err := revision.Format.Render(request, func(request chat.Request) (string, error) { return renderOrFold(template, request, c) })
	if errors.Is(err, chat.ErrKwargs) {
		return nil, api.Invalid("chat_template_kwargs", "%v", err)
	} else if errors.Is(err, chat.ErrUnusable) {
		return nil, api.Invalid(input.Field, "%v", err)
	} else if err != nil {
		return nil, api.Invalid(input.Field, "the model's chat template refuses these messages: %.1000v", err)
	}
	return []api.Prompt{{Text: rendered}}, nil
}

// CheckTokens refuses ids outside the model's vocabulary.
func CheckTokens(revision *fleet.Revision, field string, tokens []int32) error {
	size := revision.Model.GetVocabSize()
	for _, token := range tokens {
		if uint32(token) >= size {
			return api.Invalid(field, "%s has the token id %d, and the vocabulary ends at %d", field, token, size-1)
		}
	}
	return nil
}

func (p *Plan) addPrompt(name string, given api.Prompt, limits fleet.Limits) error {
	req, tokens := p.Request, given.Tokens
	if tokens == nil {
		// Text that cannot fit is not worth tokenizing. Normalization shortens none to under a third.
		if least := len(given.Text) / (3 * max(1, p.Revision.LongestToken)); least >= limits.Sequence {
			return tooLong(req.Field, limits, "%s has %d bytes, which is at least %d tokens", name, len(given.Text), least)
		}
		// The count of a prompt that is somewhat too long tells the client how much to cut.
		most := min(4*limits.Sequence+1<<16, maxPromptTokens)
		var err error
		if tokens, err = p.Revision.Text.Tokenizer.EncodeAtMost(given.Text, req.AddSpecial, most); errors.Is(err, tokenizer.ErrTooManyTokens) {
			return tooLong(req.Field, limits, "%s has more than %d tokens", name, most)
		} else if err != nil {
			return orForward(p.Revision, "Baton cannot tokenize this text", api.Invalid(req.Field, "%s cannot be tokenized: %v", name, err))
		}
	}
	if err := CheckTokens(p.Revision, name, tokens); err != nil {
		return err
	}
	room := limits.Sequence - len(tokens)
	maxTokens := min(max(req.DefaultMaxTokens, req.MinTokens), room)
	if req.MaxTokens != nil {
		maxTokens = *req.MaxTokens
	}
	switch {
	case len(tokens) == 0:
		return api.Invalid(req.Field, "%s must not be empty", name)
	case room < 1:
		return tooLong(req.Field, limits, "%s has %d tokens, which leaves no room for an answer", name, len(tokens))
	case maxTokens > room:
		return tooLong(req.MaxTokensField, limits, "%s has %d tokens and %s is %d, which makes %d", name, len(tokens), req.MaxTokensField, maxTokens, len(tokens)+maxTokens)
	case req.MinTokens > room:
		return tooLong(req.MinTokensField, limits, "%s has %d tokens and %s is %d, which makes %d", name, len(tokens), req.MinTokensField, req.MinTokens, len(tokens)+req.MinTokens)
	}
	p.promptTokens, p.longestPrompt = p.promptTokens+len(tokens), max(p.longestPrompt, len(tokens))
	if p.promptTokens > maxPromptTokens {
		return api.Invalid(req.Field, "%s brings the prompts to %d tokens, and the limit is %d", name, p.promptTokens, maxPromptTokens)
	}
	if err := checkScoring(req, name, len(tokens)); err != nil {
		return err
	}
	added := prompt{tokens: tokens, maxTokens: maxTokens}
	if req.Echo {
		added.echo = given.Text
	}
	p.prompts = append(p.prompts, added)
	return nil
}

func tooLong(field string, limits fleet.Limits, format string, args ...any) error {
	limit := fmt.Sprintf("the model's maximum context length is %d tokens", limits.Context)
	if limits.Sequence < limits.Context {
		limit = fmt.Sprintf("the largest KV pool holds a sequence of %d tokens (--max-total-tokens)", limits.Sequence)
	}
	err := api.Invalid(field, "%s: %s", fmt.Sprintf(format, args...), limit)
	err.Code = "context_length_exceeded"
	return err
}
