package generate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/internal/grammar/automaton"
	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/format"
)

// shapeAnswer settles what the answer to a prompt is searched for, and the grammar that it must follow.
func (p *Plan) shapeAnswer(prompt string) error {
	req := p.Request
	if err := p.checkAuto(); err != nil {
		return orForward(p.Revision, "Baton does not parse this model's tool calls", err)
	}
	// Encoding drops white space before it checks the size, but may also make the rest six times as large.
	if size := schemaBytes(req); size > 4*grammar.MaxSpecBytes {
		field := constraintField(req)
		return api.Invalid(field, "%s cannot be enforced: the schemas take %d bytes; the limit is %d", field, size, grammar.MaxSpecBytes)
	}
	if p.suitsOldWorkers() {
		return p.shapeForOldWorkers(prompt)
	}
	if req.Conversation != nil {
		p.output.Syntax = p.Revision.Format.Expect(prompt, formatRequest(req))
	}
	reasons := p.output.Syntax != nil && p.output.Syntax.Reasoning != nil
	if req.Constrained() || checksCalls(req) || reasons && req.ReasoningBudget != nil {
		return p.constrain()
	}
	return nil
}

// needsGrammar foresees shapeAnswer's choice, before the model is known.
func needsGrammar(req *api.Request) bool {
	return req.Constrained() || checksCalls(req) || req.ReasoningBudget != nil
}

// checksCalls reports whether the request asks for calls to be constrained. Under a plain "auto"
// they are not: masks would slow every step of an agent, and an attached engine could not be sent
// token ids. The parser then takes only the names of offered tools.
func checksCalls(req *api.Request) bool {
	tools := req.Tools
	return len(tools.Offered) > 0 &&
		(tools.Required || tools.Restricted || slices.ContainsFunc(tools.Offered, func(tool api.Tool) bool { return tool.Strict }))
}

// checkAuto refuses to leave calls to a model none of whose calls would come back. A model that
// is never shown the tools may still put a tool's result into words, because a tool loop ends that way.
func (p *Plan) checkAuto() error {
	tools, model := p.Request.Tools, p.Revision.Format
	why := "does not show tools to the model"
	switch {
	case len(tools.Offered) == 0 || tools.Required:
		return nil
	case !model.ShowsTools && tools.Answered, model.ShowsTools && model.Calls != nil:
		return nil
	case model.ShowsTools:
		why = "has calls in no format that Baton knows (--tool-call-parser can name one)"
	}
	err := api.Unsupported("tool_choice", `tool_choice "auto"`)
	err.Message += fmt.Sprintf(`: the chat template of %q %s. Name one of the tools, or use "required" or "none"`, p.Revision.Model.GetName(), why)
	return err
}

func formatRequest(req *api.Request) format.Request {
	asked := format.Request{
		Required: req.Tools.Required, SingleCall: !req.Tools.Parallel,
		Structured: req.Constrained(), Enforced: req.Constrained() || checksCalls(req),
		KeepReasoning: !req.SplitReasoning, ShowSpecial: !req.SkipSpecial,
	}
	for _, tool := range req.Tools.Offered {
		asked.Tools = append(asked.Tools, format.Tool{Name: tool.Name, Parameters: tool.Parameters, Strict: tool.Strict})
	}
	if req.Conversation.ContinueFinalMessage {
		asked.Begun = format.LastContent(req.Conversation.Messages)
	}
	return asked
}

// constrain gives the plan its grammar.
func (p *Plan) constrain() error {
	req, syntax := p.Request, p.output.Syntax
	spec := grammar.Spec{Reply: answerRule(req)}
	if syntax != nil {
		spec = grammar.Spec{Reply: syntax.Grammar(spec.Reply), Begun: syntax.Begun}
	}
	if syntax != nil && syntax.Reasoning != nil {
		spec.Budget = req.ReasoningBudget
	}
	encoded, err := p.Revision.Grammars.Encode(spec)
	if errors.Is(err, grammar.ErrBegun) && req.Tools.Required && syntax.SkipBegun() || err != nil && syntax.Loosen() {
		return p.constrain()
	}
	return p.setGrammar(encoded, err)
}

// setGrammar takes the result of encoding a spec.
func (p *Plan) setGrammar(encoded []byte, err error) error {
	switch req := p.Request; {
	case errors.Is(err, grammar.ErrBegun):
		return api.Invalid("messages", "the final message cannot be continued: its text does not start an answer that fits %s", constraintField(req))
	case err != nil:
		field := faultyField(req, err)
		return api.Invalid(field, "%s cannot be enforced: %v", field, err)
	}
	p.grammar = &batonv1.Grammar{Spec: encoded, EndTokens: p.Revision.Text.Generation.EOS}
	if grammar.NeedsRules(encoded) {
		p.needs = append(p.needs, feature.GrammarRules)
	}
	return nil
}

func answerRule(req *api.Request) *grammar.Rule {
	switch {
	case req.Schema != nil:
		return grammar.JSON(req.Schema)
	case req.Regex != "":
		return grammar.Regex(req.Regex)
	}
	return grammar.OneOf(req.Choices...)
}

func schemaBytes(req *api.Request) int {
	size := len(req.Schema)
	for _, tool := range checkedTools(req) {
		size += len(tool.Parameters)
	}
	return size
}

// checkedTools are those whose schemas are in the grammar.
func checkedTools(req *api.Request) []api.Tool {
	return slices.DeleteFunc(slices.Clone(req.Tools.Offered), func(tool api.Tool) bool {
		return tool.Parameters == nil || !tool.Strict && !req.Tools.Required && !req.Constrained()
	})
}

// constraintField is the field that asks for the grammar.
func constraintField(req *api.Request) string {
	switch {
	case req.Constrained() && !req.Tools.Required:
		return req.SchemaField
	case checksCalls(req):
		return "tools"
	}
	return req.ReasoningBudgetField
}

// faultyField finds the tool, if any, whose schema has failed a grammar. It does not look once a
// limit has been passed, since the search could then take as many times that limit as there are tools.
func faultyField(req *api.Request, err error) string {
	if errors.Is(err, automaton.ErrTooLarge) || schemaBytes(req) > grammar.MaxSpecBytes/8 {
		return constraintField(req)
	}
	for _, tool := range checkedTools(req) {
		if !tool.Strict && !req.Tools.Required { // it was loosened
			continue
		}
		_, alone := grammar.Spec{Reply: grammar.Arguments(tool.Parameters, grammar.Style{})}.Encode()
		if alone != nil {
			return tool.Field
		}
	}
	return constraintField(req)
}
