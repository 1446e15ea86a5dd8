package generate

import (
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/format"
	"github.com/baton-serving/baton/router/internal/output"
)

const (
	// maxPromptTokens bounds the tokens of all prompts of a request. The largest body holds about
	// so many of ordinary text.
	maxPromptTokens = 1 << 23
	// maxMessageBytes bounds the messages of the attempts that a request runs at once.
	maxMessageBytes = 48 << 20
	// maxScoringBytes bounds the logprobs of the prompts that a request runs at once. They
	// come with the first token, so they cannot be streamed.
	maxScoringBytes = 96 << 20
	// maxBegunBytes bounds the text that all choices together search for calls before their first token.
	maxBegunBytes = 4 << 20
)

// scoringBytes is what a token of a prompt takes while it is scored: its logprobs as a
// worker's message, and then packed.
func scoringBytes(req *api.Request) int {
	const message = 128
	if !req.PromptLogprobs {
		return 0
	}
	return message + 2*packedBytes(req)
}

func packedBytes(req *api.Request) int { return (1 + req.TopLogprobs) * output.CandidateBytes }

// checkScoring refuses a prompt whose logprobs would not fit even if it ran alone.
func checkScoring(req *api.Request, name string, tokens int) error {
	if tokens*scoringBytes(req) <= maxScoringBytes {
		return nil
	}
	field, asks := "logprobs", "echo"
	if req.Format == api.Generate {
		field, asks = "top_logprobs_num", "logprob_start_len"
	}
	return api.Invalid(field, "%s has %d tokens, and with %s and %s %d the limit is %d",
		name, tokens, asks, field, req.TopLogprobs, maxScoringBytes/scoringBytes(req))
}

// checkBegun refuses a message to continue that is too long for each choice to parse anew.
func checkBegun(req *api.Request, syntax *format.Syntax) error {
	if syntax == nil || len(syntax.Tools) == 0 || req.N*len(syntax.Begun) <= maxBegunBytes {
		return nil
	}
	return api.Invalid(req.Field, "n times the length of the message to continue is %d bytes, and with tools the limit is %d", req.N*len(syntax.Begun), maxBegunBytes)
}

// sequencesAtOnce is less than maxConcurrent only for a very long prompt or schema. An attempt
// may copy its tokens, and sends them and the grammar to two workers.
func (p *Plan) sequencesAtOnce() int {
	message := 3*4*p.longestPrompt + 2*len(p.grammar.GetSpec())
	return min(max(1, maxMessageBytes/message), maxConcurrent)
}

func (p *Plan) promptsAtOnce() int {
	prompts := min(p.sequencesAtOnce()/p.Request.N, len(p.prompts))
	if scoring := p.longestPrompt * scoringBytes(p.Request); scoring > 0 {
		prompts = min(prompts, maxScoringBytes/4/scoring)
	}
	return max(1, prompts)
}

// Size estimates the bytes that the plan takes while it waits and runs, without its answer.
func (p *Plan) Size() int64 {
	return p.IdleSize() + int64(p.promptsAtOnce()*p.longestPrompt*scoringBytes(p.Request)+p.bodyBytes())
}

// bodyBytes is the size of a forwarded body, which is kept to the end and is copied into its messages.
func (p *Plan) bodyBytes() int {
	if !p.Forwarded() {
		return 0
	}
	return len(p.Request.Forward.Body)
}

// IdleSize is what is left of Size once the plan has run.
func (p *Plan) IdleSize() int64 {
	size := len(p.grammar.GetSpec()) + p.output.Stops.Size() + p.output.Syntax.Size() + p.bodyBytes() + p.Request.Response.Size()
	for _, prompt := range p.prompts {
		size += 4*cap(prompt.tokens) + len(prompt.echo)
	}
	return int64(size)
}

// ScoreBytes is the size of the logprobs of all prompts, if they are asked for.
func (p *Plan) ScoreBytes() int64 {
	if !p.Request.PromptLogprobs {
		return 0
	}
	return int64(p.promptTokens * packedBytes(p.Request))
}
