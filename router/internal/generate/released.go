package generate

import (
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/grammar"
	"github.com/baton-serving/baton/router/internal/api"
)

// Workers of release 3e08e8c know no grammar rules. What they served they must still serve.

// suitsOldWorkers reports whether the request has to be planned as that release would plan it.
func (p *Plan) suitsOldWorkers() bool {
	req := p.Request
	if req.Regex != "" || req.Choices != nil || !needsGrammar(req) {
		return false
	}
	with, without := p.Revision.CountWorkers(feature.GrammarRules)
	if beyondOldWorkers(req) == nil {
		return without > 0 // so that any worker can take it over
	}
	return without > 0 && with == 0
}

// beyondOldWorkers lists the fields that they would not enforce. They start a grammar afresh
// after the text already begun.
func beyondOldWorkers(req *api.Request) (fields []string) {
	switch forced := req.Constrained() || req.Tools.Required; {
	case !forced && checksCalls(req):
		fields = append(fields, "tools")
	case forced && req.Conversation != nil && req.Conversation.ContinueFinalMessage:
		fields = append(fields, "continue_final_message")
	}
	if req.ReasoningBudget != nil {
		fields = append(fields, req.ReasoningBudgetField)
	}
	return fields
}

// shapeForOldWorkers forces calls in Hermes's or Llama 3's format, and cannot enforce strict tools or a budget.
func (p *Plan) shapeForOldWorkers(prompt string) error {
	req := p.Request
	forced := req.Constrained() || req.Tools.Required
	p.unenforced = beyondOldWorkers(req)
	spec := grammar.Spec{Answer: req.Schema}
	if req.Tools.Required {
		spec.Answer = nil
	}
	if req.Conversation != nil {
		asked, model := formatRequest(req), p.Revision.Format
		if asked.Enforced, asked.ThoughtIsFree = forced, forced; forced {
			model = model.Plain()
		}
		p.output.Syntax = model.Expect(prompt, asked)
	}
	if !forced {
		return nil
	}
	if syntax := p.output.Syntax; syntax != nil {
		spec.Reasoning, spec.Calls = syntax.PlainGrammar()
	}
	encoded, err := p.Revision.Grammars.Encode(spec)
	if syntax := p.output.Syntax; err != nil && syntax.Loosen() {
		_, spec.Calls = syntax.PlainGrammar()
		encoded, err = p.Revision.Grammars.Encode(spec)
	}
	return p.setGrammar(encoded, err)
}
