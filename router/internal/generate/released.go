package generate

import (
	"github.com/baton-serving/baton/internal/cluster/feature"
	"github.com/baton-serving/baton/internal/grammar"
)

// Workers of release 3e08e8c know no grammar rules. What they served they must still serve.

// suitsOldWorkers reports whether the request has to be planned as that release would plan it.
func (p *Plan) suitsOldWorkers() bool {
	req := p.Request
	if req.Regex != "" || req.Choices != nil || !needsGrammar(req) {
		return false
	}
	with, without := p.Revision.CountWorkers(feature.GrammarRules)
	// That release would ignore a budget, and start the grammar afresh after the text already begun.
	inexact := req.ReasoningBudget != nil || req.Conversation != nil && req.Conversation.ContinueFinalMessage
	if (req.Constrained() || req.Tools.Required) && !inexact {
		return without > 0 // so that any worker can take it over
	}
	return without > 0 && with == 0
}

// shapeForOldWorkers forces calls in Hermes's or Llama 3's format, and cannot enforce strict tools or a budget.
func (p *Plan) shapeForOldWorkers(prompt string) error {
	req := p.Request
	forced := req.Constrained() || req.Tools.Required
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
	encoded, err := spec.Encode()
	if syntax := p.output.Syntax; err != nil && syntax.Loosen() {
		_, spec.Calls = syntax.PlainGrammar()
		encoded, err = spec.Encode()
	}
	return p.setGrammar(encoded, err)
}
