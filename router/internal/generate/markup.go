package generate

import (
	"strings"

	"github.com/baton-serving/baton/internal/hf/text"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// markupOf reads from the chat template, and from how the prompt ends, what the answer may hold.
func markupOf(req *api.Request, model *text.Model, prompt string) output.Markup {
	source := model.Template.Source()
	end := strings.TrimRight(prompt, " \n")
	markup := output.Markup{
		Reasoning:   req.SplitReasoning && strings.Contains(source, "think>") && !strings.HasSuffix(end, output.ThinkClose),
		InReasoning: strings.HasSuffix(end, output.ThinkOpen),
		BareCalls:   !strings.Contains(source, output.CallOpen),
		SingleCall:  !req.Tools.Parallel,
	}
	for _, tool := range req.Tools.Offered {
		markup.Tools = append(markup.Tools, tool.Name)
	}
	return markup
}

// constrain sets the grammar that the answer must follow.
func (p *Plan) constrain() error {
	switch {
	case p.Request.Tools.Required:
		return api.Unsupported("tool_choice", "a required or named tool_choice")
	case p.Request.Schema != nil:
		return api.Unsupported("response_format", "response_format other than text")
	}
	return nil
}
