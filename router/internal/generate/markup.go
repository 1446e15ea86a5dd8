package generate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/hf/text"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/output"
)

// outputFormat is what a chat template shows of how its model writes an answer.
type outputFormat struct {
	// mayReason says that the answer can start with reasoning, and inReasoning that the
	// prompt has opened it.
	mayReason, inReasoning bool
	// knowsTools says that the template shows tools to the model. Calls are then in tags,
	// as Hermes and Qwen write them, in a foreign format that is not parsed, as Mistral's
	// and Qwen3-Coder's are, or else bare, as Llama 3 writes them.
	knowsTools, taggedCalls, foreignCalls bool
}

func outputFormatOf(model *text.Model, prompt string) outputFormat {
	source, end := model.Template.Source(), strings.TrimRight(prompt, " \n")
	mayReason := strings.Contains(source, "think>") && !strings.HasSuffix(end, output.ThinkClose)
	return outputFormat{
		mayReason: mayReason, inReasoning: mayReason && strings.HasSuffix(end, output.ThinkOpen),
		knowsTools: strings.Contains(source, "tools"), taggedCalls: strings.Contains(source, output.CallOpen),
		foreignCalls: strings.Contains(source, "[TOOL_CALLS]") || strings.Contains(source, "<function="),
	}
}

// checkAuto refuses to leave calls to a model none of whose calls would come back. It lets
// the model put a tool's result into words, because a tool loop ends that way.
func (p *Plan) checkAuto(format outputFormat) error {
	tools, why := p.Request.Tools, "does not show tools to the model"
	switch {
	case len(tools.Offered) == 0 || tools.Required || tools.Answered:
		return nil
	case format.foreignCalls:
		why = "has calls in neither the Hermes nor the Llama 3 format"
	case format.knowsTools:
		return nil
	}
	err := api.Unsupported("tool_choice", `tool_choice "auto"`)
	err.Message += fmt.Sprintf(`: the chat template of %q %s. Name one of the tools, or use "required" or "none"`, p.Revision.Model.GetName(), why)
	return err
}

// shapeAnswer settles what the answer is searched for, and the grammar that it must follow.
func (p *Plan) shapeAnswer(format outputFormat) error {
	req, tools := p.Request, p.Request.Tools
	if err := p.checkAuto(format); err != nil {
		return orForward(p.Revision, "Baton does not parse this model's tool calls", err)
	}
	p.output.Markup = output.Markup{
		Reasoning: format.mayReason && req.SplitReasoning, InReasoning: format.inReasoning,
		BareCalls: !format.taggedCalls, SingleCall: !tools.Parallel, Structured: req.Schema != nil,
	}
	for _, tool := range tools.Offered {
		p.output.Markup.Tools = append(p.output.Markup.Tools, tool.Name)
	}
	if !needsGrammar(req) {
		return nil
	}
	return p.constrain(format)
}

func needsGrammar(req *api.Request) bool { return req.Schema != nil || req.Tools.Required }

func (p *Plan) constrain(format outputFormat) error {
	req := p.Request
	answer, field := req.Schema, req.SchemaField
	if req.Tools.Required {
		answer, field = nil, "tools"
	}
	// Encoding drops white space before it checks the size, but may also make the rest six times as large.
	size := len(answer)
	for _, tool := range req.Tools.Offered {
		size += len(tool.Parameters)
	}
	if size > 4*grammar.MaxSpecBytes {
		return api.Invalid(field, "%s cannot be enforced: the schemas take %d bytes; the limit is %d", field, size, grammar.MaxSpecBytes)
	}
	spec := grammar.Spec{Answer: answer, Calls: p.callForms(format)}
	start, end := p.marker(output.ThinkOpen), p.marker(output.ThinkClose)
	if format.mayReason && start.Token != nil && end.Token != nil {
		spec.Reasoning = &grammar.Reasoning{Start: *start.Token, End: *end.Token, Open: format.inReasoning}
	} else {
		p.output.Markup.Reasoning = false // the grammar leaves no room for it
	}
	encoded, err := spec.Encode()
	if err != nil {
		return api.Invalid(field, "%s cannot be enforced: %v", field, err)
	}
	p.grammar = &batonv1.Grammar{Spec: encoded, EndTokens: p.Revision.Text.Generation.EOS}
	return nil
}

// callForms spells a call of each tool as the model was trained to.
func (p *Plan) callForms(format outputFormat) *grammar.Calls {
	tools := p.Request.Tools
	if len(tools.Offered) == 0 {
		return nil
	}
	calls := &grammar.Calls{Repeat: tools.Parallel, Separator: "; "}
	if format.taggedCalls {
		calls.Separator = "\n"
	}
	for _, tool := range tools.Offered {
		name, _ := json.Marshal(tool.Name) // a string, so it cannot fail
		arguments := grammar.Part{Arguments: json.RawMessage(cmp.Or(string(tool.Parameters), grammar.NoArguments))}
		form := []grammar.Part{{Text: fmt.Sprintf(`{"name": %s, "parameters": `, name)}, arguments, {Text: "}"}}
		if format.taggedCalls {
			head := grammar.Part{Text: fmt.Sprintf("\n"+`{"name": %s, "arguments": `, name)}
			form = []grammar.Part{p.marker(output.CallOpen), head, arguments, {Text: "}\n"}, p.marker(output.CallClose)}
		}
		calls.Forms = append(calls.Forms, form)
	}
	return calls
}

// marker is a tag's own token, if the vocabulary has one.
func (p *Plan) marker(tag string) grammar.Part {
	if id, ok := p.Revision.Text.Tokenizer.ID(tag); ok {
		return grammar.Part{Token: &id}
	}
	return grammar.Part{Text: tag}
}
